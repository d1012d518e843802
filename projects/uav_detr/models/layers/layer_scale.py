"""A learned scale for each channel."""

import torch
from torch import Tensor, nn


class LayerScale2d(nn.Module):
    """At the end of a residual branch, a small `init_value` makes the block begin near the identity."""

    def __init__(self, channels: int, init_value: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((channels,), init_value))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight.view(-1, 1, 1).to(x.dtype)
