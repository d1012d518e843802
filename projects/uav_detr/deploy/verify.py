"""Comparison of an exported file's outputs with PyTorch's."""

from dataclasses import dataclass

import numpy as np

from .interface import BoxesAndScores

# Only the top queries of each image are compared. The others are background, where near ties decide the selection.
COMPARED_QUERY_COUNT = 10


@dataclass(frozen=True)
class OutputDifference:
    """Medians over the top queries. `box` is the largest shift of a side, as a fraction of the box's size."""

    box: float
    score: float

    def is_within(self, limit: "OutputDifference") -> bool:
        return self.box <= limit.box and self.score <= limit.score


def is_input_dependent(outputs: BoxesAndScores) -> bool:
    """Return whether scores differ between images. An untrained network has only ties, in arbitrary order."""
    scores = np.sort(outputs[1].max(2), 1)
    return bool(np.ptp(scores, axis=0).max() > 1e-4 * scores.max())


def compare_outputs(reference: BoxesAndScores, exported: BoxesAndScores) -> OutputDifference:
    """Return the difference between each top query of `reference` and the nearest one of `exported`, in any order."""
    box_errors = []
    score_errors = []
    for boxes, scores, exported_boxes, exported_scores in zip(*reference, *exported, strict=True):
        top = np.argsort(-scores.max(1))[:COMPARED_QUERY_COUNT]
        sizes = np.maximum((boxes[top, 2:] - boxes[top, :2]).max(1), 1)
        box_distances = np.abs(boxes[top, None] - exported_boxes).max(2) / sizes[:, None]
        score_distances = np.abs(scores[top, None] - exported_scores).max(2)
        # Scores take part in matching, because several queries may have the same box and all but one a low score.
        matches = np.arange(len(top)), (box_distances + score_distances).argmin(1)
        box_errors.append(box_distances[matches])
        score_errors.append(score_distances[matches])
    return OutputDifference(float(np.median(box_errors)), float(np.median(score_errors)))
