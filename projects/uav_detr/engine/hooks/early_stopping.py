"""Early stopping."""

from collections.abc import Mapping

from mmdet.registry import HOOKS
from mmengine.hooks import EarlyStoppingHook
from mmengine.runner import Runner

from ..runner_state import get_primary_metric, has_validation_objects, log_info
from .base import StatefulHook


@HOOKS.register_module()
class PatienceHook(StatefulHook):
    """Stops a run whose AP has not improved for `patience` epochs, which defaults to `train_cfg.patience`."""

    name = "patience"
    replaced_by = (EarlyStoppingHook,)
    state_attributes = ("best_score", "best_epoch", "validated_epoch")

    def __init__(self, patience: int | None = None) -> None:
        self.patience = patience
        self.best_score = float("-inf")
        self.best_epoch = 0
        self.validated_epoch = 0
        self._epoch_limit: int | None = None

    def before_train(self, runner: Runner) -> None:
        if has_validation_objects(runner):
            self._epoch_limit = self.patience or (runner.cfg.get("train_cfg") or {}).get("patience")
        self._stop_on_plateau(runner)

    def after_val_epoch(self, runner: Runner, metrics: Mapping[str, object] | None = None) -> None:
        if self._epoch_limit is None:
            return
        self.validated_epoch = runner.iter // len(runner.train_dataloader)
        if (score := get_primary_metric(metrics or {})[1]) > self.best_score:
            self.best_score = score
            self.best_epoch = self.validated_epoch
        self._stop_on_plateau(runner)

    def after_train(self, runner: Runner) -> None:
        self._epoch_limit = None

    def _stop_on_plateau(self, runner: Runner) -> None:
        if self._epoch_limit is not None and self.validated_epoch - self.best_epoch >= self._epoch_limit:
            log_info(runner, f"Stopping early: AP has not improved since epoch {self.best_epoch}")
            runner.train_loop.stop_training = True
