"""The COCO protocol and its AI-TOD variant, computed by hotcoco or pycocotools."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import hotcoco
import numpy as np

from ...structures import Record
from ..box_table import BoxTable, to_xywh
from ..size_bins import MAX_SIZE
from .base import COCO_SIZE_RANGES, IOU_75_INDEX, ClassMetrics, ProtocolSettings, ScoringProtocol
from .matching import Matches, find_overlapping_pairs, ignore_in_regions, match_greedily

Columns = dict[str, np.ndarray]


def match_detections(records: Sequence[Record], detections: BoxTable) -> Matches:
    """Match at IoU 0.5."""
    gt = BoxTable.from_records(records)
    match_indices = match_greedily(find_overlapping_pairs(detections, gt), len(detections))[None]
    ignore_in_regions(match_indices, detections, BoxTable.from_ignored_regions(records))
    return Matches(gt, detections, match_indices, np.ones(len(gt), bool))


def compute_metrics(
    records: Sequence[Record], detections: BoxTable, settings: ProtocolSettings, recall_limits: Sequence[int]
) -> ClassMetrics:
    """Return AP and AR. `settings.max_dets` applies to each image and class, and to every AP.

    AR is also computed at each of `recall_limits` that is lower.
    """
    if settings.max_dets is None:
        limits = {f"AR{limit}": limit for limit in (1, 10, 100)}
        limits["AR"] = int(detections.compute_ranks(per_class=True).max(initial=100)) + 1
    else:
        limits = {f"AR{limit}": limit for limit in recall_limits if limit < settings.max_dets}
        limits[f"AR{settings.max_dets}"] = settings.max_dets
    images = [
        {"id": image_id, "width": record.width, "height": record.height} for image_id, record in enumerate(records, 1)
    ]
    categories = [{"id": label + 1, "name": str(label)} for label in range(settings.class_count)]
    annotations = build_annotation_columns(records, settings.class_count)
    results = _build_result_array(detections.select_top(settings.max_dets, per_class=True))
    # hotcoco identifies an area range by its bounds, and gives wrong results if one is repeated.
    area_ranges, range_indices = np.unique(settings.area_ranges, axis=0, return_inverse=True)
    with redirect_stdout(io.StringIO()):
        evaluator = BACKENDS[settings.backend](images, categories, annotations, results)
        evaluator.params.maxDets = list(limits.values())
        evaluator.params.areaRng = area_ranges.tolist()
        evaluator.params.areaRngLbl = list(map(str, range(len(area_ranges))))
        evaluator.evaluate()
        evaluator.accumulate()
    # The libraries' summaries disagree on which maxDets each column uses, so the arrays are averaged here.
    arrays = evaluator.eval
    ap = _mask_undefined(arrays["precision"][..., -1]).mean(1)[..., range_indices.ravel()]  # (IoUs, classes, ranges)
    recall = _mask_undefined(arrays["recall"]).mean(0)[:, range_indices.ravel()]  # (classes, ranges, limits)
    return ClassMetrics(
        ap=ap.mean(0),
        ap50=ap[0, :, 0],
        ap75=ap[IOU_75_INDEX, :, 0],
        weights=np.ones(settings.class_count),
        recall_by_limit={key: recall[:, 0, index] for index, key in enumerate(limits)},
        recall_by_area=recall[..., -1],
    )


def build_annotation_columns(records: Sequence[Record], class_count: int) -> Columns:
    """Return COCO annotations as columns, with image and category ids counted from 1.

    A crowd applies only to its own class, so each ignored region becomes a crowd of every class.
    """
    gt = BoxTable.from_records(records)
    regions = BoxTable.from_ignored_regions(records)
    boxes = to_xywh(np.concatenate([gt.boxes, regions.boxes.repeat(class_count, 0)]))
    return {
        "id": np.arange(len(boxes)) + 1,  # pycocotools reads id 0 as "no match"
        "image_id": np.concatenate([gt.image_indices, regions.image_indices.repeat(class_count)]) + 1,
        "category_id": np.concatenate([gt.labels, np.tile(np.arange(class_count), len(regions))]) + 1,
        "bbox": boxes,
        "area": boxes[:, 2] * boxes[:, 3],
        "iscrowd": (np.arange(len(boxes)) >= len(gt)).astype(np.int64),
    }


def to_annotation_dicts(columns: Columns) -> list[dict[str, Any]]:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _mask_undefined(values: np.ndarray) -> np.ndarray:
    return np.where(values < 0, np.nan, values)


def _build_result_array(detections: BoxTable) -> np.ndarray:
    """Return (n, 7) rows of image id, x, y, width, height, score and category id."""
    if not len(detections):
        # pycocotools cannot load an empty list. A zero-area box matches nothing, which gives the same zeros.
        return np.array([[1.0, 0, 0, 0, 0, 0, 1]])
    columns = [detections.image_indices + 1, to_xywh(detections.boxes), detections.scores, detections.labels + 1]
    return np.column_stack(columns)


def _build_hotcoco(images: list[dict], categories: list[dict], annotations: Columns, results: np.ndarray) -> Any:
    gt = hotcoco.COCO.from_arrays(
        images,
        categories,
        annotations["image_id"],
        annotations["category_id"],
        annotations["bbox"],
        ids=annotations["id"],
        area=annotations["area"],
        iscrowd=annotations["iscrowd"],
    )
    return hotcoco.COCOeval(gt, gt.load_res(results), "bbox")


def _build_pycocotools(images: list[dict], categories: list[dict], annotations: Columns, results: np.ndarray) -> Any:
    from pycocotools import coco, cocoeval

    gt = coco.COCO()
    gt.dataset = {
        "info": {},
        "images": images,
        "categories": categories,
        "annotations": to_annotation_dicts(annotations),
    }
    gt.createIndex()
    return cocoeval.COCOeval(gt, gt.loadRes(results), "bbox")


BACKENDS = {"hotcoco": _build_hotcoco, "pycocotools": _build_pycocotools}
COCO = ScoringProtocol(
    title="COCO",
    max_dets=100,
    limits_per_class=True,
    size_ranges=COCO_SIZE_RANGES,
    match_detections=match_detections,
    compute_metrics=partial(compute_metrics, recall_limits=(1, 10)),
)
# The parameters of cocoapi-aitod, the benchmark's fork of pycocotools.
AITOD = ScoringProtocol(
    title="AI-TOD",
    max_dets=1500,
    limits_per_class=True,
    size_ranges={"vt": (0, 8), "t": (8, 16), "s": (16, 32), "m": (32, MAX_SIZE)},
    match_detections=match_detections,
    compute_metrics=partial(compute_metrics, recall_limits=(1, 100)),
    submission_size=1500,
)
