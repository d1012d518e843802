"""Keeping a user's paths and file names out of the checkpoints that get published.

Those config values go to a hidden file beside the checkpoint, which is named after its content. So a checkpoint in its
work directory still finds its dataset, and a copy of it reveals nothing.
"""

import copy
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from ..utils import atomic_write

# These are private even without an absolute path: a URL or a logging back end may hold a token.
PRIVATE_KEYS = ("held_out", "load_from", "work_dir", "vis_backends")
KeyPath = tuple[str | int, ...]


def redact_config(
    config: dict[str, Any], directory: Path, anonymize_holdout: Callable[[Any], Any]
) -> tuple[dict[str, Any], str]:
    """Write the private values of `config` to `directory`. Return a copy without them, and the ID of their file."""
    config = copy.deepcopy(config)
    content = json.dumps(remove_private_values(config, anonymize_holdout)).encode()
    file_id = hashlib.sha256(content).hexdigest()[:16]
    if not (path := _get_path(directory, file_id)).exists():
        with atomic_write(path) as file:
            file.write(content)
    return config, file_id


def remove_private_values(config: dict[str, Any], anonymize_holdout: Callable[[Any], Any]) -> list[tuple[KeyPath, Any]]:
    """Clear the private values of `config` in place, and return each with its keys."""
    entries = list(_find_private_values(config, ()))
    for keys, value in entries:
        if keys[-1] == "held_out":
            _set_value(config, keys, anonymize_holdout(value))
        else:
            # MMEngine's datasets accept an empty path, but not None.
            _set_value(config, keys, None if keys[-1] in PRIVATE_KEYS else "")
    return entries


def restore_config(config: dict[str, Any], directory: Path, file_id: str) -> None:
    """Undo `redact_config` in place, if `directory` has the file."""
    if (path := _get_path(directory, file_id)).is_file():
        for keys, value in json.loads(path.read_bytes()):
            _set_value(config, keys, value)


def _get_path(directory: Path, file_id: str) -> Path:
    return directory / f".private-{file_id}.json"


def _set_value(config: dict[str, Any], keys: KeyPath, value: Any) -> None:
    section: Any = reduce(getitem, keys[:-1], config)  # type: ignore[arg-type]
    section[keys[-1]] = value


def _has_absolute_path(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_absolute_path, value))
    return isinstance(value, str) and os.path.isabs(value)  # noqa: PTH117  (any string, not only a path)


def _find_private_values(value: object, keys: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _find_private_values(item, (*keys, index))
    elif isinstance(value, dict):
        for key, item in value.items():
            if (key in PRIVATE_KEYS and item) or _has_absolute_path(item):
                yield (*keys, key), item
            else:
                yield from _find_private_values(item, (*keys, key))
