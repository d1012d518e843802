"""A learned, normalized sum of maps."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .constrained import ConstrainedModule

# No strength falls below this fraction of the largest.
MIN_STRENGTH = 0.1


class WeightedFusion(ConstrainedModule):
    """FUR-DETR's equation 4: the sum of w_i x_i, with w = relu(t) / (sum of relu(t) + 1e-4).

    A strength below zero would never get a gradient again, nor would the branch behind it. `constrain` prevents that.
    """

    def __init__(self, input_count: int) -> None:
        super().__init__()
        self.strengths = nn.Parameter(torch.ones(input_count))

    def compute_weights(self) -> Tensor:
        positive = self.strengths.relu()
        return positive / (positive.sum() + 1e-4)

    @torch.no_grad()
    def constrain(self) -> None:
        self.strengths.clamp_(min=MIN_STRENGTH * self.strengths.max().clamp(min=MIN_STRENGTH))

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        terms = [x * weight for x, weight in zip(maps, self.compute_weights().unbind(), strict=True)]
        return sum(terms[1:], terms[0])
