"""Reducing per-class metrics and matches to `Scores`."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..structures import FALLBACK_THRESHOLD
from .protocols import PROTOCOLS
from .protocols.base import ClassMetrics
from .protocols.matching import FALSE_POSITIVE, Matches
from .protocols.precision_recall import RankedDetections, iter_class_rankings
from .scores import Conditions, Metrics, Scores
from .size_bins import DEFAULT_SIZE_BINS, make_size_bins


def summarize_metrics(
    metrics: ClassMetrics,
    matches: Matches,
    class_names: Sequence[str],
    conditions: Conditions,
    *,
    threshold: float | None,
    initial_threshold: float | None,
    size_bins: Sequence[float] | None,
    distractors: Mapping[str, np.ndarray],
) -> Scores:
    """Return the scores. The keywords are those of `evaluate`.

    Args:
        metrics: Its area ranges are all sizes, then the protocol's ranges, then those of `size_bins`.
        distractors: For each class that is not scored, an (images,) bool mask of the images that contain it.
    """
    suffixes = list(PROTOCOLS[conditions.protocol].size_ranges)
    ap = {"AP": metrics.ap[:, 0], "AP50": metrics.ap50, "AP75": metrics.ap75}
    ap |= {f"AP{suffix}": metrics.ap[:, index] for index, suffix in enumerate(suffixes, 1)}
    recalls = dict(metrics.recall_by_limit)
    if metrics.recall_by_area is not None:
        recalls |= {f"AR{suffix}": metrics.recall_by_area[:, index] for index, suffix in enumerate(suffixes, 1)}
    summary = {key: _average_classes(values, metrics.weights) for key, values in (ap | recalls).items()}

    box_counts = matches.count_gt_boxes(len(class_names)).tolist()
    pooled = RankedDetections.from_matches(matches, np.argsort(-matches.detections.scores), sum(box_counts))
    best_threshold = pooled.find_best_threshold()
    if threshold is None and initial_threshold is not None:
        threshold = pooled.find_nearest_threshold(initial_threshold)
    elif threshold is None:
        threshold = FALLBACK_THRESHOLD if best_threshold is None else best_threshold
    summary |= {"threshold": threshold, "best_threshold": best_threshold, **pooled.compute_operating_point(threshold)}
    alarm_summary, distractor_rows = _summarize_false_alarms(matches, threshold, conditions.images, distractors)

    class_rows = {}
    for label, rows in enumerate(iter_class_rankings(matches.detections, len(class_names))):
        ranked = RankedDetections.from_matches(matches, rows, box_counts[label])
        row: Metrics = {"boxes": box_counts[label]}
        row |= {key: None if np.isnan(values[label]) else float(values[label]) for key, values in ap.items()}
        row |= ranked.compute_operating_point(threshold)
        row["best_threshold"] = ranked.find_best_threshold()
        if not box_counts[label]:
            row["precision"] = None
        class_rows[class_names[label]] = row

    by_size = _compute_recall_by_size(matches, threshold, size_bins or DEFAULT_SIZE_BINS)
    if size_bins:
        columns = enumerate(make_size_bins(size_bins), 1 + len(suffixes))
        by_size["AP"] = {name: _average_classes(metrics.ap[:, index], metrics.weights) for index, name in columns}
    return Scores(conditions, summary | alarm_summary, class_rows, distractor_rows, by_size)


def _compute_recall_by_size(matches: Matches, threshold: float, edges: Sequence[float]) -> dict[str, Metrics]:
    """Return the box count and the recall of each size bin. A box on an edge belongs to the larger bin."""
    bin_indices = np.digitize(matches.gt.compute_areas(), np.square(edges))[matches.is_required]
    is_detected = (matches.compute_match_scores() >= threshold)[matches.is_required]
    groups = {name: is_detected[bin_indices == index] for index, name in enumerate(make_size_bins(edges))}
    return {
        "boxes": {name: len(flags) for name, flags in groups.items()},
        "recall": {name: _compute_rate(flags) for name, flags in groups.items()},
    }


def _summarize_false_alarms(
    matches: Matches, threshold: float, image_count: int, distractors: Mapping[str, np.ndarray]
) -> tuple[Metrics, dict[str, Metrics]]:
    """Return the false alarm rates of the whole split, and those of each distractor class."""
    is_false_alarm = (matches.match_indices[0] == FALSE_POSITIVE) & (matches.detections.scores >= threshold)
    has_alarm = np.bincount(matches.detections.image_indices[is_false_alarm], minlength=image_count) > 0
    is_negative = np.bincount(matches.gt.image_indices, minlength=image_count) == 0
    has_distractor = np.any([np.zeros_like(is_negative), *distractors.values()], 0)

    def summarize_images(mask: np.ndarray, prefix: str = "") -> Metrics:
        return {f"{prefix}images": int(mask.sum()), f"{prefix}alarm_rate": _compute_rate(has_alarm[mask])}

    summary: Metrics = {"false_alarms_per_image": int(is_false_alarm.sum()) / image_count}
    summary |= summarize_images(is_negative, "negative_")
    summary |= summarize_images(is_negative & has_distractor, "distractor_")
    return summary, {name: summarize_images(is_negative & mask) for name, mask in distractors.items()}


def _compute_rate(flags: np.ndarray) -> float | None:
    return float(flags.mean()) if len(flags) else None


def _average_classes(values: np.ndarray, weights: np.ndarray) -> float | None:
    is_defined = ~np.isnan(values)
    return float(np.average(values[is_defined], weights=weights[is_defined])) if is_defined.any() else None
