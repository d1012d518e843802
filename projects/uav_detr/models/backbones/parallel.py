"""FUR-DETR's Parallel Backbone: a fine-grained and a semantic path, merged at each level."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn

from ...ops import concatenate
from ..layers.basic import Residual
from ..layers.constrained import ConstrainedModule
from ..layers.conv import Conv, build_depthwise_conv
from ..layers.csp import C2f
from .base import Backbone


class SIM(nn.Module):
    """The stem: a max-pool beside two 2x2 convolutions, down to stride 4. Inner layers have `hidden` channels."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.enter = Conv(3, hidden, 3, 2, act="ReLU")
        self.squeeze = Conv(hidden, hidden // 2, 2, act="ReLU")
        self.expand = Conv(hidden // 2, hidden, 2, act="ReLU")
        self.merge = nn.Sequential(Conv(2 * hidden, hidden, 3, 2, act="ReLU"), Conv(hidden, channels, act="ReLU"))

    def forward(self, images: Tensor) -> Tensor:
        x = F.pad(self.enter(images), (0, 1, 0, 1))
        convolved = self.expand(F.pad(self.squeeze(x), (0, 1, 0, 1)))
        return self.merge(torch.cat([F.max_pool2d(x, 2, 1), convolved], 1))


class HGBlock(nn.Module):
    """Three layers in a chain, each half as wide as the input; the input and all three are squeezed and expanded.

    A plain layer is a 3x3 convolution. A light one is a 1x1 and a depthwise 5x5.
    """

    def __init__(self, channels: int, light: bool) -> None:
        super().__init__()
        half = channels // 2
        self.layers = nn.ModuleList(
            nn.Sequential(Conv(width, half, act=None), build_depthwise_conv(half, 5, "ReLU"))
            if light
            else Conv(width, half, 3, act="ReLU")
            for width in (channels, half, half)
        )
        self.mix = nn.Sequential(Conv(channels + 3 * half, half, act="ReLU"), Conv(half, channels, act="ReLU"))

    def forward(self, x: Tensor) -> Tensor:
        outputs = [x]
        for layer in self.layers:
            outputs.append(layer(outputs[-1]))
        return self.mix(torch.cat(outputs, 1))


class DepthwiseDownsample(nn.ModuleList):
    """Two stride-2 depthwise 3x3 convolutions, concatenated. The equivalent grouped convolution is far slower."""

    def __init__(self, channels: int) -> None:
        super().__init__(Conv(channels, channels, 3, 2, groups=channels, act=None) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return concatenate([conv(x) for conv in self])


class PF(ConstrainedModule):
    """Equations 1 to 3: the two paths, aligned, gated, and summed with a balance that stays within [-1, 1]."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.align_fine = Conv(channels, channels)
        self.align_semantic = Conv(channels, channels)
        self.gate = Conv(2 * channels, 2 * channels, 3, act=None)
        self.balance = nn.Parameter(torch.full((2 * channels,), 0.5))
        self.mix = Conv(channels, channels)

    def forward(self, fine: Tensor, semantic: Tensor) -> Tensor:
        aligned = torch.cat([self.align_fine(fine), self.align_semantic(semantic)], 1)
        # Not `clamp`, which gives no gradient on the bounds, so a value could never leave a bound.
        balance = torch.where(self.balance.abs() <= 1, self.balance, self.balance.sign())
        balance = balance.view(-1, 1, 1).to(aligned.dtype)
        fine, semantic = (aligned * self.gate(aligned).sigmoid() * balance).chunk(2, 1)
        return self.mix(fine + semantic)

    @torch.no_grad()
    def constrain(self) -> None:
        """Apply the projection of equation 3. A value outside [-1, 1] would get no gradient."""
        self.balance.clamp_(-1, 1)


@MODELS.register_module()
class ParallelBackbone(Backbone):
    """Maps at strides 4 to 32 with 1, 2, 4 and 8 times `width` channels. `depth` repeats the two deepest blocks.

    `stem_width` is the width of the stem's inner layers, by default half of `width`.
    """

    def __init__(self, width: int = 32, depth: int = 3, stem_width: int | None = None, **options: Any) -> None:
        super().__init__(**options)
        c2, c3, c4, c5 = (width << level for level in range(4))
        self.stem = SIM(c2, stem_width or c2 // 2)
        self.fine = nn.ModuleList(
            [
                nn.Sequential(C2f(c2), Conv(c2, c3, 3, 2), C2f(c3)),
                nn.Sequential(Conv(c3, c4, 3, 2), C2f(c4)),
                nn.Sequential(Conv(c4, c5, 3, 2), C2f(c5, depth)),
            ]
        )
        repeats = (Residual(HGBlock(c4, light=True)) for _ in range(depth - 1))
        self.semantic = nn.ModuleList(
            [
                nn.Sequential(HGBlock(c2, light=False), DepthwiseDownsample(c2), HGBlock(c3, light=False)),
                nn.Sequential(DepthwiseDownsample(c3), HGBlock(c4, light=True), *repeats),
                nn.Sequential(DepthwiseDownsample(c4), HGBlock(c5, light=True)),
            ]
        )
        self.merges = nn.ModuleList(PF(channels) for channels in (c3, c4, c5))
        self.freeze()

    def stage_modules(self, stage: int) -> Sequence[nn.Module]:
        if stage < 2:  # the stem gives the first map
            return [self.stem]
        return [self.fine[stage - 2], self.semantic[stage - 2], self.merges[stage - 2]]

    def features(self, images: Tensor) -> Sequence[Tensor]:
        maps = [self.stem(images)]
        for fine, semantic, merge in zip(self.fine, self.semantic, self.merges, strict=True):
            maps.append(merge(fine(maps[-1]), semantic(maps[-1])))
        return maps
