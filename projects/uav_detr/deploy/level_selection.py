"""The inference rewrite of RT-DETR's query selection."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..models import Memory, Proposals, QuerySelection, gather_rows, select_top_cells
from .level_attention import fuse_conv_linear


def _gather_whole_rows(tokens: Tensor, cells: Tensor) -> Tensor:
    """Return `gather_rows(tokens, cells)`, whose exported form would read one index per element."""
    starts = tokens.shape[1] * torch.arange(tokens.shape[0], device=cells.device)
    return F.embedding(cells + starts.unsqueeze(1), tokens.flatten(0, 1))


class LevelSelection(nn.Module):
    """`QuerySelection` with the decoder's `projections` fused into its embedding, so that it reads the neck's maps."""

    def __init__(self, selection: QuerySelection, projections: Sequence[nn.Conv2d]) -> None:
        super().__init__()
        linear, self.norm = selection.embed
        assert isinstance(linear, nn.Linear)
        weights, biases = zip(*(fuse_conv_linear(conv, linear) for conv in projections), strict=True)
        self.weights = nn.ParameterList(weights)
        self.biases = nn.ParameterList(biases)
        # The features of cells in the border margin are set to zero before they are embedded.
        self.margin_embedding = nn.Parameter(self.norm(linear.bias))
        del selection.embed
        self.selection = selection

    def forward(self, memory: Memory, count: int) -> Proposals:
        selection = self.selection
        priors = selection.grid.generate_priors(memory)
        embedded = self.norm(torch.cat(list(map(F.linear, memory.split_levels(), self.weights, self.biases)), 1))
        logits = torch.where(
            priors.valid_mask, selection.class_head(embedded), selection.class_head(self.margin_embedding)
        )
        cells = select_top_cells(logits, count)
        content = torch.where(priors.valid_mask[cells], _gather_whole_rows(embedded, cells), self.margin_embedding)
        return Proposals(
            content,
            gather_rows(logits, cells),
            selection.grid.decode_proposals(priors, cells, selection.box_head(content)),
        )
