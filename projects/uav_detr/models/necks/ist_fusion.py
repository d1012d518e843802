"""ZY-DETR's neck, and the part of FineGrained-Detect that builds the stride-4 map."""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from ..initialization import InitCfg, Initializable
from ..layers.basic import MLP, Residual, upsample
from ..layers.conv import Conv, RepConv, build_depthwise_conv
from ..layers.token_statistics import TSSALayer
from ..options import check_map_count


def _scale_channels(x: Tensor, gains: Tensor) -> Tensor:
    return x * gains[..., None, None].to(x.dtype)


class LevelFusion(nn.Module):
    """RepBlock(up(1x1(context)) + 1x1(x)). The 1x1 precedes the upsampling, which is equivalent and cheaper."""

    def __init__(self, in_channels: int, context_channels: int, channels: int, factor: int, depth: int) -> None:
        super().__init__()
        self.factor = factor
        self.context = Conv(context_channels, channels, act=None)
        self.align = Conv(in_channels, channels, act=None)
        self.block = nn.Sequential(*(Residual(RepConv(channels, nn.ReLU)) for _ in range(depth)))

    def forward(self, x: Tensor, context: Tensor, coarser: Tensor | None = None) -> Tensor:
        """Return the fused map. `coarser`, the fused map of the next level, is added to the context."""
        if coarser is None:
            upsampled = upsample(self.context(context), self.factor)
        else:
            upsampled = upsample(upsample(self.context(context), self.factor // 2) + coarser)
        return self.block(upsampled + self.align(x))


class FineGrainedFusion(nn.Module):
    """Fuses the backbone's stride-4 map, gated by channel, with F2 and a gated sum of F3 and F4."""

    def __init__(self, detail_channels: int, channels: int) -> None:
        super().__init__()
        self.cross_scale_gate = MLP(2 * channels, channels // 4, channels, zero=True)
        self.channel_gate = MLP(detail_channels, detail_channels // 4, detail_channels, zero=True)
        total_channels = detail_channels + channels
        self.separable = nn.Sequential(build_depthwise_conv(total_channels, 3), Conv(total_channels, channels))

    def forward(self, c2: Tensor, f2: Tensor, f3: Tensor, f4: Tensor) -> Tensor:
        coarse = f3 + upsample(f4)
        gate = self.cross_scale_gate(torch.cat([f2.mean((2, 3)), coarse.mean((2, 3))], 1)).sigmoid()
        detail = _scale_channels(c2, 2 * self.channel_gate(c2.mean((2, 3))).sigmoid())
        return self.separable(torch.cat([detail, f2 + upsample(_scale_channels(coarse, gate))], 1))


@MODELS.register_module()
class ISTFusion(Initializable):
    """A channel gate and TSSA on the coarsest of four maps, whose result is fused into each finer one.

    Returns maps of `channels` at strides 8 and 16, preceded by stride 4 with `fine_grained`, then one map of
    `context_channels` at stride 32.

    Args:
        depths: The number of RepConv blocks at strides 4, 8 and 16.
        top_down: Also add each fused map to the next finer one, as an FPN does.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        channels: int = 216,
        context_channels: int = 512,
        hidden: int = 2048,
        fine_grained: bool = False,
        depths: Sequence[int] = (2, 2, 2),
        top_down: bool = False,
        init_cfg: InitCfg = None,
    ) -> None:
        super().__init__(init_cfg)
        check_map_count(in_channels, 4, 4)
        self.top_down = top_down
        self.project = Conv(in_channels[3], context_channels, act=None)
        self.channel_gate = MLP(context_channels, context_channels // 4, context_channels, zero=True)
        self.attention = TSSALayer(context_channels, hidden)
        self.fusions = nn.ModuleList(
            LevelFusion(in_channels[level], context_channels, channels, 8 >> level, depths[level])
            for level in range(0 if fine_grained else 1, 3)
        )
        self.fine_grained = FineGrainedFusion(in_channels[0], channels) if fine_grained else None

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        x = self.project(maps[3])
        # The gains have mean 1. The paper's plain softmax would divide the map by its number of channels.
        gains = x.shape[1] * self.channel_gate(x.mean((2, 3))).float().softmax(1)
        context = self.attention(_scale_channels(x, gains))
        fused: list[Tensor] = []
        for index in range(1, len(self.fusions) + 1):
            coarser = fused[0] if self.top_down and fused else None
            fused.insert(0, self.fusions[-index](maps[3 - index], context, coarser))
        if self.fine_grained is not None:
            fused[0] = self.fine_grained(maps[0], *fused)
        return *fused, context
