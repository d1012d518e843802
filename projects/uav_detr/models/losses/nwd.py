"""The normalized Wasserstein distance as a loss and as a match cost. Both also work in MMDetection's heads.

Unlike IoU, it changes smoothly when a tiny box moves by a few pixels. `constant` is in pixels of the network's input,
and should be near the mean object size. The default is the paper's, for AI-TOD.
"""

from typing import Any

from mmdet.models.losses.utils import weight_reduce_loss
from mmdet.models.task_modules.assigners.match_cost import BaseMatchCost
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures.bbox import bbox_xyxy_to_cxcywh
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ...errors import UserError
from ...ops import compute_nwd

AITOD_CONSTANT = 12.8


def _check_constant(constant: float) -> float:
    if not constant > 0:
        raise UserError(f"the NWD constant must be > 0, got {constant}")
    return constant


@MODELS.register_module()
class NWDLoss(nn.Module):
    """1 - NWD, with the arguments of MMDetection's IoU losses."""

    def __init__(self, constant: float = AITOD_CONSTANT, reduction: str = "mean", loss_weight: float = 1.0) -> None:
        super().__init__()
        self.constant = _check_constant(constant)
        self.reduction = reduction
        self.loss_weight = loss_weight

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: float | None = None,
        reduction_override: str | None = None,
    ) -> Tensor:
        """Return the reduced loss of paired (N, 4) xyxy boxes in pixels. `weight` is (N,) or (N, 4)."""
        losses = 1 - compute_nwd(bbox_xyxy_to_cxcywh(pred), bbox_xyxy_to_cxcywh(target), self.constant)
        if weight is not None and weight.dim() > 1:
            weight = weight.mean(-1)
        return self.loss_weight * weight_reduce_loss(losses, weight, reduction_override or self.reduction, avg_factor)


@TASK_UTILS.register_module()
class NWDCost(BaseMatchCost):
    """-NWD, as MMDetection's `IoUCost` is -IoU."""

    def __init__(self, constant: float = AITOD_CONSTANT, weight: float = 1.0) -> None:
        super().__init__(weight)
        self.constant = _check_constant(constant)

    def __call__(self, pred_instances: InstanceData, gt_instances: InstanceData, *_: Any, **__: Any) -> Tensor:
        """Return the (predictions, objects) costs of the instances' xyxy `bboxes`."""
        boxes = bbox_xyxy_to_cxcywh(pred_instances.bboxes)
        return -self.weight * compute_nwd(boxes[:, None], bbox_xyxy_to_cxcywh(gt_instances.bboxes), self.constant)
