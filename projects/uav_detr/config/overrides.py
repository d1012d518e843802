"""Applying a command's options to a config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict

from ..compat import (
    DATALOADER_KEYS,
    find_fit_transforms,
    find_hooks,
    find_loader_sections,
    find_sections,
    get_type_name,
    iter_dataset_chains,
)
from ..errors import UserError
from ..geometry import ResizeRule, to_height_width
from ..utils import Paths, to_path_list
from .pretrained import skip_distillation, skip_pretrained, use_pretrained

# The top-level keys that MMEngine, MMDetection's scripts or we read. Any other is a local variable of the file.
TOP_LEVEL_KEYS = {
    *DATALOADER_KEYS,
    *("train_cfg", "val_cfg", "test_cfg", "val_evaluator", "test_evaluator", "model", "optim_wrapper"),
    *("param_scheduler", "auto_scale_lr", "default_hooks", "custom_hooks", "data_preprocessor", "load_from", "resume"),
    *("work_dir", "launcher", "env_cfg", "log_processor", "log_level", "visualizer", "default_scope", "randomness"),
    *("experiment_name", "runner_type", "custom_imports", "model_wrapper_cfg", "find_unused_parameters", "sync_bn"),
    *("compile", "activation_checkpointing", "efficient_conv_bn_eval", "tta_model", "tta_pipeline"),
    *("device", "classes", "schedule", "ema", "queries_from_data"),
}
# The strings that some numeric settings accept.
NUMERIC_KEYWORDS = ("auto", "dynamic")


@dataclass(frozen=True)
class Overrides:
    """Changes to a config. None keeps a setting. `options` are MMDetection's dotted `--cfg-options`."""

    data: Paths = None
    format: str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    img_size: int | Sequence[int] | None = None
    minutes: float | None = None
    seed: int | None = None
    device: str | None = None
    precision: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    rename: Mapping[str, str] | None = None
    frame_step: int | None = None
    amp: bool = False
    pretrained: bool | str | Path | None = None

    def apply(self, cfg: Config) -> None:
        if self.data is not None:
            _set_data_root(cfg, self.data)
        self._set_reader_options(cfg)
        self._set_input_size(cfg)
        self._set_precision(cfg)
        if self.epochs is not None and "max_iters" in (cfg.get("train_cfg") or {}):
            raise UserError("--epochs: this config counts iterations; use --cfg-options train_cfg.max_iters=N")
        has_training = cfg.get("train_dataloader") is not None
        settings: dict[str, Any] = {
            "train_cfg.max_epochs": self.epochs,
            "train_cfg.minutes": self.minutes,
            f"{'train' if has_training else 'test'}_dataloader.batch_size": self.batch_size,
            "randomness.seed": self.seed,
            "device": self.device,
        }
        cfg.merge_from_dict({key: value for key, value in settings.items() if value is not None})
        self._set_options(cfg)
        if self.pretrained:
            use_pretrained(cfg, self.pretrained)
        elif self.pretrained is False:
            skip_pretrained(cfg.model)
            skip_distillation(cfg)

    def _set_options(self, cfg: Config) -> None:
        if "model.num_queries" in self.options:
            cfg.queries_from_data = False
        for key, value in self.options.items():
            if isinstance(value, str):
                _check_numeric_option(key, value, cfg)
            try:
                cfg.merge_from_dict({key: value})
            except (TypeError, KeyError, AssertionError) as error:
                raise UserError(f"--cfg-options {key}: does not fit the config: {error}") from error
        for key, value in self.options.items():
            if value is not None and (reason := _explain_unused_key(key, cfg)):
                raise UserError(f"--cfg-options {key}: would have no effect, as {reason}")
        if self.options.get("auto_scale_lr.enable") and "base_batch_size" not in cfg.auto_scale_lr:
            raise UserError("--auto-scale-lr needs auto_scale_lr.base_batch_size in the config")

    def _set_reader_options(self, cfg: Config) -> None:
        options = {"format": self.format, "rename": self.rename and dict(self.rename), "frame_step": self.frame_step}
        datasets = find_loader_sections(cfg)
        for key in filter(options.get, options):
            if not datasets:
                raise UserError(f"--{key.replace('_', '-')}: needs --data, as this config has a stock dataset")
            for dataset in datasets:
                dataset[key] = options[key]

    def _set_input_size(self, cfg: Config) -> None:
        if self.img_size is None:
            return
        rule = ResizeRule(*to_height_width(self.img_size))
        transforms = find_fit_transforms([cfg.get(name) for name in (*DATALOADER_KEYS, "custom_hooks")])
        if not transforms:
            raise UserError("--img-size: sets FitImage, which this config's pipelines do not use; change their scales")
        for transform in transforms:
            transform.update(height=rule.height, width=rule.width)

    def _set_precision(self, cfg: Config) -> None:
        wrapper = cfg.get("optim_wrapper")
        if wrapper is None or (self.precision is None and not self.amp):
            return
        if self.precision is None and get_type_name(wrapper) != "GuardedOptimWrapper":
            wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")  # as MMDetection's --amp does
            return
        for key in ("dtype", "loss_scale"):
            wrapper.pop(key, None)
        wrapper.update(type="GuardedOptimWrapper", precision=self.precision or "auto")


