"""Completing the optimizer that the runner built."""

from mmengine.hooks import Hook
from mmengine.runner import Runner

from ...config import wrap_config_errors
from ..optim.wrapper import GuardedOptimWrapper, attach_to_model
from ..runner_state import get_network, is_fine_tuning, is_training


class OptimizerSetupHook(Hook):
    """Attaches the optimizer of a stock wrapper to the model, and builds the scheduler of the config's `schedule`."""

    def before_run(self, runner: Runner) -> None:
        if not is_training(runner):
            return
        wrapper = runner.optim_wrapper
        if hasattr(wrapper, "optimizer") and not isinstance(wrapper, GuardedOptimWrapper):  # which attaches itself
            attach_to_model(wrapper.optimizer, get_network(runner))
        if not runner.param_schedulers and (schedule := runner.cfg.get("schedule")):
            scheduler = {"type": "ProgressLR", "by_epoch": False, "fine_tunes": is_fine_tuning(runner), **schedule}
            with wrap_config_errors("schedule"):
                runner.param_schedulers = runner.build_param_scheduler([scheduler])
