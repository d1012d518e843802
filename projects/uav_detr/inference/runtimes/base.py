"""The interface of every runtime."""

import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ...deploy import BoxesAndScores
from ...errors import UserError
from ...geometry import ResizeRule
from ..processing import BoxFilter, RawDetections
from .model_info import ModelInfo, ModelOverrides
from .two_stage import Regions, choose_input_rules, refine_regions, select_regions

__all__ = ["ModelInfo", "ModelOverrides", "Runtime"]


class Runtime(ABC):
    """A loaded model. Threads may share it: a lock serializes their forward passes.

    Attributes:
        device: "cpu" or "cuda:N".
        precision: The compute precision: "fp32", "bf16", "fp16" or "int8".
    """

    name: str
    info: ModelInfo
    device: str
    precision: str
    _lock: threading.Lock

    def __new__(cls, *_args: object, **_options: object) -> "Runtime":
        runtime = super().__new__(cls)
        runtime._lock = threading.Lock()  # here, so that subclasses need not call `__init__`
        return runtime

    def __call__(self, images: np.ndarray) -> BoxesAndScores:
        """Run the network on (B, H, W, 3) uint8 BGR inputs of the size `info.resize`.

        Returns float32 boxes (B, Q, 4), xyxy in input pixels, and scores (B, Q, classes). The caller owns both arrays.
        A two-stage model takes other input sizes too, and returns its proposals by descending score, with one class.
        """
        size = images.shape[1:3] if self.info.two_stage else (self.info.resize.height, self.info.resize.width)
        if images.dtype != np.uint8 or images.shape[1:] != (*size, 3) or not len(images):
            raise ValueError(
                f"expected one or more uint8 images of shape {(*size, 3)}, got {images.dtype} {images.shape}"
            )
        images = np.ascontiguousarray(images)
        with self._lock:  # each request, context and CUDA graph has one set of buffers
            return self.run(images)

    def detect(
        self, images: Sequence[np.ndarray], box_filters: Sequence[BoxFilter | None] | None = None
    ) -> list[RawDetections]:
        """Return the detections of BGR `images` of any sizes, each in its image's pixels.

        A two-stage model applies each image's entry of `box_filters` to its proposals, before its limit.
        """
        if self.info.two_stage:
            return self._detect_in_two_stages(images, box_filters or [None] * len(images))
        rule = self.info.resize
        outputs = self._check_finite(self(np.stack([rule.apply(image) for image in images])))
        return [
            RawDetections(rule.restore_boxes(boxes, *image.shape[:2]), scores, limit=len(boxes))
            for image, boxes, scores in zip(images, *outputs, strict=True)
        ]

    def take_over_process(self) -> None:  # noqa: B027
        """Apply faster settings that affect the whole process. Commands call this; `Detector` never does."""

    @abstractmethod
    def run(self, images: np.ndarray) -> BoxesAndScores:
        """Implement `__call__` for a validated, contiguous batch."""

    def run_refinement(self, crops: np.ndarray, priors: np.ndarray) -> BoxesAndScores:
        """Run the second network of a two-stage model on (N, S, S, 3) uint8 BGR `crops` and float32 `priors` (N, 5).

        Returns boxes (N, 1, 4), xyxy from 0 to 1 across each crop, and scores (N, 1, classes).
        """
        raise NotImplementedError(f"the runtime {self.name} does not support two-stage models")

    def _detect_in_two_stages(
        self, images: Sequence[np.ndarray], box_filters: Sequence[BoxFilter | None]
    ) -> list[RawDetections]:
        info = self.info.two_stage
        assert info is not None
        indices_by_rule: dict[ResizeRule, list[int]] = defaultdict(list)
        for index, image in enumerate(images):
            for rule in choose_input_rules(info, self.info.resize, *image.shape[:2]):
                indices_by_rule[rule].append(index)
        passes: list[list[Regions]] = [[] for _ in images]
        for rule, indices in indices_by_rule.items():
            proposals = self._check_finite(self(np.stack([rule.apply(images[index]) for index in indices])))
            for index, boxes, scores in zip(indices, *proposals, strict=True):
                frame_size = images[index].shape[:2]
                passes[index].append(select_regions(info, boxes, scores[:, 0], rule, frame_size, box_filters[index]))
        return [
            refine_regions(info, self._refine, image, regions, len(self.info.classes))
            for image, regions in zip(images, passes, strict=True)
        ]

    def _refine(self, crops: np.ndarray, priors: np.ndarray) -> BoxesAndScores:
        with self._lock:
            return self._check_finite(self.run_refinement(crops, priors))

    def _check_finite(self, outputs: BoxesAndScores) -> BoxesAndScores:
        if not all(np.isfinite(output).all() for output in outputs):
            advice = "its weights may have diverged" if self.precision == "fp32" else "use 'fp32'"
            raise UserError(f"model output has NaN or Inf with precision={self.precision!r}; {advice}")
        return outputs
