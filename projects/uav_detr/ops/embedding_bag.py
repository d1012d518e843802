"""Weighted sums of a table's rows: `embedding_bag`, with a backward pass that is several times as fast on a CPU."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# Small enough that the gathered rows stay in the CPU cache.
SUMS_PER_CHUNK = 1024


class _WeightedRowSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(table, rows, weights)
        return F.embedding_bag(rows, table.detach(), per_sample_weights=weights.detach(), mode="sum")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor]:
        table, rows, weights = ctx.saved_tensors
        gradient = gradient.contiguous()
        flat = rows.flatten()
        # The table's gradient is the same operation transposed: each row sums the gradients of the sums that read it.
        order = flat.int().sort(stable=True).indices
        starts = F.pad(torch.bincount(flat, minlength=len(table)).cumsum(0)[:-1], (1, 0))
        sorted_weights = weights.flatten().index_select(0, order)
        sum_indices = order // rows.shape[1]
        table_gradient = F.embedding_bag(sum_indices, gradient, starts, mode="sum", per_sample_weights=sorted_weights)
        chunks = zip(rows.split(SUMS_PER_CHUNK), gradient.unsqueeze(1).split(SUMS_PER_CHUNK), strict=True)
        weight_gradient = torch.cat(
            [chunk_gradient @ F.embedding(chunk_rows, table).mT for chunk_rows, chunk_gradient in chunks]
        )
        return table_gradient, None, weight_gradient.squeeze(1)


def sum_weighted_rows(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """Return (S, D): the sum over k of weights[s, k] * table[rows[s, k]], for `table` (N, D) and `rows` (S, K)."""
    return _WeightedRowSum.apply(table, rows, weights.to(table.dtype))
