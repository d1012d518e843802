"""Contrastive denoising with a fixed number of queries."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_xyxy_to_cxcywh
from torch import Tensor, nn

from ...structures import Targets

# The group of the matching queries, which every query may attend to.
MATCHING_GROUP = -2


class NoisedQueries(NamedTuple):
    """D = 2 * budget queries per image: the positives, then their negatives.

    Attributes:
        labels: (B, D) noised classes.
        boxes: (B, D, 4) noised, normalized cxcywh boxes.
        gt_indices: (B, D) the object that a positive must reconstruct, and -1 for the other queries.
        groups: (B, D) each query's group, or -1 for an unused slot.
    """

    labels: Tensor
    boxes: Tensor
    gt_indices: Tensor
    groups: Tensor

    def build_attention_mask(self, matching_count: int) -> Tensor:
        """Return (B, 1, N, N) with N = D + `matching_count`: True for a query's group and for the matching queries."""
        groups = F.pad(self.groups, (0, matching_count), value=MATCHING_GROUP)
        return ((groups[:, :, None] == groups[:, None]) | (groups[:, None] == MATCHING_GROUP)).unsqueeze(1)


class Denoising(nn.Module):
    """Fills `budget` positive slots with as many whole copies of an image's objects as fit, or with a random subset.

    Args:
        label_noise: Twice the fraction of labels that are resampled.
        box_noise: A positive's corners move by up to this many half sizes, and a negative's by one to two times that.
    """

    def __init__(
        self, channels: int, num_classes: int, budget: int = 100, label_noise: float = 0.5, box_noise: float = 1.0
    ) -> None:
        super().__init__()
        self.budget = budget
        self.label_noise = label_noise
        self.box_noise = box_noise
        self.embedding = nn.Embedding(num_classes, channels)

    @torch.no_grad()
    def forward(self, targets: Targets) -> NoisedQueries:
        batch_size, padded_count = targets.labels.shape
        device = targets.labels.device
        counts = targets.counts[:, None]
        is_padding = torch.arange(padded_count, device=device) >= counts
        permutation = (torch.rand(batch_size, padded_count, device=device) + is_padding).argsort(1)
        slots = torch.arange(2 * self.budget, device=device)
        is_negative = slots >= self.budget
        slots = slots % self.budget
        group_size = counts.clamp(1, self.budget)
        groups = slots // group_size
        is_used = (groups < self.budget // group_size) & (counts > 0)
        gt_indices = permutation.gather(1, slots % group_size)

        labels = targets.labels.gather(1, gt_indices)
        is_resampled = torch.rand(labels.shape, device=device) < self.label_noise / 2
        labels = torch.where(is_resampled, torch.randint_like(labels, self.embedding.num_embeddings), labels)

        boxes = targets.boxes.gather(1, gt_indices[..., None].expand(-1, -1, 4))
        noise = torch.rand_like(boxes) * 2 - 1
        noise = noise + noise.sign() * is_negative[:, None]
        corners = bbox_cxcywh_to_xyxy(boxes) + noise * boxes[..., 2:].repeat(1, 1, 2) * (self.box_noise / 2)
        boxes = bbox_xyxy_to_cxcywh(corners.clamp(0, 1)).clamp(1e-5, 1 - 1e-5)
        gt_indices = torch.where(is_used & ~is_negative, gt_indices, -1)
        return NoisedQueries(labels, boxes, gt_indices, torch.where(is_used, groups, -1))
