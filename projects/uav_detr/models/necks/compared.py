"""The block that the necks of FUR-DETR's table 5 have in common."""

from torch import nn

from ..layers.attention import AIFI
from ..layers.conv import Conv


def build_top_attention(in_channels: int, channels: int) -> nn.Sequential:
    """Return RT-DETR's projection, AIFI and 1x1 convolution for the coarsest map."""
    return nn.Sequential(Conv(in_channels, channels, act=None), AIFI(channels), Conv(channels, channels))
