"""Merging of the detections of overlapping windows into detections of the whole image.

Two windows that contain one object give the same box inside their intersection, however much of it a seam truncates.
So IoU is computed inside that intersection, and boxes that match there become one box.
"""

from collections.abc import Sequence

import numpy as np

from ..structures import Detections
from .duplicates import find_duplicates
from .overlap_search import iter_overlapping_pairs
from .tiling import OUTWARD, box_iou, extend_border_sides, intersect_boxes

MIN_IOU = 0.5
# The localization error allowed at each side, in pixels. Without it, slivers and tiny objects would rarely match.
EDGE_TOLERANCE = 2.0
# A side within this fraction of the box's length from a seam counts as truncated.
TRUNCATION_FRACTION = 0.05
# A box that scores below this fraction of its group's maximum does not contribute to the merged box.
MIN_SCORE_FRACTION = 0.25


def merge_tiles(detections: Sequence[Detections], windows: np.ndarray, height: int, width: int) -> Detections:
    """Return one box for each object, in image pixels, by descending score. Validation, `test` and `predict` share it.

    `detections[i]` is in the coordinates of `windows[i]` (xyxy), which may be the full frame. Boxes of one window are
    never merged, not even transitively. A merged box has the maximum score of its group. No score threshold is
    involved, so the boxes above any threshold do not depend on the threshold.
    """
    if windows.tolist() == [[0, 0, width, height]]:
        return detections[0]
    detections = [part.select_visible() for part in detections]
    counts = [len(part) for part in detections]
    if not sum(counts):
        return Detections.empty()
    window_ids = np.repeat(np.arange(len(windows)), counts)
    local = Detections.concatenate(detections)
    boxes = local.boxes.astype(np.float64) + windows[window_ids][:, [0, 1, 0, 1]]
    scores = local.scores

    pairs, ious = _match_across_windows(boxes, local.labels, window_ids, windows)
    # A DETR surrounds each object with low-score duplicates, so pairs of high-score boxes are merged first.
    priorities = ious**2 * scores[pairs].min(1)
    pair_order = np.lexsort((*pairs.T[::-1], _count_tied_matches(pairs, ious, window_ids), -ious, -priorities))
    group_ids = _group_pairs(pairs[pair_order], window_ids)

    # Renumber the groups by descending score. `top_indices` holds the highest-scoring box of each.
    score_order = np.argsort(-scores, kind="stable")
    top_indices = score_order[np.sort(np.unique(group_ids[score_order], return_index=True)[1])]
    group_ids = np.argsort(group_ids[top_indices])[group_ids]
    group_scores = scores[top_indices][group_ids]
    is_used = scores >= np.minimum(group_scores, MIN_SCORE_FRACTION * group_scores)
    seams = extend_border_sides(windows, height, width)[window_ids]
    merged_boxes, truncated = _merge_groups(boxes[is_used], scores[is_used], seams[is_used], group_ids[is_used])
    dtype = np.result_type(local.boxes, np.float32)
    merged = Detections(merged_boxes.astype(dtype), scores[top_indices], local.labels[top_indices])

    source_windows: list[set[int]] = [set() for _ in top_indices]
    for group_id, window_id in zip(group_ids[is_used].tolist(), window_ids[is_used].tolist(), strict=True):
        source_windows[group_id].add(window_id)
    return merged.select(~find_duplicates(merged, source_windows, truncated))


def _match_across_windows(
    boxes: np.ndarray, labels: np.ndarray, window_ids: np.ndarray, windows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return (p, 2) indices of same-class boxes that match in their two windows' intersection, and (p,) IoUs there."""
    windows = windows + EDGE_TOLERANCE * OUTWARD
    boxes = intersect_boxes(boxes + EDGE_TOLERANCE * OUTWARD, windows[window_ids])
    pair_chunks = [np.zeros((0, 2), np.int64)]
    iou_chunks = [np.zeros(0)]
    for first, second in iter_overlapping_pairs(boxes, window_ids):
        is_same_class = labels[first] == labels[second]
        first = first[is_same_class]
        second = second[is_same_class]
        ious = box_iou(
            intersect_boxes(boxes[first], windows[window_ids[second]]),
            intersect_boxes(boxes[second], windows[window_ids[first]]),
        )
        is_match = ious >= MIN_IOU
        pair_chunks.append(np.stack([first[is_match], second[is_match]], 1))
        iou_chunks.append(ious[is_match])
    return np.concatenate(pair_chunks), np.concatenate(iou_chunks)


def _count_tied_matches(pairs: np.ndarray, ious: np.ndarray, window_ids: np.ndarray) -> np.ndarray:
    """Return, for each pair, the number of pairs that match one of its boxes to the same window at the same IoU.

    Two long objects can be identical in a narrow overlap. Such pairs are merged last, after other windows have
    resolved the ambiguity.
    """
    box_and_window = pairs * (window_ids[-1] + 1) + window_ids[pairs[:, ::-1]]
    keys = box_and_window * 1001 + (1000 * ious[:, None]).astype(np.int64)
    _, inverse, counts = np.unique(keys.ravel(), return_inverse=True, return_counts=True)
    return counts[inverse].reshape(-1, 2).sum(1)


def _group_pairs(pairs: np.ndarray, window_ids: np.ndarray) -> np.ndarray:
    """Return (n,) group ids from 0. Pairs are united in order, unless a group would hold two boxes of one window."""
    roots = list(range(len(window_ids)))
    window_by_box = window_ids.tolist()
    # For each root, the index of its group's box in each window.
    members: dict[int, dict[int, int]] = {}
    for first, second in pairs.tolist():
        root = roots[first]
        other_root = roots[second]
        group = members.get(root) or {window_by_box[root]: root}
        other_group = members.get(other_root) or {window_by_box[other_root]: other_root}
        if group.keys().isdisjoint(other_group):
            members[root] = group | other_group
            members.pop(other_root, None)
            for index in other_group.values():
                roots[index] = root
    return np.unique(roots, return_inverse=True)[1]


def _merge_groups(
    boxes: np.ndarray, scores: np.ndarray, seams: np.ndarray, group_ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return (groups, 4) boxes, and a (groups, 4) mask of the sides that are truncated in every member.

    Each side comes from the highest-ranked member in which it is not truncated, or else from the outermost member.
    """
    margins = np.maximum(EDGE_TOLERANCE, TRUNCATION_FRACTION * np.tile(boxes[:, 2:] - boxes[:, :2], 2))
    truncated = (seams - boxes) * OUTWARD <= margins
    ranking = np.argsort(-scores * np.where(truncated.any(1), 0.5, 1.0), kind="stable")
    merged = np.full((4, group_ids.max() + 1), -np.inf)
    merged_truncated = np.ones(merged.shape, bool)
    for side, sign in enumerate(OUTWARD):
        np.maximum.at(merged[side], group_ids, boxes[:, side] * sign)
        merged[side] *= sign
        intact = ranking[~truncated[ranking, side]]
        intact_groups, first_indices = np.unique(group_ids[intact], return_index=True)
        merged[side, intact_groups] = boxes[intact[first_indices], side]
        merged_truncated[side, intact_groups] = False
    return np.ascontiguousarray(merged.T), merged_truncated.T
