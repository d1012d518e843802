"""An auxiliary dense head on the decoder's memory, with a static assignment. Only training uses it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...structures import Targets
from ..layers.basic import MLP
from ..layers.deformable_attention import Memory
from .query_selection import PRIOR_LOGIT, PriorGrid

CELLS_PER_OBJECT = 4


class CellAssignment(NamedTuple):
    """`gt_indices` (B, cells) is each cell's object or -1. `center_mask` is True where a cell holds its center."""

    gt_indices: Tensor
    center_mask: Tensor


@torch.no_grad()
def assign_cells(targets: Targets, grid: PriorGrid, strides: list[int], input_shape: tuple[int, int]) -> CellAssignment:
    """Assign each object the 2x2 cells around its center, on the level whose prior is closest to it in area."""
    shapes = [(-(-input_shape[0] // stride), -(-input_shape[1] // stride)) for stride in strides]
    cell_count = sum(height * width for height, width in shapes)
    boxes = targets.boxes
    prior_sides = [grid.coding.normalize_prior_size(size, input_shape) for size in grid.sizes]
    area_errors = [(boxes[..., 2:].prod(2) / (width * height)).log().abs() for width, height in prior_sides]
    best_level = torch.stack(area_errors, 2).argmin(2)
    gt_indices = torch.arange(boxes.shape[1], device=boxes.device).expand(len(boxes), -1)
    # Padding is assigned to an extra cell past the end.
    cells = torch.full((*gt_indices.shape, CELLS_PER_OBJECT), cell_count, device=boxes.device)
    start = 0
    for level, (height, width) in enumerate(shapes):
        x = _find_two_nearest_cells(boxes[..., 0], width)
        y = _find_two_nearest_cells(boxes[..., 1], height)
        in_level = (best_level == level) & (gt_indices < targets.counts[:, None])
        cells = torch.where(in_level[..., None], start + (y[..., None] * width + x[..., None, :]).flatten(2), cells)
        start += height * width
    background = cells.new_full((len(boxes), cell_count + 1), -1)
    neighbors = background.scatter_reduce(
        1, cells.flatten(1), gt_indices.repeat_interleave(CELLS_PER_OBJECT, 1), "amax"
    )
    centers = background.scatter_reduce(1, cells[..., 0], gt_indices, "amax")
    return CellAssignment(torch.where(centers >= 0, centers, neighbors)[:, :-1], centers[:, :-1] >= 0)


def _find_two_nearest_cells(centers: Tensor, count: int) -> Tensor:
    """Return (..., 2) indices: the cell that contains each normalized center, and its nearest neighbor."""
    position = centers * count
    return torch.stack([position, position + torch.where(position % 1 < 0.5, -1, 1)], -1).clamp(0, count - 1).long()


class DenseHead(nn.Module):
    """Predicts scores and a box in every cell, so that cells that are not selected as queries also get a gradient."""

    def __init__(self, channels: int, num_classes: int, hidden: int = 64, weight: float = 2) -> None:
        super().__init__()
        self.weight = weight
        self.layers = MLP(channels, hidden, num_classes + 4, zero=True)

    def forward(self, memory: Memory, grid: PriorGrid) -> tuple[Tensor, Tensor]:
        """Return logits (B, cells, classes) and normalized cxcywh boxes (B, cells, 4), in fp32."""
        output = self.layers(memory.tokens).float()
        boxes = grid.coding.apply_deltas(grid.generate_priors(memory).boxes, output[..., :4])
        return output[..., 4:] + PRIOR_LOGIT, boxes
