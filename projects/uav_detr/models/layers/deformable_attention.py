"""The decoder's memory, and deformable cross-attention to a few points around each query's box."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...ops import Shapes, sample_deformable


class Memory(NamedTuple):
    """The feature pyramid as one sequence.

    Attributes:
        tokens: (B, cells, channels) for all levels, finest first and row-major.
        shapes: The (height, width) of each level.
        input_shape: The (height, width) of the images. Attention does not read it.
    """

    tokens: Tensor
    shapes: Shapes
    input_shape: tuple[int, int] = (0, 0)

    def split_levels(self) -> tuple[Tensor, ...]:
        """Return the tokens of each level."""
        return self.tokens.split([height * width for height, width in self.shapes], 1)


class DeformableAttention(nn.Module):
    """query + deformable cross-attention. `reference` holds (B, Q, 4) normalized cxcywh boxes in fp32."""

    def __init__(self, channels: int, heads: int, levels: int, points: int) -> None:
        super().__init__()
        self.layout = heads, levels, points
        self.sampling_offsets = nn.Linear(channels, heads * levels * points * 2)
        self.attention_weights = nn.Linear(channels, heads * levels * points)
        self.value_proj = nn.Linear(channels, channels)
        self.output_proj = nn.Linear(channels, channels)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        nn.init.xavier_uniform_(self.value_proj.weight)
        nn.init.xavier_uniform_(self.output_proj.weight)
        # Each head starts in a different direction, with its points evenly spaced out to the edge of the box.
        angles = torch.arange(heads) * (2 * math.pi / heads)
        directions = torch.stack([angles.cos(), angles.sin()], 1)
        directions = directions / directions.abs().amax(1, keepdim=True)
        offsets = directions.view(heads, 1, 1, 2) * torch.arange(1, points + 1).view(points, 1)
        self.sampling_offsets.bias = nn.Parameter(offsets.repeat(1, levels, 1, 1).flatten())

    def compute_sampling_points(self, query: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
        """Return normalized locations (B, Q, heads, levels, points, 2) and their weights, always in fp32."""
        heads, levels, points = self.layout
        offsets = self.sampling_offsets(query).to(reference.dtype)
        # Repeated along the last axis: broadcasting over a last axis of 2 would not be vectorized.
        center, size = (half.repeat(1, 1, heads * levels * points) for half in reference.chunk(2, -1))
        locations = (center + offsets * size * (0.5 / points)).unflatten(2, (*self.layout, 2))
        weights = self.attention_weights(query).to(reference.dtype).unflatten(2, (heads, -1)).softmax(3)
        return locations, weights.unflatten(3, (levels, points))

    def forward(self, query: Tensor, query_pos: Tensor, value: Memory, reference: Tensor, **_: Any) -> Tensor:
        locations, weights = self.compute_sampling_points(query + query_pos, reference)
        values = self.value_proj(value.tokens).unflatten(2, (self.layout[0], -1))
        return query + self.output_proj(sample_deformable(values, value.shapes, locations, weights).flatten(2))
