"""Targets and losses of the two stages. No shape depends on the number of objects, and no tensor is read."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...ops import compute_giou
from ..heads.query_selection import gather_rows
from .crops import compute_crop_sides
from .proposal_network import CELL_STRIDE, PeakProposals, ProposalMaps, compute_cell_centers
from .roi_head import RoIOutputs

# The standard deviation of an object's Gaussian in the heat map: as a fraction of its sides, and its minimum in pixels.
GAUSSIAN_STD_FRACTION = 1 / 6
MIN_GAUSSIAN_STD = 0.6 * CELL_STRIDE
# Cells with a lower target heat have no box loss.
MIN_BOX_HEAT = 0.2
# A crop is positive if the object's center is within this fraction of its side, and its scale within this logarithm.
MAX_CENTER_OFFSET = 0.2
MAX_LOG_SCALE_OFFSET = 0.7
# The jitter that turns a ground-truth box into a proposal: on its center as a fraction of the crop, and on the
# logarithm of each side.
CENTER_JITTER = 0.05
SIDE_JITTER = 0.18
# On both logarithms together. This noise is cubed, so that a few proposals are far too large or too small.
SCALE_JITTER = 0.11
# Half of the training crops are positive, whereas hardly one in a hundred crops of clutter is.
BACKGROUND_WEIGHT = 3.0


class PixelTargets(NamedTuple):
    """Padded ground truth: cxcywh `boxes` (B, T, 4) in pixels, `labels` (B, T), and `is_valid` (B, T)."""

    boxes: Tensor
    labels: Tensor
    is_valid: Tensor


class RoISamples(NamedTuple):
    """`proposals` (B, K, 4) for the second stage. Where `is_positive` (B, K), `labels` and `boxes` are the targets."""

    proposals: Tensor
    is_positive: Tensor
    labels: Tensor
    boxes: Tensor


def compute_proposal_losses(maps: ProposalMaps, targets: PixelTargets) -> tuple[Tensor, Tensor]:
    """Return the sums over all objects of CenterNet's focal loss, and of the boxes' L1 loss relative to their crops."""
    logits = maps.logits.flatten(2)
    std = (GAUSSIAN_STD_FRACTION * targets.boxes[:, :, None, 2:]).clamp(min=MIN_GAUSSIAN_STD)
    squared_distances = ((compute_cell_centers(maps.logits) - targets.boxes[:, :, None, :2]) / std).square().sum(3)
    gaussians = (-0.5 * squared_distances).exp() * targets.is_valid[..., None]
    # Exactly 1 in each object's nearest cell.
    gaussians = gaussians / gaussians.amax(2, keepdim=True).clamp(min=1e-6)
    heat = torch.zeros_like(logits).scatter_reduce(1, targets.labels[..., None].expand_as(gaussians), gaussians, "amax")
    scores = logits.sigmoid()
    positive_loss = (1 - scores).square() * F.softplus(-logits)
    negative_loss = (1 - heat) ** 4 * scores.square() * F.softplus(logits)
    heat_loss = torch.where(heat == 1, positive_loss, negative_loss).sum()

    weights = gaussians * (gaussians > MIN_BOX_HEAT)
    weights, target_indices = (weights / weights.sum(2, keepdim=True).clamp(min=1e-6)).max(1)
    box_loss = _compute_l1_loss(maps.decode_boxes(), gather_rows(targets.boxes, target_indices))
    return heat_loss, (weights * box_loss).sum()


def _compute_l1_loss(boxes: Tensor, target_boxes: Tensor) -> Tensor:
    center_errors = (boxes[..., :2] - target_boxes[..., :2]).abs() / compute_crop_sides(target_boxes)
    log_side_errors = (boxes[..., 2:] / target_boxes[..., 2:].clamp(min=1)).log().abs()
    return 5 * center_errors.sum(-1) + 0.5 * log_side_errors.sum(-1)


def _jitter_boxes(boxes: Tensor) -> Tensor:
    noise = torch.randn_like(boxes).clamp(-2, 2)
    centers = boxes[..., :2] + CENTER_JITTER * compute_crop_sides(boxes) * noise[..., :2]
    scale_noise = torch.randn_like(noise[..., :1]).clamp(-2.3, 2.3) ** 3
    log_scales = SIDE_JITTER * noise[..., 2:] + SCALE_JITTER * scale_noise
    return torch.cat([centers, boxes[..., 2:] * log_scales.exp()], 2)


@torch.no_grad()
def sample_rois(peaks: PeakProposals, targets: PixelTargets, count: int) -> RoISamples:
    """Return `count` RoIs for each image: up to half of them positives, and the rest the highest-scoring negatives.

    The positives are peaks and jittered ground-truth boxes, so the second stage learns from the first step on.
    """
    proposals = torch.cat([peaks.boxes, _jitter_boxes(targets.boxes)], 1)
    # A box that is jittered off its object counts as a negative of medium score. Padding comes last.
    scores = torch.cat([peaks.scores, torch.where(targets.is_valid, 0.2, -1.0)], 1)

    sides = compute_crop_sides(proposals)
    center_offsets = (proposals[:, :, None, :2] - targets.boxes[:, None, :, :2]).abs().amax(3) / sides
    scale_offsets = (sides / compute_crop_sides(targets.boxes).transpose(1, 2)).log().abs()
    costs = torch.maximum(center_offsets / MAX_CENTER_OFFSET, scale_offsets / MAX_LOG_SCALE_OFFSET)
    costs, target_indices = costs.masked_fill(~targets.is_valid[:, None], torch.inf).min(2)
    is_positive = costs < 1

    random_keys = torch.rand_like(scores) * is_positive
    min_key = random_keys.topk(min(count // 2, random_keys.shape[1]), 1).values[:, -1:]
    priorities = torch.where(is_positive, torch.where(random_keys >= min_key, 2.0, -0.5), scores)
    indices = priorities.topk(min(count, priorities.shape[1]), 1).indices
    target_indices = target_indices.gather(1, indices)
    return RoISamples(
        gather_rows(proposals, indices),
        is_positive.gather(1, indices),
        targets.labels.gather(1, target_indices),
        gather_rows(targets.boxes, target_indices),
    )


def compute_roi_losses(outputs: RoIOutputs, samples: RoISamples) -> tuple[Tensor, Tensor]:
    """Return the sums over all crops of the classification loss, and of the losses of the box and its predicted IoU."""
    is_positive = samples.is_positive.flatten()
    target_boxes = samples.boxes.flatten(0, 1)
    classes = torch.arange(outputs.logits.shape[1], device=target_boxes.device)
    is_class = (samples.labels.flatten()[:, None] == classes) & is_positive[:, None]
    weights = torch.where(is_positive, 1.0, BACKGROUND_WEIGHT)[:, None]
    class_loss = F.binary_cross_entropy_with_logits(outputs.logits, is_class.float(), weights, reduction="sum")
    iou, giou = compute_giou(outputs.boxes, target_boxes)
    iou_loss = F.binary_cross_entropy_with_logits(outputs.iou, iou.detach(), reduction="none")
    box_loss = 2 * (1 - giou) + _compute_l1_loss(outputs.boxes, target_boxes) + iou_loss
    return class_loss, (box_loss * is_positive).sum()
