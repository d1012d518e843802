"""HS-FPN, the high-level screening feature pyramid (Chen et al., "MFDS-DETR", 2024), with RT-DETR's nodes."""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from ..initialization import InitCfg, Initializable
from ..layers.basic import MLP
from ..layers.csp import RepNode
from ..options import check_map_count
from .compared import build_top_attention


class ChannelAttention(nn.Module):
    """(B, C, 1, 1) weights from 0 to 1, from each channel's mean and maximum."""

    def __init__(self, channels: int, reduction: int = 4) -> None:
        super().__init__()
        self.mlp = MLP(channels, channels // reduction, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.mlp(torch.stack([x.mean((2, 3)), x.amax((2, 3))])).sum(0).sigmoid()[:, :, None, None]


class FeatureSelection(nn.Module):
    """A map weighted by channel attention, then projected to `channels`."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.weights = ChannelAttention(in_channels)
        self.match = nn.Conv2d(in_channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.match(x * self.weights(x))


@MODELS.register_module()
class HSFPN(Initializable):
    """The upsampled top map gates the channels of each finer map and is added to it. There is no bottom-up path.

    Uses the last three backbone maps and returns three maps of `channels`. `groups` are those of the two transposed
    convolutions, coarsest first.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        channels: int = 256,
        depth: int = 3,
        groups: Sequence[int] = (1, 16),
        init_cfg: InitCfg = None,
    ) -> None:
        super().__init__(init_cfg)
        check_map_count(in_channels, 3)
        c3, c4, c5 = in_channels[-3:]
        self.top = nn.Sequential(build_top_attention(c5, channels), FeatureSelection(channels, channels))
        self.selections = nn.ModuleList(FeatureSelection(width, channels) for width in (c4, c3))
        self.enlargers = nn.ModuleList(nn.ConvTranspose2d(channels, channels, 3, 2, 1, 1, count) for count in groups)
        self.screens = nn.ModuleList(ChannelAttention(channels) for _ in groups)
        self.nodes = nn.ModuleList(RepNode(channels, channels, depth) for _ in groups)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        high = self.top(maps[-1])
        outputs = [high]
        levels = zip((maps[-2], maps[-3]), self.selections, self.enlargers, self.screens, self.nodes, strict=True)
        for low, select, upsample, screen, node in levels:
            high = upsample(high)
            outputs.insert(0, node(select(low) * screen(high) + high))
        return tuple(outputs)
