"""Accessors for the state of a runner, which may be MMEngine's own, with any loop."""

import logging
import re
from collections.abc import Mapping
from typing import TypeVar

import torch
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.optim import BaseOptimWrapper
from mmengine.runner import Runner
from torch import nn
from torch.utils.data import DataLoader

from ..compat import get_load_from, is_resuming
from ..datasets import find_drone_datasets
from .optim.lr_scheduler import TIME_PROGRESS

log = logging.getLogger(__name__)
HookType = TypeVar("HookType", bound=Hook)
# Keys of the message hub's runtime info, which checkpoints store.
STARTING_SCORES = "scores/starting"
LATEST_SCORES = "scores/latest"
STARTING_THRESHOLD = "scores/starting_threshold"
ALERTING_CLASSES = "fine_tuning/alerting_classes"
NEW_CLASS_ROWS = "fine_tuning/new_class_rows"
# The metric that ranks weights is the first to match one of these: DroneMetric's, CocoMetric's, VOCMetric's, any.
PRIMARY_METRIC_PATTERNS = (r"(.*/)?AP", r".*bbox_mAP", r".*mAP", r".*")


def get_network(runner: Runner) -> nn.Module:
    """Return the model without its distributed wrapper."""
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def get_device(runner: Runner) -> torch.device:
    return next(runner.model.parameters()).device


def is_training(runner: Runner) -> bool:
    """Return whether `Runner.train` was called. Valid from `before_run` on, when it has built the optimizer."""
    return isinstance(runner.optim_wrapper, BaseOptimWrapper)


def is_fine_tuning(runner: Runner) -> bool:
    return get_load_from(runner) is not None and not is_resuming(runner)


def get_progress(runner: Runner, step_count: int) -> float:
    """Return the completed fraction of the run after `step_count` steps, by steps or by time, whichever is larger."""
    return max(step_count / runner.max_iters, runner.message_hub.get_info(TIME_PROGRESS, 0.0))


def get_hooks(runner: Runner, hook_class: type[HookType]) -> list[HookType]:
    return [hook for hook in runner.hooks if isinstance(hook, hook_class)]


def get_classes(loader: DataLoader) -> tuple[str, ...]:
    metainfo = getattr(loader.dataset, "metainfo", {})
    metainfo = metainfo[0] if isinstance(metainfo, list) else metainfo  # a ConcatDataset whose parts differ
    classes = metainfo.get("classes") or ()
    return (classes,) if isinstance(classes, str) else tuple(classes)


def has_validation_objects(runner: Runner) -> bool:
    """Return False without validation, and if its split is known to have no objects."""
    if runner.val_loop is None:
        return False
    datasets = list(find_drone_datasets(runner.val_dataloader.dataset))
    return not datasets or any(len(record.boxes) for dataset in datasets for record in dataset.records)


def filter_scalars(metrics: Mapping[str, object] | None) -> dict[str, float]:
    """Return the scalars among a validation's results."""
    scalars = {key: value for key, value in (metrics or {}).items() if getattr(value, "ndim", 0) == 0}
    return {key: float(value) for key, value in scalars.items() if hasattr(value, "__float__")}


def get_primary_metric(scores: Mapping[str, object]) -> tuple[str, float]:
    """Return the name and value of the metric that ranks weights. CocoMetric has none without detections."""
    scalars = filter_scalars(scores)
    names = (
        name
        for pattern in PRIMARY_METRIC_PATTERNS
        for name in scalars
        if re.fullmatch(pattern, name) and name != "step"
    )
    name = next(names, "AP")
    return name, scalars.get(name, 0.0)


def log_info(runner: Runner, message: str) -> None:
    """Log to our logger or, if that is disabled, to MMEngine's."""
    (log if log.isEnabledFor(logging.INFO) else runner.logger).info(message)
