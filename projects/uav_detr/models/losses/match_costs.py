"""Batched equivalents of the common match costs: all layers and images in one pass, with fixed shapes.

Each function returns unweighted (L, B, T, Q) costs for one of MMDetection's cost objects.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch.nn.functional as F
from mmdet.models.task_modules import BBoxL1Cost, FocalLossCost, IoUCost
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from torch import Tensor

from ...ops import compute_giou, compute_nwd
from .nwd import NWDCost


class CostInputs(NamedTuple):
    """Predictions and padded targets. Boxes are normalized cxcywh, and `size` is the input's (w, h, w, h)."""

    logits: Tensor  # (L, B, Q, classes)
    boxes: Tensor  # (L, B, 1, Q, 4)
    gt_labels: Tensor  # (B, T)
    gt_boxes: Tensor  # (B, T, 1, 4)
    size: Tensor


def _compute_focal_cost(cost: FocalLossCost, inputs: CostInputs) -> Tensor:
    layer_count, _, query_count, _ = inputs.logits.shape
    scores = inputs.logits.sigmoid()
    positive = -cost.alpha * (1 - scores) ** cost.gamma * F.logsigmoid(inputs.logits)
    negative = -(1 - cost.alpha) * scores**cost.gamma * F.logsigmoid(-inputs.logits)
    labels = inputs.gt_labels[None, :, :, None].expand(layer_count, -1, -1, query_count)
    return (positive - negative).transpose(2, 3).gather(2, labels)


def _compute_l1_cost(cost: BBoxL1Cost, inputs: CostInputs) -> Tensor:
    boxes = inputs.boxes
    gt_boxes = inputs.gt_boxes
    if cost.box_format == "xyxy":
        boxes = bbox_cxcywh_to_xyxy(boxes)
        gt_boxes = bbox_cxcywh_to_xyxy(gt_boxes)
    distances = (boxes[..., 0] - gt_boxes[..., 0]).abs_()
    for axis in (1, 2, 3):
        distances.add_((boxes[..., axis] - gt_boxes[..., axis]).abs_())
    return distances


def _compute_iou_cost(cost: IoUCost, inputs: CostInputs) -> Tensor:
    iou, giou = compute_giou(inputs.boxes * inputs.size, inputs.gt_boxes * inputs.size)
    return (giou if cost.iou_mode == "giou" else iou).neg_()


def _compute_nwd_cost(cost: NWDCost, inputs: CostInputs) -> Tensor:
    return compute_nwd(inputs.boxes * inputs.size, inputs.gt_boxes * inputs.size, cost.constant).neg_()


BatchedCost = Callable[[Any, CostInputs], Tensor]
BATCHED_COSTS: dict[type, BatchedCost] = {
    FocalLossCost: _compute_focal_cost,
    BBoxL1Cost: _compute_l1_cost,
    IoUCost: _compute_iou_cost,
    NWDCost: _compute_nwd_cost,
}


def find_batched_cost(cost: object) -> BatchedCost | None:
    """Return the batched function for `cost`, or None. A subclass has none, because it may compute something else."""
    if getattr(cost, "binary_input", False) or getattr(cost, "iou_mode", "iou") not in ("iou", "giou"):
        return None
    return BATCHED_COSTS.get(type(cost))
