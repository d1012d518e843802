"""The ground truth of a training batch, in fixed-shape tensors."""

from typing import NamedTuple

from torch import Tensor


class Targets(NamedTuple):
    """Objects padded to a power of two: `boxes` (B, T, 4) normalized cxcywh, `labels` (B, T) and `counts` (B,)."""

    boxes: Tensor
    labels: Tensor
    counts: Tensor
