"""Inference rewrites of a trained model. They change its outputs only by rounding."""

from collections.abc import Collection
from typing import TypeVar, cast

import torch
from torch import nn

from ..models import RTDETR, DeformableAttention, QuerySelection, fold_norms, rewrite_blocks
from .interface import Sampling
from .level_attention import LevelAttention
from .level_selection import LevelSelection

Network = TypeVar("Network", bound=nn.Module)
# The rewrites after the folding of batch norms and parallel branches. docs/export.md describes each.
REWRITES = ("blocks", "sampling", "projections")


@torch.no_grad()
def optimize_for_inference(
    model: Network, sampling: Sampling | None = None, rewrites: Collection[str] = REWRITES
) -> Network:
    """Return a copy of any detector for inference only. Modules that no rewrite recognizes are unchanged.

    Args:
        sampling: The deformable attention method. The default is the fastest on the device that the model runs on.
        rewrites: A subset of `REWRITES`, to measure the gain of one. "projections" needs "sampling".
    """
    optimized = fold_norms(model)
    if "blocks" in rewrites:
        optimized = rewrite_blocks(optimized, "deploy")
    if isinstance(optimized, RTDETR) and "sampling" in rewrites:
        _rewrite_decoder(optimized, sampling, fuse_projections="projections" in rewrites)
    return cast(Network, optimized.eval().requires_grad_(False))


def _has_forward_of(module: nn.Module, base: type[nn.Module]) -> bool:
    """Return whether `module` is a `base`, or of a subclass that does not override its computation."""
    return isinstance(module, base) and all(
        getattr(type(module), method, None) is getattr(base, method, None)
        for method in ("forward", "compute_sampling_points")
    )


def _rewrite_decoder(detector: RTDETR, sampling: Sampling | None, fuse_projections: bool) -> None:
    """Replace the decoder's attention and, if all their consumers are linear, fuse its input projections into them."""
    decoder = detector.decoder
    if not all(_has_forward_of(layer.cross_attn, DeformableAttention) for layer in decoder.layers):
        return
    projections = [block.conv for block in decoder.projections]
    widths = {conv.in_channels for conv in projections}
    is_faster = len(widths) == 1 and max(widths) <= decoder.channels
    if fuse_projections and is_faster and _has_forward_of(detector.query_selection, QuerySelection):
        detector.query_selection = LevelSelection(detector.query_selection, projections)
        decoder.projections = nn.ModuleList(nn.Identity() for _ in projections)
    else:
        projections = []
    for layer in decoder.layers:
        layer.cross_attn = LevelAttention(layer.cross_attn, projections, sampling)
