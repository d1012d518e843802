"""The metrics of a split, with the conditions that they were measured under."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from ..utils import format_metric, format_metric_table
from .protocols import PROTOCOLS

HIT_CRITERIA = {"iou": "IoU 0.5", "centre": "its center in the box"}
SIZE_SUFFIX = "_by_size"
Metrics = dict[str, float | None]


@dataclass(frozen=True)
class Conditions:
    """The conditions of an evaluation. `input_size` is the network's (height, width), a description, or None."""

    protocol: str
    backend: str | None
    max_dets: int | None
    split: str | None
    input_size: Sequence[int] | str | None
    images: int
    boxes: int
    detections: int
    hit: str = "iou"
    boxes_beyond_max_dets: int = 0

    def as_text(self) -> str:
        protocol = PROTOCOLS[self.protocol]
        backend = f" ({self.backend})" if self.backend else ""
        limit = "no maxDets"
        if self.max_dets:
            limit = f"maxDets {self.max_dets} per {'image and class' if protocol.limits_per_class else 'image'}"
        if self.boxes_beyond_max_dets:
            limit += f" ({self.boxes_beyond_max_dets:,} ground-truth boxes exceed it)"
        split = f"split {self.split or 'unknown'} ({self.images:,} images, {self.boxes:,} scored boxes)"
        size = self.input_size or "unknown"
        size_text = size if isinstance(size, str) else "x".join(map(str, size))
        return f"protocol {protocol.title}{backend}, {limit}, {split}, input size {size_text}"


@dataclass(frozen=True)
class Scores:
    """Metrics at full precision, None where there is no ground truth. docs/metrics.md lists the keys.

    Precision, recall, F1 and false positives are taken at `threshold`.

    Attributes:
        distractors: For each class that is annotated but not scored, the number of images that contain it and no scored
            object, and the fraction of them with a false positive.
        by_size: For "boxes", "recall" and, if size bins were given, "AP": the value in each size bin.
    """

    conditions: Conditions
    summary: Metrics
    classes: dict[str, Metrics]
    distractors: dict[str, Metrics] = field(default_factory=dict)
    by_size: dict[str, Metrics] = field(default_factory=dict)

    @property
    def threshold(self) -> float:
        return self.summary["threshold"] or 0.0

    def drop_metrics(self) -> "Scores":
        """Return the scores of an unlabeled split: every metric is None, and only the threshold remains."""
        classes = {name: dict.fromkeys(row) for name, row in self.classes.items()}
        return Scores(self.conditions, dict.fromkeys(self.summary) | {"threshold": self.threshold}, classes)

    def as_dict(self) -> dict[str, Any]:
        by_size = {key + SIZE_SUFFIX: values for key, values in self.by_size.items()}
        tables = {"classes": self.classes, "distractors": self.distractors, **by_size}
        return {**self.summary, **asdict(self.conditions), **tables}

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> "Scores":
        """Parse the `as_dict` of this or an earlier version. Metrics that it lacks stay absent."""
        conditions = {item.name: stored[item.name] for item in fields(Conditions) if item.name in stored}
        summary = {
            key: value
            for key, value in stored.items()
            if key not in conditions and isinstance(value, int | float | None)
        }
        by_size = {key.removesuffix(SIZE_SUFFIX): value for key, value in stored.items() if key.endswith(SIZE_SUFFIX)}
        return Scores(Conditions(**conditions), summary, stored["classes"], stored.get("distractors", {}), by_size)

    def as_text(self) -> str:
        criterion = HIT_CRITERIA[self.conditions.hit]
        lines = [
            self.conditions.as_text(),
            self._format_metrics(key for key in self.summary if key.startswith("AP")),
            self._format_metrics(key for key in self.summary if key.startswith("AR")),
            f"{self._format_metrics(['threshold', 'best_threshold'])}  (a true positive has {criterion})",
            self._format_metrics(["precision", "recall", "F1", "false_alarms", "false_alarms_per_image"]),
            *self.describe_alarm_rates(),
        ]
        tables = {"class": self.classes, "size (px)": self.get_size_rows(), "not scored": self.distractors}
        sections = [format_metric_table(heading, rows) for heading, rows in tables.items() if rows]
        return "\n\n".join(["\n".join(filter(None, lines)), *sections])

    def get_size_rows(self) -> dict[str, Metrics]:
        """Return `by_size` as one row per size bin, or no rows if the split has no ground truth."""
        names = self.by_size.get("boxes", ()) if self.conditions.boxes else ()
        return {name: {key: values[name] for key, values in self.by_size.items()} for name in names}

    def describe_alarm_rates(self) -> list[str]:
        """Return a sentence on the false alarm rate of each group of negative images."""
        groups = {
            "negative": "without an object of the scored classes",
            "distractor": "among them that contain other objects",
        }
        return [
            f"A false alarm in {self.summary[f'{key}_alarm_rate']:.1%} of the {image_count:,} images {description}"
            for key, description in groups.items()
            if (image_count := self.summary.get(f"{key}_images"))
        ]

    def _format_metrics(self, keys: Iterable[str]) -> str:
        return "  ".join(f"{key} {format_metric(self.summary[key])}" for key in keys)
