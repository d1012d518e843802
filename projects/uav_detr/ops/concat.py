"""Concatenation after a batch norm, which trains quickly on a CPU."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .dispatch import is_eager_on_cpu


class _Concatenate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *parts: Tensor) -> Tensor:
        ctx.sizes = [part.shape[1] for part in parts]
        return torch.cat(parts, 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        layout = torch.channels_last if gradient.dim() == 4 else torch.contiguous_format
        return tuple(part.contiguous(memory_format=layout) for part in gradient.split(ctx.sizes, 1))


def concatenate(parts: Sequence[Tensor]) -> Tensor:
    """Return `torch.cat(parts, 1)` with contiguous gradients. A batch norm is 30 times slower on a sliced gradient."""
    if is_eager_on_cpu(parts[0]) and parts[0].requires_grad:
        return _Concatenate.apply(*parts)
    return torch.cat(tuple(parts), 1)
