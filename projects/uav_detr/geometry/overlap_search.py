"""A sweep-line search for overlapping boxes, which avoids comparing all pairs."""

from collections.abc import Iterator

import numpy as np

PAIRS_PER_CHUNK = 1 << 18


def iter_overlapping_pairs(
    boxes: np.ndarray, window_ids: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield chunks of the (p,) lower and (p,) higher indices of the xyxy `boxes` whose intersection has an area.

    The plane is divided into horizontal strips of the mean box height. Within a strip, sorted by left side, a box is
    compared only with the boxes that start before it ends, so the cost is linear in boxes and neighbors.
    With (n,) `window_ids`, pairs from one window are skipped.
    """
    left, top, right, bottom = np.ascontiguousarray(boxes.T, np.float64)
    nonempty = np.flatnonzero((right > left) & (bottom > top))
    if len(nonempty) < 2:
        return
    strip_height = (bottom - top)[nonempty].mean()
    first_strips = np.floor(top / strip_height).astype(np.int64)
    last_strips = np.floor(bottom / strip_height).astype(np.int64)
    # There is one entry for each box and strip that it intersects.
    range_indices, strips = _expand_ranges(first_strips[nonempty], last_strips[nonempty] + 1)
    box_indices = nonempty[range_indices]
    # The offsets concatenate the strips along x, so that one sort and one search cover them all.
    offsets = strips * 2 * (right[nonempty].max() - left[nonempty].min())
    order = np.argsort(offsets + left[box_indices], kind="stable")
    box_indices = box_indices[order]
    strips = strips[order]
    offsets = offsets[order]
    starts = np.arange(len(box_indices)) + 1
    ends = np.searchsorted(offsets + left[box_indices], offsets + right[box_indices], "right")

    chunk_ids = np.cumsum(ends - starts) // PAIRS_PER_CHUNK
    for entries in np.split(starts - 1, np.flatnonzero(np.diff(chunk_ids)) + 1):
        range_indices, later_entries = _expand_ranges(starts[entries], ends[entries])
        first = box_indices[entries[range_indices]]
        second = box_indices[later_entries]
        if window_ids is not None:
            cross_window = np.flatnonzero(window_ids[first] != window_ids[second])
            first = first[cross_window]
            second = second[cross_window]
            later_entries = later_entries[cross_window]
        overlaps = (top[first] < bottom[second]) & (top[second] < bottom[first]) & (left[second] < right[first])
        # Two boxes may have several strips in common. Only the first one reports the pair.
        overlaps &= strips[later_entries] == np.maximum(first_strips[first], first_strips[second])
        first = first[overlaps]
        second = second[overlaps]
        yield np.minimum(first, second), np.maximum(first, second)


def _expand_ranges(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index i and the value of each element of each `range(starts[i], ends[i])`."""
    lengths = ends - starts
    range_indices = np.repeat(np.arange(len(starts)), lengths)
    return range_indices, np.arange(len(range_indices)) + np.repeat(ends - np.cumsum(lengths), lengths)
