"""RT-DETR's neck."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from ..initialization import InitCfg, Initializable
from ..layers.basic import upsample
from ..layers.conv import Conv
from ..layers.csp import RepNode
from ..options import check_map_count


@MODELS.register_module()
class HybridEncoder(Initializable):
    """Attention on the coarsest map, then a top-down and a bottom-up path. Returns `levels` maps of `channels`.

    Args:
        in_channels: The channels of the backbone's maps. The last `levels` are used.
        attention: Config of the layer on the coarsest map; AIFI by default.
        downsample: Config of the layers that halve a map; StridedConv by default.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        channels: int = 256,
        levels: int = 3,
        depth: int = 3,
        expansion: float = 0.5,
        attention: dict[str, Any] | None = None,
        downsample: dict[str, Any] | None = None,
        init_cfg: InitCfg = None,
    ) -> None:
        super().__init__(init_cfg)
        check_map_count(in_channels, levels)
        steps = range(levels - 1)
        self.projections = nn.ModuleList(Conv(width, channels, act=None) for width in in_channels[-levels:])
        self.attention = MODELS.build({"type": "AIFI", "channels": channels, **(attention or {})})
        self.laterals = nn.ModuleList(Conv(channels, channels) for _ in steps)
        # Named after their paths, top-down and bottom-up: a down node takes an upsampled map.
        self.down_nodes = nn.ModuleList(RepNode(2 * channels, channels, depth, expansion) for _ in steps)
        downsamplers = [
            MODELS.build({"type": "StridedConv", "channels": channels, **(downsample or {})}) for _ in steps
        ]
        self.downsamplers = nn.ModuleList(downsamplers)
        self.up_nodes = nn.ModuleList(
            RepNode(d.out_channels + channels, channels, depth, expansion) for d in downsamplers
        )

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        projected = [project(x) for project, x in zip(self.projections, maps[-len(self.projections) :], strict=True)]
        x = self.attention(projected.pop())
        laterals = []
        for lateral, node in zip(self.laterals, self.down_nodes, strict=True):
            laterals.append(lateral(x))
            x = node(torch.cat([upsample(laterals[-1]), projected.pop()], 1))
        outputs = [x]
        for downsample, node in zip(self.downsamplers, self.up_nodes, strict=True):
            outputs.append(node(torch.cat([downsample(outputs[-1]), laterals.pop()], 1)))
        return tuple(outputs)
