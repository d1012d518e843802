"""The training loop. It owns the run's position, seeds and termination; everything else is a hook."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from mmdet.registry import LOOPS
from mmengine.config import ConfigDict
from mmengine.dist import get_rank
from mmengine.runner import Runner
from torch import nn
from torch.utils.data import DataLoader

from ..compat import BaseEpochLoop
from ..datasets import seed_generators
from .dataloaders import build_loader, make_seeded_loader
from .hooks.base import StatefulHook
from .hooks.ema import restore_training_weights
from .interrupts import Interrupted, StopRequest
from .optim.lr_scheduler import TIME_PROGRESS
from .runner_state import get_progress, is_fine_tuning
from .time_budget import TimeBudget


@LOOPS.register_module()
class TrainLoop(BaseEpochLoop):
    """MMEngine's epoch loop, which can also stop after `minutes` or on a signal, and resume within an epoch.

    Randomness depends only on the seed, the step and the sample, so the position is all that a resumed run needs.
    A run that starts from trained weights validates them first. Hooks get two more events: `on_interrupt`, between
    two steps, and `on_loop_exit`, however the loop ends.

    Args:
        patience: For `PatienceHook`.
        compile: For `CompileHook`.
    """

    def __init__(
        self,
        runner: Runner,
        dataloader: ConfigDict | DataLoader,
        max_epochs: int,
        val_begin: int = 1,
        val_interval: int = 1,
        dynamic_intervals: list[tuple[int, int]] | None = None,
        minutes: float | None = None,
        patience: int | None = None,
        compile: bool | str = False,
    ) -> None:
        if not isinstance(dataloader, DataLoader):
            dataloader = build_loader(runner, dataloader, "train", getattr(runner, "sources", None))
        dataloader = make_seeded_loader(dataloader, runner.seed)
        super().__init__(runner, dataloader, max_epochs, val_begin, val_interval, dynamic_intervals)
        self.budget = TimeBudget(minutes, getattr(runner, "started", None) or time.monotonic())
        self.stop = StopRequest()
        self.validated_at = -1 if is_fine_tuning(runner) else 0
        # A hook that changes the images sets their size relative to a whole frame, and discards prefetched batches.
        self.pixel_fraction = 1.0
        self.refetch = False
        runner.register_hook(_LoopHook(self))

    @property
    def finished(self) -> bool:
        return get_progress(self.runner, self.iter) >= 1 or self.stop_training

    @property
    def _step_in_epoch(self) -> int:
        return self.iter - self.epoch * len(self.dataloader)

    def run(self) -> nn.Module:
        runner = self.runner
        if not 0 <= self._step_in_epoch <= len(self.dataloader):  # CheckpointHook counts a partial epoch as complete
            self.epoch = self.iter // len(self.dataloader)
        if runner.val_loop is not None:
            image_count = len(runner.val_dataloader.dataset) / runner.world_size
            self.budget.validation_steps = image_count / (self.dataloader.batch_sampler.batch_size or 1)
        self._publish_time_progress(self.budget.progress)
        runner.call_hook("before_train")
        with self.stop.listen():
            try:
                self._validate_if_due()
                while not self.finished:
                    self.run_epoch()
                    self._validate_if_due()
            except Interrupted:
                runner.call_hook("on_interrupt")
                raise
            finally:
                runner.call_hook("on_loop_exit")
                self.dataloader._iterator = None  # stops the workers without waiting for garbage collection
            runner.call_hook("after_train")
        return runner.model

    def _publish_time_progress(self, fraction: float) -> None:
        self.runner.message_hub.update_info(TIME_PROGRESS, fraction if self.budget.limit else 0.0)

    def _iter_batches(self) -> Iterator[object]:
        """Yield the remaining batches of this epoch."""
        self.refetch = True
        try:
            while self.refetch:
                self.refetch = False
                self.dataloader.batch_sampler.seek(self.epoch, self._step_in_epoch)
                for batch in self.dataloader:
                    yield batch
                    if self.refetch:
                        break
        except RuntimeError:
            if self.stop.signal_number:  # the signal also terminated the workers
                self.stop.synchronize(0.0)
            raise

    def run_epoch(self) -> None:
        runner = self.runner
        runner.call_hook("before_train_epoch")
        runner.model.train()
        start_time = time.monotonic()
        for batch in self._iter_batches():
            if runner.optim_wrapper.should_update():  # not while gradients accumulate
                self._publish_time_progress(*self.stop.synchronize(self.budget.progress))
                if self.finished:
                    self.max_epochs = self.epoch + 1  # stock hooks save at the end of the last epoch
                    break
            pixel_fraction = self.pixel_fraction
            self.run_iter(self._step_in_epoch, batch)
            self.budget.after_step(time.monotonic() - start_time, pixel_fraction)
            start_time = time.monotonic()
        runner.call_hook("after_train_epoch")
        self.epoch += self._step_in_epoch == len(self.dataloader)

    def run_iter(self, idx: int, data_batch: object) -> None:
        seed = int(np.random.default_rng([self.runner.seed, self.iter + 1, get_rank()]).integers(2**63))
        seed_generators(seed % 2**32)
        torch.manual_seed(seed)
        super().run_iter(idx, data_batch)

    def _validate_if_due(self) -> None:
        if self.runner.val_loop is None or self.validated_at == self.iter:
            return
        self.update_val_interval()
        (is_out_of_time,) = self.stop.synchronize(not self.budget.can_validate())
        is_scheduled = not self._step_in_epoch and self.epoch >= self.val_begin and not self.epoch % self.val_interval
        if (is_scheduled and not is_out_of_time) or self.finished or self.iter == 0:
            self._validate()

    def _validate(self) -> None:
        start_time = time.monotonic()
        previous_step = self.validated_at
        self.validated_at = self.iter  # set first, because hooks save when the validation ends
        try:
            self.runner.val_loop.run()
        except Interrupted:
            self.validated_at = previous_step
            restore_training_weights(self.runner)
            raise
        self.budget.after_validation(time.monotonic() - start_time)


class _LoopHook(StatefulHook):
    """Stores the loop's state in checkpoints, and lets a signal stop a validation."""

    name = "loop"

    def __init__(self, loop: TrainLoop) -> None:
        self.loop = loop
        self._is_running = False

    def state_dict(self) -> dict[str, Any]:
        return {"validated_at": self.loop.validated_at, "budget": self.loop.budget.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.loop.validated_at = state["validated_at"]
        self.loop.budget.load_state_dict(state["budget"])

    def before_train(self, runner: Runner) -> None:
        self._is_running = True

    def on_loop_exit(self, runner: Runner) -> None:
        self._is_running = False

    def after_val_iter(self, runner: Runner, *_: object, **__: object) -> None:
        if self._is_running:
            self.loop.stop.synchronize()
