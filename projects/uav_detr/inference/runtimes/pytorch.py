"""Checkpoints of our detectors, run by PyTorch."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ...compat import Checkpoint, get_class_counts
from ...deploy import BoxesAndScores, DetectionNetwork, ProposalStage, RefinementStage, optimize_for_inference
from ...errors import UserError
from ...models import RTDETR, DroneDetector, attach_config, load_model, read_weights
from ...utils import PRECISIONS, choose_device, prepare_device
from .base import Runtime
from .model_info import ModelInfo, ModelOverrides
from .two_stage import make_two_stage_info

Detect = Callable[[Tensor], tuple[Tensor, Tensor]]
# Each input shape has a CUDA graph, which retains the memory of a whole forward pass.
MAX_GRAPHS = 8
WARM_UP_RUNS = 3


def load_detector(path: Path | str, config: Path | str | None = None) -> tuple[nn.Module, Checkpoint]:
    """Return the model of a checkpoint, which may be a stock MMDetection detector, and the checkpoint."""
    checkpoint = read_weights(path)
    if config is not None:
        checkpoint = attach_config(checkpoint, config)
    model = load_model(checkpoint)
    class_count = max(get_class_counts(checkpoint.config["model"]), default=0)
    if class_count > len(checkpoint.classes):
        raise UserError(f"{path}: its model has {class_count} classes, but it names {len(checkpoint.classes)}")
    return model, checkpoint


def apply_overrides(model: DroneDetector, checkpoint: Checkpoint, overrides: ModelOverrides) -> ModelInfo:
    """Apply `overrides` to `model` in place, and return its metadata."""
    model.num_queries = overrides.queries or model.num_queries
    if overrides.layers is not None:
        if not isinstance(model, RTDETR):
            raise UserError(f"{checkpoint.source}: has no decoder, so --decoder-layers does not apply")
        layer_count = len(model.decoder.layers)
        if overrides.layers > layer_count:
            raise UserError(f"{checkpoint.source}: has {layer_count} decoder layers, not {overrides.layers}")
        model.keep_decoder_layers(overrides.layers)
    rule = checkpoint.resize
    if overrides.size is not None:
        rule = replace(rule, height=overrides.size[0], width=overrides.size[1])
    crop_spec = getattr(model, "crop_spec", None)
    two_stage = None if crop_spec is None else make_two_stage_info(crop_spec, model.num_queries, rule)
    max_detections = model.test_cfg.get("max_per_img")
    return ModelInfo(checkpoint.classes, rule, checkpoint.threshold, two_stage, max_detections, type(model).__name__)


def load_network(path: Path | str, overrides: ModelOverrides) -> tuple[DroneDetector, ModelInfo]:
    """Return the unoptimized model of a checkpoint of one of our detectors, and its metadata."""
    model, checkpoint = load_detector(path, overrides.config)
    if not isinstance(model, DroneDetector):
        raise UserError(
            f"{path}: holds a stock {type(model).__name__}, and only the detectors of uav-detr can be exported. "
            "`predict`, `heatmap` and `test` take the checkpoint itself"
        )
    return model, apply_overrides(model, checkpoint, overrides)


def open_checkpoint(
    path: Path | str, overrides: ModelOverrides, device: str = "auto", precision: str | None = None
) -> Runtime:
    """Return the runtime of any checkpoint."""
    model, checkpoint = load_detector(path, overrides.config)
    if isinstance(model, DroneDetector):
        return TorchRuntime(model, apply_overrides(model, checkpoint, overrides), device, precision)
    from .stock import StockRuntime

    if overrides.size or overrides.queries or overrides.layers or precision not in (None, "auto", "fp32"):
        raise UserError(
            f"{path}: a stock {type(model).__name__} runs in fp32 as its config defines it, so --img-size, "
            "--precision, --queries and --decoder-layers do not apply"
        )
    return StockRuntime(model, checkpoint, device)


def disable_tf32(device: str) -> AbstractContextManager[None]:
    """Return a context in which fp32 convolutions on `device` compute in fp32. cuDNN's default is TF32."""
    if device == "cpu":
        return nullcontext()
    cudnn = torch.backends.cudnn
    return cudnn.flags(cudnn.enabled, benchmark=cudnn.benchmark, deterministic=cudnn.deterministic, allow_tf32=False)


class CudaGraph:
    """One forward pass of `detect` for one input shape, captured once and replayed without per-layer launches."""

    def __init__(self, detect: Detect, device: str, shape: tuple[int, ...]) -> None:
        self.pinned_images = torch.zeros(shape, dtype=torch.uint8, pin_memory=True)
        self.images = self.pinned_images.to(device)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(device):
            # The libraries select kernels and allocate workspaces on first use, which cannot be captured.
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream), torch.backends.cudnn.flags(enabled=True, benchmark=True):
                for _ in range(WARM_UP_RUNS):
                    detect(self.images)
                with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
                    self.outputs = detect(self.images)
            torch.cuda.current_stream().wait_stream(stream)

    def __call__(self, images: np.ndarray) -> tuple[Tensor, Tensor]:
        """Replay the graph on `images`, and return its output tensors, which the next call overwrites."""
        np.copyto(self.pinned_images.numpy(), images)
        with torch.cuda.device(self.images.device):
            self.images.copy_(self.pinned_images, non_blocking=True)
            self.graph.replay()
        return self.outputs


class TorchRuntime(Runtime):
    """Runs in fp32 by default. On a GPU, fp16 and bf16 also use a CUDA graph.

    With `optimize=False` the model runs as it was trained, which is the reference for verifying exports.
    """

    name = "pytorch"

    def __init__(
        self,
        model: DroneDetector,
        info: ModelInfo,
        device: str = "auto",
        precision: str | None = None,
        optimize: bool = True,
    ) -> None:
        self.info = info
        self.device = str(choose_device(device))
        self.precision = "fp32" if precision in (None, "auto") else str(precision)
        if self.precision not in PRECISIONS:
            raise UserError(f"a checkpoint runs in {', '.join(PRECISIONS)}; for {precision}, see `uav-detr export`")
        self.model = (optimize_for_inference(model) if optimize else model).to(self.device, PRECISIONS[self.precision])
        self._network = (
            ProposalStage(self.model, info.two_stage.proposal_count) if info.two_stage else DetectionNetwork(self.model)
        )
        self._refinement = RefinementStage(self.model)
        self._get_graph = lru_cache(MAX_GRAPHS)(partial(CudaGraph, self._network, self.device))

    def take_over_process(self) -> None:
        prepare_device(torch.device(self.device))

    @torch.inference_mode()
    def run(self, images: np.ndarray) -> BoxesAndScores:
        if self.device != "cpu" and self.precision != "fp32":
            boxes, scores = self._get_graph(images.shape)(images)
            return boxes.cpu().numpy(), scores.cpu().numpy()
        return self._run_eagerly(self._network, images)

    @torch.inference_mode()
    def run_refinement(self, crops: np.ndarray, priors: np.ndarray) -> BoxesAndScores:
        return self._run_eagerly(self._refinement, crops, priors)

    def _run_eagerly(self, network: nn.Module, *inputs: np.ndarray) -> BoxesAndScores:
        with disable_tf32(self.device):
            boxes, scores = network(*(torch.tensor(values, device=self.device) for values in inputs))
        return boxes.cpu().numpy(), scores.cpu().numpy()
