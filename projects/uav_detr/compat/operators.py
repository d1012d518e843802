"""A substitute for mmcv's compiled extension, without which most of MMDetection cannot be imported.

Importing the package installs it, so this module imports no third-party library.
"""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType

from ..errors import UserError

EXTENSION = "mmcv._ext"


class MissingOperatorError(UserError, NotImplementedError):
    """The model calls an operator that only a compiled mmcv has."""


class PortableExtension(ModuleType):
    """Has an attribute for every operator, because mmcv checks that on import. A missing one raises when called."""

    def __getattr__(self, name: str) -> Callable[..., object]:
        if name.startswith("__"):
            raise AttributeError(name)
        from . import portable

        if name in portable.__all__:
            return getattr(portable, name)

        def raise_missing(*_args: object, **_kwargs: object) -> None:
            raise MissingOperatorError(f"the operator {name} needs a compiled mmcv; install it instead of mmcv-lite")

        return raise_missing


class _FallbackImporter:
    """The last finder on `sys.meta_path`, so a compiled extension takes precedence."""

    @classmethod
    def find_spec(cls, name: str, *_args: object) -> ModuleSpec | None:
        return ModuleSpec(name, cls) if name == EXTENSION else None  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> ModuleType:
        return PortableExtension(spec.name)

    @staticmethod
    def exec_module(_module: ModuleType) -> None:
        """Do nothing: the substitute has no code to execute."""


def install() -> None:
    if _FallbackImporter not in sys.meta_path:
        sys.meta_path.append(_FallbackImporter)
