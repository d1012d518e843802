"""The ground truth of MMDetection's datasets, as records."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dataset import BaseDataset

from ..errors import UserError
from ..structures import Record

# Annotations may extend past their image. Beyond this multiple of its size, they were resized with it.
MAX_EXTENT = 1.25


class MMDetAnnotations:
    """The annotations of a dataset, indexed by a `key` that its samples also have: `img_path` or `img_id`."""

    def __init__(self, dataset: BaseDataset, key: str) -> None:
        self.key = key
        infos = (dataset.get_data_info(index) for index in range(len(dataset)))
        self.instances = {info[key]: info.get("instances", []) for info in infos}
        ids = getattr(dataset, "cat_ids", None)
        self.category_ids = tuple(ids) if ids and len(ids) == len(dataset.metainfo["classes"]) else None

    @staticmethod
    def from_coco_file(path: str, classes: Sequence[str], backend_args: dict[str, Any] | None) -> "MMDetAnnotations":
        from mmdet.datasets import CocoDataset

        dataset = CocoDataset(
            ann_file=path,
            metainfo={"classes": classes},
            data_prefix={"img": ""},
            test_mode=True,
            backend_args=backend_args,
        )
        return MMDetAnnotations(dataset, "img_id")

    def get_record(self, sample: Mapping[str, Any]) -> Record:
        if sample.get(self.key) not in self.instances:
            raise UserError(f"DroneMetric: the annotations have no image with {self.key}={sample.get(self.key)!r}")
        return _convert_instances(sample, self.instances[sample[self.key]])


def convert_sample(sample: Mapping[str, Any]) -> Record:
    """Return the record of a data sample, whose annotations must be loaded after any resizing, as in MMDetection."""
    if "instances" in sample:
        return _convert_instances(sample, sample["instances"])
    instances = sample.get("gt_instances", {})
    ignored = sample.get("ignored_instances", {})
    if "bboxes" not in instances:
        raise UserError("DroneMetric has no ground truth: set ann_file, or add LoadAnnotations to the test pipeline")
    regions = _to_numpy(ignored["bboxes"]) if "bboxes" in ignored else np.zeros((0, 4))
    record = _build_record(sample, _to_numpy(instances["bboxes"]), _to_numpy(instances["labels"]), regions)
    if (record.boxes[:, 2:] > MAX_EXTENT * np.array([record.width, record.height])).any():
        raise UserError(
            f"{record.path}: its ground-truth boxes were resized with the image. "
            "Set DroneMetric's ann_file, or put LoadAnnotations after Resize in the test pipeline"
        )
    return record


def _convert_instances(sample: Mapping[str, Any], instances: Sequence[Mapping[str, Any]]) -> Record:
    objects = [instance for instance in instances if not instance.get("ignore_flag")]
    boxes = [instance["bbox"] for instance in objects]
    labels = [instance["bbox_label"] for instance in objects]
    regions = [instance["bbox"] for instance in instances if instance.get("ignore_flag")]
    return _build_record(sample, boxes, labels, regions)


def _build_record(
    sample: Mapping[str, Any], boxes: np.ndarray | list, labels: np.ndarray | list, regions: np.ndarray | list
) -> Record:
    path = Path(sample.get("img_path", ""))
    height, width = sample["ori_shape"][:2]
    return Record(
        sample.get("img_id", path.stem),
        path,
        width,
        height,
        np.array(boxes, np.float64).reshape(-1, 4),
        np.array(labels, np.int64),
        np.zeros(len(labels), bool),
        np.array(regions, np.float64).reshape(-1, 4),
    )


def _to_numpy(values: Any) -> np.ndarray:
    """Convert a tensor or one of MMDetection's box types."""
    return getattr(values, "tensor", values).cpu().numpy()
