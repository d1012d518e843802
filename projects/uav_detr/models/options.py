"""Helpers for completing and validating a model's config."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from mmdet.registry import MODELS

from ..errors import UserError


def add_defaults(config: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Return `config` with each of `defaults` that it omits or sets to None, if its type has such a parameter."""
    module_type = config.get("type")
    constructor = MODELS.get(module_type) if isinstance(module_type, str) else module_type
    parameters = inspect.signature(constructor).parameters if constructor else {}
    missing = {key: value for key, value in defaults.items() if key in parameters and config.get(key) is None}
    return {**config, **missing}


def check_known_keys(name: str, section: Mapping[str, object] | None, known: Sequence[str]) -> None:
    """Raise `UserError` if the plain dict `section` has a key outside `known`, which would be ignored."""
    if unknown := [key for key in section or {} if key not in known]:
        raise UserError(f"{name}.{unknown[0]} would have no effect on this detector, which takes {', '.join(known)}")


def check_map_count(in_channels: Sequence[int], minimum: int, maximum: int | None = None) -> None:
    """Raise `UserError` unless a neck's `in_channels` describe `minimum` to `maximum` backbone maps."""
    if not minimum <= len(in_channels) <= (maximum or len(in_channels)):
        raise UserError(
            f"model.neck needs {minimum}{'' if maximum else ' or more'} maps from model.backbone, but "
            f"model.neck.in_channels is {format_list(in_channels)}"
        )


def format_list(values: Sequence[object]) -> str:
    """Return `values` in the syntax of --cfg-options."""
    return str(list(values)).replace(" ", "")
