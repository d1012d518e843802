"""Precision-recall curves, the confusion matrix and the worst errors, at the evaluation's threshold."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ..geometry import box_iou
from ..structures import Record
from .box_table import BoxTable
from .protocols.matching import FALSE_POSITIVE, MIN_IOU, find_overlapping_pairs, match_greedily
from .protocols.precision_recall import RankedDetections, interpolate_precision, iter_class_rankings
from .scoring import Evaluation


@dataclass(frozen=True, eq=False)
class ErrorExample:
    """`box` (4,) is a false negative or a false positive. `context_boxes` (n, 4) are the image's of the other kind."""

    record: Record
    box: np.ndarray
    context_boxes: np.ndarray
    title: str
    cause: str


class ErrorAnalysis:
    """Uses the matches behind the evaluation's precision and recall, so its counts agree with them."""

    def __init__(self, evaluation: Evaluation) -> None:
        self.records = evaluation.records
        self.classes = evaluation.classes
        self.matches = evaluation.matches
        self.gt = self.matches.gt
        self.detections = self.matches.detections
        self.match_scores = self.matches.compute_match_scores()
        self.is_above_threshold = self.detections.scores >= evaluation.scores.threshold
        self.is_false_positive = self.is_above_threshold & (self.matches.match_indices[0] == FALSE_POSITIVE)
        self.is_false_negative = self.matches.is_required & (self.match_scores < evaluation.scores.threshold)

    def compute_precision_curves(self) -> dict[str, list[float]]:
        """Return, for each class with ground truth, the precision at COCO's 101 recall points."""
        box_counts = self.matches.count_gt_boxes(len(self.classes)).tolist()
        curves = {}
        for label, rows in enumerate(iter_class_rankings(self.detections, len(self.classes))):
            if box_counts[label]:
                ranked = RankedDetections.from_matches(self.matches, rows, box_counts[label])
                curves[self.classes[label]] = interpolate_precision(ranked.is_true_positive, box_counts[label]).tolist()
        return curves

    def compute_confusion_matrix(self) -> np.ndarray:
        """Return (classes + 1, classes + 1) counts, ground truth by detection. The last index is the background.

        A false positive on a false negative of another class counts once, as a confusion.
        """
        false_negatives = self.gt.select(self.is_false_negative)
        false_positives = self.detections.select(self.is_false_positive)
        pairs = find_overlapping_pairs(false_positives, false_negatives, same_class=False)
        pairs = pairs.select(false_positives.labels[pairs.detection_rows] != false_negatives.labels[pairs.target_rows])
        match_indices = match_greedily(pairs, len(false_positives))
        true_positive_labels = self.gt.labels[self.matches.is_required & ~self.is_false_negative]
        counts = np.zeros((len(self.classes) + 1,) * 2, np.int64)
        np.add.at(counts, (true_positive_labels, true_positive_labels), 1)
        np.add.at(counts, (np.append(false_negatives.labels, -1)[match_indices], false_positives.labels), 1)
        np.add.at(counts[:, -1], np.delete(false_negatives.labels, match_indices[match_indices >= 0]), 1)
        return counts

    def find_worst_false_negatives(self, count: int) -> list[ErrorExample]:
        """Return the false negatives with the lowest match scores. Among unmatched boxes, the largest come first."""
        rows = np.flatnonzero(self.is_false_negative)
        rows = rows[np.lexsort((-self.gt.compute_areas()[rows], self.match_scores[rows]))]
        examples = []
        for row in _select_across_images(rows, self.gt.image_indices, count):
            is_same_image = self.detections.image_indices == self.gt.image_indices[row]
            context = self.detections.select(self.is_above_threshold & is_same_image)
            iou, label = _find_best_overlap(self.gt.boxes[row], context)
            if iou >= MIN_IOU and label != self.gt.labels[row]:
                cause = f"classified as {self.classes[label]}"
            elif np.isfinite(self.match_scores[row]):
                cause = f"score {self.match_scores[row]:.2f} is below the threshold"
            else:
                cause = f"the nearest detection has IoU {iou:.3f}" if iou else "no overlapping detection"
            examples.append(self._build_example(self.gt, row, context, "", cause))
        return examples

    def find_worst_false_positives(self, count: int) -> list[ErrorExample]:
        """Return the false positives with the highest scores."""
        rows = np.flatnonzero(self.is_false_positive)
        rows = rows[np.argsort(-self.detections.scores[rows], kind="stable")]
        examples = []
        for row in _select_across_images(rows, self.detections.image_indices, count):
            context = self.gt.select(self.gt.image_indices == self.detections.image_indices[row])
            iou, label = _find_best_overlap(self.detections.boxes[row], context)
            if iou < MIN_IOU:
                cause = f"the nearest ground-truth box has IoU {iou:.3f}" if iou else "background"
            elif label == self.detections.labels[row]:
                cause = "duplicate"
            else:
                cause = f"annotated as {self.classes[label]}"
            score_text = f" {self.detections.scores[row]:.2f}"
            examples.append(self._build_example(self.detections, row, context, score_text, cause))
        return examples

    def _build_example(self, table: BoxTable, row: int, context: BoxTable, score_text: str, cause: str) -> ErrorExample:
        box = table.boxes[row]
        width, height = box[2:] - box[:2]
        title = f"{self.classes[table.labels[row]]}{score_text}, {width:.0f} x {height:.0f} px"
        return ErrorExample(self.records[table.image_indices[row]], box, context.boxes, title, cause)


def _select_across_images(rows: np.ndarray, image_indices: np.ndarray, count: int) -> list[int]:
    """Return `count` of `rows` in their order, taking a second row of an image only after one row of every image."""
    rows_per_image: Counter[int] = Counter()
    ranks = []
    for image_index in image_indices[rows].tolist():
        ranks.append(rows_per_image[image_index])
        rows_per_image[image_index] += 1
        if len(rows_per_image) == count:
            break
    return rows[np.sort(np.argsort(ranks, kind="stable")[:count])].tolist()


def _find_best_overlap(box: np.ndarray, candidates: BoxTable) -> tuple[float, int]:
    """Return the highest IoU of `box` with any of `candidates`, and that candidate's label."""
    if not len(candidates):
        return 0.0, -1
    iou = box_iou(box, candidates.boxes)
    return float(iou.max()), int(candidates.labels[iou.argmax()])
