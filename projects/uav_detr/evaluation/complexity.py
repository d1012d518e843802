"""Counting a model's parameters and FLOPs. A multiply-add counts as two operations."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from mmdet.models.detectors import BaseDetector
from mmdet.structures import DetDataSample
from torch import nn
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from ..deploy import optimize_for_inference
from ..models import SelfAttention, fold_norms

aten = torch.ops.aten
# PyTorch's counter covers convolutions and matrix products, but not these. Each formula gets the arguments' shapes.
FLOP_FORMULAS: dict[Any, Callable[..., int]] = {
    aten._scaled_dot_product_flash_attention_for_cpu: lambda q, k, v, *_, **__: sdpa_flop_count(q, k, v),
    aten.grid_sampler_2d: lambda *_, out_shape, **__: 2 * 4 * math.prod(out_shape),
    aten._embedding_bag: lambda table, rows, *_, **__: 2 * math.prod(rows) * table[1],
    aten._embedding_bag_forward_only: lambda table, rows, *_, **__: 2 * math.prod(rows) * table[1],
}
UNCOUNTED_OPERATORS = "normalization, activations, pooling, resizing and other element-wise operators"


@dataclass(frozen=True)
class Complexity:
    """The cost of one image.

    Attributes:
        params: With batch norms and parallel branches folded, as the papers count.
        params_training: As trained.
        gflops_paper: As the papers count: convolutions and linear layers, without multi-head self-attention.
        gflops: Every convolution, matrix product, attention and bilinear sample of the folded model.
        gflops_deployed: The same for the model as it is deployed on a CPU.
    """

    params: int
    params_training: int
    gflops_paper: float
    gflops: float
    gflops_deployed: float


def make_forward_pass(model: BaseDetector, height: int, width: int) -> Callable[[], object]:
    """Return a function that runs any detector's network on one random image, without preprocessing and final NMS."""
    metainfo = {"img_shape": (height, width), "ori_shape": (height, width), "scale_factor": (1.0, 1.0)}
    image = torch.randint(256, (3, height, width), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    batch = model.data_preprocessor({"inputs": [image], "data_samples": [DetDataSample(metainfo=metainfo)]})
    return torch.no_grad()(lambda: model(batch["inputs"], batch["data_samples"], mode="tensor"))


def count_paper_complexity(model: nn.Module, height: int, width: int) -> tuple[int, float]:
    """Return only `params` and `gflops_paper`, which take one forward pass."""
    folded_model = fold_norms(model).requires_grad_(False)
    layer_flops = _register_flop_hooks(folded_model)
    make_forward_pass(folded_model, height, width)()
    return _count_parameters(folded_model), sum(layer_flops) / 1e9


def count_complexity(model: nn.Module, height: int, width: int) -> Complexity:
    """Count any MMDetection detector on an input of this size."""
    folded_model = fold_norms(model).requires_grad_(False)
    layer_flops = _register_flop_hooks(folded_model)
    total_flops = _count_flops(folded_model, height, width)
    return Complexity(
        params=_count_parameters(folded_model),
        params_training=_count_parameters(model),
        gflops_paper=sum(layer_flops) / 1e9,
        gflops=total_flops / 1e9,
        gflops_deployed=_count_flops(optimize_for_inference(model), height, width) / 1e9,
    )


def _count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def _count_flops(model: nn.Module, height: int, width: int) -> int:
    with FlopCounterMode(display=False, custom_mapping=FLOP_FORMULAS) as counter:
        make_forward_pass(model, height, width)()
    return counter.get_total_flops()


def _register_flop_hooks(model: nn.Module) -> list[int]:
    """Return a list to which each call of a layer that the papers count appends its FLOPs."""
    layer_flops: list[int] = []

    def record_flops(layer: Any, _inputs: Any, output: torch.Tensor) -> None:
        # The papers' counter, thop, counts a transposed convolution per output position: four times its true cost.
        channels = layer.out_features if isinstance(layer, nn.Linear) else layer.out_channels
        layer_flops.append(2 * output.numel() * layer.weight.numel() // channels)

    attentions = (module for module in model.modules() if isinstance(module, SelfAttention | nn.MultiheadAttention))
    excluded_layers = {layer for attention in attentions for layer in attention.modules()}
    for layer in set(model.modules()) - excluded_layers:
        if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            layer.register_forward_hook(record_flops)
    return layer_flops
