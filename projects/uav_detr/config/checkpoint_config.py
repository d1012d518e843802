"""Sanitizing a checkpoint's config. It is untrusted, so it may name only types that are already registered."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from mmdet.registry import MODELS, TASK_UTILS, TRANSFORMS
from mmengine.config import Config

from ..compat import OPERATOR_NAMES, TYPE_KEYS, iter_sections, list_registries, to_plain_data
from ..errors import UserError
from .registry import register_parts

# Values of `type` that mmcv and MMEngine handle without a registry.
UNREGISTERED_TYPES = {*OPERATOR_NAMES, "norm", "value", "pseudo_collate", "default_collate"}
# With these keys, building a model would read or download other files.
FETCHING_KEYS = ("init_cfg", "pretrained", "checkpoint_path", "_scope_")


def _iter_type_names(config: object) -> Iterator[str]:
    for section in iter_sections(config):
        yield from (str(section[key]) for key in TYPE_KEYS if key in section)


def _check_type_names(config: object, known: set[str], source: str, advice: str) -> None:
    for name in _iter_type_names(config):
        if name not in known and name.removeprefix("mmdet.") not in known:
            raise UserError(
                f"{source}: its config names {name!r}, which is not registered. If that is your own module, {advice}"
            )


def sanitize_config(stored: Mapping[str, Any], source: str, trusted: Config | None = None) -> Config:
    """Return `stored` as a config. Raise `UserError` for a type that is neither registered nor in `trusted`."""
    register_parts()
    config = to_plain_data(stored)
    config["custom_imports"] = {"imports": ["uav_detr.register"], "allow_failed_imports": False}
    known = UNREGISTERED_TYPES.union(*(registry.module_dict for registry in list_registries()))
    if trusted is not None:
        known.update(_iter_type_names(to_plain_data(trusted.to_dict())))
        config["custom_imports"] = trusted.get("custom_imports", config["custom_imports"])
    _check_type_names(config, known, source, "import it first or give the config file")
    return Config(config)


def sanitize_model_config(stored: dict[str, Any], source: str) -> dict[str, Any]:
    """Return a copy of a stored `model` section that loads no file. It may name only models, tasks and transforms."""
    register_parts()
    model = copy.deepcopy(stored)
    for section in iter_sections(model):
        for key in FETCHING_KEYS:
            section.pop(key, None)
    known = set(OPERATOR_NAMES)
    for registry in (MODELS, TASK_UTILS, TRANSFORMS):
        known.update(registry.module_dict, registry.parent.module_dict)
    _check_type_names(model, known, source, "give the config file that imports it: --config FILE, or config= in Python")
    return model
