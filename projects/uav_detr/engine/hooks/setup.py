"""Completing a run's hook list, under any runner."""

from mmdet.registry import HOOKS
from mmengine.hooks import Hook, IterTimerHook, LoggerHook
from mmengine.runner import Runner

from ...compat import set_hooks
from ..runner_state import get_hooks
from .base import StatefulHook
from .dataset_fit import DatasetFitHook
from .device import BufferSyncHook, CompileHook, DeviceInfoHook
from .hard_examples import HardExampleHook
from .logger import HistoryHook
from .optimizer import OptimizerSetupHook
from .validation import FineTuningMetricHook, ScoresHook

# Every run has these. They read the config's top-level keys and have no settings, so no config lists them.
BUILTIN_HOOKS = (
    DatasetFitHook,
    OptimizerSetupHook,
    DeviceInfoHook,
    CompileHook,
    BufferSyncHook,
    HardExampleHook,
    FineTuningMetricHook,
    ScoresHook,
)


@HOOKS.register_module()
class RecipeHook(Hook):
    """Adds the `BUILTIN_HOOKS`, and removes each hook of ours that a stock hook replaces."""

    priority = "HIGHEST"

    def before_run(self, runner: Runner) -> None:
        redundant = _find_redundant_hooks(runner)
        set_hooks(runner, [hook for hook in runner.hooks if hook not in redundant])
        for hook_class in BUILTIN_HOOKS:
            if not get_hooks(runner, hook_class):
                hook = hook_class()
                runner.register_hook(hook, self.priority)
                hook.before_run(runner)  # the runner is still iterating over the previous list


def _find_redundant_hooks(runner: Runner) -> list[Hook]:
    redundant: list[Hook] = [
        hook
        for hook in get_hooks(runner, StatefulHook)
        if any(isinstance(other, hook.replaced_by) for other in runner.hooks)
    ]
    is_timer_configured = "timer" in (runner.cfg.get("default_hooks") or {})
    if get_hooks(runner, HistoryHook) and not get_hooks(runner, LoggerHook) and not is_timer_configured:
        redundant += get_hooks(runner, IterTimerHook)  # only LoggerHook reads it, and its cost grows with the run
    return redundant
