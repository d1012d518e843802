"""Converting a run's state to checkpoint content in MMEngine's layout, and back."""

import copy
from collections import Counter, OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.runner import Runner

from ..compat import (
    Checkpoint,
    Content,
    build_content,
    find_drone_sections,
    find_loader_sections,
    read_checkpoint,
    redact_config,
    to_plain_data,
    write_content,
)
from ..datasets import anonymize_holdout, find_drone_datasets
from ..errors import UserError
from .runner_state import LATEST_SCORES, get_classes, get_network

_UNSTORABLE = object()


def create_snapshot(runner: Runner, meta: Mapping[str, Any] | None = None, resumable: bool = True) -> Content:
    """Return what `Runner.save_checkpoint` would write, with the config as data and the state of the hooks."""
    dataset_meta = getattr(runner.train_dataloader.dataset, "metainfo", None)
    if not isinstance(dataset_meta, dict):
        dataset_meta = {"classes": get_classes(runner.train_dataloader)}
    default_meta = {
        "epoch": runner.epoch,
        "iter": runner.iter,
        "seed": runner.seed,
        "dataset_meta": dataset_meta,
        "scores": runner.message_hub.get_info(LATEST_SCORES, {}),
    }
    content = build_content(get_network(runner).state_dict(), _get_run_config(runner), default_meta | dict(meta or {}))
    content["message_hub"] = _build_hub_state(runner.message_hub.runtime_info)
    if resumable:
        content["optimizer"] = runner.optim_wrapper.state_dict()
        content["param_schedulers"] = _get_scheduler_states(runner.param_schedulers or [])
    runner.call_hook("before_save_checkpoint", checkpoint=content)
    return to_storable(content)


def write_weights(content: Content, path: Path) -> None:
    """Write the part of `content` that inference needs, without the paths and file names of this machine."""
    config, file_id = redact_config(content["resolved_config"], path.parent, anonymize_holdout)
    write_content(build_content(content["state_dict"], config, content["meta"] | {"private_values": file_id}), path)


def _get_run_config(runner: Runner) -> dict[str, Any]:
    """Return the config with the run's random choices: its seed, and the images held out for validation."""
    config = to_plain_data(runner.cfg.to_dict())
    config["randomness"] = {**config.get("randomness", {}), "seed": runner.seed}
    sections = find_drone_sections(config.get("train_dataloader"))
    datasets = find_drone_datasets(runner.train_dataloader.dataset)
    held_out_by_root = {
        repr(section.get("data_root")): dataset.held_out for section, dataset in zip(sections, datasets, strict=False)
    }
    for section in find_loader_sections(config):
        section["held_out"] = held_out_by_root.get(repr(section.get("data_root"))) or section.get("held_out")
    return config


def _get_scheduler_states(schedulers: list[Any] | dict[str, Any]) -> list[Any] | dict[str, Any]:
    if isinstance(schedulers, dict):  # one list per optimizer
        return {name: _get_scheduler_states(group) for name, group in schedulers.items()}
    return [scheduler.state_dict() for scheduler in schedulers]


def _build_hub_state(runtime_info: Mapping[str, object]) -> dict[str, Any]:
    """Return a `MessageHub` state without its log buffers, which are objects and only smooth the log."""
    stored_info = to_storable(dict(runtime_info))
    return {"log_scalars": {}, "runtime_info": stored_info, "resumed_keys": dict.fromkeys(stored_info, True)}


def to_storable(value: Any) -> Any:
    """Return `value` on the CPU, without the objects that `torch.load(weights_only=True)` rejects."""
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        # A state dict has a `_metadata` attribute, and MultiStepLR keeps its milestones in a Counter.
        result: Any = copy.copy(value) if type(value) in (OrderedDict, Counter) else {}
        for key, item in value.items():
            result[key] = to_storable(item)
            if result[key] is _UNSTORABLE:
                del result[key]
        return result
    if isinstance(value, list | tuple):
        items = [None if item is _UNSTORABLE else item for item in map(to_storable, value)]
        return items if isinstance(value, list) else tuple(items)
    return value if value is None or type(value) in (bool, int, float, str) else _UNSTORABLE


def read_resumable(path: str | Path) -> Checkpoint:
    """Return a checkpoint that has training state, or raise `UserError`."""
    if not Path(path).is_file():
        raise UserError(f"{path}: does not exist, so there is nothing to resume")
    checkpoint = read_checkpoint(path)
    if "optimizer" not in checkpoint.content:
        raise UserError(f"{path}: holds weights only. Resume from last.pth, or fine-tune this with --load-from")
    return checkpoint


def get_resumable_content(checkpoint: Checkpoint) -> Content:
    """Return the content for `Runner.resume`, without a `meta["config"]`, which it would execute."""
    content = to_storable(checkpoint.content)
    content["meta"].pop("config", None)
    content["message_hub"] = _build_hub_state(content.get("message_hub", {}).get("runtime_info", {}))
    return content
