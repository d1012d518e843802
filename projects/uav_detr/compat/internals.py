"""Public names for the private state of MMEngine's runner, loop and scheduler. No other package accesses it."""

from collections.abc import Iterable
from typing import Any

from mmengine.hooks import CheckpointHook, Hook
from mmengine.optim import _ParamScheduler
from mmengine.runner import EpochBasedTrainLoop, Runner

from .safe_load import use_safe_loaders

# The metric names that CheckpointHook maximizes by default.
DEFAULT_GREATER_KEYS = tuple(CheckpointHook._default_greater_keys)


def is_resuming(runner: Runner) -> bool:
    return runner._resume


def get_load_from(runner: Runner) -> str | None:
    return runner._load_from


def has_seed_per_rank(runner: Runner) -> bool:
    return runner._randomness_cfg.get("diff_rank_seed", False)


def set_hooks(runner: Runner, hooks: Iterable[Hook]) -> None:
    """Replace the hook list. A `call_hook` in progress finishes on the previous list."""
    runner._hooks = list(hooks)


def _expose_attribute(name: str) -> Any:
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))


class BaseRunner(Runner):
    """A `Runner` that reads the files of an `init_cfg` safely. Loop attributes hold the config until first use."""

    resuming = _expose_attribute("_resume")
    load_from = _expose_attribute("_load_from")
    has_loaded = _expose_attribute("_has_loaded")
    lazy_train_loop = _expose_attribute("_train_loop")
    lazy_val_loop = _expose_attribute("_val_loop")

    @property
    def logs_environment(self) -> bool:
        return True

    def get_dataloader_config(self, stage: str) -> Any:
        """Return the constructor's `train_dataloader`, `val_dataloader` or `test_dataloader`."""
        return getattr(self, f"_{stage}_dataloader")

    def _log_env(self, env_cfg: dict[str, Any]) -> None:
        if self.logs_environment:
            super()._log_env(env_cfg)

    def _init_model_weights(self) -> None:
        with use_safe_loaders():
            super()._init_model_weights()


class BaseEpochLoop(EpochBasedTrainLoop):
    """An `EpochBasedTrainLoop` whose `epoch` and `max_epochs` are writable."""

    epoch: int = _expose_attribute("_epoch")
    max_epochs: int = _expose_attribute("_max_epochs")

    def update_val_interval(self) -> None:
        """Apply `dynamic_intervals`."""
        self._decide_current_val_interval()


class BaseStepScheduler(_ParamScheduler):
    """A scheduler whose only state is its step, so that a resumed run may change `end`."""

    global_step: int = _expose_attribute("_global_step")

    def state_dict(self) -> dict[str, int]:
        return {"steps": self.global_step}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self.global_step = state_dict["steps"] - 1
        self.optimizer._global_step = self.global_step  # else MMEngine warns of a step before the optimizer's first
        self.step()
