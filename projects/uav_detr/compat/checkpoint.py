"""The checkpoint format: tensors and plain data, written atomically and read without executing code."""

import io
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec
import torch
from torch import Tensor

from ..errors import UserError
from ..geometry import ResizeRule
from ..utils import atomic_write
from ..weights import resolve_weights_path
from .configs import get_held_out, get_resize_rule, to_plain_data
from .migration import FORMAT_VERSION, migrate_checkpoint
from .private_values import restore_config
from .safe_load import download_file, is_url, load_safely

# A checkpoint in MMEngine's layout: `state_dict`, `meta`, `optimizer` and so on.
Content = dict[str, Any]
CHECKPOINT_SUFFIXES = (".pth", ".pt")


@dataclass(frozen=True)
class Checkpoint:
    """A model's weights and what inference needs. A stock MMDetection file has no `config`.

    Attributes:
        state_dict: The weights for inference: the EMA, if training kept one.
        scores: The metrics of the latest validation, with `step` and `threshold`. Empty without validation.
        content: The whole file in the current format, training state included. `write_checkpoint` ignores it.
    """

    state_dict: dict[str, Tensor]
    classes: tuple[str, ...] = ()
    config: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, Any] = field(default_factory=dict)
    source: str = "checkpoint"
    content: Content = field(default_factory=dict, repr=False)

    @property
    def resize(self) -> ResizeRule:
        try:
            return get_resize_rule(self.config)
        except (UserError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{self.source}: its config gives no usable input size ({error})") from error

    @property
    def threshold(self) -> float | None:
        return self.scores.get("threshold")


def build_content(state_dict: Mapping[str, Tensor], config: Mapping[str, Any], meta: Mapping[str, Any]) -> Content:
    """Return the keys that every checkpoint of ours has."""
    config = to_plain_data(config)
    weights: Any = OrderedDict(state_dict)
    weights._metadata = OrderedDict(getattr(state_dict, "_metadata", {}))
    if config.get("queries_from_data") and "num_queries" in config["model"]:
        # MMDetection's loaders pass this to the detector, whose config file does not have the fitted number.
        weights._metadata[""] = {"num_queries": config["model"]["num_queries"]}
    # DetInferencer executes `cfg`. We never do.
    assignments = [f"{key} = {value!r}" for key, value in config.items() if key.isidentifier()]
    config_source = "\n".join(["inf = float('inf')", *assignments])
    return {
        "format_version": FORMAT_VERSION,
        "state_dict": weights,
        "resolved_config": config,
        "meta": {**meta, "cfg": config_source},
    }


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    meta = {"dataset_meta": {"classes": tuple(checkpoint.classes)}, "scores": to_plain_data(checkpoint.scores)}
    write_content(build_content(checkpoint.state_dict, checkpoint.config, meta), path)


def write_content(content: Content, path: Path) -> None:
    """Save `content` atomically."""
    buffer = io.BytesIO()  # on a full disk, torch.save reports a stream position instead of the OSError
    torch.save(content, buffer)
    try:
        with atomic_write(path) as file:
            file.write(buffer.getbuffer())
    except OSError as error:
        raise UserError(f"{path}: cannot be written ({error.strerror}); earlier checkpoints are intact") from error


class _DatasetMeta(msgspec.Struct):
    classes: list[str] | str | None = None


class _StoredScores(msgspec.Struct):
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None


class _Meta(msgspec.Struct):
    dataset_meta: _DatasetMeta | None = None
    CLASSES: list[str] | str | None = None  # MMDetection 2's key
    scores: _StoredScores | None = None
    private_values: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]+$")] | None = None


class _Schema(msgspec.Struct):
    """The types of the keys that are read besides the weights."""

    format_version: int = 0
    meta: _Meta | None = None
    resolved_config: dict[str, Any] = {}
    training: dict[str, Any] = {}


def read_checkpoint(source: Path | str) -> Checkpoint:
    """Read a checkpoint of any release, a stock MMDetection one or a bare state dict, by path, name or URL."""
    path = download_file(str(source)) if is_url(source) else resolve_weights_path(source)
    if not path.is_file():
        raise UserError(f"{path}: no such checkpoint file")
    content = load_safely(path)
    weights = content.get("state_dict", content) if isinstance(content, dict) else None
    if not isinstance(weights, dict) or not (tensors := _filter_tensors(weights)):
        raise UserError(f"{path}: holds no weights in MMDetection's format")
    if isinstance(version := content.get("format_version"), int) and version > FORMAT_VERSION:
        raise UserError(f"{path}: written in format {version} by a later uav-detr; upgrade to read it")
    try:
        schema = msgspec.convert({key: content[key] for key in _Schema.__struct_fields__ if key in content}, _Schema)
        meta = schema.meta or _Meta()
        migrate_checkpoint(content, path.parent)
        if meta.private_values:
            restore_config(content["resolved_config"], path.resolve().parent, meta.private_values)
    except (msgspec.ValidationError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{path}: damaged, or not a checkpoint of MMDetection: {error}") from error
    classes = (meta.dataset_meta or _DatasetMeta()).classes or meta.CLASSES or ()
    return Checkpoint(
        state_dict=tensors,
        classes=(classes,) if isinstance(classes, str) else tuple(classes),  # from a config's `classes = ("drone")`
        config=content.get("resolved_config", {}),
        scores=content["meta"]["scores"] if meta.scores else {},
        source=str(path),
        content=content,
    )


def read_held_out(source: str | Path | None) -> dict[str, Any] | None:
    """Return the `held_out` record of the checkpoint file `source`, or None if it has none or is not a file."""
    return get_held_out(read_checkpoint(source).config) if source and Path(source).is_file() else None


def _filter_tensors(weights: dict[Any, Any]) -> dict[str, Tensor]:
    return {
        name.removeprefix("module."): value
        for name, value in weights.items()
        if isinstance(name, str) and isinstance(value, Tensor)
    }
