"""The protocol of DOTA_devkit's task 2, horizontal boxes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...structures import Record
from ..box_table import BoxTable
from .base import COCO_SIZE_RANGES, ClassMetrics, ProtocolSettings, ScoringProtocol
from .matching import FALSE_POSITIVE, IGNORED, Matches, find_overlapping_pairs, ignore_in_regions
from .precision_recall import compute_ap_table, interpolate_precision

IOU_THRESHOLDS = (0.5, 0.75)
# Computed as in the devkit: its 0.3, 0.6 and 0.7 are rounded up, so a recall of exactly 0.3 does not reach 0.3.
RECALL_POINTS = np.arange(11) * 0.1
INCLUSIVE_PIXEL = np.array([0, 0, 1, 1])


def match_detections(records: Sequence[Record], detections: BoxTable) -> Matches:
    """Match at each of `IOU_THRESHOLDS`. A detection competes only for its highest-IoU box."""
    gt = BoxTable.from_records(records)
    best_pairs = find_overlapping_pairs(
        replace(detections, boxes=detections.boxes + INCLUSIVE_PIXEL),
        replace(gt, boxes=np.trunc(gt.boxes) + INCLUSIVE_PIXEL),
        prefer_first=True,
    ).select_best()
    match_indices = np.full((len(IOU_THRESHOLDS), len(detections)), FALSE_POSITIVE, np.int32)
    for indices, threshold in zip(match_indices, IOU_THRESHOLDS, strict=True):
        pairs = best_pairs.select(best_pairs.iou > threshold)
        targets, first_pairs = np.unique(pairs.target_rows, return_index=True)
        indices[pairs.detection_rows[first_pairs]] = targets
        indices[pairs.detection_rows[gt.difficult[pairs.target_rows]]] = IGNORED
    ignore_in_regions(match_indices, detections, BoxTable.from_ignored_regions(records))
    return Matches(gt, detections, match_indices, ~gt.difficult)


def compute_metrics(records: Sequence[Record], detections: BoxTable, settings: ProtocolSettings) -> ClassMetrics:
    """Return the 11-point AP. The devkit keeps every detection; `settings.max_dets` applies to each image."""
    matches = match_detections(records, detections.select_top(settings.max_dets))
    ap = compute_ap_table(matches, settings.class_count, settings.area_ranges, _compute_11_point_ap)
    return ClassMetrics(ap[0], ap[0, :, 0], ap[1, :, 0], np.ones(settings.class_count), {})


def _compute_11_point_ap(is_true_positive: np.ndarray, gt_count: int) -> float:
    return interpolate_precision(is_true_positive, gt_count, RECALL_POINTS).mean()


DOTA = ScoringProtocol(
    title="DOTA task 2",
    max_dets=None,
    limits_per_class=False,
    size_ranges=COCO_SIZE_RANGES,
    match_detections=match_detections,
    compute_metrics=compute_metrics,
)
