"""Resolving a config: defaults, values that depend on the dataset, and validation."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from mmengine.config import Config, ConfigDict

from ..compat import (
    DATALOADER_KEYS,
    DEFAULT_GREATER_KEYS,
    find_drone_sections,
    find_fit_transforms,
    find_hooks,
    find_leaf_datasets,
    find_metrics,
    find_sections,
    get_type_name,
    set_class_count,
)
from ..errors import UserError
from .loader import read_config
from .overrides import Overrides
from .queries import fit_queries

# As in configs/_base_/default_runtime.py.
DEFAULT_HOOKS = {
    "recipe": "RecipeHook",
    "same_run": "SameRunHook",
    "runtime_info": "DeferredInfoHook",
    "logger": "HistoryHook",
    "checkpoint": "BestAndLastHook",
    "skipped_steps": "SkippedStepsHook",
    "ema": "MovingAverageHook",
    "mosaic": "MosaicHook",
    "early_stopping": "PatienceHook",
}
# The prefixes of DroneMetric's keys for which higher is better.
SCORE_KEYS = ("AP", "AR", "F1", "precision", "recall")


class DatasetStatistics(Protocol):
    """The properties of a config's DroneDatasets that `resolve` needs. `section` is the config of one of them."""

    classes: tuple[str, ...]

    def count_objects(self, section: Mapping[str, Any]) -> list[int]: ...


def load_config(name: str | Path, overrides: Overrides | None = None) -> Config:
    """Return a config, ours or any of MMDetection's, with `overrides` applied."""
    cfg = read_config(name)
    (overrides or Overrides()).apply(cfg)
    return cfg


def uses_drone_runner(cfg: Config) -> bool:
    """Return whether `cfg` inherits our runtime, and so has our hooks and output files instead of MMDetection's."""
    return cfg.get("runner_type") == "DroneRunner"


def resolve(cfg: Config, data: DatasetStatistics | None = None) -> Config:
    """Return a copy of `cfg` with every value that a run uses, as its work directory and checkpoints store it.

    Fills in defaults and the values that depend on `data`, removes keys that a stock module inherited from ours, and
    raises `UserError` for a key that cannot take effect. The function is idempotent.
    """
    cfg = copy.deepcopy(cfg)
    cfg.default_scope = cfg.get("default_scope") or "mmdet"  # pure-Python configs set None
    for name in filter(cfg.get, DATALOADER_KEYS):
        _complete_loader(cfg[name], is_training=name == "train_dataloader")
    for stage in ("val", "test"):
        _complete_metrics(cfg, stage)
    _complete_hooks(cfg)
    _complete_stock_hooks(cfg)
    _check_training(cfg)
    _fit_to_data(cfg, data)
    return cfg


def _complete_loader(loader: ConfigDict, is_training: bool) -> None:
    if loader.get("sampler") is None:
        loader.sampler = {"type": "EpochSampler"} if is_training else {"type": "DefaultSampler", "shuffle": False}
        if is_training:
            loader.setdefault("batch_sampler", ConfigDict(type="FullBatchSampler"))
    for dataset in find_leaf_datasets(loader):
        if get_type_name(dataset) == "DroneDataset" and not is_training:
            dataset["test_mode"] = True
            continue
        if dataset.get("split") in ("train", "val") and get_type_name(dataset) in ("CocoDataset", "VOCDataset"):
            del dataset["split"]
        # DroneDataset skips LoadAnnotations in training, but stock datasets and analyze_results.py need it.
        pipeline = dataset.get("pipeline", [])
        if find_sections(pipeline, "PackSample") and not find_sections(pipeline, "LoadAnnotations"):
            index = 1 if is_training else len(pipeline) - 1
            dataset["pipeline"] = [*pipeline[:index], {"type": "LoadAnnotations", "with_bbox": True}, *pipeline[index:]]


def _complete_metrics(cfg: Config, stage: str) -> None:
    loader = cfg.get(f"{stage}_dataloader")
    for metric in find_sections(cfg.get(f"{stage}_evaluator"), "DroneMetric"):
        metric["collect_device"] = "gpu"  # all_gather_object; "cpu" needs a shared file system
        for dataset in find_drone_sections(loader)[:1]:
            metric["split"] = dataset.get("split", "val")
        for transform in find_fit_transforms(loader)[:1]:
            metric["input_size"] = transform["height"], transform["width"]


