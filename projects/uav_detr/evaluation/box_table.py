"""The boxes of a whole split as flat arrays, the input format of all protocols."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..geometry import box_area
from ..structures import Detections, Record


@dataclass(frozen=True, eq=False)
class BoxTable:
    """One row per box, sorted by image and, within an image, by descending score.

    `image_indices` (n,) indexes the records and `boxes` (n, 4) is float64 xyxy. Ground-truth boxes have score 1, and
    detections are never `difficult`.
    """

    image_indices: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    difficult: np.ndarray

    @staticmethod
    def from_records(records: Sequence[Record]) -> "BoxTable":
        return replace(
            _stack_boxes([record.boxes for record in records]),
            labels=np.concatenate([record.labels for record in records]),
            difficult=np.concatenate([record.difficult for record in records]),
        )

    @staticmethod
    def from_ignored_regions(records: Sequence[Record]) -> "BoxTable":
        """Return the ignored regions, all with label 0."""
        return _stack_boxes([record.ignored for record in records])

    @staticmethod
    def from_detections(detections: Sequence[Detections]) -> "BoxTable":
        ranked = [image_detections.sort_by_score() for image_detections in detections]
        return replace(
            _stack_boxes([item.boxes for item in ranked]),
            labels=np.concatenate([item.labels for item in ranked]),
            scores=np.concatenate([item.scores for item in ranked], dtype=np.float64),
        )

    def __len__(self) -> int:
        return len(self.image_indices)

    def select(self, mask: np.ndarray) -> "BoxTable":
        """Return the rows where the (n,) bool `mask` is set."""
        if mask.all():
            return self
        return BoxTable(
            self.image_indices[mask], self.boxes[mask], self.labels[mask], self.scores[mask], self.difficult[mask]
        )

    def select_top(self, max_dets: int | None, per_class: bool = False) -> "BoxTable":
        """Return the first `max_dets` rows of each image, or of each image and class. None keeps all rows."""
        return self if max_dets is None else self.select(self.compute_ranks(per_class) < max_dets)

    def compute_areas(self) -> np.ndarray:
        return box_area(self.boxes)

    def compute_ranks(self, per_class: bool = False) -> np.ndarray:
        """Return each row's zero-based rank within its image, or within its image and class."""
        groups = self.image_indices
        if per_class:
            groups = groups * (self.labels.max(initial=0) + 1) + self.labels
        order = np.argsort(groups, kind="stable")
        ranks = np.empty(len(self), np.int64)
        ranks[order] = np.arange(len(self)) - np.searchsorted(groups[order], groups[order])
        return ranks

    def iter_common_images(self, other: "BoxTable") -> Iterator[tuple[int, slice, slice]]:
        """Yield the index of each image that has rows in both tables, its rows here and its rows in `other`."""
        images = np.unique(other.image_indices)
        bounds = [
            np.searchsorted(table.image_indices, images, side).tolist()
            for table in (self, other)
            for side in ("left", "right")
        ]
        for image_index, start, stop, other_start, other_stop in zip(images.tolist(), *bounds, strict=True):
            if stop > start:
                yield image_index, slice(start, stop), slice(other_start, other_stop)


def to_xywh(boxes: np.ndarray) -> np.ndarray:
    """Convert (n, 4) xyxy boxes to float64 xywh."""
    xywh = boxes.astype(np.float64)
    xywh[:, 2:] -= xywh[:, :2]
    return xywh


def _stack_boxes(boxes_by_image: Sequence[np.ndarray]) -> BoxTable:
    """Return a table of each image's (n, 4) boxes, all with label 0 and score 1."""
    image_indices = np.repeat(np.arange(len(boxes_by_image)), [len(boxes) for boxes in boxes_by_image])
    boxes = np.concatenate(boxes_by_image, dtype=np.float64)
    return BoxTable(image_indices, boxes, np.zeros_like(image_indices), np.ones(len(boxes)), np.zeros(len(boxes), bool))
