"""Forward hooks that collect what a heat map needs from each kind of detector. They last as long as the `ExitStack`."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..models import RTDETR, DeformableAttention, Proposals, RoIOutputs, SecondLook, compute_crop_sides, make_crop_grid

# The number of a crop's cells that are drawn, in order of their attention weight.
EDGE_POINT_COUNT = 48
LOGIT_EPSILON = 1e-7
Size = tuple[int, ...]


class _IgnoreDetach(TorchFunctionMode):
    """Makes `Tensor.detach` the identity. MMDetection's dense heads detach their scores before decoding them."""

    def __torch_function__(self, function: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        return args[0] if function is Tensor.detach else function(*args, **kwargs or {})


class DetectorHooks:
    """The hooks of a stock detector, which has feature maps and scores but no sampling points."""

    points_title = ""

    def __init__(self, model: nn.Module, stack: ExitStack) -> None:
        stack.enter_context(_IgnoreDetach())
        self.has_neck = getattr(model, "neck", None) is not None

    def resolve_layer(self, layer: str) -> str:
        """Return the name of the module that `--layer` means."""
        return "backbone" if layer == "neck" and not self.has_neck else layer

    def compute_logits(self, scores: Tensor) -> Tensor:
        """Return the (Q, classes) values that Grad-CAM differentiates."""
        return scores.logit(LOGIT_EPSILON)

    def project_heat(self, heat: Tensor, layer: str, queries: Tensor, size: Size) -> Tensor:
        """Return the (N, 1, h, w) `heat` of `layer` as one map of the input's `size`."""
        return F.interpolate(heat, size, mode="bilinear")[0, 0]

    def compute_points(self, queries: Tensor, size: Size) -> tuple[Tensor, Tensor]:
        """Return the sampling points (n, p, 2) of `queries` in input pixels, and their weights (n, p)."""
        return torch.zeros(len(queries), 0, 2), torch.zeros(len(queries), 0)


class DecoderHooks(DetectorHooks):
    """The hooks of an `RTDETR`."""

    points_title = "Sampling points of the last decoder layer"

    def __init__(self, model: RTDETR, stack: ExitStack) -> None:
        attention = model.decoder.layers[-1].cross_attn
        stack.enter_context(model.query_filter.register_forward_hook(self._store_proposals))
        stack.enter_context(attention.register_forward_pre_hook(self._store_points, with_kwargs=True))

    def _store_proposals(self, _module: nn.Module, _inputs: tuple, proposals: Proposals) -> None:
        self.proposal_logits: Tensor = proposals.logits[0]

    def _store_points(self, attention: DeformableAttention, args: tuple, kwargs: dict[str, Tensor]) -> None:
        query = (args[0] if args else kwargs["query"]) + kwargs["query_pos"]
        self.points: tuple[Tensor, Tensor] = attention.compute_sampling_points(query, kwargs["reference"])

    def resolve_layer(self, layer: str) -> str:
        return layer

    def compute_logits(self, scores: Tensor) -> Tensor:
        # The decoder starts from detached queries, so its logits have no gradient to the cells that proposed them.
        return super().compute_logits(scores) + self.proposal_logits

    def compute_points(self, queries: Tensor, size: Size) -> tuple[Tensor, Tensor]:
        locations, weights = (values[0, queries].flatten(1, 3) for values in self.points)
        return locations * locations.new_tensor(size[::-1]), weights


class SecondLookHooks(DetectorHooks):
    """The hooks of a `SecondLook`. The proposal network's last map is its neck; the backbone and head read crops."""

    points_title = "Edge attention of the second stage"

    def __init__(self, model: SecondLook, stack: ExitStack) -> None:
        stack.enter_context(model.head.register_forward_hook(self._store_rois))

    def _store_rois(self, _module: nn.Module, inputs: tuple, outputs: RoIOutputs) -> None:
        self.proposals: Tensor = inputs[1].detach()
        self.attention = outputs.attention

    def resolve_layer(self, layer: str) -> str:
        return "finder.mix" if layer == "neck" else layer

    def project_heat(self, heat: Tensor, layer: str, queries: Tensor, size: Size) -> Tensor:
        if self.resolve_layer(layer).startswith("finder"):
            return super().project_heat(heat, layer, queries, size)
        # Each crop's map is resampled to the window that the crop came from.
        centers = self.proposals[queries, :2]
        sides = compute_crop_sides(self.proposals[queries])
        y, x = torch.meshgrid([torch.arange(count, device=heat.device) + 0.5 for count in size], indexing="ij")
        grid = (torch.stack([x, y], 2) - centers[:, None, None]) * (2 / sides[:, None, None])
        return F.grid_sample(heat[queries], grid, align_corners=False).amax(0)[0]

    def compute_points(self, queries: Tensor, size: Size) -> tuple[Tensor, Tensor]:
        attention = self.attention[queries].sum(1)
        proposals = self.proposals[queries]
        weights, cells = attention.topk(min(EDGE_POINT_COUNT, attention.shape[1]), 1)
        offsets = torch.stack(make_crop_grid(math.isqrt(attention.shape[1]), attention.device), 1)[cells]
        return proposals[:, None, :2] + offsets * compute_crop_sides(proposals)[:, None], weights


def register_hooks(model: nn.Module, stack: ExitStack) -> DetectorHooks:
    """Register and return the hooks for the type of `model`."""
    if isinstance(model, RTDETR):
        return DecoderHooks(model, stack)
    if isinstance(model, SecondLook):
        return SecondLookHooks(model, stack)
    return DetectorHooks(model, stack)
