"""Hooks that depend on the device or the process group."""

import torch
from mmengine.dist import broadcast, master_only
from mmengine.hooks import EMAHook, Hook
from mmengine.runner import Runner

from ...compat import is_resuming
from ...utils import PRECISION_NAMES, describe_device
from ..compilation import compile_step, should_compile
from ..optim.wrapper import get_compute_dtype
from ..runner_state import get_device, get_hooks, get_network, log_info
from .ema import MovingAverageHook


class DeviceInfoHook(Hook):
    """Logs where a run starts: its device and precision, and the step at which it resumes."""

    @master_only
    def before_train(self, runner: Runner) -> None:
        _log_device(runner, "Training", get_compute_dtype(runner.optim_wrapper))
        if is_resuming(runner):
            log_info(runner, f"Resuming after step {runner.iter}, in epoch {runner.epoch + 1}")

    @master_only
    def before_test(self, runner: Runner) -> None:
        _log_device(runner, "Testing", torch.float16 if getattr(runner.test_loop, "fp16", False) else torch.float32)


def _log_device(runner: Runner, task: str, dtype: torch.dtype) -> None:
    ranks = f", in {runner.world_size} processes" if runner.world_size > 1 else ""
    log_info(runner, f"{task} on {describe_device(get_device(runner))} in {PRECISION_NAMES.get(dtype, dtype)}{ranks}")


class CompileHook(Hook):
    """Applies `train_cfg.compile`: True, or "auto" to compile only a run that is long enough."""

    def before_train(self, runner: Runner) -> None:
        train_cfg = runner.cfg.get("train_cfg") or {}
        mode = train_cfg.get("compile", False)
        is_long_run = should_compile(runner.max_iters - runner.iter, train_cfg.get("minutes"))
        if mode is True or (mode == "auto" and is_long_run):
            # Replaying a CUDA graph would overwrite the accumulated gradients.
            accumulates = runner.cfg.optim_wrapper.get("accumulative_counts", 1) > 1
            compile_step(get_network(runner), cuda_graphs=get_device(runner).type == "cuda" and not accumulates)


class BufferSyncHook(Hook):
    """Broadcasts rank 0's batch-norm statistics before a validation, because those are the ones that get saved."""

    def before_val_epoch(self, runner: Runner) -> None:
        if runner.world_size > 1 and not get_hooks(runner, MovingAverageHook):  # which broadcasts its own weights
            for model in (get_network(runner), *(hook.ema_model for hook in get_hooks(runner, EMAHook))):
                for buffer in model.buffers():
                    broadcast(buffer)
