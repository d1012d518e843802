"""Removal of duplicate boxes that tiling or tracking produces for one object."""

from collections.abc import Sequence

import numpy as np

from ..structures import Detections
from .overlap_search import iter_overlapping_pairs
from .tiling import OUTWARD, box_area, box_iou, intersect_boxes

DUPLICATE_IOU = 0.7
# Pixels added to each width and height. Without them, two boxes on a tiny object would rarely reach DUPLICATE_IOU.
DUPLICATE_PADDING = 2.0
# A fragment has at least this fraction of its area inside the box of the whole object...
FRAGMENT_MIN_CONTAINMENT = 0.6
# ...and that box extends more than this many pixels past the seam.
FRAGMENT_MIN_OVERHANG = 4.0


def remove_duplicates(detections: Detections) -> Detections:
    """Apply class-agnostic NMS at `DUPLICATE_IOU`, and return the remaining detections by descending score."""
    detections = detections.sort_by_score()
    return detections.select(~find_duplicates(detections))


def find_duplicates(
    detections: Detections, source_windows: Sequence[set[int]] | None = None, truncated: np.ndarray | None = None
) -> np.ndarray:
    """Return an (n,) mask of the detections that duplicate a higher-scoring box, or are a fragment of one.

    Args:
        detections: Sorted by descending score.
        source_windows: The indices of the windows that produced each box. Two boxes from one window are two objects
            at any IoU: ships that are moored side by side at an angle have nearly the same box.
        truncated: (n, 4) mask of the sides that end at a seam in every window. A tile that contains only a rotor gives
            a fragment, whose IoU with the drone's box is too low for merging.
    """
    boxes = detections.boxes.astype(np.float64)
    padded = boxes + DUPLICATE_PADDING / 2 * OUTWARD
    areas = box_area(padded)
    first_windows = None if source_windows is None else np.array([min(windows) for windows in source_windows])
    pairs: list[tuple[int, int]] = []
    for higher, lower in iter_overlapping_pairs(padded, first_windows):
        # The ratio of two areas is an upper bound on their IoU, and is much cheaper.
        is_match = np.minimum(areas[higher], areas[lower]) > DUPLICATE_IOU * np.maximum(areas[higher], areas[lower])
        is_match[is_match] = box_iou(padded[higher[is_match]], padded[lower[is_match]]) > DUPLICATE_IOU
        if truncated is not None:
            is_candidate = truncated[lower].any(1) & (detections.labels[higher] == detections.labels[lower])
            fragments = lower[is_candidate]
            is_match[is_candidate] |= _is_fragment(boxes[fragments], truncated[fragments], boxes[higher[is_candidate]])
        for original, duplicate in zip(higher[is_match].tolist(), lower[is_match].tolist(), strict=True):
            if source_windows is None or source_windows[original].isdisjoint(source_windows[duplicate]):
                pairs.append((original, duplicate))
    is_duplicate = np.zeros(len(detections), bool)
    # In order of score, because a suppressed box must not suppress another.
    for original, duplicate in sorted(pairs):
        is_duplicate[duplicate] |= not is_duplicate[original]
    return is_duplicate


def _is_fragment(boxes: np.ndarray, truncated: np.ndarray, whole_boxes: np.ndarray) -> np.ndarray:
    crosses_seam = (truncated & ((whole_boxes - boxes) * OUTWARD > FRAGMENT_MIN_OVERHANG)).any(1)
    is_contained = box_area(intersect_boxes(boxes, whole_boxes)) >= FRAGMENT_MIN_CONTAINMENT * box_area(boxes)
    return crosses_seam & is_contained
