"""Selection of detections from a network's outputs, for every runtime."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..structures import Detections

# Maps (n, 4) xyxy boxes to an (n,) mask of those to keep.
BoxFilter = Callable[[np.ndarray], np.ndarray]


class RawDetections(NamedTuple):
    """A runtime's output for one image, before any threshold.

    Attributes:
        boxes: (n, 4) xyxy in the image's pixels.
        scores: (n, classes).
        limit: The maximum number of objects that the model can report for an image, or None without one.
        is_truncated: Whether proposals beyond `limit` were discarded.
    """

    boxes: np.ndarray
    scores: np.ndarray
    limit: int | None
    is_truncated: bool = False

    def is_at_limit(self, threshold: float) -> bool:
        """Return whether `limit` may have excluded objects that score at least `threshold`."""
        if self.is_truncated or self.limit is None:
            return self.is_truncated
        return int((self.scores.max(1) >= threshold).sum()) >= self.limit


def select_top_pairs(boxes: np.ndarray, scores: np.ndarray, count: int | None = None) -> Detections:
    """Return the `count` highest-scoring (query, class) pairs, from which AP is computed. The default is Q.

    `boxes` is (Q, 4) and `scores` is (Q, classes).
    """
    flat_scores = scores.ravel()
    pairs = np.argsort(-flat_scores, kind="stable")[: count or len(boxes)]
    queries, labels = np.divmod(pairs, scores.shape[1])
    return Detections(boxes[queries], flat_scores[pairs], labels)


def select_above_threshold(boxes: np.ndarray, scores: np.ndarray, threshold: float) -> Detections:
    """Return the queries that score at least `threshold`, by descending score, each with its top class only."""
    return Detections(boxes, scores.max(1), scores.argmax(1)).select_above(threshold).sort_by_score()
