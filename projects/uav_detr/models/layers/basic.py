"""MLPs, residual connections, and conversion between feature maps and tokens."""

from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn


class MLP(nn.Sequential):
    """Linear layers of the given widths with ReLU between. With `zero`, the output starts at zero."""

    def __init__(self, *widths: int, zero: bool = False) -> None:
        linears = [nn.Linear(a, b) for a, b in pairwise(widths)]
        super().__init__(*[layer for linear in linears for layer in (linear, nn.ReLU())][:-1])
        if zero:
            nn.init.zeros_(linears[-1].weight)
            nn.init.zeros_(linears[-1].bias)


class Residual(nn.Sequential):
    """x + layers(x)."""

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def to_tokens(x: Tensor) -> Tensor:
    """Reshape (B, C, H, W) to (B, H * W, C), row-major. The result is a view for channels-last maps."""
    return x.permute(0, 2, 3, 1).flatten(1, 2)


def to_map(tokens: Tensor, height: int, width: int) -> Tensor:
    """Invert `to_tokens`."""
    return tokens.unflatten(1, (height, width)).permute(0, 3, 1, 2)


def upsample(x: Tensor, factor: int = 2) -> Tensor:
    return F.interpolate(x, scale_factor=float(factor), mode="nearest")
