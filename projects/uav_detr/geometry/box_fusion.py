"""Weighted box fusion (Solovyev et al., 2021) of the detections of several views of one image."""

from collections.abc import Sequence

import numpy as np

from ..structures import Detections
from .overlap_search import iter_overlapping_pairs
from .tiling import box_iou

FUSION_IOU = 0.55


def fuse_boxes(views: Sequence[Detections], min_iou: float = FUSION_IOU) -> Detections:
    """Return one box per cluster, in descending score order. All `views` are in the same coordinates.

    In descending score order, each unassigned box starts a cluster and takes, from every other view, the
    highest-scoring unassigned box of its class with IoU >= `min_iou`. The fused box is the score-weighted mean. Its
    score is the mean over all views, where a view without a box counts as 0.

    Unlike in the paper, a cluster has at most one box per view. A DETR has no NMS, so its low-score duplicates would
    otherwise dilute the score of every object.
    """
    view_indices = np.repeat(np.arange(len(views)), [len(view) for view in views])
    merged = Detections.concatenate(views)
    order = np.argsort(-merged.scores, kind="stable")
    order = order[merged.scores[order] > 0]
    merged = merged.select(order)

    seeds, clusters = np.unique(_assign_seeds(merged, view_indices[order], min_iou), return_inverse=True)
    score_sums = np.bincount(clusters, merged.scores, len(seeds))
    weighted_boxes = np.zeros((len(seeds), 4))
    np.add.at(weighted_boxes, clusters, merged.boxes * merged.scores[:, None].astype(np.float64))
    boxes = (weighted_boxes / score_sums[:, None]).astype(np.float32)
    return Detections(boxes, (score_sums / len(views)).astype(np.float32), merged.labels[seeds]).sort_by_score()


def _assign_seeds(detections: Detections, view_indices: np.ndarray, min_iou: float) -> np.ndarray:
    """Return, for each box, the index of the first box of its cluster. `detections` are sorted by descending score."""
    chunks = [np.zeros((0, 2), np.int64)]
    for first, second in iter_overlapping_pairs(detections.boxes, view_indices):
        pairs = np.stack([first, second], 1)[detections.labels[first] == detections.labels[second]]
        chunks.append(pairs[box_iou(detections.boxes[pairs[:, 0]], detections.boxes[pairs[:, 1]]) >= min_iou])
    pairs = np.concatenate(chunks)

    seeds = list(range(len(detections)))
    views = view_indices.tolist()
    filled_slots = set()
    for seed, candidate in pairs[np.lexsort((pairs[:, 1], pairs[:, 0]))].tolist():
        slot = (seed, views[candidate])
        if seeds[seed] == seed and seeds[candidate] == candidate and slot not in filled_slots:
            seeds[candidate] = seed
            filled_slots.add(slot)
    return np.array(seeds, np.int64)
