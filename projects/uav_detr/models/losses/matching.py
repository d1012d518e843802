"""Matching queries to objects, for all layers and images."""

from typing import Any

import torch
from mmdet.models.task_modules import BBoxL1Cost, FocalLossCost, HungarianAssigner, IoUCost
from mmdet.registry import TASK_UTILS
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ...errors import UserError
from ...ops import solve_assignment
from ...structures import Targets
from .match_costs import CostInputs, find_batched_cost


def _solve_with_triton(costs: Tensor, counts: Tensor) -> Tensor:
    from ...ops import solve_assignment_on_device  # only CUDA builds of PyTorch include Triton

    return solve_assignment_on_device(costs, counts) if costs.is_cuda else solve_assignment(costs, counts)


SOLVERS = {"scipy": solve_assignment, "triton": _solve_with_triton}


class HungarianMatcher(nn.Module):
    """A batched equivalent of MMDetection's `HungarianAssigner`.

    Args:
        class_cost, l1_cost, giou_cost: The weights of the default focal, L1 and GIoU costs.
        alpha, gamma: The parameters of the default focal cost.
        solver: "scipy", on the host, or "triton", on the GPU.
        match_costs: Cost objects that replace the default ones. Each must have a batched function.
    """

    def __init__(
        self,
        class_cost: float = 2,
        l1_cost: float = 5,
        giou_cost: float = 2,
        alpha: float = 0.25,
        gamma: float = 2,
        solver: str = "scipy",
        match_costs: list[Any] | None = None,
    ) -> None:
        super().__init__()
        if solver not in SOLVERS:
            raise UserError(f"model.train_cfg.matcher.solver must be one of {', '.join(SOLVERS)}, got {solver!r}")
        self.solve = SOLVERS[solver]
        match_costs = match_costs or [
            FocalLossCost(alpha, gamma, weight=class_cost),
            BBoxL1Cost("xywh", l1_cost),
            IoUCost("giou", giou_cost),
        ]
        self.cost_terms: list[tuple[Any, Any]] = [(cost, find_batched_cost(cost)) for cost in match_costs]

    @torch.no_grad()
    def compute_costs(self, logits: Tensor, boxes: Tensor, targets: Targets, size: Tensor) -> Tensor:
        """Return (L, B, T, Q) costs of `logits` (L, B, Q, classes) and `boxes` (L, B, Q, 4). `size` is (w, h, w, h)."""
        # Each coordinate is made contiguous over the queries, so that the pairwise operations are vectorized.
        boxes = boxes.transpose(2, 3).contiguous().transpose(2, 3)
        inputs = CostInputs(logits, boxes[:, :, None], targets.labels, targets.boxes[:, :, None], size)
        first_cost, compute_first = self.cost_terms[0]
        costs = compute_first(first_cost, inputs).mul_(first_cost.weight)
        for cost, compute in self.cost_terms[1:]:
            costs.add_(compute(cost, inputs), alpha=cost.weight)
        # Non-finite predictions give a non-finite loss under any matching, and that step is skipped.
        return costs.nan_to_num_(0.0, 0.0, 0.0)

    def forward(self, logits: Tensor, boxes: Tensor, targets: Targets, size: Tensor) -> Tensor:
        """Return (L, B, Q): each query's object index, or -1."""
        return self.solve(self.compute_costs(logits, boxes, targets, size), targets.counts)


class PerImageMatcher(nn.Module):
    """Calls any MMDetection assigner for each layer and image, as `DETRHead` does."""

    def __init__(self, assigner: Any) -> None:
        super().__init__()
        self.assigner = assigner

    @torch.no_grad()
    def forward(self, logits: Tensor, boxes: Tensor, targets: Targets, size: Tensor) -> Tensor:
        """Return (L, B, Q): each query's object index, or -1."""
        gt_indices = torch.full(logits.shape[:3], -1, device=logits.device)
        # SciPy raises on non-finite costs. The loss is then non-finite too, and the step is skipped.
        if not (logits.isfinite().all() and boxes.isfinite().all()):
            return gt_indices
        width, height = size[:2].long().tolist()
        boxes = bbox_cxcywh_to_xyxy(boxes * size)
        gt_boxes = bbox_cxcywh_to_xyxy(targets.boxes * size)
        for image, count in enumerate(targets.counts.tolist()):
            gt_instances = InstanceData(bboxes=gt_boxes[image, :count], labels=targets.labels[image, :count])
            for layer in range(len(logits)):
                pred_instances = InstanceData(scores=logits[layer, image], bboxes=boxes[layer, image])
                result = self.assigner.assign(
                    pred_instances=pred_instances, gt_instances=gt_instances, img_meta={"img_shape": (height, width)}
                )
                gt_indices[layer, image] = (result.gt_inds - 1).clamp(min=-1)
        return gt_indices


def build_matcher(options: dict[str, Any], assigner_config: dict[str, Any] | None) -> nn.Module:
    """Return the matcher for the config keys `train_cfg.matcher` and `train_cfg.assigner`."""
    if assigner_config is None:
        return HungarianMatcher(**options)
    if conflicts := sorted(options.keys() - {"solver"}):
        raise UserError(
            f"model.train_cfg.matcher.{conflicts[0]} has no effect with model.train_cfg.assigner; "
            "set the costs in assigner.match_costs"
        )
    assigner = TASK_UTILS.build({"type": "HungarianAssigner", **assigner_config})
    if type(assigner) is HungarianAssigner and all(map(find_batched_cost, assigner.match_costs)):
        return HungarianMatcher(**options, match_costs=assigner.match_costs)
    if options:
        raise UserError("model.train_cfg.matcher.solver has no effect: this model.train_cfg.assigner runs per image")
    return PerImageMatcher(assigner)
