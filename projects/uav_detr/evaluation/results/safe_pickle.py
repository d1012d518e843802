"""Reading a pickle of plain data and tensors without running any code that it names."""

import io
import pickle
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...compat import make_inert_class
from ...errors import UserError


class _TensorUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Callable[..., object]:
        """Return a new object on each call, since a pickle can modify the attributes of any object that it is given."""
        import torch

        def rebuild_tensor(
            storage: Any, offset: int, size: tuple[int, ...], stride: tuple[int, ...], *_: object
        ) -> Any:
            values = torch.empty(0, dtype=storage.dtype).set_(storage.untyped())
            return values.as_strided(size, stride, offset) if torch.Size(size).numel() <= len(values) else None

        if (module, name) == ("_codecs", "encode"):  # how protocol 2, which MMEngine writes, encodes bytes
            return lambda text, _encoding: text.encode("latin1")
        if (module, name) == ("torch.storage", "_load_from_bytes"):
            # A tensor's storage is a nested pickle, which PyTorch would load without restrictions.
            return lambda content: torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return rebuild_tensor
        return make_inert_class()


def read_pickle(path: Path) -> Any:
    """Return the content. Lists, dicts, numbers, strings and tensors are restored; other objects become inert."""
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "TypedStorage is deprecated")  # the file's format
        try:
            return _TensorUnpickler(file).load()
        except ImportError:
            raise UserError(f"{path}: reading MMDetection's pickle requires PyTorch") from None
        except Exception as error:  # a corrupt pickle can raise nearly any exception
            raise UserError(f"{path}: corrupt, or not a pickle of plain data and tensors") from error
