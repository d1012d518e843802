"""The functions of a detector that runtimes call, as modules that can be traced."""

import copy
from typing import Any

from torch import Tensor, nn


class DetectionNetwork(nn.Module):
    """`model.detect`: (B, H, W, 3) images to boxes (B, Q, 4) and scores (B, Q, classes)."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.detect(images)


class ProposalStage(nn.Module):
    """`model.propose`: (B, H, W, 3) images to boxes (B, proposal_count, 4) and scores (B, proposal_count, 1)."""

    def __init__(self, model: Any, proposal_count: int) -> None:
        super().__init__()
        self.model = copy.copy(model)  # shares the weights
        self.model.num_queries = proposal_count

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        boxes, scores = self.model.propose(images)
        return boxes, scores.unsqueeze(2)


class RefinementStage(nn.Module):
    """`model.refine`: crops (N, S, S, 3) and priors (N, 5) to boxes (N, 1, 4) and scores (N, 1, classes)."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, crops: Tensor, priors: Tensor) -> tuple[Tensor, Tensor]:
        boxes, scores = self.model.refine(crops, priors)
        return boxes.unsqueeze(1), scores.unsqueeze(1)
