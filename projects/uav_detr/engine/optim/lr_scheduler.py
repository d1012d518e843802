"""The learning rate as a function of the run's progress, which is measured in steps or in time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mmdet.registry import PARAM_SCHEDULERS
from mmengine.logging import MessageHub
from mmengine.optim import BaseOptimWrapper

from ...compat import BaseStepScheduler
from ...errors import UserError

SHAPES = ("constant", "cosine", "linear", "step")
# The message hub's key for the used fraction of a time budget.
TIME_PROGRESS = "time_progress"


@dataclass(frozen=True)
class Schedule:
    """A linear warm-up over `warmup_steps` or `warmup_share` of the run, whichever is shorter, times `shape`.

    "cosine" and "linear" hold the full rate for `hold` of the run and then fall to `final` times it. "step" divides
    it by ten at each of the `milestones`, which are fractions of the run. A run that starts from trained weights
    has `fine_tuning` times the rate.
    """

    shape: str = "constant"
    final: float = 0.0
    hold: float = 0.0
    milestones: Sequence[float] = ()
    warmup_steps: int = 2000
    warmup_share: float = 0.05
    fine_tuning: float = 1.0

    def __post_init__(self) -> None:
        if self.shape not in SHAPES:
            raise UserError(f"schedule.shape {self.shape!r}: expected one of {', '.join(SHAPES)}")

    def compute_factor(self, step: int, progress: float) -> float:
        """Return the learning rate multiplier of the 1-based `step`, which completes `progress` of the run."""
        warmup = 1.0
        if self.warmup_steps and self.warmup_share:
            warmup = min(1.0, max(step / self.warmup_steps, progress / self.warmup_share))
        if self.shape == "constant":
            return warmup
        if self.shape == "step":
            return warmup * 0.1 ** sum(progress > milestone for milestone in self.milestones)
        decay_progress = min(1.0, max(0.0, progress - self.hold) / (1 - self.hold))
        remaining = 1 - decay_progress if self.shape == "linear" else (1 + math.cos(math.pi * decay_progress)) / 2
        return warmup * (self.final + (1 - self.final) * remaining)


@PARAM_SCHEDULERS.register_module()
class ProgressLR(BaseStepScheduler):
    """A `Schedule` as a parameter scheduler. The run is `end` steps long, or as long as its time budget.

    `fine_tunes` says whether the run starts from trained weights. The other keywords are those of `Schedule`.
    """

    def __init__(
        self, optimizer: BaseOptimWrapper, end: int, by_epoch: bool = False, fine_tunes: bool = False, **schedule: Any
    ) -> None:
        if by_epoch:
            raise UserError("ProgressLR.by_epoch: it changes the learning rate in every step")
        self.schedule = Schedule(**schedule)
        self._hub = MessageHub.get_current_instance()
        multiplier = self.schedule.fine_tuning if fine_tunes else 1.0
        for group in optimizer.param_groups:  # on resuming, the optimizer's state restores it
            group.setdefault("initial_lr", multiplier * group["lr"])
        super().__init__(optimizer, "lr", end=end, by_epoch=False)

    def _get_value(self) -> list[float]:
        step = self.global_step + 1
        factor = self.schedule.compute_factor(step, max(step / self.end, self._hub.get_info(TIME_PROGRESS, 0.0)))
        return [group["initial_lr"] * factor for group in self.optimizer.param_groups]
