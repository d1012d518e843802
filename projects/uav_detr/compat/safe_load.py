"""Loading PyTorch files, local or by URL, without executing code from them."""

import hashlib
import os
import zipfile
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import torch

from ..errors import UserError
from .inert import make_inert_class

# File names are unique on these hosts, so their files keep the location that PyTorch and MMEngine give them.
MODEL_ZOO_HOSTS = ("download.openmmlab.com", "download.pytorch.org")


def is_url(source: str | Path) -> bool:
    return str(source).startswith(("http://", "https://"))


def download_file(url: str) -> Path:
    """Return the path of `url` in PyTorch's hub cache, after downloading it if it is missing."""
    parts = urlsplit(url)
    subdirectory = "" if parts.hostname in MODEL_ZOO_HOSTS else hashlib.sha256(url.encode()).hexdigest()[:12]
    path = Path(torch.hub.get_dir(), "checkpoints", subdirectory, Path(parts.path).name or "weights.pth")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(path), progress=False)
        except OSError as error:
            public_url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
            raise UserError(f"{public_url}: cannot be downloaded ({error}); give a local path instead") from error
    return path


def load_safely(path: Path) -> Any:
    """Return what `torch.save` stored in `path`, with inert placeholders for the objects of unsafe classes."""
    try:
        unsafe_names = []
        if zipfile.is_zipfile(path):
            _check_crc(path)
            unsafe_names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(make_inert_class(), name) for name in unsafe_names]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (UserError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # a damaged pickle can raise almost any exception
        raise UserError(f"{path}: damaged, not a checkpoint, or holds objects that cannot be read safely") from error


def _check_crc(path: Path) -> None:
    """Verify the checksum of each tensor, which PyTorch writes but never reads."""
    with zipfile.ZipFile(path) as archive:
        has_checksums = any(entry.CRC for entry in archive.infolist())  # `set_crc32_options` can disable them
        if has_checksums and (entry := archive.testzip()):
            raise UserError(f"{path}: damaged: the checksum of entry {entry} is wrong. Copy or download it again")


@contextmanager
def use_safe_loaders() -> Iterator[None]:
    """Make MMEngine read the files and URLs of an `init_cfg` with `load_safely`, instead of unpickling them."""
    from mmengine.runner import checkpoint

    def load_local(filename: str, map_location: object = None) -> Any:
        return load_safely(Path(filename).expanduser())

    def load_url(url: str, **_options: object) -> Any:  # also behind torchvision:// and open-mmlab://
        return load_safely(download_file(url))

    with (
        _replace_item(checkpoint.CheckpointLoader._schemes, "", load_local),
        _replace_item(vars(checkpoint), "load_url", load_url),
        # For the remaining schemes, such as s3://.
        _replace_item(os.environ, "TORCH_FORCE_WEIGHTS_ONLY_LOAD", "1"),
        _replace_item(os.environ, "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "0"),
    ):
        yield


@contextmanager
def _replace_item(mapping: MutableMapping[str, Any], key: str, value: object) -> Iterator[None]:
    previous = mapping.get(key)
    mapping[key] = value
    try:
        yield
    finally:
        if previous is None:
            del mapping[key]
        else:
            mapping[key] = previous
