"""Test-time augmentation of any MMDetection detector under MMEngine's test loop."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import nn

from ..datasets import DroneDataset
from ..geometry import ResizeRule, View, full_frame_window, merge_tiles
from ..structures import Detections
from .metric import to_detections
from .tta import TestTimeAugmentation


class AugmentedModel(nn.Module):
    """Wraps a detector so that `test_step` predicts with `tta`. The views are cut from `dataset`'s source images."""

    def __init__(self, module: nn.Module, dataset: DroneDataset, rule: ResizeRule, tta: TestTimeAugmentation) -> None:
        super().__init__()
        self.module: Any = module
        self._dataset = dataset
        self._rule = rule
        self._tta = tta
        self._index_by_path = {record.path: index for index, record in enumerate(dataset.records)}

    def test_step(self, batch: dict[str, Any]) -> list[DetDataSample]:
        for sample in batch["data_samples"]:
            image = self._dataset.load_image(self._index_by_path[sample.record.path])
            detections = self._tta.detect(self._detect_views, image, full_frame_window(*image.shape[:2]))
            sample.pred_instances = InstanceData(
                bboxes=torch.from_numpy(detections.boxes),
                scores=torch.from_numpy(detections.scores),
                labels=torch.from_numpy(detections.labels),
            )
        return batch["data_samples"]

    def _detect_views(self, views: Iterable[View]) -> Iterator[Detections]:
        for image, windows in views:
            crops = [image[top:bottom, left:right] for left, top, right, bottom in windows.tolist()]
            inputs = [torch.from_numpy(np.ascontiguousarray(self._rule.apply(crop))).permute(2, 0, 1) for crop in crops]
            samples = [self._create_sample(*crop.shape[:2]) for crop in crops]
            outputs = self.module.test_step({"inputs": inputs, "data_samples": samples})
            yield merge_tiles([to_detections(output.pred_instances) for output in outputs], windows, *image.shape[:2])

    def _create_sample(self, height: int, width: int) -> DetDataSample:
        metainfo = {
            "ori_shape": (height, width),
            "img_shape": (self._rule.height, self._rule.width),
            "scale_factor": tuple(self._rule.compute_scale(height, width)[:2].tolist()),
        }
        return DetDataSample(metainfo=metainfo)
