"""Matching detections to ground-truth boxes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from hotcoco.primitives import bbox_iou

from ..box_table import BoxTable, to_xywh

FALSE_POSITIVE = -1
IGNORED = -2
MIN_IOU = 0.5
# The maximum number of elements in one overlap matrix.
CHUNK_SIZE = 1 << 20


@dataclass(frozen=True, eq=False)
class Matches:
    """The boxes that a protocol scores, and the match of each detection.

    Attributes:
        match_indices: (IoU thresholds, detections): the matched row of `gt`, `FALSE_POSITIVE` or `IGNORED`.
            The first threshold is 0.5.
        is_required: (ground truth,) bool: whether the box counts toward recall.
    """

    gt: BoxTable
    detections: BoxTable
    match_indices: np.ndarray
    is_required: np.ndarray

    def count_gt_boxes(self, class_count: int) -> np.ndarray:
        """Return the (classes,) number of required boxes."""
        return np.bincount(self.gt.labels[self.is_required], minlength=class_count)

    def compute_match_scores(self) -> np.ndarray:
        """Return, for each ground-truth box, the score of the detection that matched it at IoU 0.5, or -inf."""
        is_true_positive = self.match_indices[0] >= 0
        scores = np.full(len(self.gt), -np.inf)
        scores[self.match_indices[0, is_true_positive]] = self.detections.scores[is_true_positive]
        return scores


@dataclass(frozen=True, eq=False)
class BoxPairs:
    """Rows of two tables whose boxes overlap, sorted by `detection_rows` and then by descending `iou`."""

    detection_rows: np.ndarray
    target_rows: np.ndarray
    iou: np.ndarray

    def select(self, index: np.ndarray) -> "BoxPairs":
        return BoxPairs(self.detection_rows[index], self.target_rows[index], self.iou[index])

    def select_best(self) -> "BoxPairs":
        """Return each detection's pair with the highest IoU."""
        return self.select(np.unique(self.detection_rows, return_index=True)[1])


def find_overlapping_pairs(
    detections: BoxTable,
    targets: BoxTable,
    *,
    min_iou: float = MIN_IOU,
    same_class: bool = True,
    as_crowd: bool = False,
    prefer_first: bool = False,
) -> BoxPairs:
    """Return all pairs within an image that overlap by `min_iou` or more.

    Args:
        as_crowd: Divide the intersection by the detection's area instead of the union.
        prefer_first: Break IoU ties in favor of the earlier target. COCO and VisDrone prefer the later one.
    """

    def compute_iou(boxes: np.ndarray, target_boxes: np.ndarray) -> np.ndarray:
        return bbox_iou(boxes, target_boxes, np.full(len(target_boxes), as_crowd))

    return _find_pairs(detections, targets, compute_iou, min_iou, same_class, prefer_first)


def match_centers(matches: Matches) -> Matches:
    """Match again, accepting a detection whose center lies in a ground-truth box. This suits loose annotations.

    Each box is matched once, so a second detection in it is a false positive. Ignored detections stay ignored.
    """
    pairs = _find_pairs(matches.detections, matches.gt, _compute_centerness)
    match_indices = match_greedily(pairs, len(matches.detections))
    matches_optional_box = np.append(~matches.is_required, False)[match_indices]
    stays_ignored = (match_indices == FALSE_POSITIVE) & (matches.match_indices[0] == IGNORED)
    match_indices[matches_optional_box | stays_ignored] = IGNORED
    return replace(matches, match_indices=match_indices[None])


def _compute_centerness(boxes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return (n, m) values that fall from 1 at a target's center to `MIN_IOU` on its edge. Boxes are xywh."""
    centers = boxes[:, :2] + boxes[:, 2:] / 2
    target_centers = targets[:, :2] + targets[:, 2:] / 2
    return 1 - (np.abs(centers[:, None] - target_centers) / targets[:, 2:]).max(2)


def _find_pairs(
    detections: BoxTable,
    targets: BoxTable,
    compute_overlap: Callable[[np.ndarray, np.ndarray], np.ndarray],
    min_overlap: float = MIN_IOU,
    same_class: bool = True,
    prefer_first: bool = False,
) -> BoxPairs:
    """Return the overlapping pairs. `compute_overlap` maps (n, 4) and (m, 4) xywh boxes to (n, m)."""
    chunks = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    for _, rows, columns in detections.iter_common_images(targets):
        target_boxes = to_xywh(targets.boxes[columns])
        step = max(1, CHUNK_SIZE // len(target_boxes))
        for start in range(rows.start, rows.stop, step):
            boxes = to_xywh(detections.boxes[start : min(start + step, rows.stop)])
            overlaps = compute_overlap(boxes, target_boxes).ravel()
            indices = np.flatnonzero(overlaps >= min_overlap)
            row_offsets, column_offsets = np.divmod(indices, len(target_boxes))
            chunks.append((start + row_offsets, columns.start + column_offsets, overlaps[indices]))
    pairs = BoxPairs(*(np.concatenate(arrays) for arrays in zip(*chunks, strict=True)))
    if same_class:
        pairs = pairs.select(detections.labels[pairs.detection_rows] == targets.labels[pairs.target_rows])
    tie_breaker = pairs.target_rows if prefer_first else -pairs.target_rows
    return pairs.select(np.lexsort((tie_breaker, -pairs.iou, pairs.detection_rows)))


def match_greedily(pairs: BoxPairs, detection_count: int, threshold: float = MIN_IOU) -> np.ndarray:
    """Return (detection_count,) match indices.

    In descending score order, each detection takes the unmatched target with the highest IoU >= `threshold`.
    """
    pairs = pairs.select(pairs.iou >= threshold)
    detection_by_target: dict[int, int] = {}
    last_matched = -1
    for detection, target in zip(pairs.detection_rows.tolist(), pairs.target_rows.tolist(), strict=True):
        if detection != last_matched and target not in detection_by_target:
            detection_by_target[target] = detection
            last_matched = detection
    match_indices = np.full(detection_count, FALSE_POSITIVE, np.int32)
    match_indices[list(detection_by_target.values())] = list(detection_by_target)
    return match_indices


def ignore_in_regions(match_indices: np.ndarray, detections: BoxTable, regions: BoxTable) -> None:
    """Mark as `IGNORED`, in place, the false positives that lie at least half inside one of `regions`."""
    is_inside = np.zeros(len(detections), bool)
    is_inside[find_overlapping_pairs(detections, regions, same_class=False, as_crowd=True).detection_rows] = True
    match_indices[(match_indices == FALSE_POSITIVE) & is_inside] = IGNORED
