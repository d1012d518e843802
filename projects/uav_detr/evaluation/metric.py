"""The scoring protocols as an MMEngine metric."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmdet.registry import METRICS
from mmengine.dataset import BaseDataset
from mmengine.evaluator import BaseMetric, Evaluator

from ..errors import UserError
from ..structures import Detections, Record
from .classes import resolve_class_names
from .mmdet_annotations import MMDetAnnotations, convert_sample
from .results.writer import write_results
from .scoring import Evaluation, check_options, evaluate


@METRICS.register_module()
class DroneMetric(BaseMetric):
    """Scores any detector whose `pred_instances` are in the pixels of the source image, on any dataset.

    The metrics are floats: always `AP`, `AP50` and `AP75`, and the rest of `Scores.summary` where defined. After
    `evaluate`, `last_evaluation` holds the full `Evaluation` on rank 0, and None on other ranks.

    Args:
        protocol, max_dets, backend, threshold, hit, split, input_size: As for `scoring.evaluate`.
        size_bins: As for `scoring.evaluate`. Adds keys such as `AP_0-8`.
        classes: The names of the classes to score. Defaults to all.
        classwise: Adds `<class>_AP` and `<class>_AP50` for each class with ground truth.
        prefix: As for any metric: "val" gives `val/AP`. By default there is none.
        ann_file, metric, format_only, outfile_prefix, backend_args: As for `CocoMetric`, so a config can change only
            the type of an inherited metric.
    """

    default_prefix = ""

    def __init__(
        self,
        protocol: str = "coco",
        max_dets: int | None = None,
        backend: str = "hotcoco",
        split: str | None = None,
        input_size: Sequence[int] | str | None = None,
        collect_device: str = "cpu",
        prefix: str | None = None,
        threshold: float | None = None,
        hit: str = "iou",
        classes: Sequence[str] | None = None,
        classwise: bool = False,
        ann_file: str | None = None,
        metric: str | Sequence[str] = "bbox",
        format_only: bool = False,
        outfile_prefix: str | None = None,
        backend_args: dict[str, Any] | None = None,
        size_bins: Sequence[float] | None = None,
    ) -> None:
        super().__init__(collect_device, prefix)
        check_options(protocol, max_dets, backend, threshold, hit, size_bins)
        if metric not in ("bbox", ["bbox"], ("bbox",)):
            raise UserError(f"DroneMetric: metric must be 'bbox', got {metric!r}; add a CocoMetric for others")
        if format_only and outfile_prefix is None:
            raise UserError("DroneMetric: format_only=True requires outfile_prefix")
        self.options: dict[str, Any] = {
            "protocol": protocol,
            "max_dets": max_dets,
            "backend": backend,
            "threshold": threshold,
            "hit": hit,
            "size_bins": size_bins,
            "split": split,
            "input_size": input_size,
        }
        self.classes = classes
        self.classwise = classwise
        self.format_only = format_only
        self.outfile_prefix = outfile_prefix
        self.ann_file = ann_file
        self.backend_args = backend_args
        self.annotations: MMDetAnnotations | None = None
        self.last_evaluation: Evaluation | None = None

    def set_dataset(self, dataset: object) -> None:
        """Take the ground truth from an MMDetection dataset itself, regardless of what its pipeline does with it."""
        if self.ann_file is None and isinstance(dataset, BaseDataset):
            self.annotations = MMDetAnnotations(dataset, "img_path")

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            # One entry per image, so that MMEngine can trim the samples that pad a rank's last batch.
            self.results.append((self._get_record(sample), to_detections(sample["pred_instances"])))

    def _get_record(self, sample: Mapping[str, Any]) -> Record:
        if "record" in sample:
            return sample["record"]
        if self.annotations is None and self.ann_file is not None:
            classes = self.dataset_meta["classes"]
            self.annotations = MMDetAnnotations.from_coco_file(self.ann_file, classes, self.backend_args)
        return convert_sample(sample) if self.annotations is None else self.annotations.get_record(sample)

    def compute_metrics(self, results: list[tuple[Record, Detections]]) -> dict[str, float]:
        records = [record for record, _ in results]
        classes = self.dataset_meta["classes"]
        if len({record.image_id for record in records}) < len({record.path for record in records}):
            records = [replace(record, image_id=str(record.path)) for record in records]  # concatenated datasets
        annotation_ids = self.annotations.category_ids if self.annotations else None
        evaluation = evaluate(
            records,
            [detections for _, detections in results],
            classes,
            scored_classes=self.classes and resolve_class_names(self.classes, classes),
            category_ids=self.dataset_meta.get("category_ids") or annotation_ids,
            format=self.dataset_meta.get("format"),
            is_labeled=self.dataset_meta.get("labelled", True),
            warn=self.last_evaluation is None,
            **self.options,
        )
        self.last_evaluation = evaluation
        if self.outfile_prefix is not None:
            path = Path(f"{self.outfile_prefix}.bbox.json")
            write_results(path, evaluation.records, evaluation.detections, evaluation.category_ids, evaluation.classes)
        if self.format_only:
            return {}
        metrics = dict(evaluation.scores.summary)
        metrics |= {f"AP_{name}": value for name, value in evaluation.scores.by_size.get("AP", {}).items()}
        if self.classwise:
            for name, row in evaluation.scores.classes.items():
                metrics |= {f"{name}_{key}": row[key] for key in ("AP", "AP50")}
        defined_metrics = {key: float(value) for key, value in metrics.items() if value is not None}
        return dict.fromkeys(("AP", "AP50", "AP75"), 0.0) | defined_metrics


def to_detections(instances: Any) -> Detections:
    """Convert MMDetection's `pred_instances`, as `InstanceData` or as a dict."""
    return Detections(
        instances["bboxes"].detach().float().cpu().numpy(),
        instances["scores"].detach().float().cpu().numpy(),
        instances["labels"].long().cpu().numpy(),
    )


def get_drone_metrics(evaluator: Evaluator) -> list[DroneMetric]:
    return [metric for metric in evaluator.metrics if isinstance(metric, DroneMetric)]


def get_last_evaluation(evaluator: Evaluator) -> Evaluation | None:
    """Return the last evaluation of the evaluator's first `DroneMetric`; None if it has none, or off rank 0."""
    return next((metric.last_evaluation for metric in get_drone_metrics(evaluator)), None)
