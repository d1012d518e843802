"""Checkpoints of stock MMDetection detectors, run with the test pipeline of their config."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmcv.transforms import Compose
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine.registry import DefaultScope
from torch import Tensor, nn

from ...compat import Checkpoint, get_type_name, iter_sections
from ...config import sanitize_config
from ...deploy import BoxesAndScores
from ...errors import UserError
from ...geometry import ResizeRule, clip_boxes
from ...utils import choose_device, prepare_device
from ..processing import BoxFilter, RawDetections
from .base import Runtime
from .model_info import ModelInfo
from .pytorch import disable_tf32

# Sets the tile and batch sizes for a pipeline that resizes to no fixed scale.
NOMINAL_RULE = ResizeRule(640, 640, keep_ratio=True)


class StockRuntime(Runtime):
    """Gives the detections of MMDetection's `DetInferencer`. Each image is resized by the pipeline and runs alone."""

    name = "mmdet"
    precision = "fp32"

    def __init__(self, model: nn.Module, checkpoint: Checkpoint, device: str = "auto") -> None:
        self.device = str(choose_device(device))
        self.model: Any = model.requires_grad_(False).to(self.device)
        self.pipeline = _build_test_pipeline(checkpoint)
        try:
            rule = checkpoint.resize
        except UserError:
            rule = NOMINAL_RULE
        self.info = ModelInfo(checkpoint.classes, rule, checkpoint.threshold, architecture=type(model).__name__)
        test_config = checkpoint.config["model"].get("test_cfg") or {}
        self.limit = (test_config.get("rcnn") or test_config).get("max_per_img")

    def take_over_process(self) -> None:
        prepare_device(torch.device(self.device))

    def run(self, images: np.ndarray) -> BoxesAndScores:
        raise NotImplementedError("a stock detector has no fixed number of outputs; call `detect`")

    def detect(
        self, images: Sequence[np.ndarray], box_filters: Sequence[BoxFilter | None] | None = None
    ) -> list[RawDetections]:
        detections = []
        for image in images:
            with self._lock, torch.no_grad():
                boxes, scores = self.predict(self.preprocess(image))
            boxes_array, scores_array = self._check_finite((boxes.cpu().numpy(), scores.cpu().numpy()))
            detections.append(RawDetections(clip_boxes(boxes_array, *image.shape[:2]), scores_array, self.limit))
        return detections

    def preprocess(self, image: np.ndarray) -> dict[str, Any]:
        """Return the model's `inputs` and `data_samples` for one BGR image."""
        sample = self.pipeline({"img": image, "img_id": 0})
        batch = {"inputs": [sample["inputs"]], "data_samples": [sample["data_samples"]]}
        return self.model.data_preprocessor(batch, False)

    def predict(self, batch: dict[str, Any]) -> tuple[Tensor, Tensor]:
        """Return xyxy boxes (n, 4) in the image's pixels, and scores (n, classes) that are 0 for all but one class."""
        with disable_tf32(self.device):
            sample: DetDataSample = self.model(**batch, mode="predict")[0]
        instances = sample.pred_instances
        one_hot = F.one_hot(instances.labels.long(), len(self.info.classes))
        return get_box_tensor(instances.bboxes).float(), instances.scores[:, None].float() * one_hot


def _build_test_pipeline(checkpoint: Checkpoint) -> Compose:
    """Return the config's test pipeline, changed to take an array and to read no file."""
    loader = checkpoint.config.get("test_dataloader") or checkpoint.config.get("val_dataloader")
    steps = next((section["pipeline"] for section in iter_sections(loader) if section.get("pipeline")), None)
    if not steps:
        raise UserError(f"{checkpoint.source}: its config has no pipeline in test_dataloader or val_dataloader")
    steps = sanitize_config({"pipeline": steps}, checkpoint.source).pipeline
    load_step = {"type": "LoadImageFromNDArray", "to_float32": steps[0].get("to_float32", False)}
    transforms = [step for step in steps if not get_type_name(step).startswith("Load")]
    with DefaultScope.overwrite_default_scope("mmdet"):
        return Compose([load_step, *transforms])
