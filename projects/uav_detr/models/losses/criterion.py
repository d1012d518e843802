"""RT-DETR's losses, for all layers in one pass."""

from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.losses import QualityFocalLoss, VarifocalLoss
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from torch import Tensor, nn

from ...errors import UserError
from ...ops import compute_ciou, compute_giou
from ...structures import Targets
from ..options import add_defaults, check_known_keys

OVERLAPS = {"giou": compute_giou, "ciou": compute_ciou}


def gather_targets(targets: Targets, gt_indices: Tensor) -> tuple[Tensor, Tensor]:
    """Return the labels and boxes at `gt_indices` (..., B, Q). An index of -1 gives an arbitrary valid object."""
    image_indices = torch.arange(gt_indices.shape[-2], device=gt_indices.device)[:, None]
    gt_indices = gt_indices.clamp(min=0)
    return targets.labels[image_indices, gt_indices], targets.boxes[image_indices, gt_indices]


def _build_loss(name: str, config: dict[str, Any] | None, weight: float) -> tuple[nn.Module | None, float]:
    """Return the configured loss, or None for the built-in term, and the weight of that term.

    `loss_weight` defaults to `weight`, as it would be inherited from a base config in MMDetection.
    """
    config = config or {}
    if "type" in config:
        return MODELS.build(add_defaults(config, {"loss_weight": weight})), weight
    check_known_keys(f"model.bbox_head.{name}", config, ("type", "loss_weight"))
    return None, config.get("loss_weight", weight)


def _call_box_loss(loss: nn.Module, boxes: Tensor, gt_boxes: Tensor, weights: Tensor) -> Tensor:
    """Call a box loss as MMDetection's `DETRHead` does, and return its weighted sum."""
    weights = weights[..., None].expand_as(boxes)
    return loss(boxes.reshape(-1, 4), gt_boxes.reshape(-1, 4), weights.reshape(-1, 4), avg_factor=1.0)


class Criterion(nn.Module):
    """Varifocal loss on every query, and L1 and IoU losses on the matched queries.

    Args:
        overlap: "giou" or "ciou".
        alpha, gamma: The parameters of the varifocal loss.
        loss_cls, loss_bbox, loss_iou: Configs of registered losses. Each replaces that term.
    """

    def __init__(
        self,
        class_weight: float = 1,
        l1_weight: float = 5,
        overlap_weight: float = 2,
        overlap: str = "giou",
        alpha: float = 0.75,
        gamma: float = 2,
        loss_cls: dict[str, Any] | None = None,
        loss_bbox: dict[str, Any] | None = None,
        loss_iou: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if overlap not in OVERLAPS:
            raise UserError(
                f"model.bbox_head.criterion.overlap must be one of {', '.join(OVERLAPS)}, got {overlap!r}. "
                "For another loss, set model.bbox_head.loss_iou, for example to dict(type='DIoULoss', loss_weight=2)"
            )
        self.compute_overlap = OVERLAPS[overlap]
        self.alpha = alpha
        self.gamma = gamma
        self.loss_cls, self.class_weight = _build_loss("loss_cls", loss_cls, class_weight)
        self.loss_bbox, self.l1_weight = _build_loss("loss_bbox", loss_bbox, l1_weight)
        self.loss_iou, self.overlap_weight = _build_loss("loss_iou", loss_iou, overlap_weight)
        if not getattr(self.loss_cls, "use_sigmoid", True):
            raise UserError("model.bbox_head.loss_cls.use_sigmoid must be True: the head has no background class")

    def compute_iou_loss(self, boxes: Tensor, gt_boxes: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return the IoUs of paired cxcywh boxes in pixels, and the sum of their IoU losses times `weights`."""
        ious, overlaps = self.compute_overlap(boxes, gt_boxes)
        if self.loss_iou is None:
            return ious, self.overlap_weight * ((1 - overlaps) * weights).sum()
        return ious, _call_box_loss(self.loss_iou, bbox_cxcywh_to_xyxy(boxes), bbox_cxcywh_to_xyxy(gt_boxes), weights)

    def _compute_class_loss(self, logits: Tensor, labels: Tensor, ious: Tensor, weights: Tensor) -> Tensor:
        """Return the weighted sum of the class losses. In `labels`, the number of classes stands for background."""
        is_positive = labels[..., None] == torch.arange(logits.shape[3], device=logits.device)
        soft_labels = ious[..., None] * is_positive
        if self.loss_cls is None:
            focal_weights = torch.where(is_positive, soft_labels, self.alpha * logits.detach().sigmoid() ** self.gamma)
            losses = F.binary_cross_entropy_with_logits(logits, soft_labels, reduction="none") * focal_weights
            return self.class_weight * (losses.sum(3) * weights).sum()
        # MMDetection's class losses take their targets in three different forms.
        target: Tensor | tuple[Tensor, Tensor] = labels.flatten()
        weights = weights.expand_as(labels).flatten()
        if isinstance(self.loss_cls, QualityFocalLoss):
            target = labels.flatten(), ious.flatten()
        elif isinstance(self.loss_cls, VarifocalLoss):
            target = soft_labels.flatten(0, 2)
            weights = weights[:, None]
        return self.loss_cls(logits.flatten(0, 2), target, weights, avg_factor=1.0)

    def forward(
        self, logits: Tensor, boxes: Tensor, gt_indices: Tensor, weights: Tensor, targets: Targets, size: Tensor
    ) -> Tensor:
        """Return the weighted class, L1 and IoU losses, as three sums over layers, images and queries.

        Args:
            logits: (L, B, Q, classes) in fp32.
            boxes: (L, B, Q, 4) normalized cxcywh in fp32.
            gt_indices: (L, B, Q) each query's object, or -1.
            weights: The weight of each query. Broadcasts to (L, B, Q).
            size: The input's (w, h, w, h).
        """
        is_matched = gt_indices >= 0
        gt_labels, gt_boxes = gather_targets(targets, gt_indices)
        box_weights = weights * is_matched
        ious, iou_loss = self.compute_iou_loss(boxes * size, gt_boxes * size, box_weights)
        labels = torch.where(is_matched, gt_labels, logits.shape[3])
        class_loss = self._compute_class_loss(logits, labels, ious.detach(), weights)
        if self.loss_bbox is None:
            l1_loss = self.l1_weight * ((boxes - gt_boxes).abs().sum(3) * box_weights).sum()
        else:
            l1_loss = _call_box_loss(self.loss_bbox, boxes, gt_boxes, box_weights)
        return torch.stack([class_loss, l1_loss, iou_loss])
