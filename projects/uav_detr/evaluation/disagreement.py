"""Finding the images on which several models differ most."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..structures import Record
from .protocols.matching import FALSE_POSITIVE, IGNORED
from .scoring import Evaluation

Box = tuple[float, ...]


class BoxKind(Enum):
    GROUND_TRUTH = "ground truth"
    TRUE_POSITIVE = "true positive"
    FALSE_POSITIVE = "false positive"
    FALSE_NEGATIVE = "false negative"


class OutcomeBox(NamedTuple):
    """An xyxy `box` with the text to show beside it."""

    box: Box
    kind: BoxKind
    label: str = ""


@dataclass(frozen=True, eq=False)
class ImageComparison:
    """What several models detect in one image, each at its own threshold.

    Attributes:
        panels: The ground truth, then each model's true positives, false positives and false negatives.
        disagreement: The number of objects that only some models miss, plus the range of the false positive counts.
        focus_box: The (4,) box that best shows the difference, or None if the image has no box.
    """

    record: Record
    panels: list[list[OutcomeBox]]
    disagreement: int
    focus_box: np.ndarray | None

    def count_boxes(self, kind: BoxKind) -> list[int]:
        """Return the number of boxes of `kind` for each model."""
        return [len(_select_boxes(panel, kind)) for panel in self.panels[1:]]


def compare_evaluations(evaluations: Sequence[Evaluation]) -> list[ImageComparison]:
    """Return the images that all `evaluations` cover, by descending disagreement, then by descending error count."""
    records = {record.path: record for record in evaluations[0].records}
    outcomes = [_collect_outcomes(evaluation) for evaluation in evaluations]
    comparisons = [
        _compare_image(record, [outcome[path] for outcome in outcomes])
        for path, record in records.items()
        if all(path in outcome for outcome in outcomes)
    ]

    def get_sort_key(comparison: ImageComparison) -> tuple[int, int]:
        errors = comparison.count_boxes(BoxKind.FALSE_POSITIVE) + comparison.count_boxes(BoxKind.FALSE_NEGATIVE)
        return -comparison.disagreement, -sum(errors)

    return sorted(comparisons, key=get_sort_key)


def _collect_outcomes(evaluation: Evaluation) -> dict[Path, list[OutcomeBox]]:
    """Return each image's required ground truth, false negatives, and detections above the threshold."""
    matches = evaluation.matches
    threshold = evaluation.scores.threshold
    outcomes: list[list[OutcomeBox]] = [[] for _ in evaluation.records]
    table = matches.gt
    is_missed = matches.compute_match_scores() < threshold
    for row in np.flatnonzero(matches.is_required).tolist():
        box = tuple(table.boxes[row].tolist())
        boxes = outcomes[table.image_indices[row]]
        boxes.append(OutcomeBox(box, BoxKind.GROUND_TRUTH, evaluation.classes[table.labels[row]]))
        if is_missed[row]:
            boxes.append(OutcomeBox(box, BoxKind.FALSE_NEGATIVE))
    table = matches.detections
    for row in np.flatnonzero((table.scores >= threshold) & (matches.match_indices[0] != IGNORED)).tolist():
        kind = BoxKind.FALSE_POSITIVE if matches.match_indices[0, row] == FALSE_POSITIVE else BoxKind.TRUE_POSITIVE
        label = f"{evaluation.classes[table.labels[row]]} {table.scores[row]:.2f}"
        outcomes[table.image_indices[row]].append(OutcomeBox(tuple(table.boxes[row].tolist()), kind, label))
    return {record.path: boxes for record, boxes in zip(evaluation.records, outcomes, strict=True)}


def _compare_image(record: Record, outcomes: Sequence[list[OutcomeBox]]) -> ImageComparison:
    # By box, since models may score different classes, or spell them differently.
    gt_items = {item.box: item for boxes in outcomes for item in boxes if item.kind is BoxKind.GROUND_TRUTH}
    miss_counts = Counter(box for boxes in outcomes for box in set(_select_boxes(boxes, BoxKind.FALSE_NEGATIVE)))
    disputed_boxes = [box for box, count in miss_counts.items() if count < len(outcomes)]
    false_positives = sorted((_select_boxes(boxes, BoxKind.FALSE_POSITIVE) for boxes in outcomes), key=len)
    disagreement = len(disputed_boxes) + len(false_positives[-1]) - len(false_positives[0])
    focus_box = next(map(np.array, [*disputed_boxes, *false_positives[-1], *gt_items]), None)
    panels = [[item for item in boxes if item.kind is not BoxKind.GROUND_TRUTH] for boxes in outcomes]
    return ImageComparison(record, [list(gt_items.values()), *panels], disagreement, focus_box)


def _select_boxes(boxes: Sequence[OutcomeBox], kind: BoxKind) -> list[Box]:
    return [item.box for item in boxes if item.kind is kind]
