"""Query selection: the first stage, which turns the best cells of the memory into the decoder's queries."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from ..layers.basic import MLP
from ..layers.box_coding import LogitCoding, get_coding
from ..layers.deformable_attention import Memory

# The logit of a score of 0.01.
PRIOR_LOGIT = -math.log(99)


class Proposals(NamedTuple):
    """`content` (B, Q, channels), class `logits` (B, Q, classes) and normalized cxcywh `boxes` (B, Q, 4) in fp32."""

    content: Tensor
    logits: Tensor
    boxes: Tensor

    def select(self, indices: Tensor) -> "Proposals":
        """Return the proposals at `indices` (B, K)."""
        return Proposals(*(gather_rows(field, indices) for field in self))


def build_class_head(channels: int, num_classes: int) -> nn.Linear:
    """Return a linear classifier whose scores start at 0.01."""
    head = nn.Linear(channels, num_classes)
    nn.init.constant_(head.bias, PRIOR_LOGIT)
    return head


class Priors(NamedTuple):
    """Each cell's prior `boxes` (cells, 4), and a `valid_mask` (cells, 1) that is False in the border margin."""

    boxes: Tensor
    valid_mask: Tensor


class PriorGrid(NamedTuple):
    """One prior size per level, in the units of `coding`. Cells within `margin` of the border are invalid."""

    sizes: Sequence[float]
    margin: float
    coding: LogitCoding

    def generate_priors(self, memory: Memory) -> Priors:
        """Return a prior box centered on every cell of `memory`."""
        levels = []
        for (height, width), size in zip(memory.shapes, self.sizes, strict=True):
            ys, xs = ((torch.arange(n, device=memory.tokens.device) + 0.5) / n for n in (height, width))
            y, x = torch.meshgrid(ys, xs, indexing="ij")
            sides = (torch.full_like(x, side) for side in self.coding.normalize_prior_size(size, memory.input_shape))
            levels.append(torch.stack([x, y, *sides], 2).flatten(0, 1))
        boxes = torch.cat(levels)
        centers = boxes[:, :2]
        return Priors(boxes, ((centers > self.margin) & (centers < 1 - self.margin)).all(1, keepdim=True))

    def decode_proposals(self, priors: Priors, cells: Tensor | slice, deltas: Tensor) -> Tensor:
        """Return the boxes that `deltas` make of the priors of `cells`."""
        deltas = deltas.to(priors.boxes.dtype)
        return self.coding.decode_proposals(priors.boxes[cells], priors.valid_mask[cells], deltas)


def select_top_cells(logits: Tensor, count: int, forced_mask: Tensor | None = None) -> Tensor:
    """Return (B, min(count, cells)) cell indices by descending score, with those of `forced_mask` (B, cells) first."""
    scores = logits.amax(2)
    if forced_mask is not None:
        scores = scores.masked_fill(forced_mask, torch.inf)
    return scores.topk(min(count, logits.shape[1]), 1).indices


def gather_rows(tokens: Tensor, indices: Tensor) -> Tensor:
    """Return the rows `indices` (B, Q) of `tokens` (B, N, C)."""
    return tokens.gather(1, indices.unsqueeze(2).expand(-1, -1, tokens.shape[2]))


@MODELS.register_module()
class QuerySelection(nn.Module):
    """RT-DETR's query selection: one class head and one box head, shared by all levels.

    Args:
        anchor_sizes: The side of each level's prior box, in the units of `coding`. By default it follows `strides`.
        margin: Cells whose center is closer to the border than this fraction of the input are invalid.
        strides: The stride of each level. The detector passes those of its neck.
    """

    def __init__(
        self,
        channels: int,
        num_classes: int,
        anchor_sizes: Sequence[float] | None = None,
        margin: float = 1e-2,
        coding: str = "logit",
        strides: Sequence[int] = (8, 16, 32),
    ) -> None:
        super().__init__()
        coder = get_coding(coding)
        self.grid = PriorGrid(anchor_sizes or [coder.get_default_prior_size(s) for s in strides], margin, coder)
        self.embed = nn.Sequential(nn.Linear(channels, channels), nn.LayerNorm(channels))
        self.class_head = build_class_head(channels, num_classes)
        self.box_head = MLP(channels, channels, channels, 4, zero=True)
        nn.init.xavier_uniform_(self.embed.get_parameter("0.weight"))

    def predict_dense(self, memory: Memory) -> Proposals:
        """Return the proposal of every cell, with gradients."""
        priors = self.grid.generate_priors(memory)
        content = self.embed(memory.tokens * priors.valid_mask.to(memory.tokens.dtype))
        boxes = self.grid.decode_proposals(priors, slice(None), self.box_head(content))
        return Proposals(content, self.class_head(content), boxes)

    def forward(self, memory: Memory, count: int, forced_mask: Tensor | None = None) -> Proposals:
        """Return the `count` best proposals by descending score."""
        priors = self.grid.generate_priors(memory)
        valid = priors.valid_mask.to(memory.tokens.dtype)
        # Only selected cells get a gradient, so training scores all cells without one and recomputes the selected.
        with torch.no_grad():
            embedded = self.embed(memory.tokens * valid)
            logits = self.class_head(embedded)
        cells = select_top_cells(logits, count, forced_mask)
        if self.training:
            content = self.embed(gather_rows(memory.tokens, cells) * valid[cells])
            logits = self.class_head(content)
        else:
            content = gather_rows(embedded, cells)
            logits = gather_rows(logits, cells)
        return Proposals(content, logits, self.grid.decode_proposals(priors, cells, self.box_head(content)))
