"""The hook that keeps the EMA weights, which are the ones that get validated and saved."""

import copy

from mmdet.registry import HOOKS
from mmengine.hooks import EMAHook
from mmengine.runner import Runner
from torch import Tensor

from ...compat import Content, is_resuming
from ...config import wrap_config_errors
from ..ema import ModelEma
from ..runner_state import get_hooks, get_network
from .base import StatefulHook


@HOOKS.register_module()
class MovingAverageHook(StatefulHook):
    """Keeps a `ModelEma` with the config's `ema` settings, which the keywords override."""

    name = "ema"
    replaced_by = (EMAHook,)

    def __init__(self, **settings: float) -> None:
        self.settings = settings
        self.average: ModelEma | None = None
        self._resumed_average: dict[str, Tensor] | None = None

    def before_train(self, runner: Runner) -> None:
        with wrap_config_errors("ema"):
            self.average = ModelEma(get_network(runner), **(runner.cfg.get("ema") or {}) | self.settings)
        if self._resumed_average is not None:
            self.average.load(self._resumed_average)
        self._resumed_average = None

    def after_train_iter(self, runner: Runner, *_: object, **__: object) -> None:
        assert self.average is not None
        self.average.update(runner.iter + 1, getattr(runner.optim_wrapper, "finite", None))

    def before_val_epoch(self, runner: Runner) -> None:
        if self.average is not None:
            self.average.apply_ema()

    def after_val_epoch(self, runner: Runner, metrics: object = None) -> None:
        if self.average is not None:
            self.average.restore_weights()

    before_test_epoch = before_val_epoch
    after_test_epoch = after_val_epoch

    def before_save_checkpoint(self, runner: Runner, checkpoint: Content) -> None:
        """Store the average as `state_dict`, as EMAHook does, so that any tool loads it."""
        if self.average is not None:
            checkpoint.setdefault("hooks", {})[self.name] = {"raw_weights": checkpoint["state_dict"]}
            checkpoint["state_dict"] = copy.copy(checkpoint["state_dict"])  # keeps `_metadata`
            checkpoint["state_dict"].update(self.average.weights)

    def after_load_checkpoint(self, runner: Runner, checkpoint: Content) -> None:
        self.average = None
        if is_resuming(runner) and (state := checkpoint.get("hooks", {}).get(self.name)):
            self._resumed_average = checkpoint["state_dict"]
            checkpoint["state_dict"] = state["raw_weights"]


def restore_training_weights(runner: Runner) -> None:
    """Swap the EMA weights out of the model after an interrupted validation, whichever hook keeps them."""
    for hook in (*get_hooks(runner, MovingAverageHook), *get_hooks(runner, EMAHook)):
        hook.after_val_epoch(runner)
