"""Checking that a resumed run has the same data and training settings."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmdet.registry import HOOKS
from mmengine.config import Config
from mmengine.runner import Runner
from torch.utils.data import DataLoader

from ...compat import Content, find_hooks, find_leaf_datasets, get_load_from, is_resuming, iter_sections, to_plain_data
from ...config.resolve import resolve
from ...datasets import compute_records_digest, find_drone_datasets
from ...errors import UserError
from ..runner_state import get_classes, is_training
from .base import StatefulHook

# The config sections that determine the weights.
RECIPE_KEYS = ("model", "optim_wrapper", "param_scheduler", "schedule", "ema", "auto_scale_lr")
LOADER_KEYS = ("dataset", "sampler", "batch_sampler")
# These dataset keys may change, because the digest verifies the resulting images and labels.
SOURCE_KEYS = ("data_root", "ann_file", "data_prefix", "backend_args", "format", "rename", "held_out", "frame_step")
IGNORED_KEYS = ("_scope_", "precision", "cache_bytes")
DESCRIPTIONS = {
    "classes": "the classes",
    "total_batch_size": "the batch size over all processes",
    "train_size": "the number of training images",
    "train_digest": "the training images or their labels",
    "val_digest": "the validation images or their labels",
}


@HOOKS.register_module()
class SameRunHook(StatefulHook):
    """Stores a digest of the data. On resuming, compares that and the stored config with those of this invocation."""

    name = "same_run"
    priority = "VERY_HIGH"

    def __init__(self) -> None:
        self.fingerprint: dict[str, Any] = {}

    def state_dict(self) -> dict[str, Any]:
        return self.fingerprint

    def before_run(self, runner: Runner) -> None:
        if not is_training(runner) or self.fingerprint:
            return
        loader = runner.train_dataloader
        batch_size = getattr(loader.batch_sampler, "batch_size", None)
        self.fingerprint = {
            "classes": get_classes(loader),
            "total_batch_size": batch_size * runner.world_size if isinstance(batch_size, int) else None,
            "train_size": len(loader.dataset),
            "train_digest": _compute_digest(loader),
            "val_digest": None if runner.val_loop is None else _compute_digest(runner.val_dataloader),
        }

    def after_load_checkpoint(self, runner: Runner, checkpoint: Content) -> None:
        if not is_resuming(runner) or not self.fingerprint:
            return
        stored = checkpoint.get("hooks", {}).get(self.name, {})
        changed = [
            text
            for key, text in DESCRIPTIONS.items()
            if stored.get(key, self.fingerprint[key]) != self.fingerprint[key]
        ]
        if config := checkpoint.get("resolved_config"):
            changed += _iter_differences(_extract_recipe(Config(config)), _extract_recipe(runner.cfg))
        if (runner.cfg.get("randomness") or {}).get("seed") not in (None, checkpoint["meta"].get("seed")):
            changed.append("the seed")
        if changed:
            source = get_load_from(runner) or runner.work_dir
            raise UserError(
                f"{source}: cannot resume with a change to {' and '.join(changed[:6])}. "
                "Undo that, or start a new run from these weights with --load-from"
            )


def _compute_digest(loader: DataLoader) -> str:
    """Return a digest of the labels and of the images' names and file sizes, but not of their directories."""
    dataset: Any = loader.dataset
    if drone_datasets := list(find_drone_datasets(dataset)):
        return compute_records_digest(record for part in drone_datasets for record in part.records)
    digest = hashlib.sha256()
    for info in map(dataset.get_data_info, range(len(dataset))) if hasattr(dataset, "get_data_info") else ():
        path = Path(info.get("img_path") or "")
        objects = [(to_plain_data(item.get("bbox")), item.get("bbox_label")) for item in info.get("instances", ())]
        digest.update(ascii((path.name, path.stat().st_size if path.is_file() else None)).encode())
        digest.update(repr(objects).encode())
    return digest.hexdigest()


def _extract_recipe(cfg: Config) -> dict[str, Any]:
    config = to_plain_data(resolve(cfg).to_dict())
    loader = config.get("train_dataloader") or {}
    recipe = {key: config.get(key) for key in RECIPE_KEYS}
    recipe |= {f"train_dataloader.{key}": loader.get(key) for key in LOADER_KEYS}
    recipe["EMAHook"] = find_hooks(config, "EMAHook")
    for dataset in find_leaf_datasets(loader):
        for key in SOURCE_KEYS:
            dataset.pop(key, None)
    for section in iter_sections(recipe):
        for key in IGNORED_KEYS:
            section.pop(key, None)
    return recipe


def _iter_differences(old: object, new: object, name: str = "") -> Iterator[str]:
    """Yield the dotted names of the settings that differ."""
    if isinstance(old, list | tuple) and isinstance(new, list | tuple) and len(old) == len(new):
        old = dict(enumerate(old))
        new = dict(enumerate(new))
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in {**old, **new}:
            yield from _iter_differences(old.get(key), new.get(key), f"{name}.{key}" if name else key)
    elif old != new:
        yield name
