"""The regions of the training images on which the model was recently wrong."""

import numpy as np
import torch

from ...geometry import box_area, box_iou, clip_boxes, intersect_boxes
from ...structures import Detections, Record

CAPACITY = 1000
# Of each kind, so that a crowded image does not fill the buffer.
MAX_ERRORS_PER_IMAGE = 2
MIN_FALSE_POSITIVE_SCORE = 0.25
# An object is missed unless a detection of its class has at least this score and IoU.
MIN_TRUE_POSITIVE_SCORE = 0.4
MIN_TRUE_POSITIVE_IOU = 0.5
MIN_BOX_SIDE = 2


def find_error_boxes(detections: Detections, record: Record) -> np.ndarray:
    """Return the (n, 4) boxes of the highest false positives on the background, and of the lowest-scoring misses."""
    boxes = clip_boxes(detections.boxes, record.height, record.width)
    scores = detections.scores * (boxes[:, 2:] - boxes[:, :2] >= MIN_BOX_SIDE).all(1)
    labeled_boxes = np.concatenate([record.boxes, record.ignored])
    is_background = ~box_area(intersect_boxes(boxes[:, None], labeled_boxes)).any(1)
    false_positives = np.flatnonzero(is_background & (scores >= MIN_FALSE_POSITIVE_SCORE))
    false_positives = false_positives[np.argsort(-scores[false_positives])[:MAX_ERRORS_PER_IMAGE]]

    is_match = box_iou(record.boxes[:, None], boxes) >= MIN_TRUE_POSITIVE_IOU
    is_match &= record.labels[:, None] == detections.labels
    object_scores = np.where(is_match, scores, 0).max(1, initial=0)
    misses = np.argsort(object_scores)[:MAX_ERRORS_PER_IMAGE]
    misses = misses[object_scores[misses] < MIN_TRUE_POSITIVE_SCORE]
    return np.concatenate([boxes[false_positives], record.boxes[misses]])


class HardExamples:
    """The latest `CAPACITY` error boxes, in shared memory, so that the loader's workers see them.

    Each of the `rows` has an image's index and an xyxy box in its pixels. The newest is first, and unused ones are -1.
    """

    def __init__(self) -> None:
        self.rows = torch.full((CAPACITY, 5), -1.0, dtype=torch.float64).share_memory_()

    def __len__(self) -> int:
        return int((self.rows[:, 0] >= 0).sum())

    def add(self, image_index: int, boxes: np.ndarray) -> None:
        new_rows = np.column_stack([np.full(len(boxes), image_index, float), boxes])
        self.rows.copy_(torch.cat([torch.from_numpy(new_rows), self.rows])[:CAPACITY])

    def sample(self) -> tuple[int, np.ndarray]:
        """Return an image's index and a box in it. It uses `np.random`."""
        row = self.rows[np.random.randint(len(self))].numpy().copy()
        return int(row[0]), row[1:]
