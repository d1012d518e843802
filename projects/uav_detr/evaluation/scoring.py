"""Scoring detections under a protocol. This module does not need torch."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..datasets import is_dota
from ..errors import UserError
from ..geometry import merge_tiles
from ..structures import Detections, Record
from ..utils import group_by
from .box_table import BoxTable
from .classes import select_classes
from .protocols import PROTOCOLS
from .protocols.base import ProtocolSettings
from .protocols.coco import BACKENDS
from .protocols.matching import IGNORED, Matches, match_centers
from .scores import HIT_CRITERIA, Conditions, Scores
from .size_bins import check_size_bins, make_size_bins, to_area_ranges
from .summary import summarize_metrics

log = logging.getLogger(__name__)
# The keywords of `check_options`: those of `evaluate` that a user chooses.
OPTION_NAMES = ("protocol", "max_dets", "backend", "threshold", "hit", "size_bins")


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Source images sorted by id, the detections of each before maxDets, and their scores.

    Attributes:
        classes, category_ids: The scored classes and the dataset's ids for them.
        matches: The matches behind precision and recall. They cover every visible box, regardless of maxDets.
    """

    records: Sequence[Record]
    detections: Sequence[Detections]
    classes: tuple[str, ...]
    category_ids: tuple[int, ...]
    scores: Scores
    matches: Matches


def check_options(
    protocol: str = "coco",
    max_dets: int | None = None,
    backend: str = "hotcoco",
    threshold: float | None = None,
    hit: str = "iou",
    size_bins: Sequence[float] | None = None,
) -> None:
    """Raise `UserError` for an invalid option of `evaluate`."""
    choices: dict[str, tuple[str, Collection[str]]] = {
        "protocol": (protocol, PROTOCOLS),
        "backend": (backend, BACKENDS),
        "hit": (hit, [*HIT_CRITERIA, "center"]),
    }
    for name, (value, allowed) in choices.items():
        if value not in allowed:
            raise UserError(f"{name} must be one of {', '.join(allowed)}, got {value!r}")
    if max_dets is not None and max_dets < 1:
        raise UserError(f"max_dets must be >= 1, got {max_dets}")
    if threshold is not None and not 0 <= threshold <= 1:
        raise UserError(f"threshold must be from 0 to 1, got {threshold}")
    if size_bins is not None:
        check_size_bins(size_bins)


def evaluate(
    records: Sequence[Record],
    detections: Sequence[Detections],
    classes: Sequence[str],
    *,
    protocol: str = "coco",
    max_dets: int | None = None,
    backend: str = "hotcoco",
    threshold: float | None = None,
    initial_threshold: float | None = None,
    hit: str = "iou",
    size_bins: Sequence[float] | None = None,
    scored_classes: Sequence[str] | None = None,
    split: str | None = None,
    input_size: Sequence[int] | str | None = None,
    category_ids: Sequence[int] | None = None,
    format: str | None = None,
    is_labeled: bool = True,
    warn: bool = True,
) -> Evaluation:
    """Score `detections[i]`, which are in the pixels of `records[i]`. Tiles are first merged into their source image.

    The result does not depend on the order of the records.

    Args:
        max_dets: Defaults to the protocol's, except that COCO's limit is removed on DOTA.
        threshold: The score at which precision, recall and false positives are taken. Defaults to that of the best F1.
        initial_threshold: If `threshold` is None, this one is kept unless another has a significantly higher F1.
        hit: The criterion of a true positive for those metrics: "iou" >= 0.5, or "center" in the box. AP uses IoU.
        size_bins: Edges in pixels between the size bins of `AP_by_size` and `recall_by_size`.
        scored_classes: A subset of `classes`. A detection on an object of another class is a false positive.
        split, input_size: Only recorded in the result. The size is (height, width).
        category_ids: The dataset's id for each of `classes`. Defaults to 1, 2, ...
        format: The format that the records were read from, which can identify DOTA.
        is_labeled: False for a split that was published without annotations. Its metrics are None.
        warn: Whether to log a warning if an image has more ground-truth boxes than maxDets.
    """
    size_bins = size_bins.tolist() if isinstance(size_bins, np.ndarray) else size_bins
    check_options(protocol, max_dets, backend, threshold, hit, size_bins)
    hit = "centre" if hit == "center" else hit  # the spelling that score files store
    if not records:
        raise UserError("there is no image to score")
    if not classes:
        raise UserError("the dataset has no classes, and the detections name none")
    rules = PROTOCOLS[protocol]
    records, detections = _merge_tile_records(records, _drop_invalid_detections(records, detections, len(classes)))
    if max_dets is None and not (protocol == "coco" and is_dota(format, classes, records)):
        max_dets = rules.max_dets

    labels = [label for label, name in enumerate(classes) if scored_classes is None or name in scored_classes]
    distractors = {
        name: np.array([label in record.labels for record in records])
        for label, name in enumerate(classes)
        if label not in labels
    }
    if distractors:
        records, detections = select_classes(records, detections, labels, len(classes))
    class_names = tuple(classes[label] for label in labels)
    scored_ids = tuple(label + 1 if category_ids is None else category_ids[label] for label in labels)

    table = BoxTable.from_detections(detections)
    size_ranges = [*rules.size_ranges.values(), *(make_size_bins(size_bins).values() if size_bins else ())]
    settings = ProtocolSettings(len(class_names), to_area_ranges(size_ranges), max_dets, backend)
    metrics = rules.compute_metrics(records, table, settings)
    matches = rules.match_detections(records, BoxTable.from_detections([item.select_visible() for item in detections]))
    if hit == "centre":
        matches = match_centers(matches)
    if not is_labeled:
        matches.match_indices[:] = IGNORED

    ranks = matches.gt.select(matches.is_required).compute_ranks(rules.limits_per_class)
    excess_count = int((ranks >= max_dets).sum()) if max_dets else 0
    if excess_count and warn:
        log.warning(
            "maxDets %d is too low for %d of the %d ground-truth boxes, so even a perfect detector's AP is below 1. "
            "--max-dets %d or more counts them all; published results usually keep the default",
            *(max_dets, excess_count, len(ranks), ranks.max() + 1),
        )
    conditions = Conditions(
        protocol,
        backend if protocol in ("coco", "aitod") else None,
        max_dets,
        split,
        input_size,
        images=len(records),
        boxes=len(ranks),
        detections=len(table),
        hit=hit,
        boxes_beyond_max_dets=excess_count,
    )
    scores = summarize_metrics(
        metrics,
        matches,
        class_names,
        conditions,
        threshold=threshold,
        initial_threshold=initial_threshold,
        size_bins=size_bins,
        distractors=distractors,
    )
    return Evaluation(
        records, detections, class_names, scored_ids, scores if is_labeled else scores.drop_metrics(), matches
    )


