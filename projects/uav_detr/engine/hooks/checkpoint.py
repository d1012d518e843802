"""Writing a run's `best.pth` and `last.pth`."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import is_main_process, master_only
from mmengine.hooks import CheckpointHook
from mmengine.runner import EpochBasedTrainLoop, Runner

from ...compat import get_load_from, is_resuming, read_checkpoint, write_content
from ...evaluation import Evaluation, get_last_evaluation
from ...utils import atomic_write
from ..checkpoints import create_snapshot, write_weights
from ..runner_state import LATEST_SCORES, filter_scalars, get_primary_metric, is_training
from ..work_dir import BEST_FILE, LAST_FILE, POINTER_FILE, check_no_earlier_run
from .base import StatefulHook

# `last.pth` is written after each epoch, unless that would take more than this fraction of the time.
MAX_SAVE_TIME_FRACTION = 0.05
# It is also written at this interval within an epoch.
SAVE_INTERVAL_SECONDS = 600


@HOOKS.register_module()
class BestAndLastHook(StatefulHook):
    """Writes both files atomically on rank 0. `best.pth` is never written before the first `last.pth`.

    Attributes:
        best_scores: The metrics of `best.pth`; empty before the first validation.
        improved: Whether `best.pth` was written by this invocation, not before a resume.
        best_evaluation: Its evaluation in that case, on rank 0 and with a `DroneMetric`.
    """

    name = "checkpoint"
    replaced_by = (CheckpointHook,)
    priority = "VERY_LOW"

    def __init__(self) -> None:
        self.best_scores: dict[str, Any] = {}
        self.improved = False
        self.best_evaluation: Evaluation | None = None
        self._is_training = False
        self._save_duration = 0.0

    @master_only
    def before_run(self, runner: Runner) -> None:
        if is_training(runner) and not is_resuming(runner) and not self.improved:
            check_no_earlier_run(Path(runner.work_dir))

    def before_train(self, runner: Runner) -> None:
        self._is_training = True
        self.best_path = Path(runner.work_dir, BEST_FILE)
        self.last_path = Path(runner.work_dir, LAST_FILE)
        self._saved_time = time.monotonic()
        self._saved_step = runner.iter
        if is_resuming(runner):
            self._restore_best(runner)

    def _restore_best(self, runner: Runner) -> None:
        """Read the best metrics from `best.pth` itself: after a kill, it may be newer than the resumed state."""
        path = Path(get_load_from(runner) or self.last_path).with_name(BEST_FILE)
        latest_scores = runner.message_hub.get_info(LATEST_SCORES, {})
        if path.is_file() and (best := read_checkpoint(path)).scores:
            self.best_scores = best.scores
            if is_main_process() and not self.best_path.exists():  # the run continues in another directory
                self._save_last(runner)
                write_weights(best.content, self.best_path)
        elif latest_scores.get("step") == runner.iter:  # killed between the first last.pth and best.pth
            self.best_scores = latest_scores
            self._save_best(runner)

    def before_train_epoch(self, runner: Runner) -> None:
        """Save here instead of after the previous epoch, so that the state includes its validation."""
        self._save_last_if_due(runner, self._save_duration / MAX_SAVE_TIME_FRACTION)

    def before_train_iter(self, runner: Runner, *_: object, **__: object) -> None:
        can_resume_mid_epoch = type(runner.train_loop) is not EpochBasedTrainLoop
        if can_resume_mid_epoch and runner.optim_wrapper.should_update():
            self._save_last_if_due(runner, SAVE_INTERVAL_SECONDS)

    def after_val_epoch(self, runner: Runner, metrics: Mapping[str, object] | None = None) -> None:
        is_worse = self.best_scores and get_primary_metric(metrics or {})[1] < get_primary_metric(self.best_scores)[1]
        if not self._is_training or is_worse:  # on a tie, the later weights win
            return
        self.best_scores = runner.message_hub.get_info(LATEST_SCORES) or filter_scalars(metrics)
        self.best_evaluation = get_last_evaluation(runner.val_evaluator)
        self.improved = True
        self._save_best(runner)

    def after_train(self, runner: Runner) -> None:
        self._is_training = False
        self._save_last(runner)

    on_interrupt = after_train

    def _save_last_if_due(self, runner: Runner, interval_seconds: float) -> None:
        if runner.iter > self._saved_step and time.monotonic() - self._saved_time >= interval_seconds:
            self._save_last(runner)

    @master_only
    def _save_best(self, runner: Runner) -> None:
        if not self.last_path.exists():
            self._save_last(runner)
        write_weights(create_snapshot(runner, resumable=False), self.best_path)

    @master_only
    def _save_last(self, runner: Runner) -> None:
        start_time = time.monotonic()
        content = create_snapshot(runner)
        write_content(content, self.last_path)
        if not self.best_scores:  # before the first validation, the latest weights count as the best
            write_weights(content, self.best_path)
        with atomic_write(self.last_path.with_name(POINTER_FILE)) as file:
            file.write(str(self.last_path).encode(errors="surrogateescape"))
        self._saved_time = time.monotonic()
        self._saved_step = runner.iter
        self._save_duration = self._saved_time - start_time
