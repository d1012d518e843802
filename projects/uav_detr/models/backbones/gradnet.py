"""ZY-DETR's backbone: convolutions on the fine levels, gated units and attention on the coarse ones."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn

from ..layers.basic import Residual, to_map, to_tokens
from ..layers.conv import Conv, build_depthwise_conv
from ..layers.csp import C2f, build_plain_unit, build_residual_unit
from .base import StagedBackbone


class CGLU(nn.Module):
    """A gated linear unit whose gate sees a 3x3 neighborhood."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = channels * 4 // 3
        self.gate = nn.Sequential(
            nn.Conv2d(channels, hidden, 1), nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden), nn.GELU()
        )
        self.value = nn.Conv2d(channels, hidden, 1)
        self.restore = nn.Conv2d(hidden, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.restore(self.gate(x) * self.value(x))


class SHSA(nn.Module):
    """Single-head attention over all positions on the first third of the channels. Its output starts at zero."""

    KEY_CHANNELS = 16

    def __init__(self, channels: int, group_norm: bool) -> None:
        super().__init__()
        self.attention_channels = channels // 3
        self.norm = nn.GroupNorm(1, self.attention_channels) if group_norm else nn.Identity()
        self.qkv = Conv(self.attention_channels, 2 * self.KEY_CHANNELS + self.attention_channels, act=None)
        self.restore = Conv(channels, channels, act=None)
        nn.init.zeros_(self.restore.norm.weight)

    def forward(self, x: Tensor) -> Tensor:
        attended, passthrough = x.split([self.attention_channels, x.shape[1] - self.attention_channels], 1)
        tokens = to_tokens(self.qkv(self.norm(attended))).unsqueeze(1)
        q, k, v = tokens.split([self.KEY_CHANNELS, self.KEY_CHANNELS, self.attention_channels], 3)
        # The fused kernels need equal widths for q, k and v. Zero padding changes no dot product.
        q, k = (F.pad(t, (0, max(0, self.attention_channels - self.KEY_CHANNELS))) for t in (q, k))
        mixed = F.scaled_dot_product_attention(q, k, v, scale=self.KEY_CHANNELS**-0.5)
        attended = to_map(mixed.squeeze(1), x.shape[2], x.shape[3])
        return self.restore(F.silu(torch.cat([attended, passthrough], 1)))


class ChannelNorm(nn.LayerNorm):
    """Layer norm over the channels of a map."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def build_cgsa_unit(channels: int) -> nn.Module:
    """Return the unit of the paper's text: the local CGLU, then the global SHSA."""
    return nn.Sequential(Residual(CGLU(channels)), Residual(ChannelNorm(channels), SHSA(channels, group_norm=False)))


def build_tables_cgsa_unit(channels: int) -> nn.Module:
    """Return the unit that the paper's tables count."""
    layers = build_depthwise_conv(channels, 3, None), SHSA(channels, group_norm=True), CGLU(channels)
    return nn.Sequential(*(Residual(layer) for layer in layers))


@MODELS.register_module()
class GradNet(StagedBackbone):
    """Maps at strides 4 to 32 with `widths` channels: C2f on the first two levels, C2f-CGSA on the others.

    `as_in_tables` selects the units that the paper's tables count instead of those that its text describes.
    """

    def __init__(
        self,
        widths: Sequence[int] = (128, 256, 384, 384),
        depths: Sequence[int] = (1, 1, 1, 3),
        as_in_tables: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        shallow, deep = (
            (build_plain_unit, build_tables_cgsa_unit) if as_in_tables else (build_residual_unit, build_cgsa_unit)
        )
        in_channels = [widths[0] // 2, *widths]
        self.stem = Conv(3, in_channels[0], 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(Conv(in_channels[level], widths[level], 3, 2), C2f(widths[level], depths[level], unit))
            for level, unit in enumerate((shallow, shallow, deep, deep))
        )
        self.freeze()
