"""Cross-stage partial blocks."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from .basic import Residual
from .conv import Conv, RepConv


def build_plain_unit(channels: int) -> nn.Module:
    return nn.Sequential(Conv(channels, channels, 3), Conv(channels, channels, 3))


def build_residual_unit(channels: int) -> nn.Module:
    return Residual(Conv(channels, channels, 3), Conv(channels, channels, 3))


class C2f(nn.Module):
    """Half of the channels go through a chain of `depth` units; both halves and every unit's output are mixed."""

    def __init__(self, channels: int, depth: int = 1, unit: Callable[[int], nn.Module] = build_plain_unit) -> None:
        super().__init__()
        half = channels // 2
        # Two convolutions rather than one and a split: a channel slice of a channels-last map has to be copied.
        self.bypass = Conv(channels, half)
        self.enter = Conv(channels, half)
        self.units = nn.ModuleList(unit(half) for _ in range(depth))
        self.mix = Conv((2 + depth) * half, channels)

    def forward(self, x: Tensor) -> Tensor:
        outputs = [self.bypass(x), self.enter(x)]
        for unit in self.units:
            outputs.append(unit(outputs[-1]))
        return self.mix(torch.cat(outputs, 1))


class RepNode(nn.Module):
    """RT-DETR's fusion node: `depth` RepConvs beside a 1x1 bypass, at `expansion` times the output width."""

    def __init__(self, in_channels: int, out_channels: int, depth: int = 3, expansion: float = 0.5) -> None:
        super().__init__()
        hidden = int(out_channels * expansion)
        self.enter = Conv(in_channels, hidden)
        self.bypass = Conv(in_channels, hidden)
        self.units = nn.Sequential(*(RepConv(hidden) for _ in range(depth)))
        self.mix = Conv(hidden, out_channels) if hidden != out_channels else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.mix(self.units(self.enter(x)) + self.bypass(x))
