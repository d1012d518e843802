"""The base class of the runtimes that read and write exported files.

To add one, write a module in this package whose name ends in `_runtime`, and set its `RUNTIME` to a subclass of
`ExportedRuntime`. Import its library with `require`, inside the methods, so that the others work without it.
"""

import importlib
import os
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ...deploy import BoxesAndScores, Sampling
from ...errors import UserError
from .base import Runtime
from .model_info import ModelInfo
from .telemetry import disable_telemetry

# The metadata key under which a file stores its `ModelInfo`.
METADATA_KEY = "uav_detr"


class ExportedRuntime(Runtime):
    """Reads and writes one file format.

    Attributes:
        precisions: The precisions that `write` supports. The first is the default.
        libraries: The modules that `write` needs.
        sampling: The deformable attention method that is fastest in this runtime.
        supports_two_stage: Whether it handles the graph of `deploy.two_stage_graph`. If not, a two-stage model is
            exported as one network with fixed shapes, which crops the resized input instead of the source frame.
    """

    suffix: ClassVar[str]
    precisions: ClassVar[tuple[str, ...]]
    libraries: ClassVar[tuple[str, ...]]
    sampling: ClassVar[Sampling] = "grid"
    supports_two_stage: ClassVar[bool] = False

    @abstractmethod
    def __init__(self, path: Path, device: str = "auto", precision: str | None = None) -> None:
        """Open the file. `precision=None` selects the precision that it was written in."""

    @classmethod
    @abstractmethod
    def write(cls, graph: Any, info: ModelInfo, path: Path, precision: str, images: Sequence[Any]) -> None:
        """Convert an ONNX `graph`, which is in fp16 for that precision and otherwise in fp32, and write it to `path`.

        `images` are the (1, H, W, 3) int8 calibration inputs; for a two-stage model, each is a dict of all inputs by
        name. Further files may be written beside `path`.
        """

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        """Return all files of the model at `path`, with `path` last."""
        return [path]

    @classmethod
    def check_machine(cls, device: str) -> None:
        """Raise `UserError` now if `write` or `__init__` would fail on this machine."""
        for library in cls.libraries:
            cls.require(library)

    @classmethod
    def require(cls, library: str) -> Any:
        """Import and return the module `library`, with its telemetry disabled."""
        disable_telemetry()
        try:
            return importlib.import_module(library)
        except ImportError as error:
            raise UserError(f"{cls.name} needs {library} ({error}): pip install {library}") from error

    def check_precision(self, path: Path, precision: str | None) -> None:
        """Raise `UserError` if the requested `precision` differs from the file's."""
        if precision not in (None, "auto", self.precision):
            raise UserError(f"{path}: written in {self.precision}, so it cannot run in {precision}; export it again")


def get_thread_limit() -> int:
    """Return `OMP_NUM_THREADS`, which only PyTorch obeys by itself, or 0 for no limit."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    return int(setting) if setting.isdecimal() else 0


def concatenate_outputs(outputs: Sequence[Sequence[np.ndarray]]) -> BoxesAndScores:
    """Return the boxes and scores of several forward passes as one batch."""
    boxes, scores = map(np.concatenate, zip(*outputs, strict=True))
    return boxes, scores
