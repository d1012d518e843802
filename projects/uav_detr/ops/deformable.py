"""Multi-scale deformable sampling: weighted sums of bilinear samples, zero outside the maps.

Shapes: B images, N cells over L levels (row-major, finest first), Q queries, H heads, P points per level.
`locations` is (B, Q, H, L, P, 2) fp32, x then y, from 0 to 1 across a map. `weights` is (B, Q, H, L, P).
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .dispatch import is_eager_on_cpu
from .embedding_bag import sum_weighted_rows

Shapes = Sequence[tuple[int, int]]


def sample_deformable(values: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Tensor:
    """Sample `values` (B, N, H, D) with the faster of two kernels, and return (B, Q, H, D)."""
    if is_eager_on_cpu(values):
        return sample_cells(values, *compute_bilinear_corners(shapes, locations, weights))
    return sample_grids(values, shapes, locations, weights)


def sample_grids(values: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Tensor:
    """Compute `sample_deformable` with `grid_sample`, which every runtime has."""
    _, _, heads, depth = values.shape
    _, queries, _, _, points, _ = locations.shape
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1)
    weights = weights.transpose(1, 2).reshape(-1, 1, queries, len(shapes), points)
    sums = []
    for level, cells in enumerate(values.split([h * w for h, w in shapes], 1)):
        maps = cells.permute(0, 2, 3, 1).reshape(-1, depth, *shapes[level]).to(grids.dtype)
        samples = F.grid_sample(maps, grids[:, :, level], align_corners=False)
        sums.append((samples * weights[:, :, :, level]).sum(-1))
    return sum(sums[1:], sums[0]).view(-1, heads, depth, queries).permute(0, 3, 1, 2).to(values.dtype)


def compute_bilinear_corners(shapes: Shapes, locations: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the indices of the cells that the samples read, and their weights, both (B, Q, H, 4 * L * P)."""
    points = locations.shape[4]
    starts = [sum(h * w for h, w in shapes[:level]) for level in range(len(shapes))]
    table = [[w, h, start] for (h, w), start in zip(shapes, starts, strict=True) for _ in range(points)]
    width, height, start = torch.tensor(table, dtype=locations.dtype, device=locations.device).unbind(1)
    neighbors = []
    for position, size in zip(locations.flatten(3, 4).unbind(-1), (width, height), strict=True):
        position = position * size - 0.5
        low = position.detach().floor()
        fraction = position - low
        # A diverged model gives NaN here. It must reach the loss as NaN, not crash as an index.
        first, second = (cell.nan_to_num().clamp(min=0).minimum(size - 1) for cell in (low, low + 1))
        neighbors.append([(first, (1 - fraction) * (first == low)), (second, fraction * (second == low + 1))])
    rows = [(y * width + start, weight * weights.flatten(3)) for y, weight in neighbors[1]]
    cells = torch.cat([row + x for row, _ in rows for x, _ in neighbors[0]], -1)
    return cells.long(), torch.cat([weight_y * weight_x for _, weight_y in rows for _, weight_x in neighbors[0]], -1)


def sample_cells(values: Tensor, cells: Tensor, weights: Tensor) -> Tensor:
    """Compute `sample_deformable` from `compute_bilinear_corners`. On a CPU this is faster than `sample_grids`."""
    batch, count, heads, depth = values.shape
    first = torch.arange(batch, device=cells.device).view(-1, 1, 1, 1) * (count * heads)
    rows = cells * heads + (first + torch.arange(heads, device=cells.device).view(-1, 1))
    sums = sum_weighted_rows(values.reshape(-1, depth), rows.flatten(0, 2), weights.flatten(0, 2))
    return sums.view(*cells.shape[:3], depth)
