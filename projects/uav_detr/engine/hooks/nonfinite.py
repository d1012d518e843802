"""Counting the steps that `GuardedOptimWrapper` skipped, and stopping a run that has diverged."""

import logging
from typing import Any

import torch
from mmdet.registry import HOOKS
from mmengine.runner import Runner
from torch import Tensor

from ...datasets import get_image_paths
from ...errors import UserError
from ..optim.wrapper import GuardedOptimWrapper
from ..runner_state import get_progress
from .base import StatefulHook

log = logging.getLogger(__name__)
# The flags stay on the device and are read together at this interval, in steps.
SYNC_INTERVAL = 10
# More than fp16 needs to find its loss scale.
MAX_CONSECUTIVE_SKIPS = 20


@HOOKS.register_module()
class SkippedStepsHook(StatefulHook):
    """`skipped` counts the non-finite steps, except those in which fp16 only lowers its loss scale."""

    name = "skipped_steps"
    priority = "ABOVE_NORMAL"
    state_attributes = ("skipped",)

    def __init__(self) -> None:
        self.skipped = 0
        self._pending: list[tuple[Tensor, Tensor, list[str]]] = []
        self._streak: list[list[str]] = []

    def after_train_iter(self, runner: Runner, *_: object, data_batch: dict[str, Any], **__: object) -> None:
        if isinstance(wrapper := runner.optim_wrapper, GuardedOptimWrapper):
            self._pending.append((wrapper.finite, wrapper.healthy, get_image_paths(data_batch)))
            if (runner.iter + 1) % SYNC_INTERVAL == 0:
                self._read_flags(runner, runner.iter + 1)

    def after_train_epoch(self, runner: Runner) -> None:
        self._read_flags(runner, runner.iter)

    on_interrupt = before_val = after_train_epoch

    def _read_flags(self, runner: Runner, step_count: int) -> None:
        if not self._pending:
            return
        flags = torch.stack([flag for *pair, _ in self._pending for flag in pair]).view(-1, 2).tolist()
        batches = [paths for *_, paths in self._pending]
        self._pending = []
        for (finite, healthy), paths in zip(flags, batches, strict=True):
            self._streak = [] if finite else [*self._streak, paths]
            if not finite and not (healthy and runner.optim_wrapper.scaler.is_enabled()):
                self.skipped += 1
                log.warning("Skipped a non-finite step (%d so far), on %s", self.skipped, ", ".join(paths))
        never_stepped = 0 < step_count == self.skipped and get_progress(runner, step_count) >= 1
        if len(self._streak) >= MAX_CONSECUTIVE_SKIPS or never_stepped:
            images = ", ".join(sorted({path for paths in self._streak[-3:] for path in paths}))
            raise UserError(
                f"the last {len(self._streak)} steps were not finite; try a lower learning rate or --precision fp32. "
                f"The last images: {images}"
            )
