"""The protocol of the VisDrone2018-DET toolkit."""

from collections.abc import Sequence

import numpy as np

from ...structures import Record
from ..box_table import BoxTable, to_xywh
from .base import COCO_SIZE_RANGES, IOU_75_INDEX, ClassMetrics, ProtocolSettings, ScoringProtocol
from .matching import FALSE_POSITIVE, IGNORED, Matches, find_overlapping_pairs, match_greedily
from .precision_recall import compute_ap_table, compute_precision_envelope

IOU_THRESHOLDS = np.arange(50, 100, 5) / 100
RECALL_LIMITS = (1, 10, 100)
MAX_DETS = 500


def match_detections(
    records: Sequence[Record],
    detections: BoxTable,
    thresholds: np.ndarray = IOU_THRESHOLDS[:1],
    max_dets: int | None = None,
) -> Matches:
    """Match at each of `thresholds`. `max_dets` applies to each image, after boxes in ignored regions are dropped."""
    gt = _drop_masked_boxes(BoxTable.from_records(records), records)
    detections = _drop_masked_boxes(detections, records).select_top(max_dets)
    # An annotation with score 0 is not required, and acts as a crowd of its class.
    crowd_pairs = find_overlapping_pairs(detections, gt.select(gt.difficult), as_crowd=True)
    gt = gt.select(~gt.difficult)
    pairs = find_overlapping_pairs(detections, gt)
    match_indices = np.stack([match_greedily(pairs, len(detections), threshold) for threshold in thresholds])
    for indices, threshold in zip(match_indices, thresholds, strict=True):
        crowd_rows = crowd_pairs.detection_rows[crowd_pairs.iou >= threshold]
        indices[crowd_rows[indices[crowd_rows] == FALSE_POSITIVE]] = IGNORED
    return Matches(gt, detections, match_indices, np.ones(len(gt), bool))


def compute_metrics(records: Sequence[Record], detections: BoxTable, settings: ProtocolSettings) -> ClassMetrics:
    """Return the all-point AP and AR. Each class is weighted by the number of images that contain it."""
    class_count = settings.class_count
    max_dets = settings.max_dets or MAX_DETS
    matches = match_detections(records, detections, IOU_THRESHOLDS, max_dets)
    ap = compute_ap_table(matches, class_count, settings.area_ranges, _compute_all_point_ap)

    # A lower limit drops the lowest scores, which are matched last, so the other matches stay valid.
    box_counts = matches.count_gt_boxes(class_count)
    ranks = matches.detections.compute_ranks()
    match_rates = (matches.match_indices >= 0).mean(0)
    recalls = {}
    for limit in [*(limit for limit in RECALL_LIMITS if limit < max_dets), max_dets]:
        true_positives = np.bincount(matches.detections.labels, match_rates * (ranks < limit), class_count)
        recalls[f"AR{limit}"] = true_positives / np.where(box_counts, box_counts, np.nan)

    image_counts = np.bincount(matches.gt.select_top(1, per_class=True).labels, minlength=class_count)
    return ClassMetrics(ap.mean(0), ap[0, :, 0], ap[IOU_75_INDEX, :, 0], image_counts, recalls)


def _compute_all_point_ap(is_true_positive: np.ndarray, gt_count: int) -> float:
    return compute_precision_envelope(is_true_positive).sum() / gt_count


def _drop_masked_boxes(table: BoxTable, records: Sequence[Record]) -> BoxTable:
    keep = np.ones(len(table), bool)
    for image_index, rows, _ in table.iter_common_images(BoxTable.from_ignored_regions(records)):
        keep[rows] = _compute_masked_fraction(table.boxes[rows], records[image_index]) < 0.5
    return table.select(keep)


def _compute_masked_fraction(boxes: np.ndarray, record: Record) -> np.ndarray:
    """Return the fraction of each box under the toolkit's mask of ignored pixels.

    With 1-based pixels, a region masks x to x + w inclusive, and a box covers x + 1 to x + w. The regions' edges divide
    the image into a few cells, each fully masked or not at all, so no pixel mask is built.
    """
    regions = _round_to_pixels(record.ignored)
    boxes = _round_to_pixels(boxes)
    is_masked = []
    lengths = []
    for axis, image_side in enumerate((record.width, record.height)):
        region_starts = regions[:, axis, None] - 1
        region_ends = regions[:, axis, None] + regions[:, axis + 2, None]
        edges = np.unique(np.minimum([region_starts, region_ends], image_side or np.inf))  # 0 is an unknown size
        is_masked.append(((region_starts <= edges[:-1]) & (edges[1:] <= region_ends)).astype(np.float64))
        box_starts = boxes[:, axis, None]
        lengths.append(np.diff(np.clip(edges, box_starts, box_starts + boxes[:, axis + 2, None])))
    cell_mask = is_masked[0].T @ is_masked[1] > 0
    return ((lengths[0] @ cell_mask) * lengths[1]).sum(1) / (boxes[:, 2] * boxes[:, 3])


def _round_to_pixels(boxes: np.ndarray) -> np.ndarray:
    """Convert xyxy boxes to xywh, rounded half up and at least 1, as the toolkit does."""
    return np.maximum(1, np.floor(to_xywh(boxes) + 0.5))


VISDRONE = ScoringProtocol(
    title="VisDrone",
    max_dets=MAX_DETS,
    limits_per_class=False,
    size_ranges=COCO_SIZE_RANGES,
    match_detections=match_detections,
    compute_metrics=compute_metrics,
    submission_size=MAX_DETS,
)
