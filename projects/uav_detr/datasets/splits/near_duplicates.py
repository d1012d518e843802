"""Grouping images that show the same view, by the correlation of their fingerprints."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from ...media import read_image
from ...utils import atomic_write, map_in_threads
from ..disk_cache import compute_files_digest, get_cache_directory

# Minimum correlation of frames of one shot, and of images that differ only by a small object or by compression.
SAME_VIEW_THRESHOLD = 0.6
NEAR_DUPLICATE_THRESHOLD = 0.9
FINGERPRINT_SIZE = 16
MAX_PAIRS_PER_BLOCK = 2**23
# Each image is compared with ROUND_COUNT batches of BATCH_SIZE others. A smaller dataset is compared exhaustively.
ROUND_COUNT = 12
BATCH_SIZE = 256
MAX_PIVOTS = 128


def compute_fingerprint(image: np.ndarray) -> np.ndarray:
    """Return a high-pass filtered grayscale thumbnail as a (256,) float32 unit vector, or zeros for a blank image.

    All skies brighten toward the horizon, and all letterboxed frames share two strong edges. The filter removes the
    gradient and clipping limits the edges, since either would make unrelated images correlate.
    """
    size = (FINGERPRINT_SIZE + 4, FINGERPRINT_SIZE + 4)
    gray = cv2.resize(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), size, interpolation=cv2.INTER_AREA).astype(np.float32)
    detail = (gray - cv2.GaussianBlur(gray, (5, 5), 1))[2:-2, 2:-2].clip(-8, 8).ravel()
    detail -= detail.mean()
    return detail / max(float(np.linalg.norm(detail)), 1.0)


def load_fingerprints(paths: Sequence[Path]) -> np.ndarray:
    """Return the (n, 256) fingerprints of the image files. They are cached on disk until a file changes."""
    cache_path = get_cache_directory("fingerprints") / f"{compute_files_digest(paths)}.npy"
    if cache_path.is_file():
        return np.load(cache_path)
    results = map_in_threads(lambda path: compute_fingerprint(read_image(path)), paths, "Comparing images")
    fingerprints = np.array(list(results))
    with suppress(OSError), atomic_write(cache_path, shared=True) as file:
        np.save(file, fingerprints)
    return fingerprints


def iter_similarity_blocks(a: np.ndarray, b: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the correlation matrix of fingerprints `a` and `b` as (first row index, block), to bound memory."""
    row_count = max(1, MAX_PAIRS_PER_BLOCK // max(len(b), 1))
    for start in range(0, len(a), row_count):
        yield start, a[start : start + row_count] @ b.T


def group_similar_images(fingerprints: np.ndarray, thresholds: Sequence[float]) -> list[np.ndarray]:
    """Return, for each threshold, (n,) group ids that connect the images whose correlation reaches it.

    The time is linear in n. In a large dataset, a pair may therefore be missed if its correlation is near the
    threshold and no third image is similar to both.
    """
    groupings = [np.arange(len(fingerprints)) for _ in thresholds]
    for batches in _iter_batches(fingerprints):
        selected = fingerprints[batches]
        # The copy avoids NumPy's routine for a matrix times its own transpose, which is slower at this size.
        similarity = selected @ selected.copy().transpose(0, 2, 1)
        for index, threshold in enumerate(thresholds):
            groupings[index] = _merge_within_batches(groupings[index], batches, similarity >= threshold)
    return groupings


def _iter_batches(fingerprints: np.ndarray) -> Iterator[np.ndarray]:
    """Yield (batch count, batch size) indices of images to compare: list neighbors first, then likely matches."""
    image_count = len(fingerprints)
    if image_count <= ROUND_COUNT * BATCH_SIZE:
        yield np.arange(image_count)[None]
        return
    # These batches overlap by one image, so that every frame is compared with the next.
    yield from _iter_windows(np.arange(image_count), BATCH_SIZE - 1)
    rng = np.random.RandomState(0)
    nearest_pivots = np.zeros(image_count, np.int64)
    for _ in range(ROUND_COUNT - 1):
        # Similar images tend to have the same nearest pivot. The previous round's pivot is the secondary sort key.
        pivots = fingerprints[rng.choice(image_count, min(MAX_PIVOTS, image_count // BATCH_SIZE), replace=False)]
        previous_pivots = nearest_pivots
        nearest_pivots = (fingerprints @ pivots.T).argmax(1)
        yield from _iter_windows(np.lexsort((previous_pivots, nearest_pivots)), BATCH_SIZE)


def _iter_windows(order: np.ndarray, step: int) -> Iterator[np.ndarray]:
    starts = np.arange(0, len(order), step).clip(max=len(order) - BATCH_SIZE)
    windows = order[starts[:, None] + np.arange(BATCH_SIZE)]
    chunk_size = max(1, len(order) // (4 * BATCH_SIZE))  # each merge takes time proportional to the whole dataset
    for start in range(0, len(windows), chunk_size):
        yield windows[start : start + chunk_size]


def _merge_within_batches(group_ids: np.ndarray, batches: np.ndarray, is_similar: np.ndarray) -> np.ndarray:
    """Return `group_ids` after merging the pairs in `is_similar` (batch count, batch size, batch size).

    Each iteration follows one link per image, to save memory.
    """
    image_indices = batches.ravel()
    links = is_similar.reshape(batches.size, -1)
    rows = np.arange(len(image_indices))
    while True:
        batch_groups = group_ids.astype(np.int32)[batches]
        links = links & (batch_groups[rows // batches.shape[1]] != batch_groups.ravel()[rows, None])
        has_link = links.any(1)
        if not has_link.any():
            return group_ids
        rows = rows[has_link]
        links = links[has_link]
        partners = batches[rows // batches.shape[1], links.argmax(1)]
        group_ids = merge_linked_groups(group_ids, image_indices[rows], partners)


def merge_groupings(group_ids: np.ndarray, other_group_ids: np.ndarray) -> np.ndarray:
    """Return (n,) group ids that connect the images that either grouping connects."""
    _, first_indices, inverse = np.unique(other_group_ids, return_index=True, return_inverse=True)
    return merge_linked_groups(group_ids, np.arange(len(group_ids)), first_indices[inverse])


def merge_linked_groups(group_ids: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return (n,) group ids below n, after merging the groups of the images `first[i]` and `second[i]` for each i."""
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    edges = (group_ids[first], group_ids[second])
    graph = coo_matrix((np.ones(len(first), bool), edges), (len(group_ids), len(group_ids)))
    return connected_components(graph, directed=False)[1][group_ids]
