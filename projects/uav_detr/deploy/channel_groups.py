"""The hidden channels of a network that can be removed without changing the shape of any block's output."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeGuard

import torch
from torch import Tensor, nn

from ..models import Conv, MSFEUnit

Layer = nn.Conv2d | nn.Linear
ELEMENTWISE_TYPES = (nn.ReLU, nn.SiLU, nn.GELU, nn.Dropout, nn.Identity)
# Writing and reading one value of a map takes a CPU about as long as this many multiply-adds.
MEMORY_COST = 64


@dataclass(frozen=True)
class ChannelGroup:
    """Channels that a dense layer and any depthwise ones produce, and that only a linear or 1x1 `consumer` reads."""

    producers: tuple[Layer, ...]
    consumer: Layer

    @property
    def channel_cost(self) -> int:
        """The cost of one channel at one position, in multiply-adds."""
        return len(self.consumer.weight) + sum(layer.weight[0].numel() + MEMORY_COST for layer in self.producers)

    @torch.no_grad()
    def keep_channels(self, indices: Tensor, coefficients: Tensor, intercepts: Tensor) -> None:
        """Remove all channels but `indices`, in place.

        The consumer then computes what it would from `coefficients @ kept + intercepts`, an estimate of all channels.
        """
        for layer in self.producers:
            _set_parameters(layer, layer.weight[indices], _get_bias(layer)[indices])
        consumer = self.consumer
        weight = consumer.weight.flatten(1)
        kept_weight = (weight @ coefficients.to(weight)).view(len(weight), len(indices), *consumer.weight.shape[2:])
        _set_parameters(consumer, kept_weight, _get_bias(consumer) + weight @ intercepts.to(weight))


def find_channel_groups(model: nn.Module) -> list[ChannelGroup]:
    """Return the groups of `model`, whose batch norms must be folded."""
    groups: list[ChannelGroup] = []
    for module in model.modules():
        if isinstance(module, MSFEUnit) and type(module).forward is MSFEUnit.forward:
            producers = tuple(block.conv for block in (module.expand, *module.branches) if isinstance(block, Conv))
            groups.append(ChannelGroup(producers, module.restore.conv))
        elif isinstance(module, nn.Sequential):
            groups += _iter_chain_groups(module)
    return list(dict.fromkeys(groups))  # nested sequences give a group more than once


def _iter_chain_groups(sequence: nn.Sequential) -> Iterator[ChannelGroup]:
    producer = None
    for module in _flatten_chain(sequence):
        if producer is not None and _is_pointwise(module):
            yield ChannelGroup((producer,), module)
        if isinstance(module, Layer) and getattr(module, "groups", 1) == 1:
            producer = module
        elif not isinstance(module, ELEMENTWISE_TYPES):
            producer = None


def _flatten_chain(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the modules that `module` applies one after another."""
    if type(module).forward in (nn.Sequential.forward, Conv.forward):
        for child in module.children():
            yield from _flatten_chain(child)
    else:
        yield module


def _is_pointwise(module: nn.Module) -> TypeGuard[Layer]:
    if isinstance(module, nn.Conv2d):
        return (module.kernel_size, module.stride, module.padding, module.groups) == ((1, 1), (1, 1), (0, 0), 1)
    return isinstance(module, nn.Linear)


def _get_bias(layer: Layer) -> Tensor:
    return layer.weight.new_zeros(len(layer.weight)) if layer.bias is None else layer.bias


def _set_parameters(layer: Layer, weight: Tensor, bias: Tensor) -> None:
    layer.weight = nn.Parameter(weight)
    layer.bias = nn.Parameter(bias)
    if isinstance(layer, nn.Linear):
        layer.out_features, layer.in_features = weight.shape
        return
    if layer.groups > 1:
        layer.groups = len(weight)
    layer.out_channels = len(weight)
    layer.in_channels = weight.shape[1] * layer.groups
