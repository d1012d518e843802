"""LSKNet (Li et al., "Large Selective Kernel Network for Remote Sensing Object Detection", 2023)."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from ..layers.basic import Residual, to_map, to_tokens
from ..layers.conv import Conv
from ..layers.layer_scale import LayerScale2d
from .base import Backbone


class LargeSelectiveKernel(nn.Module):
    """Multiplies x by a per-position mixture of its 5x5 and 23x23 depthwise convolutions."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.near = nn.Conv2d(channels, channels, 5, padding=2, groups=channels)
        self.far = nn.Conv2d(channels, channels, 7, padding=9, dilation=3, groups=channels)
        self.narrow_near, self.narrow_far = (nn.Conv2d(channels, channels // 2, 1) for _ in range(2))
        self.select = nn.Conv2d(2, 2, 7, padding=3)
        self.restore = nn.Conv2d(channels // 2, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        near = self.near(x)
        far = self.narrow_far(self.far(near))
        near = self.narrow_near(near)
        stacked = torch.cat([near, far], 1)
        gates = self.select(torch.stack([stacked.mean(1), stacked.amax(1)], 1)).sigmoid()
        return x * self.restore(near * gates[:, :1] + far * gates[:, 1:])


def build_lsk_block(channels: int, expansion: int) -> nn.Module:
    hidden = expansion * channels
    selection = Residual(
        nn.Conv2d(channels, channels, 1), nn.GELU(), LargeSelectiveKernel(channels), nn.Conv2d(channels, channels, 1)
    )
    feed_forward = nn.Sequential(
        nn.Conv2d(channels, hidden, 1),
        nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden),
        nn.GELU(),
        nn.Conv2d(hidden, channels, 1),
    )
    return nn.Sequential(
        *(
            Residual(nn.BatchNorm2d(channels), layer, LayerScale2d(channels, 1e-2))
            for layer in (selection, feed_forward)
        )
    )


@MODELS.register_module()
class LSKNet(Backbone):
    """Maps at strides 4, 8, 16 and 32, with `widths` channels. The defaults are LSKNet-T."""

    def __init__(
        self,
        widths: Sequence[int] = (32, 64, 160, 256),
        depths: Sequence[int] = (3, 3, 5, 2),
        expansions: Sequence[int] = (8, 8, 4, 4),
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.stages = nn.ModuleList()
        for index, (width, depth, expansion) in enumerate(zip(widths, depths, expansions, strict=True)):
            embed = Conv(widths[index - 1], width, 3, 2, act=None) if index else Conv(3, width, 7, 4, act=None)
            self.stages.append(nn.Sequential(embed, *(build_lsk_block(width, expansion) for _ in range(depth))))
        self.norms = nn.ModuleList(nn.LayerNorm(width, eps=1e-6) for width in widths)
        self.freeze()

    def stage_modules(self, stage: int) -> Sequence[nn.Module]:
        return [self.stages[stage - 1], self.norms[stage - 1]] if stage else [self.get_submodule("stages.0.0")]

    def features(self, images: Tensor) -> Sequence[Tensor]:
        maps = [images]
        for stage, norm in zip(self.stages, self.norms, strict=True):
            x = stage(maps[-1])
            maps.append(to_map(norm(to_tokens(x)), x.shape[2], x.shape[3]))
        return maps[1:]
