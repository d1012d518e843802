"""Grad-CAM and activation maps of a detector on one image."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import UserError
from ..models import DroneDetector
from .heatmap_hooks import Size, register_hooks

METHODS = ("gradcam", "activation")


@dataclass(frozen=True, eq=False)
class HeatmapResult:
    """The explanation of n queries, by descending score.

    Attributes:
        boxes, scores: (n, 4) xyxy and (n, classes).
        heat: (H, W) from 0 to 1, over the input.
        points: (n, p, 2) x and y in input pixels, which `points_title` describes. A stock detector has none.
        weights: (n, p) attention weights of the points, which sum to 1 for each query.
    """

    boxes: np.ndarray
    scores: np.ndarray
    heat: np.ndarray
    points: np.ndarray
    weights: np.ndarray
    points_title: str


def compute_heatmap(
    model: DroneDetector, image: np.ndarray, threshold: float, layer: str = "neck", method: str = "gradcam"
) -> HeatmapResult:
    """Return `explain_detections` for one of our detectors on the (H, W, 3) input `image`."""

    def detect() -> tuple[Tensor, Tensor]:
        boxes, scores = model.detect(torch.tensor(image[None], device=next(model.parameters()).device))
        return boxes[0], scores[0]

    return explain_detections(model, detect, image.shape[:2], threshold, layer, method)


def explain_detections(
    model: nn.Module, detect: Callable[[], tuple[Tensor, Tensor]], size: Size, threshold: float, layer: str, method: str
) -> HeatmapResult:
    """Return the explanation of the detections that reach `threshold`, or of the top one if none does.

    `detect` runs `model` on one input of `size` (height, width), and returns boxes (Q, 4) and scores (Q, classes).
    The heat is the mean, over the output maps of the module `layer`, of:

    - "gradcam": the positive part of gradient times activation, summed over channels. The gradient is that of the
      detections' logits. It is not averaged over the map as in the original Grad-CAM, which would erase small objects.
    - "activation": the distance of each cell's features from the map's mean, regardless of the detections.
    """
    if method not in METHODS:
        raise UserError(f"method must be {' or '.join(METHODS)}, got {method!r}")
    maps: list[Tensor] = []

    def store_maps(_module: nn.Module, _inputs: object, output: object) -> None:
        maps[:] = [tensor.requires_grad_() for tensor in _iter_tensors(output) if tensor.dim() == 4]

    with ExitStack() as stack, torch.set_grad_enabled(method == "gradcam"):
        hooks = register_hooks(model, stack)
        stack.enter_context(_get_module(model, hooks.resolve_layer(layer)).register_forward_hook(store_maps))
        boxes, scores = detect()
        if not maps:
            raise UserError(f"--layer {layer} outputs no feature map; use neck, backbone or one of their submodules")
        top_scores, labels = scores.max(1)
        queries = top_scores.argsort(descending=True, stable=True)[: max(1, int((top_scores >= threshold).sum()))]
        if method == "gradcam":
            heats = _compute_gradcam(hooks.compute_logits(scores)[queries, labels[queries]], maps)
        else:
            heats = [_normalize((x - x.mean((2, 3), keepdim=True)).norm(dim=1, keepdim=True)) for x in maps]
    heat = _normalize(torch.stack([hooks.project_heat(x, layer, queries, size) for x in heats]).mean(0))
    points, weights = hooks.compute_points(queries, size)
    return HeatmapResult(
        boxes=_to_array(boxes[queries]),
        scores=_to_array(scores[queries]),
        heat=_to_array(heat),
        points=_to_array(points),
        weights=_to_array(weights / weights.sum(1, keepdim=True)),
        points_title=hooks.points_title,
    )


def _compute_gradcam(logits: Tensor, maps: Sequence[Tensor]) -> list[Tensor]:
    if not len(logits):
        return [torch.zeros_like(x[:, :1]) for x in maps]
    try:
        gradients = torch.autograd.grad(logits.sum(), maps, materialize_grads=True)
    except RuntimeError as error:  # a stock head's post-processing need not be differentiable
        raise UserError(f"--method gradcam cannot differentiate this model ({error}); use activation") from error
    return [(x * gradient).sum(1, keepdim=True).relu() for x, gradient in zip(maps, gradients, strict=True)]


def _normalize(heat: Tensor) -> Tensor:
    """Return `heat` scaled to the range from 0 to 1."""
    heat = heat - heat.min()
    return heat / heat.max().clamp(min=1e-12)


def _to_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def _iter_tensors(output: object) -> Iterator[Tensor]:
    if isinstance(output, Tensor):
        yield output
    elif isinstance(output, Sequence):
        for item in output:
            yield from _iter_tensors(item)


def _get_module(model: nn.Module, name: str) -> nn.Module:
    """Return the submodule `name`, or raise a `UserError` that lists the children of its nearest existing ancestor."""
    modules = dict(model.named_modules())
    if name and name in modules:
        return modules[name]
    parent = name.rpartition(".")[0]
    while parent and not (parent in modules and list(modules[parent].children())):
        parent = parent.rpartition(".")[0]
    choices = [f"{parent}.{child}".lstrip(".") for child, _ in modules[parent].named_children()]
    raise UserError(f"--layer {name}: the model has no such module. It has {', '.join(choices)}")
