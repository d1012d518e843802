"""Updating the message hub with a run's position and losses."""

from mmdet.registry import HOOKS
from mmengine.hooks import LoggerHook, RuntimeInfoHook
from mmengine.runner import Runner

from ..runner_state import get_hooks


@HOOKS.register_module()
class DeferredInfoHook(RuntimeInfoHook):
    """RuntimeInfoHook syncs with the device for each loss of each step. This does so only if a LoggerHook exists."""

    def before_run(self, runner: Runner) -> None:
        self.last_loop_stage = None
        self._has_logger = bool(get_hooks(runner, LoggerHook))

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: object = None) -> None:
        if self._has_logger:
            super().before_train_iter(runner, batch_idx, data_batch)
        runner.message_hub.update_info("iter", runner.iter)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: object = None, outputs: object = None
    ) -> None:
        if self._has_logger:
            super().after_train_iter(runner, batch_idx, data_batch, outputs)