def _check_numeric_option(key: str, value: str, cfg: Config) -> None:
    """Raise `UserError` for a string in place of a number, which would otherwise fail far from its cause."""
    current: object = cfg
    for name in key.split("."):
        if isinstance(current, list | tuple):
            current = {str(index): item for index, item in enumerate(current)}
        current = current.get(name) if isinstance(current, Config | dict) else None
    is_keyword = value in NUMERIC_KEYWORDS or key.endswith(".priority")
    if type(current) in (int, float) and not is_keyword:
        raise UserError(f"--cfg-options {key}={value}: expected a number, as the config has {current}")


def _explain_unused_key(key: str, cfg: Config) -> str | None:
    """Return why the dotted `key` has no effect, or None if it has one."""
    top = key.partition(".")[0]
    imports = (cfg.get("custom_imports") or {}).get("imports") or []
    custom_modules = {*([imports] if isinstance(imports, str) else imports)} - {"uav_detr.register"}
    if top not in TOP_LEVEL_KEYS and not custom_modules:  # a custom module may read any key
        return f"nothing reads {top!r}; a config's variables are substituted when its file is read"
    if top == "schedule" and cfg.get("param_scheduler"):
        return "the config's param_scheduler replaces `schedule`"
    if top == "ema" and find_hooks(cfg, "EMAHook"):
        return "the config's EMAHook replaces `ema`"
    if key == "train_cfg.patience" and find_hooks(cfg, "EarlyStoppingHook"):
        return "the config's EarlyStoppingHook replaces it"
    return None


def _set_data_root(cfg: Config, data: Paths) -> None:
    """Put every dataloader on `data`, under the same wrappers. Of concatenated datasets, only the first is kept."""
    paths = [str(path.absolute()) for path in to_path_list(data)]
    data_root = paths[0] if len(paths) == 1 else paths
    for name in filter(cfg.get, DATALOADER_KEYS):
        stage = name.removesuffix("_dataloader")
        *parents, dataset = (section for section in next(iter_dataset_chains(cfg[name])) if "datasets" not in section)
        if get_type_name(dataset) != "DroneDataset":
            dataset = _to_drone_dataset(dataset, stage)
            if stage != "train":
                _score_with_drone_metric(cfg, stage)
        if dataset.get("data_root") != data_root:  # these keys described the previous dataset
            dataset.update(data_root=data_root, format=None)
            for key in ("rename", "metainfo"):
                dataset.pop(key, None)
        for child, parent in pairwise([dataset, *reversed(parents)]):
            parent.dataset = child


def _to_drone_dataset(stock: ConfigDict, stage: str) -> ConfigDict:
    pipeline = list(stock.get("pipeline", ()))
    if stage == "train" and not find_sections(pipeline, "PaintIgnored"):
        load_count = sum(get_type_name(transform).startswith("Load") for transform in pipeline)
        pipeline.insert(load_count, {"type": "PaintIgnored"})
    return ConfigDict(type="DroneDataset", split="train" if stage == "train" else "val", pipeline=pipeline)


def _score_with_drone_metric(cfg: Config, stage: str) -> None:
    """Replace stock metrics, which would still read the annotation file of the replaced dataset."""
    if find_sections(cfg.get(f"{stage}_evaluator"), "DroneMetric"):
        return
    cfg[f"{stage}_evaluator"] = {"type": "DroneMetric"}
    for hook in find_hooks(cfg, "CheckpointHook", "EarlyStoppingHook"):
        hook.update({key: "AP" for key in ("save_best", "monitor") if hook.get(key)})
