"""FUR-DETR's neck, the adaptive multi-scale feature pyramid."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from mmdet.registry import MODELS
from torch import Tensor, nn

from ...errors import UserError
from ..initialization import InitCfg, Initializable
from ..layers.conv import Conv, build_depthwise_conv
from ..layers.csp import C2f
from ..layers.fusion import WeightedFusion
from ..options import check_map_count

# The pyramid level of stride 32.
TOP_LEVEL = 5
# For strides 4 to 32. The paper has the last three.
DEFAULT_KERNELS = ((1, 3), (1, 3, 5), (3, 5, 7), (5, 7, 9))


class DWUP(nn.Sequential):
    """Nearest upsampling, smoothed by a depthwise 3x3 and mixed by a 1x1."""

    def __init__(self, channels: int) -> None:
        super().__init__(
            nn.Upsample(scale_factor=2), build_depthwise_conv(channels, 3, "ReLU"), nn.Conv2d(channels, channels, 1)
        )


class MSFEUnit(nn.Module):
    """An inverted residual whose depthwise step is a sum over several kernel sizes.

    The paper shuffles the channels after the sum. That only permutes the weights of the 1x1 that follows.
    """

    def __init__(self, channels: int, kernels: Sequence[int]) -> None:
        super().__init__()
        self.expand = Conv(channels, 2 * channels)
        self.branches = nn.ModuleList(build_depthwise_conv(2 * channels, kernel) for kernel in kernels)
        self.restore = Conv(2 * channels, channels, act=None)

    def forward(self, x: Tensor) -> Tensor:
        expanded = self.expand(x)
        first, *others = (branch(expanded) for branch in self.branches)
        return x + self.restore(sum(others, first))


class MSFE(C2f):
    """Multi-scale feature extraction: C2f around `MSFEUnit`s."""

    def __init__(self, channels: int, depth: int, kernels: Sequence[int]) -> None:
        super().__init__(channels, depth, partial(MSFEUnit, kernels=kernels))


@MODELS.register_module()
class AMFPN(Initializable):
    """Takes the backbone's maps at strides 4 to 32, and returns `levels` maps of `channels`, the last at stride 32.

    Modules are named after their pyramid level (stride 2 ** level) and their path: "l" for the laterals, "t" for the
    top-down path and "o" for the bottom-up outputs.

    Args:
        levels: 2 to 4. The paper has 3, and 4 adds stride 4.
        kernels: The depthwise kernel sizes of MSFE at each output level, finest first. By default they are the paper's.
        attention: Config of the layer on the coarsest map, which works at twice `channels`; AIFI by default.
        downsample: Config of the layers that halve a map; StridedConv by default.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        channels: int = 128,
        depth: int = 3,
        kernels: Sequence[Sequence[int]] | None = None,
        attention: dict[str, Any] | None = None,
        downsample: dict[str, Any] | None = None,
        levels: int = 3,
        init_cfg: InitCfg = None,
    ) -> None:
        super().__init__(init_cfg)
        check_map_count(in_channels, 4, 4)
        if levels not in (2, 3, 4):
            raise UserError(f"model.neck.levels must be 2, 3 or 4 for AMFPN, got {levels}")
        kernels = kernels or DEFAULT_KERNELS[-levels:]
        if len(kernels) != levels:
            raise UserError(f"model.neck.kernels has {len(kernels)} entries, but model.neck.levels is {levels}")
        first = TOP_LEVEL + 1 - levels
        self.first_level = first
        wide = 2 * channels
        top = nn.Sequential(
            Conv(in_channels[-1], wide, act=None),
            MODELS.build({"type": "AIFI", "channels": wide, **(attention or {})}),
            Conv(wide, wide),
            Conv(wide, channels),
        )
        # The next finer map, if the backbone has one, enters the first level through a strided convolution.
        finer = [Conv(in_channels[-levels - 1], channels, 3, 2)] if levels < len(in_channels) else []
        self.laterals = nn.ModuleList([*finer, *(Conv(width, channels) for width in in_channels[-levels:-1]), top])
        lower_levels = range(first, TOP_LEVEL)
        downsample = {"type": "StridedConv", "channels": channels, **(downsample or {})}
        self.down = nn.ModuleDict({f"{path}{i}": MODELS.build(downsample) for path in "lto" for i in lower_levels})
        self.up = nn.ModuleDict({f"t{i + 1}": DWUP(channels) for i in reversed(lower_levels)})
        input_counts = {f"t{i}": 3 for i in range(TOP_LEVEL, first - 1, -1)}
        input_counts |= {f"o{i}": 4 for i in range(first, TOP_LEVEL + 1)}
        input_counts |= {f"t{TOP_LEVEL}": 2, f"t{first}": 2 + len(finer), f"o{first}": 2, f"o{TOP_LEVEL}": 3}
        self.nodes = nn.ModuleDict(
            {
                name: nn.Sequential(WeightedFusion(count), MSFE(channels, depth, kernels[int(name[1]) - first]))
                for name, count in input_counts.items()
            }
        )

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        first = self.first_level
        projected = [lateral(x) for lateral, x in zip(self.laterals, maps[-len(self.laterals) :], strict=True)]
        laterals = dict(enumerate(projected, TOP_LEVEL + 1 - len(projected)))
        # For each level: the output of its top-down node, and a list with the upsampled map that entered it, if any.
        top_down: dict[int, Tensor] = {}
        upsampled: dict[int, list[Tensor]] = {}
        for level in range(TOP_LEVEL, first - 1, -1):
            upsampled[level] = [self.up[f"t{level + 1}"](top_down[level + 1])] if level < TOP_LEVEL else []
            finer = [laterals[level - 1]] if level - 1 in laterals else []
            if level > first:
                finer = [self.down[f"l{level - 1}"](laterals[level - 1])]
            top_down[level] = self.nodes[f"t{level}"]([*finer, *upsampled[level], laterals[level]])
        outputs = [self.nodes[f"o{first}"]([*upsampled[first], top_down[first]])]
        for level in range(first + 1, TOP_LEVEL + 1):
            finer = [self.down[f"t{level - 1}"](top_down[level - 1]), self.down[f"o{level - 1}"](outputs[-1])]
            outputs.append(self.nodes[f"o{level}"]([*finer, top_down[level], *upsampled[level]]))
        return tuple(outputs)
