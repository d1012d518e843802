"""FUR-DETR and ZY-DETR, two drone detectors, on MMDetection."""

from importlib import import_module
from typing import TYPE_CHECKING

from .compat import operators as _operators
from .utils import pause_garbage_collection as _without_collection

if TYPE_CHECKING:
    from .api.evaluate import evaluate
    from .api.export import export
    from .api.train import train
    from .api.watch import watch
    from .inference import Detector

__version__ = "0.2.0"
__all__ = ["Detector", "evaluate", "export", "train", "watch"]

_operators.install()  # so that our modules and MMDetection's can be imported in any order


def __getattr__(name: str) -> object:
    # Imported on first use, so that `uav-detr --help` responds at once and an exported model needs no PyTorch.
    if name in __all__:
        module = ".inference.detector" if name == "Detector" else f".api.{name}"
        with _without_collection():
            return getattr(import_module(module, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