def score(
    records: Sequence[Record], detections: Sequence[Detections], classes: Sequence[str], **options: Any
) -> Scores:
    """Return only the scores of `evaluate`, which documents the options."""
    return evaluate(records, detections, classes, **options).scores


def _drop_invalid_detections(
    records: Sequence[Record], detections: Sequence[Detections], class_count: int
) -> list[Detections]:
    """Drop the boxes of a diverged model, so that it scores low and training continues. Reject unknown labels."""
    valid_detections = []
    for record, item in zip(records, detections, strict=True):
        if len(item) and not 0 <= item.labels.min() <= item.labels.max() < class_count:
            raise UserError(
                f"{record.path}: detections have labels {item.labels.min()} to {item.labels.max()}, "
                f"but the dataset's {class_count} classes are 0 to {class_count - 1}"
            )
        x1, y1, x2, y2 = item.boxes.T
        with np.errstate(invalid="ignore"):
            is_valid = np.isfinite(x1 + y1 + x2 + y2 + item.scores) & (x1 <= x2) & (y1 <= y2)
        valid_detections.append(item if is_valid.all() else item.select(is_valid))
    if dropped_count := sum(map(len, detections)) - sum(map(len, valid_detections)):
        log.warning("Dropped %d detections with NaN, Inf, x2 < x1 or y2 < y1", dropped_count)
    return valid_detections


def _merge_tile_records(
    records: Sequence[Record], detections: Sequence[Detections]
) -> tuple[list[Record], list[Detections]]:
    """Return the source images and their merged detections, sorted by id because image order breaks score ties."""
    # Grouped by id, since records from other ranks are copies.
    tiles_by_id = group_by(zip(records, detections, strict=True), lambda tile: (tile[0].source or tile[0]).image_id)
    sources = []
    merged = []
    for image_id in sorted(tiles_by_id, key=lambda image_id: (isinstance(image_id, str), image_id)):
        tiles, tile_detections = zip(*sorted(tiles_by_id[image_id], key=_get_tile_order), strict=True)
        source = tiles[0].source or tiles[0]
        windows = [_get_window(tile) for tile in tiles]
        if len(set(windows)) < len(windows):
            raise UserError(f"{source.path}: image {image_id!r} was given twice for scoring")
        sources.append(source)
        merged.append(merge_tiles(tile_detections, np.array(windows), source.height, source.width))
    return sources, merged


def _get_window(record: Record) -> tuple[int, int, int, int]:
    x, y = record.offset
    return x, y, x + record.width, y + record.height


def _get_tile_order(tile: tuple[Record, Detections]) -> tuple[bool, int, int]:
    """Return a sort key for `Detector`'s order: row-major, with the full frame last. It breaks ties in merging."""
    record = tile[0]
    return record.source is None, record.offset[1], record.offset[0]
