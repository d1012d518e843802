"""Building models from configs and checkpoints, and loading weights into them."""

import copy
import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from mmengine.registry import DefaultScope
from torch import Tensor, nn

from ..compat import CHECKPOINT_SUFFIXES, Checkpoint, iter_sections, read_checkpoint, set_class_count, to_plain_data
from ..config import load_config, register_parts, sanitize_model_config, wrap_config_errors
from ..errors import UserError
from .transformers_weights import read_transformers

log = logging.getLogger(__name__)
HUB_NAME = re.compile(r"\w[\w-]*/[\w.-]+")
# Stock heads, and the subclasses in heads/patched.py that replace them.
PATCHED_HEADS = {name: f"Mended{name}" for name in ("SSDHead", "GridHead", "GridRoIHead")}
# A partial load fails if it covers less than this fraction of the model's weights.
MIN_LOADED_FRACTION = 0.1


def read_weights(source: str | Path) -> Checkpoint:
    """Read a checkpoint by path or URL, or a `transformers` RT-DETR by directory or hub name."""
    path = Path(source)
    is_hub_name = not path.exists() and HUB_NAME.fullmatch(str(source)) and path.suffix not in CHECKPOINT_SUFFIXES
    return read_transformers(str(source)) if path.is_dir() or is_hub_name else read_checkpoint(source)


def attach_config(checkpoint: Checkpoint, config: str | Path) -> Checkpoint:
    """Execute a config file to register its `custom_imports`, and return `checkpoint` with a config.

    A checkpoint keeps its stored config, because options may have changed the model in training. One from another tool
    gets the config of the file.
    """
    cfg = load_config(config)
    if "model" in checkpoint.config:
        return checkpoint
    file_config = to_plain_data(cfg.to_dict())
    if checkpoint.classes:
        set_class_count(file_config.get("model", {}), len(checkpoint.classes))
    return replace(checkpoint, config=file_config)


def build_model(config: dict[str, Any]) -> nn.Module:
    """Build a trusted `model` config."""
    register_parts()
    config = ConfigDict(copy.deepcopy(config))
    for section in iter_sections(config):
        if patched_type := PATCHED_HEADS.get(str(section.get("type")).removeprefix("mmdet.")):
            section["type"] = patched_type
    with DefaultScope.overwrite_default_scope("mmdet"), wrap_config_errors("model"):
        if type(queries := config.get("num_queries", 1)) is not int or queries < 1:  # no constructor checks it
            raise ValueError(f"num_queries must be a positive integer, got {queries!r}")
        return MODELS.build(config)


def load_model(checkpoint: Checkpoint) -> nn.Module:
    """Return the checkpoint's model with its weights, in eval mode."""
    if "model" not in checkpoint.config:
        raise UserError(f"{checkpoint.source}: not written by uav-detr, so it needs its config file (--config FILE)")
    config = sanitize_model_config(checkpoint.config["model"], checkpoint.source)
    try:
        model = build_model(config)
    except Exception as error:  # a constructor can raise almost any exception for damaged arguments
        raise UserError(f"{checkpoint.source}: its config describes no model that can be built: {error}") from error
    load_strict(model, checkpoint)
    return model.eval()


def _summarize_modules(names: Iterable[str]) -> str:
    modules = sorted({".".join(name.split(".")[:-1][:3]) for name in names})
    return ", ".join(modules[:8]) + (f" and {len(modules) - 8} more" if len(modules) > 8 else "")


def _find_missing_weights(model: nn.Module, weights: Mapping[str, Tensor]) -> set[str]:
    """Return the keys of the model's state that `weights` lacks or has with another shape."""
    return {
        name
        for name, value in model.state_dict().items()
        if (name not in weights or weights[name].shape != value.shape) and not name.endswith("num_batches_tracked")
    }


def load_strict(model: nn.Module, checkpoint: Checkpoint) -> None:
    """Load every weight, or raise `UserError`."""
    unused = checkpoint.state_dict.keys() - model.state_dict().keys()
    if mismatched := _find_missing_weights(model, checkpoint.state_dict) | unused:
        raise UserError(
            f"{checkpoint.source}: its weights are not this model's; they differ in {_summarize_modules(mismatched)}"
        )
    model.load_state_dict(model.state_dict() | checkpoint.state_dict)


def load_submodule(part: nn.Module, checkpoint: Checkpoint, prefix: str | None = None) -> None:
    """Load the matching weights whose names start with `prefix` into a backbone, a neck or a whole model."""
    key_prefix = f"{prefix.rstrip('.')}." if prefix else ""
    weights = {
        name.removeprefix(key_prefix): x for name, x in checkpoint.state_dict.items() if name.startswith(key_prefix)
    }
    top_level_names = sorted({name.partition(".")[0] for name in checkpoint.state_dict})
    error_message = (
        f"has no weights for a {type(part).__name__} under the prefix {prefix!r}. "
        f"Its names start with {', '.join(top_level_names[:8])}"
    )
    load_partial(part, weights, checkpoint.source, error_message)


def load_partial(model: nn.Module, weights: Mapping[str, Tensor], source: str, error_message: str) -> None:
    """Load the weights that match by name and shape, and log the rest. Raise `error_message` if too few match."""
    state = model.state_dict()
    missing = _find_missing_weights(model, weights)
    matching = {name: weights[name] for name in state.keys() & weights.keys() - missing}
    fraction = sum(x.numel() for x in matching.values()) / sum(x.numel() for x in state.values())
    if fraction < MIN_LOADED_FRACTION:
        raise UserError(f"{source}: {error_message}")
    model.load_state_dict(state | matching)
    reinitialized = _summarize_modules(missing) or "none"
    log.info("Loaded %.1f%% of the weights from %s; reinitialized: %s", 100 * fraction, source, reinitialized)
    if unused := weights.keys() - state.keys():
        log.warning("The model does not use these weights of %s: %s", source, _summarize_modules(unused))
