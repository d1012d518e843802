"""The AP lost to each type of error, as defined by TIDE (Bolya et al., ECCV 2020)."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from .box_table import BoxTable
from .protocols import PROTOCOLS
from .protocols.matching import FALSE_POSITIVE, IGNORED, MIN_IOU, Matches, find_overlapping_pairs
from .protocols.precision_recall import interpolate_precision
from .scoring import Evaluation

BACKGROUND_IOU = 0.1
NO_ERROR = -1


class ErrorType(IntEnum):
    CLASSIFICATION = 0
    LOCALIZATION = 1
    BOTH = 2
    DUPLICATE = 3
    BACKGROUND = 4
    MISSED = 5


@dataclass(frozen=True)
class ApLoss:
    """`ap50` is the 101-point AP at IoU 0.5. `gains` and `counts` are by the lowercase name of the error type.

    A gain is the increase of `ap50` if only the errors of that type were fixed, so gains do not add up to 1 - `ap50`.
    """

    ap50: float
    gains: dict[str, float]
    counts: dict[str, int]


def compute_ap_loss(evaluation: Evaluation) -> ApLoss | None:
    """Return the AP lost to each error type under the evaluation's protocol and maxDets; None without ground truth."""
    conditions = evaluation.scores.conditions
    if not conditions.boxes:
        return None
    protocol = PROTOCOLS[conditions.protocol]
    table = BoxTable.from_detections(evaluation.detections).select_top(conditions.max_dets, protocol.limits_per_class)
    matches = protocol.match_detections(evaluation.records, table)
    detections = matches.detections
    gt = matches.gt
    error_types, targets = _classify_false_positives(matches)
    order = np.argsort(-detections.scores, kind="stable")

    # Of the errors that point at one unmatched box, only the highest-scoring can become a true positive.
    is_missed = matches.is_required & np.isneginf(matches.compute_match_scores())
    candidates = order[np.append(is_missed, False)[targets[order]]]
    is_fixable = np.zeros(len(detections), bool)
    is_fixable[candidates[np.unique(targets[candidates], return_index=True)[1]]] = True
    is_missed[targets[is_fixable]] = False

    def compute_fixed_ap(is_fixed: np.ndarray, is_required: np.ndarray) -> float:
        is_promoted = is_fixed & is_fixable
        labels = np.where(is_promoted, gt.labels[targets], detections.labels)
        is_true_positive = (matches.match_indices[0] >= 0) | is_promoted
        is_kept = (matches.match_indices[0] != IGNORED) & (is_promoted | ~is_fixed)
        rows = order[is_kept[order]]
        return _compute_mean_ap(is_true_positive[rows], labels[rows], gt.labels[is_required])

    ap50 = compute_fixed_ap(np.zeros(len(detections), bool), matches.is_required)
    gains = {}
    counts = {}
    for error_type in ErrorType:
        is_fixed = error_types == error_type
        is_removed = is_missed & (error_type == ErrorType.MISSED)
        gains[error_type.name.lower()] = max(0.0, compute_fixed_ap(is_fixed, matches.is_required & ~is_removed) - ap50)
        counts[error_type.name.lower()] = int(is_fixed.sum() + is_removed.sum())
    return ApLoss(ap50, gains, counts)


def _classify_false_positives(matches: Matches) -> tuple[np.ndarray, np.ndarray]:
    """Return each detection's `ErrorType` or NO_ERROR, and the ground-truth row that fixing it would match, or -1."""
    detections = matches.detections
    is_false_positive = matches.match_indices[0] == FALSE_POSITIVE
    pairs = find_overlapping_pairs(detections, matches.gt, min_iou=BACKGROUND_IOU, same_class=False, prefer_first=True)
    pairs = pairs.select(is_false_positive[pairs.detection_rows] & matches.is_required[pairs.target_rows])
    is_same_class = detections.labels[pairs.detection_rows] == matches.gt.labels[pairs.target_rows]
    same_class = pairs.select(is_same_class).select_best()
    other_class = pairs.select(~is_same_class).select_best()

    # In ascending precedence: a later rule overrides an earlier one.
    rules = {
        ErrorType.BOTH: other_class,
        ErrorType.DUPLICATE: same_class.select(same_class.iou >= MIN_IOU),
        ErrorType.CLASSIFICATION: other_class.select(other_class.iou >= MIN_IOU),
        ErrorType.LOCALIZATION: same_class.select(same_class.iou < MIN_IOU),
    }
    error_types = np.where(is_false_positive, ErrorType.BACKGROUND, NO_ERROR)
    targets = np.full(len(detections), -1)
    for error_type, selected in rules.items():
        error_types[selected.detection_rows] = error_type
        if error_type in (ErrorType.CLASSIFICATION, ErrorType.LOCALIZATION):
            targets[selected.detection_rows] = selected.target_rows
    return error_types, targets


def _compute_mean_ap(is_true_positive: np.ndarray, labels: np.ndarray, gt_labels: np.ndarray) -> float:
    """Return the mean AP over the classes with ground truth, or 1 if none is left. Rows are sorted by score."""
    ap = [
        interpolate_precision(is_true_positive[labels == label], box_count).mean()
        for label, box_count in zip(*np.unique(gt_labels, return_counts=True), strict=True)
    ]
    return float(np.mean(ap)) if ap else 1.0
