"""CGRFPN: the decoder of CGRSeg (Ni et al., "Context-Guided Spatial Feature Reconstruction", 2024) as a neck."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn

from ..initialization import InitCfg, Initializable
from ..layers.basic import Residual
from ..layers.conv import Conv
from ..layers.csp import RepNode
from ..layers.downsampling import StridedConv
from ..layers.layer_scale import LayerScale2d
from ..options import check_map_count
from .compared import build_top_attention

STRIP_KERNEL_SIZE = 11


def _resize(x: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(x, like.shape[2:], mode="bilinear")


class RectangularAttention(nn.Module):
    """Row means plus column means outline rectangles; two strip convolutions reshape them into a gate on dw(x)."""

    def __init__(self, channels: int, kernel: int = 3) -> None:
        super().__init__()
        self.local = nn.Conv2d(channels, channels, kernel, padding=kernel // 2, groups=channels)
        self.calibrate = nn.Sequential(
            nn.Conv2d(
                channels,
                channels,
                (1, STRIP_KERNEL_SIZE),
                padding=(0, STRIP_KERNEL_SIZE // 2),
                groups=channels,
                bias=False,
            ),
            nn.BatchNorm2d(channels),
            nn.ReLU(),
            nn.Conv2d(channels, channels, (STRIP_KERNEL_SIZE, 1), padding=(STRIP_KERNEL_SIZE // 2, 0), groups=channels),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.local(x) * self.calibrate(x.mean(2, keepdim=True) + x.mean(3, keepdim=True))


class Reconstruction(nn.Module):
    """A rectangular self-calibration module on a map, gated by that level's slice of the pyramid context."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.calibrate = Residual(
            RectangularAttention(channels),
            nn.BatchNorm2d(channels),
            nn.Conv2d(channels, 2 * channels, 1),
            nn.GELU(),
            nn.Conv2d(2 * channels, channels, 1),
            LayerScale2d(channels, 1e-6),
        )
        self.content = Conv(channels, channels, act=None)
        self.gate = nn.Sequential(Conv(channels, channels, act=None), nn.Hardsigmoid())

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        return self.content(self.calibrate(x)) * _resize(self.gate(context), x)


@MODELS.register_module()
class CGRFPN(Initializable):
    """A context pooled from all levels gates each level, before top-down sums and RT-DETR's bottom-up path.

    Uses the last three backbone maps. The finest output keeps its input's width; the other two have `channels`.
    The context has attention only: the published parameter count leaves no room for its MLPs.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        channels: int = 256,
        depth: int = 3,
        context_depth: int = 3,
        init_cfg: InitCfg = None,
    ) -> None:
        super().__init__(init_cfg)
        check_map_count(in_channels, 3)
        c3, c4, c5 = in_channels[-3:]
        self.widths = c3, c4, channels
        self.top = build_top_attention(c5, channels)
        self.context = nn.Sequential(*(RectangularAttention(sum(self.widths), 1) for _ in range(context_depth)))
        self.levels = nn.ModuleList(Reconstruction(width) for width in self.widths)
        self.from5 = Conv(channels, c4)
        self.from4 = Conv(c4, c3)
        self.down3 = Conv(c3, channels, 3, 2)
        self.down4 = StridedConv(channels)
        self.node4 = RepNode(channels + c4, channels, depth)
        self.node5 = RepNode(2 * channels, channels, depth)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        inputs = maps[-3], maps[-2], self.top(maps[-1])
        pooled = torch.cat([F.avg_pool2d(inputs[0], 4), F.avg_pool2d(inputs[1], 2), inputs[2]], 1)
        contexts = self.context(pooled).split(self.widths, 1)
        r3, r4, r5 = (level(x, context) for level, x, context in zip(self.levels, inputs, contexts, strict=True))
        t4 = r4 + self.from5(_resize(r5, r4))
        o3 = r3 + self.from4(_resize(t4, r3))
        o4 = self.node4(torch.cat([self.down3(o3), t4], 1))
        return o3, o4, self.node5(torch.cat([self.down4(o4), r5], 1))
