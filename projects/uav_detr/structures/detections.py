"""The detections of one image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# The score threshold of a model that stores none, such as one that was never validated.
FALLBACK_THRESHOLD = 0.5


@dataclass(frozen=True, eq=False)
class Detections:
    """`boxes` (n, 4) float xyxy in pixels, `scores` (n,) float, `labels` (n,) int64 indices into the class names."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    @staticmethod
    def empty() -> "Detections":
        return Detections(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int64))

    @staticmethod
    def concatenate(parts: Sequence["Detections"]) -> "Detections":
        return Detections(
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.labels for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.scores)

    def select(self, index: np.ndarray | slice) -> "Detections":
        return Detections(self.boxes[index], self.scores[index], self.labels[index])

    def select_above(self, threshold: float) -> "Detections":
        """Return the detections whose score is at least `threshold`."""
        return self.select(self.scores >= threshold)

    def sort_by_score(self) -> "Detections":
        """Return the detections by descending score. The sort is stable."""
        return self.select(np.argsort(-self.scores, kind="stable"))

    def select_visible(self) -> "Detections":
        """Return the detections to display: non-empty boxes, each with only its highest-scoring label.

        For AP, detectors report one box under several labels.
        """
        keep = (self.boxes[:, 2] > self.boxes[:, 0]) & (self.boxes[:, 3] > self.boxes[:, 1])
        if (self.labels != self.labels[:1]).any():
            order = np.lexsort((-self.scores, *self.boxes.T))
            is_first_of_box = np.append(True, np.diff(self.boxes[order], axis=0).any(1))
            best = order[is_first_of_box][np.cumsum(is_first_of_box) - 1]
            keep[order] &= (self.labels[order] == self.labels[best]) | (self.scores[order] == self.scores[best])
        return self if keep.all() else self.select(keep)