def _complete_hooks(cfg: Config) -> None:
    """Add our default hooks. A stock config keeps MMEngine's, and gets only those that its keys require."""
    train_datasets = find_drone_sections(cfg.get("train_dataloader"))
    is_required = {
        "recipe": True,
        "same_run": True,
        "skipped_steps": get_type_name(cfg.get("optim_wrapper")) == "GuardedOptimWrapper",
        "ema": cfg.get("ema"),
        "mosaic": any(dataset.get("mosaic") is not None for dataset in train_datasets),
        "early_stopping": (cfg.get("train_cfg") or {}).get("patience"),
    }
    cfg.default_hooks = cfg.get("default_hooks") or ConfigDict()
    scope = "" if cfg.default_scope == "mmdet" else "mmdet."
    for name, hook_type in DEFAULT_HOOKS.items():
        if name not in cfg.default_hooks and (uses_drone_runner(cfg) or is_required.get(name)):
            cfg.default_hooks[name] = {"type": scope + hook_type}
    for hook in find_hooks(cfg, "BestAndLastHook"):
        if keys := hook.keys() - {"type", "priority", "_scope_"}:
            raise UserError(
                f"default_hooks.checkpoint.{min(keys)}: BestAndLastHook has no settings. "
                "For MMEngine's, set default_hooks.checkpoint.type='CheckpointHook'"
            )


def _complete_stock_hooks(cfg: Config) -> None:
    """Check and complete the metric keys of MMEngine's hooks, which would otherwise fail after the first epoch."""
    metrics = find_metrics(cfg, "val")
    drone_metrics = find_sections(metrics, "DroneMetric")
    for hook in find_hooks(cfg, "CheckpointHook", "EarlyStoppingHook") if drone_metrics else ():
        key = "monitor" if get_type_name(hook) == "EarlyStoppingHook" else "save_best"
        names = [hook[key]] if isinstance(hook.get(key), str) else hook.get(key) or []
        if len(drone_metrics) == len(metrics) and (missing := [name for name in names if "mAP" in name]):
            raise UserError(
                f"{get_type_name(hook)}.{key}={missing[0]!r}: DroneMetric's scores are called AP, AP50, ..."
            )
        if key == "save_best":
            hook.setdefault("greater_keys", [*DEFAULT_GREATER_KEYS, *SCORE_KEYS])
        elif hook.get("rule") is None and hook[key].rpartition("/")[2].startswith(SCORE_KEYS):
            hook["rule"] = "greater"


def _check_training(cfg: Config) -> None:
    loop = cfg.get("train_cfg") or {}
    wrapper = cfg.get("optim_wrapper") or {}
    if loop.get("minutes") is not None and get_type_name(loop) != "TrainLoop":
        raise UserError("--minutes needs train_cfg.type='TrainLoop'")
    if loop.get("minutes") is not None and cfg.get("param_scheduler"):
        raise UserError("--minutes needs the config's `schedule`: a `param_scheduler` counts steps, not time")
    if "precision" in wrapper and get_type_name(wrapper) != "GuardedOptimWrapper":
        precision = wrapper.pop("precision")
        if precision not in ("auto", "fp32"):
            raise UserError(f"optim_wrapper.precision={precision!r}: only GuardedOptimWrapper has this setting")
    seed = (cfg.get("randomness") or {}).get("seed")
    if seed is not None and not 0 <= seed < 2**32:
        raise UserError(f"--seed {seed}: must be from 0 to {2**32 - 1}")


def _fit_to_data(cfg: Config, data: DatasetStatistics | None) -> None:
    loaders = [cfg[name] for name in filter(cfg.get, DATALOADER_KEYS)]
    if data is None or not loaders:
        return
    metainfo = find_leaf_datasets(loaders[0])[0].get("metainfo") if uses_drone_runner(cfg) else None
    if classes := data.classes or (metainfo or {}).get("classes"):
        set_class_count(cfg.model, len(classes))
    if cfg.get("queries_from_data") and cfg.get("train_dataloader"):
        datasets = find_drone_sections(cfg.train_dataloader)
        fit_queries(cfg.model, [count for dataset in datasets for count in data.count_objects(dataset)])
