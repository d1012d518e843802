"""The interface of a scoring protocol."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...structures import Record
from ..box_table import BoxTable
from ..size_bins import MAX_SIZE, SizeRange
from .matching import Matches

COCO_SIZE_RANGES = {"s": (0, 32), "m": (32, 96), "l": (96, MAX_SIZE)}
# The index of 0.75 among the IoU thresholds 0.5, 0.55, ..., 0.95.
IOU_75_INDEX = 5


@dataclass(frozen=True, eq=False)
class ProtocolSettings:
    """The parameters of one evaluation.

    Attributes:
        area_ranges: (ranges, 2) in square pixels. The first range covers all sizes.
        max_dets: None keeps all detections.
        backend: The library that computes COCO-style metrics.
    """

    class_count: int
    area_ranges: np.ndarray
    max_dets: int | None
    backend: str


@dataclass(frozen=True, eq=False)
class ClassMetrics:
    """A protocol's metrics for each class, NaN where a class has no required ground-truth box.

    Attributes:
        ap: (classes, area ranges), the protocol's primary AP.
        ap50, ap75: (classes,).
        weights: (classes,), the weights of the mean over classes.
        recall_by_limit: The (classes,) average recall at each maxDets, by key such as "AR100".
        recall_by_area: (classes, area ranges), if the protocol defines it.
    """

    ap: np.ndarray
    ap50: np.ndarray
    ap75: np.ndarray
    weights: np.ndarray
    recall_by_limit: dict[str, np.ndarray]
    recall_by_area: np.ndarray | None = None


@dataclass(frozen=True)
class ScoringProtocol:
    """The rules of one benchmark.

    Attributes:
        max_dets: The default maxDets.
        limits_per_class: Whether maxDets applies to each image and class, rather than to each image.
        size_ranges: The ranges of the size-specific APs, by key suffix: "s" gives `APs`.
        match_detections: Matches at IoU 0.5 or more, with no maxDets.
        submission_size: The number of boxes per image that the benchmark accepts, if that exceeds COCO's 100.
    """

    title: str
    max_dets: int | None
    limits_per_class: bool
    size_ranges: Mapping[str, SizeRange]
    match_detections: Callable[[Sequence[Record], BoxTable], Matches]
    compute_metrics: Callable[[Sequence[Record], BoxTable, ProtocolSettings], ClassMetrics]
    submission_size: int | None = None
