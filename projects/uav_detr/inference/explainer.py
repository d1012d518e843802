"""`Explainer`: the heat map and sampling points of a checkpoint, in the pixels of any image."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..errors import UserError
from ..geometry import clip_boxes
from ..models import DroneDetector
from ..utils import choose_device
from ..visualization import HeatmapColumn, HeatmapResult, compute_heatmap, explain_detections
from .detector import resolve_threshold
from .processing import select_above_threshold
from .runtimes.loading import find_export
from .runtimes.model_info import ModelOverrides
from .runtimes.pytorch import apply_overrides, load_detector
from .runtimes.stock import StockRuntime
from .runtimes.two_stage import choose_input_rules


class Explainer:
    """Runs a checkpoint without inference rewrites, so that its modules have the names of its weights."""

    def __init__(
        self, path: Path, layer: str, method: str, threshold: float | None, device: str, config: str | None = None
    ) -> None:
        if find_export(path):
            raise UserError(f"{path}: heat maps need a checkpoint, not an exported file")
        self.path = path
        self.layer = layer
        self.method = method
        model, checkpoint = load_detector(path, config)
        if isinstance(model, DroneDetector):
            self.info = apply_overrides(model, checkpoint, ModelOverrides())
            self._explain = partial(self._explain_drone_detector, model.requires_grad_(False).to(choose_device(device)))
        else:
            runtime = StockRuntime(model, checkpoint, device)
            self.info = runtime.info
            self._explain = partial(self._explain_stock_detector, runtime)
        self.threshold = resolve_threshold(threshold, self.info.threshold)

    def __call__(self, image: np.ndarray) -> HeatmapColumn:
        result = self._explain(image)
        detections = select_above_threshold(clip_boxes(result.boxes, *image.shape[:2]), result.scores, 0)
        title = f"{self.path}: {self.method} at {self.layer}"
        if not (detections.scores >= self.threshold).any():
            title += f" (no detection reaches {self.threshold:.2f})"
        return HeatmapColumn(
            title, self.info.classes, detections, result.heat, result.points, result.weights, result.points_title
        )

    def _explain_drone_detector(self, model: DroneDetector, image: np.ndarray) -> HeatmapResult:
        size = image.shape[:2]
        rule = self.info.resize
        if self.info.two_stage:
            rule = choose_input_rules(self.info.two_stage, rule, *size)[0]
        result = compute_heatmap(model, rule.apply(image), self.threshold, self.layer, self.method)
        scale = rule.compute_scale(*size)
        height, width = rule.compute_content_size(*size)
        heat = result.heat[:height, :width]
        return replace(result, boxes=result.boxes / scale, points=result.points / scale[:2], heat=heat)

    def _explain_stock_detector(self, runtime: StockRuntime, image: np.ndarray) -> HeatmapResult:
        batch = runtime.preprocess(image)
        detect = partial(runtime.predict, batch)
        input_size = tuple(batch["inputs"].shape[2:])
        result = explain_detections(runtime.model, detect, input_size, self.threshold, self.layer, self.method)
        metainfo = batch["data_samples"][0].metainfo
        height, width = np.multiply(image.shape[:2], metainfo.get("scale_factor", (1, 1))[::-1]).round().astype(int)
        top, _, left, _ = map(int, metainfo.get("border", (0, 0, 0, 0)))  # CenterNet pads on all sides
        return replace(result, heat=result.heat[top : top + height, left : left + width])
