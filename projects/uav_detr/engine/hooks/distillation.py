"""Distilling a pretrained network's features into a backbone that starts from random weights."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import HOOKS, MODELS
from mmengine.dist import all_reduce
from mmengine.runner import Runner
from torch import Tensor, nn

from ...errors import UserError
from ...models import DroneDetector
from ..runner_state import get_device, get_network, is_fine_tuning
from .base import StatefulHook

# The maps at strides 8, 16 and 32.
LEVEL_COUNT = 3
# The decay of the moments from which each level's linear map is solved.
MOMENT_DECAY = 0.9
RIDGE = 0.01
# Is added to each channel's standard deviation, as a fraction of their mean, so that a dead channel stays near 0.
STD_FLOOR = 0.1


@HOOKS.register_module()
class DistillationHook(StatefulHook):
    """Adds `loss_distillation`: the error of the best linear map from the backbone's features to a teacher's.

    A neck with a shortcut from a shallow map learns to ignore a deep backbone whose features start as noise. This loss
    gives those layers a target in every cell. The maps are solved by least squares, so the model gains no weights.
    The hook has no effect when fine-tuning, or on a backbone that has pretrained weights itself.

    Args:
        teacher: Config of a backbone that reads RGB from 0 to 1. Its last three maps have strides 8 to 32.
        weight: The weight of the loss, which is about 1 for each level that predicts nothing.
    """

    name = "distillation"
    state_attributes = ("is_enabled", "moments")

    def __init__(self, teacher: dict[str, Any], weight: float = 1.0) -> None:
        self.teacher_config = teacher
        self.weight = weight
        self.is_enabled = True
        # For each level, the mean product of the backbone's channels with themselves and with the teacher's.
        self.moments: list[Tensor | None] = [None] * LEVEL_COUNT
        self._backbone_call: tuple[Tensor, Sequence[Tensor]] | None = None
        self._handles: list[Any] = []

    def before_train(self, runner: Runner) -> None:
        network = get_network(runner)
        if not isinstance(network, DroneDetector):
            raise UserError(f"DistillationHook is for the detectors of uav-detr, not for {type(network).__name__}")
        has_pretrained_backbone = any(getattr(network.backbone, key, None) for key in ("pretrained", "init_cfg"))
        if is_fine_tuning(runner) or has_pretrained_backbone:
            self.is_enabled = False
        if not self.is_enabled:
            return
        teacher = MODELS.build(self.teacher_config)
        teacher.init_weights()
        self._teacher = teacher.to(get_device(runner)).eval()
        self._handles = [
            network.backbone.register_forward_hook(self._record_backbone_call),
            network.register_forward_hook(self._add_loss),
        ]

    def on_loop_exit(self, runner: Runner) -> None:
        for handle in self._handles:
            handle.remove()

    def _record_backbone_call(self, _backbone: nn.Module, inputs: tuple[Tensor], maps: Sequence[Tensor]) -> None:
        self._backbone_call = inputs[0], maps

    def _add_loss(self, network: DroneDetector, _inputs: object, outputs: Any) -> None:
        call = self._backbone_call
        self._backbone_call = None
        if call is None or not network.training:
            return
        inputs, maps = call
        with torch.no_grad():
            teacher_maps = self._teacher(network.denormalize(inputs).flip(1) / 255)
        with torch.autocast(inputs.device.type, enabled=False):
            pairs = zip(maps[-LEVEL_COUNT:], teacher_maps[-LEVEL_COUNT:], strict=True)
            losses = [self._compute_level_loss(level, *pair) for level, pair in enumerate(pairs)]
        outputs["loss_distillation"] = self.weight * torch.stack(losses).sum()

    def _compute_level_loss(self, level: int, student_map: Tensor, teacher_map: Tensor) -> Tensor:
        if student_map.shape[2:] != teacher_map.shape[2:]:
            raise UserError("DistillationHook needs a model.backbone whose last three maps have strides 8, 16 and 32")
        features = _standardize_cells(student_map)
        targets = _standardize_cells(teacher_map)
        with torch.no_grad():
            moments = features.T @ torch.cat([features, targets], 1) / len(features)
            all_reduce(moments, "mean")
            if (previous := self.moments[level]) is not None:
                previous = previous.to(moments.device)
                moments = torch.where(moments.isfinite().all(), moments.lerp(previous, MOMENT_DECAY), previous)
            self.moments[level] = moments = moments.nan_to_num(0, 0, 0)
            covariance, cross_covariance = moments.tensor_split([len(moments)], 1)
            ridge = RIDGE * torch.eye(len(moments), device=moments.device)
            linear_map = torch.linalg.solve_ex(covariance + ridge, cross_covariance).result
        return nn.functional.mse_loss(features @ linear_map, targets)


def _standardize_cells(feature_map: Tensor) -> Tensor:
    """Return a (B, C, H, W) map as (cells, C) in fp32, with a mean of 0 and a deviation near 1 in each channel."""
    cells = feature_map.permute(0, 2, 3, 1).flatten(0, 2).float()
    centered = cells - cells.mean(0)
    std = (centered.square().mean(0) + 1e-12).sqrt()
    return centered / (std + STD_FLOOR * std.mean())
