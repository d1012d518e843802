"""The downsamplers that FUR-DETR's table 6 compares WT-FORM with. Each is built from `channels`."""

import math

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn

from .basic import MLP
from .conv import Conv


@MODELS.register_module()
class LDConv(nn.Module):
    """Linear deformable convolution (Zhang et al., 2024), of stride 2: any number of `points`, each free to move.

    The points start row by row on a near-square grid at the top left of each output cell, and stay inside the map.
    """

    layout: Tensor

    def __init__(self, channels: int, points: int = 6) -> None:
        super().__init__()
        self.out_channels = channels
        columns = round(math.sqrt(points))
        layout = torch.tensor([[index % columns, index // columns] for index in range(points)], dtype=torch.float32)
        self.register_buffer("layout", layout, persistent=False)
        self.offsets = nn.Conv2d(channels, 2 * points, 3, 2, 1)
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)
        self.mix = Conv(points * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        offsets = self.offsets(x).to(self.layout.dtype).permute(0, 2, 3, 1).unflatten(3, (-1, 2))
        rows, columns = offsets.shape[1:3]
        sample_x = 2 * torch.arange(columns, device=x.device).view(-1, 1) + self.layout[:, 0] + offsets[..., 0]
        sample_y = 2 * torch.arange(rows, device=x.device).view(-1, 1, 1) + self.layout[:, 1] + offsets[..., 1]
        grid = torch.stack([(2 * sample_x + 1) / x.shape[3], (2 * sample_y + 1) / x.shape[2]], -1) - 1
        samples = F.grid_sample(x.to(grid.dtype), grid.flatten(1, 2), padding_mode="border", align_corners=False)
        stacked = samples.to(x.dtype).permute(0, 2, 3, 1).flatten(2).unflatten(1, (rows, columns))
        return self.mix(stacked.permute(0, 3, 1, 2))


@MODELS.register_module()
class ContextGuidedDown(nn.Module):
    """CGNet's block (Wu et al., 2020), of stride 2 and twice the width: a local and a dilated view, then a gate."""

    def __init__(self, channels: int, dilation: int = 2, reduction: int = 16) -> None:
        super().__init__()
        wide = 2 * channels
        self.out_channels = wide
        self.halve = nn.Sequential(Conv(channels, wide, 3, 2, act=None), nn.PReLU(wide))
        self.views = nn.ModuleList(
            nn.Conv2d(wide, wide, 3, padding=rate, dilation=rate, groups=wide, bias=False) for rate in (1, dilation)
        )
        self.join = nn.Sequential(
            nn.BatchNorm2d(2 * wide), nn.PReLU(2 * wide), nn.Conv2d(2 * wide, wide, 1, bias=False)
        )
        self.gate = MLP(wide, wide // reduction, wide)

    def forward(self, x: Tensor) -> Tensor:
        x = self.halve(x)
        x = self.join(torch.cat([view(x) for view in self.views], 1))
        return x * self.gate(x.mean((2, 3))).sigmoid()[:, :, None, None]


@MODELS.register_module()
class DRFD(nn.Module):
    """Robust feature downsampling (Lu et al., 2023): slicing, a depthwise convolution and max pooling, mixed.

    The defaults are its deep form. `SRFD` leaves out the activation, and in its first step the pooling.
    """

    def __init__(self, channels: int, out_channels: int | None = None, pool: bool = True, act: bool = True) -> None:
        super().__init__()
        out = out_channels or channels
        self.out_channels = out
        self.sliced = Conv(channels, out, 2, 2, act=None)  # the same as stacking the four phases and a 1x1
        self.spread = nn.Conv2d(channels, out, 3, padding=1, groups=channels)
        strided = nn.Conv2d(out, out, 3, 2, 1, groups=out)
        self.paths = nn.ModuleList([nn.Sequential(strided, nn.GELU() if act else nn.Identity(), nn.BatchNorm2d(out))])
        if pool:
            self.paths.append(nn.Sequential(nn.MaxPool2d(2), nn.BatchNorm2d(out)))
        self.mix = nn.Conv2d((1 + len(self.paths)) * out, out, 1)

    def forward(self, x: Tensor) -> Tensor:
        spread = self.spread(x)
        return self.mix(torch.cat([self.sliced(x), *(path(spread) for path in self.paths)], 1))


@MODELS.register_module()
class SRFD(nn.Sequential):
    """The shallow form of robust feature downsampling: a stem from the image to `channels` at stride 4."""

    def __init__(self, channels: int) -> None:
        super().__init__(
            nn.Conv2d(3, channels // 4, 7, padding=3),
            DRFD(channels // 4, channels // 2, pool=False, act=False),
            DRFD(channels // 2, channels, act=False),
        )
