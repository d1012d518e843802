"""Extensions of `Config.fromfile`: a search path for `_base_`, and registered names in pure-Python configs."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.registry import Registry

from .configs import iter_sections

# The keys whose values MMEngine looks up in a registry, and imports if they are not registered.
TYPE_KEYS = ("type", "constructor", "ema_type", "resize_type", "runner_type")
# Values of `type` that mmcv looks up in `mmcv.ops`, not in a registry.
OPERATOR_NAMES = ("nms", "soft_nms", "RoIAlign", "RoIPool")


@contextmanager
def use_base_resolver(resolve_base: Callable[[str, Path], Path | None]) -> Iterator[None]:
    """Make `Config.fromfile` try `resolve_base(base, config_path)` first for each `_base_`."""
    get_default_path = Config._get_cfg_path

    def get_path(base: str, config_path: str) -> tuple[str, str | None]:
        path = resolve_base(base, Path(config_path))
        return get_default_path(base, config_path) if path is None else (str(path), None)

    Config._get_cfg_path = staticmethod(get_path)
    try:
        yield
    finally:
        Config._get_cfg_path = staticmethod(get_default_path)


def list_registries() -> list[Registry]:
    """Return MMDetection's registries and their parents, with all their modules imported."""
    import mmdet.registry

    registries = [value for value in vars(mmdet.registry).values() if isinstance(value, Registry)]
    for registry in registries:
        registry.import_from_location()
    return registries


def replace_classes_with_names(cfg: Config) -> None:
    """Rewrite `type=ResNet` to `type="ResNet"` wherever that name builds the same class in MMDetection's scope.

    The config can then be compared, stored in a checkpoint and rebuilt like a text config.
    """
    entries = [
        (section, key)
        for section in iter_sections(list(cfg.values()))
        for key in TYPE_KEYS
        if callable(section.get(key))
    ]
    names = _map_classes_to_names() if entries else {}
    for section, key in entries:
        if name := names.get(section[key]):
            section[key] = name


def _map_classes_to_names() -> dict[Any, str]:
    import mmcv.ops

    classes_by_name: dict[str, set[Any]] = defaultdict(set)
    for registry in list_registries():
        if registry.parent is not None:
            for name, registered in (registry.parent.module_dict | registry.module_dict).items():
                classes_by_name[name].add(registered)
    names = {getattr(mmcv.ops, name): name for name in OPERATOR_NAMES}
    for name, classes in classes_by_name.items():
        if len(classes) == 1:
            names.setdefault(classes.pop(), name)
    return names
