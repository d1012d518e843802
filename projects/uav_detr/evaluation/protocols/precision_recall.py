"""Precision, recall, F1 and average precision from matches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..box_table import BoxTable
from .matching import FALSE_POSITIVE, IGNORED, Matches

COCO_RECALL_POINTS = np.linspace(0, 1, 101)
# The relative change of a score that another runtime or precision may cause.
SCORE_TOLERANCE = 0.02
# The largest standard deviation of a Bernoulli variable. Divided by sqrt(n), it bounds the standard error of a rate.
MAX_BERNOULLI_STD = 0.5
THRESHOLD_STEPS = 20
# A fitted threshold moves at most this fraction of the way to 0 or 1, and half of that on this many boxes.
MAX_THRESHOLD_SHIFT = 0.5
HALF_SHIFT_BOX_COUNT = 100


def compute_precision_envelope(is_true_positive: np.ndarray) -> np.ndarray:
    """Return, at each true positive, the highest precision from there on. The input is in descending score order."""
    ranks = np.flatnonzero(is_true_positive) + 1
    precision = np.arange(1, len(ranks) + 1) / ranks
    return np.maximum.accumulate(precision[::-1])[::-1]


def interpolate_precision(
    is_true_positive: np.ndarray, gt_count: int, recall_points: np.ndarray = COCO_RECALL_POINTS
) -> np.ndarray:
    """Return the highest precision at or beyond each of `recall_points`, or 0 where that recall is not reached."""
    precision = compute_precision_envelope(is_true_positive)
    recall = np.arange(1, len(precision) + 1) / gt_count
    return np.append(precision, 0.0)[np.searchsorted(recall, recall_points)]


def iter_class_rankings(detections: BoxTable, class_count: int) -> Iterator[np.ndarray]:
    """Yield each class's rows of `detections` in descending score order."""
    for label in range(class_count):
        rows = np.flatnonzero(detections.labels == label)
        yield rows[np.argsort(-detections.scores[rows], kind="stable")]


def compute_ap_table(
    matches: Matches, class_count: int, area_ranges: np.ndarray, compute_ap: Callable[[np.ndarray, int], float]
) -> np.ndarray:
    """Return AP as (IoU thresholds, classes, area ranges), NaN where there is no required ground-truth box.

    `compute_ap(is_true_positive, gt_count)` integrates one curve. A true positive has the area of its
    ground-truth box, and a false positive has its own.
    """
    gt_in_range = _is_in_ranges(matches.gt.compute_areas(), area_ranges)
    detection_in_range = _is_in_ranges(matches.detections.compute_areas(), area_ranges)
    ap = np.full((len(matches.match_indices), class_count, len(area_ranges)), np.nan)
    for label, rows in enumerate(iter_class_rankings(matches.detections, class_count)):
        box_counts = gt_in_range[:, matches.is_required & (matches.gt.labels == label)].sum(1)
        in_range = detection_in_range[:, rows]
        for threshold_index, match_indices in enumerate(matches.match_indices[:, rows]):
            is_true_positive = match_indices >= 0
            is_counted = in_range & (match_indices == FALSE_POSITIVE)
            is_counted[:, is_true_positive] = gt_in_range[:, match_indices[is_true_positive]]
            for range_index in np.flatnonzero(box_counts):
                curve = is_true_positive[is_counted[range_index]]
                ap[threshold_index, label, range_index] = compute_ap(curve, box_counts[range_index])
    return ap


def _is_in_ranges(areas: np.ndarray, area_ranges: np.ndarray) -> np.ndarray:
    return (area_ranges[:, :1] <= areas) & (areas <= area_ranges[:, 1:])


@dataclass(frozen=True, eq=False)
class RankedDetections:
    """True and false positives at IoU 0.5 in descending score order, which define a precision-recall curve."""

    scores: np.ndarray
    is_true_positive: np.ndarray
    gt_count: int

    @staticmethod
    def from_matches(matches: Matches, rows: np.ndarray, gt_count: int) -> "RankedDetections":
        """Build from the `rows` of `matches.detections`, sorted by descending score. Ignored ones are dropped."""
        rows = rows[matches.match_indices[0, rows] != IGNORED]
        return RankedDetections(matches.detections.scores[rows], matches.match_indices[0, rows] >= 0, gt_count)

    def compute_operating_point(self, threshold: float) -> dict[str, float | None]:
        """Return precision, recall, F1 and the false positive count of the detections with score >= `threshold`."""
        is_true_positive = self.is_true_positive[self.scores >= threshold]
        true_positives = int(is_true_positive.sum())
        detection_count = len(is_true_positive)
        box_count = self.gt_count
        return {
            "precision": true_positives / max(detection_count, 1),
            "recall": true_positives / box_count if box_count else None,
            "F1": 2 * true_positives / (detection_count + box_count) if box_count else None,
            "false_alarms": detection_count - true_positives,
        }

    def find_best_threshold(self) -> float | None:
        """Return the threshold with the highest F1, or None if there is no true positive.

        It lies halfway between the last score that is kept and the next, so a runtime's rounding has no effect.
        """
        if not self.is_true_positive.any():
            return None
        scores = self.scores
        # A threshold cannot separate equal scores, so only the last of each run is a candidate.
        candidates = np.flatnonzero(np.append(scores[1:] != scores[:-1], True))
        half_f1 = np.cumsum(self.is_true_positive)[candidates] / (candidates + 1 + self.gt_count)
        last = candidates[np.argmax(half_f1)]
        if last + 1 < len(scores):
            return float((scores[last] + scores[last + 1]) / 2)
        # Detections may have been truncated below the lowest score, so the threshold stays near it.
        return float(scores[last] - SCORE_TOLERANCE * abs(scores[last]))

    def find_nearest_threshold(self, initial_threshold: float) -> float:
        """Return the threshold nearest to `initial_threshold` whose F1 is within one standard error of the best.

        The best threshold on a dozen boxes is mostly noise, and generalizes worse than the one that a model came with.
        The change is also limited by the number of boxes: 0.7 can fall to 0.66 on 12 boxes, and never below 0.35.
        """
        best_threshold = self.find_best_threshold()
        if best_threshold is None:
            return initial_threshold
        min_f1 = self._compute_f1(best_threshold) - MAX_BERNOULLI_STD / np.sqrt(self.gt_count)
        candidates = np.linspace(initial_threshold, best_threshold, THRESHOLD_STEPS + 1).tolist()
        nearest = next(threshold for threshold in candidates if self._compute_f1(threshold) >= min_f1)
        shift = MAX_THRESHOLD_SHIFT * self.gt_count / (self.gt_count + HALF_SHIFT_BOX_COUNT)
        return float(np.clip(nearest, (1 - shift) * initial_threshold, (1 - shift) * initial_threshold + shift))

    def _compute_f1(self, threshold: float) -> float:
        return self.compute_operating_point(threshold)["F1"] or 0.0
