"""Importing this module registers this package's modules with MMDetection. Configs name it in `custom_imports`."""

import importlib
import pkgutil

from .compat import noise, operators
from .utils import pause_garbage_collection


def _import_all(name: str) -> None:
    module = importlib.import_module(name, __package__)
    for child in pkgutil.walk_packages(getattr(module, "__path__", []), f"{module.__name__}."):
        importlib.import_module(child.name)


with pause_garbage_collection():
    operators.install()
    noise.import_mmdet_quietly()
    for _name in (".models", ".datasets.dataset", ".datasets.transforms", ".evaluation.metric", ".engine"):
        _import_all(_name)
