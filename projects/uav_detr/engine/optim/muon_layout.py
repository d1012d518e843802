"""Packing matrices of many shapes into a few zero-padded stacks, for one batched product per stack."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

# Each stack costs about 25 operators a step. A GPU pays for their launches, and a CPU for the padding.
MAX_GPU_STACKS = 5
MAX_CPU_STACKS = 16


class Stack(NamedTuple):
    """The shape of a stack: a number of `matrices` of up to `rows` x `columns`, with rows <= columns."""

    matrices: int
    rows: int
    columns: int

    @property
    def cost(self) -> int:
        """Proportional to the FLOPs of orthogonalizing the stack."""
        return self.matrices * self.rows**2 * (2 * self.columns + self.rows)

    def merge(self, other: "Stack") -> "Stack":
        return Stack(self.matrices + other.matrices, max(self.rows, other.rows), max(self.columns, other.columns))


def _get_wide_shape(weight: Tensor) -> tuple[int, int]:
    sides = len(weight), weight[0].numel()
    return min(sides), max(sides)


def _group_shapes(weights: Sequence[Tensor]) -> dict[frozenset[tuple[int, int]], Stack]:
    """Start with one stack per shape, and merge the pair that adds the least padding until few enough remain."""
    max_stacks = MAX_CPU_STACKS if weights[0].is_cpu else MAX_GPU_STACKS
    stacks = {
        frozenset([shape]): Stack(count, *shape) for shape, count in Counter(map(_get_wide_shape, weights)).items()
    }

    def compute_merge_cost(pair: tuple[frozenset, frozenset]) -> int:
        first, second = map(stacks.__getitem__, pair)
        return first.merge(second).cost - first.cost - second.cost

    while len(stacks) > max_stacks:
        first, second = min(combinations(stacks, 2), key=compute_merge_cost)
        stacks[first | second] = stacks.pop(first).merge(stacks.pop(second))
    return stacks


class StackLayout:
    """Moves values between a flat buffer that holds `weights` end to end, and their stacks.

    A weight is the matrix of its first axis against all others, which may lie in memory in any order.
    """

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self.weights = weights
        self.sizes = [weight.numel() for weight in weights]
        total = sum(self.sizes)
        parts = torch.arange(total, dtype=torch.int32).split(self.sizes)
        indices = [part.view(len(weight), -1) for part, weight in zip(parts, weights, strict=True)]
        self.sources: list[Tensor] = []
        for shapes, stack in _group_shapes(weights).items():
            # Padding reads the zero at the buffer's end.
            source = torch.full(tuple(stack), total, dtype=torch.int32)
            members = (index for w, index in zip(weights, indices, strict=True) if _get_wide_shape(w) in shapes)
            for slot, matrix in zip(source, members, strict=True):
                wide = matrix.T if len(matrix) > matrix.shape[1] else matrix
                slot[: len(wide), : wide.shape[1]] = wide
            self.sources.append(source.to(weights[0].device))
        flat_sources = torch.cat([source.flatten() for source in self.sources])
        self.targets = flat_sources.new_empty(total + 1)
        self.targets[flat_sources] = torch.arange(len(flat_sources), dtype=torch.int32, device=flat_sources.device)
        self.targets = self.targets[:total]

    def allocate_buffer(self) -> tuple[Tensor, list[Tensor]]:
        """Return a flat zero buffer with one extra element, and for each weight a view of it with the same strides."""
        flat = self.weights[0].new_zeros(sum(self.sizes) + 1)
        parts = flat[:-1].split(self.sizes)
        return flat, [part.as_strided(w.shape, w.stride()) for part, w in zip(parts, self.weights, strict=True)]

    def to_stacks(self, flat: Tensor) -> list[Tensor]:
        return [flat.index_select(0, source.view(-1)).view(source.shape) for source in self.sources]

    def from_stacks(self, stacks: Sequence[Tensor], flat: Tensor) -> None:
        torch.index_select(torch.cat([stack.flatten() for stack in stacks]), 0, self.targets, out=flat[:-1])
