"""Recognition of older checkpoint formats, and their migration to the current one. This module needs no torch.

Format 1 kept a run's state under `training`. Format 2 uses MMEngine's layout, with each hook's state under `hooks`.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from .configs import DATALOADER_KEYS, find_drone_sections, find_loader_sections

FORMAT_VERSION = 2


def detect_format_version(content: dict[str, Any]) -> int:
    """Return the format of a loaded checkpoint, or 0 if another tool wrote it."""
    version = content.get("format_version", 0)
    # The first files of format 2 are labeled 1. Only they have a `recipe` hook in their config.
    if version == 1 and "recipe" in (content.get("resolved_config", {}).get("default_hooks") or {}):
        return 2
    return version


def migrate_checkpoint(content: dict[str, Any], directory: Path) -> None:
    """Convert the `content` of a checkpoint file in `directory` to the current format, in place."""
    if content.get("format_version") == 1 and "hooks" in content:
        _keep_joined_splits(content.get("resolved_config", {}))
    if detect_format_version(content) != 1:
        return
    _migrate_config(content.get("resolved_config", {}), directory)
    if training := content.pop("training", None):
        _migrate_training_state(content, training)
    content["format_version"] = FORMAT_VERSION


def read_format_1_holdout(data_root: Path | str, run_directory: Path) -> dict[str, Any]:
    """Return the `held_out` record of a format 1 run on `data_root`.

    Format 1 listed the images only in the run's `data.json`. Without that file, the dataset reader repeats the split.
    """
    record = {}
    with suppress(OSError, ValueError, LookupError, TypeError):
        notes = json.loads((run_directory / "data.json").read_bytes())
        record = dict(notes[str(Path(data_root))]["validation"])
    return record | {"path": os.path.abspath(data_root), "first_release": True}  # noqa: PTH100  (as the readers do)


def _keep_joined_splits(config: dict[str, Any]) -> None:
    """Let a run resume on the images that it had: version 0.1.0 left identical images in two splits when joining."""
    for dataset in find_loader_sections(config):
        if isinstance(dataset.get("data_root"), list | tuple):
            dataset["held_out"] = {**(dataset.get("held_out") or {}), "keep_copies": True}


def _migrate_config(config: dict[str, Any], directory: Path) -> None:
    for loader in filter(None, map(config.get, DATALOADER_KEYS)):
        for key in ("sampler", "batch_sampler", "collate_fn"):  # format 1 ignored them
            loader.pop(key, None)
        for dataset in find_drone_sections(loader):
            for key in ("paste", "mined", "mine_every"):  # removed mosaic options
                (dataset.get("mosaic") or {}).pop(key, None)
            if dataset.get("data_root") and "held_out" not in dataset:
                dataset["held_out"] = read_format_1_holdout(dataset["data_root"], directory)
    if wrapper := config.get("optim_wrapper"):  # format 1 used this wrapper, whatever `type` was
        wrapper["type"] = "GuardedOptimWrapper"
        wrapper.pop("loss_scale", None)
    if config.get("log_level") == "WARNING":  # the default of format 1; it now depends on the hooks
        del config["log_level"]


def _migrate_training_state(content: dict[str, Any], training: dict[str, Any]) -> None:
    config = content["resolved_config"]
    settings = training["settings"]
    loop = training["loop"]
    image_count = settings["the number of training images"]
    batch_size = settings["the batch size over all processes"]
    step = loop["_iter"]
    steps_per_epoch = -(-image_count // batch_size)
    best_score = loop["best_ap"] if loop["best_ap"] >= 0 else float("-inf")

    content["meta"] |= {"epoch": step // steps_per_epoch, "iter": step, "seed": settings["the seed"]}
    content["optimizer"] = training["optimizer"]["optimizer"] | {"loss_scaler": training["optimizer"]["scaler"]}
    for state in content["optimizer"]["state"].values():
        if "velocity" in state:  # only `MuonAdamW` knows the parameter shapes that unstacking needs
            state["stacked_velocity"] = state.pop("velocity")
    has_schedule = config.get("schedule") and not config.get("param_scheduler")
    content["param_schedulers"] = [{"steps": step}] if has_schedule else training["schedulers"]
    runtime_info = {"scores/latest": content["meta"].get("scores", {}), "time_progress": loop["budget"]["progress"]}
    content["message_hub"] = {"runtime_info": runtime_info}
    content["hooks"] = {
        "loop": {"validated_at": loop["validated_at"], "budget": loop["budget"]},
        "ema": {"raw_weights": training["weights"]},
        "history": {"seconds": loop["budget"]["elapsed"], "best": best_score},
        "skipped_steps": {"skipped": loop["skipped"]},
        "patience": {
            "best_score": best_score,
            "best_epoch": loop["best_epoch"],
            "validated_epoch": loop["validated_at"] // steps_per_epoch,
        },
        "same_run": {
            "classes": tuple(settings["the classes"]),
            "total_batch_size": batch_size,
            "train_size": image_count,
        },
    }
