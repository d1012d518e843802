"""Duplicate removal between query selection and the decoder."""

import torch
from torch import nn

from ...errors import UserError
from ...ops import find_duplicates
from .query_selection import Proposals


class QueryFilter(nn.Module):
    """Keeps the best distinct proposals, as DDQ-DETR does (Zhang et al., 2023), with fixed shapes.

    Args:
        iou_threshold: A proposal is a duplicate if its IoU with a better one, of any class, is above this.
        candidates_per_query: The number of proposals that are compared, as a multiple of the number of queries.
            With 1, all of them are kept.
    """

    def __init__(self, iou_threshold: float = 0.7, candidates_per_query: int = 4) -> None:
        super().__init__()
        if not 0 < iou_threshold <= 1:
            raise UserError(f"model.query_filter.iou_threshold must be in (0, 1], got {iou_threshold}")
        if not isinstance(candidates_per_query, int) or candidates_per_query < 1:
            raise UserError(f"model.query_filter.candidates_per_query must be an int >= 1, got {candidates_per_query}")
        self.iou_threshold = iou_threshold
        self.candidates_per_query = candidates_per_query

    def forward(self, candidates: Proposals, count: int) -> Proposals:
        """Return `count` of `candidates`, which are sorted by descending score. Duplicates fill any remaining slots."""
        candidate_count = candidates.boxes.shape[1]
        if candidate_count <= count:
            return candidates
        is_duplicate = find_duplicates(candidates.boxes.detach(), self.iou_threshold)
        ranks = torch.arange(candidate_count, device=is_duplicate.device) + candidate_count * is_duplicate
        return candidates.select((-ranks).float().topk(count, 1).indices)
