"""Logging a run to the progress bar, `history.jsonl` and MMEngine's visualization back ends."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import HOOKS
from mmengine.dist import master_only
from mmengine.hooks import LoggerHook
from mmengine.runner import Runner
from torch import Tensor

from ...compat import is_resuming
from ...utils import Progress, atomic_write
from ..history import HISTORY_FILE, read_history_rows
from ..runner_state import filter_scalars, get_primary_metric, log_info
from .base import StatefulHook


@HOOKS.register_module()
class HistoryHook(StatefulHook):
    """Writes a row per validation, and one with the mean losses of every `interval` steps, read in one sync."""

    name = "history"
    replaced_by = (LoggerHook,)
    priority = "BELOW_NORMAL"

    def __init__(self, interval: int = 10) -> None:
        self.interval = interval
        self._start_time = time.monotonic()
        self._earlier_seconds = 0.0
        self._best_score = float("-inf")
        self._pending_losses: list[Tensor] = []
        self._loss_names: list[str] = []
        self._learning_rate = 0.0
        self._loss_note = ""
        self._train_progress: Progress | None = None
        self._eval_progress: Progress | None = None

    @property
    def seconds(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._start_time

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds, "best": self._best_score}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._earlier_seconds = state["seconds"]
        self._best_score = state["best"]

    @master_only
    def before_train(self, runner: Runner) -> None:
        self._start_time = getattr(runner, "started", self._start_time)
        self._train_progress = Progress("Training", runner.max_iters, "step", runner.iter)
        self._first_step = runner.iter
        self._progress_start_time = time.monotonic()
        # Drop damaged rows, and those of the steps that are about to be repeated.
        path = Path(runner.work_dir, HISTORY_FILE)
        rows = read_history_rows(path) if is_resuming(runner) else []
        with atomic_write(path) as file:
            file.writelines(f"{json.dumps(row)}\n".encode() for row in rows if row["step"] <= runner.iter)

    def before_train_iter(self, runner: Runner, *_: object, **__: object) -> None:
        self._learning_rate = max(group["lr"] for group in runner.optim_wrapper.param_groups)

    def after_train_iter(self, runner: Runner, *_: object, outputs: Mapping[str, Tensor], **__: object) -> None:
        if self._train_progress is None:
            return
        if list(outputs) != self._loss_names:  # a stock detector may omit a loss
            self._write_losses(runner, runner.iter)
            self._loss_names = list(outputs)
        self._pending_losses.append(torch.stack([value.detach().float() for value in outputs.values()]))
        if (runner.iter + 1) % self.interval == 0:
            self._write_losses(runner, runner.iter + 1)
        if (budget := getattr(runner.train_loop, "budget", None)) and budget.limit:
            # The progress bar divides the remaining steps by this rate, and so shows the budget's remaining time.
            step = runner.iter + 1
            steps_per_second = (step - self._first_step) / max(time.monotonic() - self._progress_start_time, 1e-3)
            self._train_progress.total = min(runner.max_iters, step + int(budget.remaining * steps_per_second))
        self._train_progress.advance(note=f"epoch {runner.epoch + 1}{self._loss_note}")

    def _write_losses(self, runner: Runner, step: int) -> None:
        if not self._pending_losses:
            return
        rows = torch.stack(self._pending_losses).cpu()
        self._pending_losses = []
        if len(finite := rows[rows.isfinite().all(1)]):
            means = dict(zip(self._loss_names, finite.mean(0).tolist(), strict=True))
            self._write_row(runner, step, "train", {"lr": self._learning_rate} | means)
            self._loss_note = f", loss {means['loss']:.3f}"

    def _write_row(self, runner: Runner, step: int, group: str, values: dict[str, float]) -> None:
        position = {"step": step, "epoch": step / len(runner.train_dataloader), "seconds": self.seconds}
        with Path(runner.work_dir, HISTORY_FILE).open("a") as file:
            print(json.dumps(position | values), file=file)
        runner.visualizer.add_scalars({f"{group}/{key}": value for key, value in values.items()}, step)

    def after_train_epoch(self, runner: Runner) -> None:
        self._write_losses(runner, runner.iter)

    on_interrupt = before_val = after_train_epoch

    @master_only
    def before_val_epoch(self, runner: Runner) -> None:
        self._eval_progress = Progress("Validating", len(runner.val_dataloader), "step")

    @master_only
    def before_test_epoch(self, runner: Runner) -> None:
        self._eval_progress = Progress("Testing", len(runner.test_dataloader), "step")

    def after_val_iter(self, runner: Runner, *_: object, **__: object) -> None:
        if self._eval_progress is not None:
            self._eval_progress.advance()

    after_test_iter = after_val_iter

    def after_val_epoch(self, runner: Runner, metrics: Mapping[str, object] | None = None) -> None:
        if self._eval_progress is not None:
            self._eval_progress.close()
        if self._train_progress is None:
            return
        scores = filter_scalars(metrics)
        name, score = get_primary_metric(scores)
        self._best_score = max(self._best_score, score)
        self._write_row(runner, runner.iter, "val", scores)
        label = f"Epoch {runner.iter / len(runner.train_dataloader):.4g}" if runner.iter else "Starting weights"
        ap50_note = f", AP50 {scores['AP50']:.4f}" if "AP50" in scores else ""
        log_info(runner, f"{label}: {name} {score:.4f}{ap50_note} (best {name} {self._best_score:.4f})")

    def after_test_epoch(self, runner: Runner, metrics: Mapping[str, object] | None = None) -> None:
        if self._eval_progress is not None:
            self._eval_progress.close()
        if getattr(runner, "prints_scores", True):
            log_info(runner, "  ".join(f"{name}: {score:.4f}" for name, score in filter_scalars(metrics).items()))

    def on_loop_exit(self, runner: Runner) -> None:
        for progress in filter(None, (self._eval_progress, self._train_progress)):
            progress.close()
        self._eval_progress = None
        self._train_progress = None

    after_train = on_loop_exit
