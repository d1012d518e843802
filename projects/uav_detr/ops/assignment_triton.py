"""`solve_assignment` as a Triton kernel, so that a training step never waits for the host.

It has been checked in Triton's interpreter and compiled for a GPU, but not run on one.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _solve_assignment_kernel(costs, counts, matches, batch, objects, queries, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    """Solve one layer of one image per program, by Jonker and Volgenant's method with all columns in registers.

    The rows are the smaller side: the objects or, if there are more of them, the queries.
    """
    problem = tl.program_id(0)
    costs += problem.to(tl.int64) * objects * queries
    matches += problem * queries
    count = tl.load(counts + problem % batch).to(tl.int32)
    is_transposed = count > queries
    row_stride = tl.where(is_transposed, 1, queries)
    column = tl.arange(0, BLOCK)
    offsets = column * tl.where(is_transposed, queries, 1)
    exists = column < tl.maximum(count, queries)

    potential = tl.zeros([BLOCK], tl.float32)
    assigned_row = tl.full([BLOCK], -1, tl.int32)
    new_row = count * 0
    while new_row < tl.minimum(count, queries):
        # Dijkstra's search from the new row to the nearest unassigned column.
        distance = tl.full([BLOCK], float("inf"), tl.float32)
        predecessor = tl.full([BLOCK], -1, tl.int32)
        unvisited = exists
        row = new_row
        current = new_row * 0 - 1
        min_distance = tl.sum(potential * 0, 0)
        while row >= 0:
            reduced = tl.load(costs + row * row_stride + offsets, exists, 0.0) - potential
            path_cost = min_distance + reduced - tl.sum(tl.where(column == current, reduced, 0.0), 0)
            is_shorter = unvisited & (path_cost < distance)
            distance = tl.where(is_shorter, path_cost, distance)
            predecessor = tl.where(is_shorter, current, predecessor)
            min_distance, current = tl.min(tl.where(unvisited, distance, float("inf")), 0, return_indices=True)
            unvisited = unvisited & (column != current)
            row = tl.sum(tl.where(column == current, assigned_row, 0), 0)
        potential = tl.where(exists & (unvisited == 0), potential + distance - min_distance, potential)
        while current >= 0:
            previous = tl.sum(tl.where(column == current, predecessor, 0), 0)
            row = tl.where(previous < 0, new_row, tl.sum(tl.where(column == previous, assigned_row, 0), 0))
            assigned_row = tl.where(column == current, row, assigned_row)
            current = previous
        new_row += 1
    tl.store(
        matches + tl.where(is_transposed, assigned_row, column),
        tl.where(is_transposed, column, assigned_row),
        assigned_row >= 0,
    )


def solve_assignment_on_device(costs: Tensor, counts: Tensor) -> Tensor:
    """Return the result of `solve_assignment`, up to ties and fp32 rounding."""
    layers, batch, objects, queries = costs.shape
    matches = torch.full((layers, batch, queries), -1, dtype=torch.int64, device=costs.device)
    block = triton.next_power_of_2(max(objects, queries))
    _solve_assignment_kernel[(layers * batch,)](costs.contiguous(), counts, matches, batch, objects, queries, block)
    return matches
