"""The inference rewrite of the decoder's deformable attention."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..models import DeformableAttention, Memory
from ..ops import Shapes, is_eager_on_cpu
from .interface import Sampling


def fuse_conv_linear(first: nn.Conv2d, second: nn.Linear) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of a 1x1 convolution followed by a linear layer."""
    assert first.bias is not None, "the batch norm must be folded first"
    return second.weight @ first.weight.flatten(1), second(first.bias)


class LevelAttention(nn.Module):
    """`DeformableAttention` for inference. With the `sampling` "sample_first", the default on a CPU, it projects only
    the sums of its samples. With "grid", the default elsewhere, it projects every cell and uses `grid_sample`.

    Given the decoder's `projections`, it fuses each level's into its weights, and reads the neck's narrower maps.
    Queries lie along the last axis of its small tensors, so that every runtime vectorizes the operations on them.
    """

    def __init__(
        self, attention: DeformableAttention, projections: Sequence[nn.Conv2d] = (), sampling: Sampling | None = None
    ) -> None:
        super().__init__()
        self.sampling = sampling
        value = attention.value_proj
        heads = attention.layout[0]
        pairs = [fuse_conv_linear(conv, value) for conv in projections] or [(value.weight, value.bias)]
        weights, biases = (torch.stack(part).unflatten(1, (heads, -1)) for part in zip(*pairs, strict=True))
        # (heads, levels or 1, channels, depth) and (heads, levels or 1, depth)
        self.weight = nn.Parameter(weights.permute(1, 0, 3, 2).contiguous())
        self.bias = nn.Parameter(biases.transpose(0, 1).contiguous())
        del attention.value_proj
        self.attention = attention

    def forward(self, query: Tensor, query_pos: Tensor, value: Memory, reference: Tensor, **_: Any) -> Tensor:
        samples_first = self.sampling == "sample_first" if self.sampling else is_eager_on_cpu(query)
        sample = self._sample_first if samples_first else self._project_first
        values = sample(value, *self._compute_points(query + query_pos, reference))
        return query + self.attention.output_proj(values.to(query.dtype))

    def _compute_points(self, query: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
        """Return normalized locations (B, 2, heads, levels, points, Q) and weights (B, heads, levels, points, Q)."""
        heads, levels, points = layout = self.attention.layout
        offsets = self.attention.sampling_offsets(query).to(reference.dtype).unflatten(2, (-1, 2)).permute(0, 3, 2, 1)
        center, size = reference.mT.unsqueeze(2).chunk(2, 1)
        weights = self.attention.attention_weights(query).to(reference.dtype).mT.unflatten(1, (heads, -1)).softmax(2)
        return (center + offsets * (size * (0.5 / points))).unflatten(2, layout), weights.unflatten(2, (levels, points))

    def _sample_first(self, memory: Memory, locations: Tensor, weights: Tensor) -> Tensor:
        heads, groups, channels, _ = self.weight.shape
        batch = weights.shape[0]
        queries = weights.shape[-1]
        # One sum for each head, query and distinct projection.
        cells, corner_weights = (
            x.view(batch, heads, groups, -1, queries) for x in _compute_corners(memory.shapes, locations, weights)
        )
        rows, row_weights = (x.permute(0, 1, 4, 2, 3).reshape(-1, x.shape[3]) for x in (cells, corner_weights))
        sums = _sum_rows(memory.tokens.flatten(0, 1), rows, row_weights.to(memory.tokens.dtype))
        values = sums.view(batch, heads, queries, groups * channels) @ self.weight.flatten(1, 2)
        # Samples outside the map are zero, bias included.
        return (values + corner_weights.sum(3).mT.to(values.dtype) @ self.bias).transpose(1, 2).flatten(2)

    def _project_first(self, memory: Memory, locations: Tensor, weights: Tensor) -> Tensor:
        heads, groups, _, depth = self.weight.shape
        grids = (2 * locations - 1).permute(3, 0, 2, 4, 5, 1).flatten(1, 2)
        sums = []
        for level, (cells, shape) in enumerate(zip(memory.split_levels(), memory.shapes, strict=True)):
            weight = self.weight[:, level % groups].mT.flatten(0, 1)
            bias = self.bias[:, level % groups].reshape(-1, 1)
            maps = (weight @ cells.mT + bias).reshape(-1, depth, *shape).to(grids.dtype)
            samples = F.grid_sample(maps, grids[level], align_corners=False)
            sums.append((samples * weights[:, :, level].flatten(0, 1).unsqueeze(1)).sum(2))
        return sum(sums[1:], sums[0]).view(-1, heads * depth, weights.shape[-1]).mT


def _compute_corners(shapes: Shapes, locations: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the batch-wide cell indices and the weights of all samples, as (B, heads, levels, 4, points * Q).

    A sample near the border reads the nearest 2x2 block that is inside. A cell's weight falls to zero at a distance
    of one cell, so the result is that of zero padding, with no mask.
    """
    counts = [height * width for height, width in shapes]
    table = locations.new_tensor([[w, h, sum(counts[:level])] for level, (h, w) in enumerate(shapes)])
    width, height, start = table.view(-1, 3, 1, 1).unbind(1)
    steps = locations.new_tensor([[0, 1, 0, 1], [0, 0, 1, 1]]).view(2, 4, 1)
    corner_weights = weights.flatten(3).unsqueeze(3)
    cells = []
    for axis, size in enumerate((width, height)):
        position = locations[:, axis].flatten(3).unsqueeze(3) * size - 0.5
        # A map one cell wide has no second cell: the step to it is zero, and so is its weight.
        is_valid = (steps[axis] < size).to(steps.dtype)
        cell = position.floor().minimum(size - 2).clamp(min=0) + steps[axis] * is_valid
        corner_weights = corner_weights * (is_valid - (position - cell).abs()).relu()
        cells.append(cell)
    # The clamp is for a diverged model, whose NaN must not become an index.
    indices = (cells[1] * width + cells[0] + start).int().clamp(0, sum(counts) - 1)
    images = torch.arange(locations.shape[0], dtype=torch.int32, device=locations.device)
    return indices + sum(counts) * images.view(-1, 1, 1, 1, 1), corner_weights


def _sum_rows(table: Tensor, rows: Tensor, corner_weights: Tensor) -> Tensor:
    """Return the n weighted sums of the rows of `table`, for `rows` and `corner_weights` (n, k)."""
    if torch.compiler.is_compiling():  # ONNX has no such operator, and the exporter would write a loop
        return torch.bmm(corner_weights.unsqueeze(1), F.embedding(rows, table)).squeeze(1)
    return F.embedding_bag(rows, table, per_sample_weights=corner_weights, mode="sum")
