"""A cache of decoded images that data loader workers share, and that later runs read from disk."""

import logging
import math
import mmap
import os
import shutil
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from ..utils import atomic_write

log = logging.getLogger(__name__)
# The files of all datasets together take at most this many bytes, and at most this fraction of the free disk space.
MAX_DISK_BYTES = 16 * 2**30
MAX_DISK_FRACTION = 0.25


class _MappedFile:
    """A memory-mapped file that a spawned worker maps again through this process's descriptor.

    With `path` None it is a Linux memfd, which leaves nothing behind after a kill and, unlike /dev/shm, is not
    capped in a container.
    """

    def __init__(self, size: int, path: Path | None = None) -> None:
        descriptor = os.memfd_create("images") if path is None else os.open(path, os.O_RDWR)
        weakref.finalize(self, os.close, descriptor)
        if path is None:
            os.ftruncate(descriptor, size)
        self._path = Path(f"/proc/{os.getpid()}/fd/{descriptor}")
        self._bytes = np.frombuffer(mmap.mmap(descriptor, size), np.uint8)

    def numpy(self) -> np.ndarray:
        return self._bytes

    def __reduce__(self) -> tuple[type["_MappedFile"], tuple[int, Path]]:
        return _MappedFile, (len(self._bytes), self._path)


def _allocate_shared_bytes(size: int) -> _MappedFile | torch.Tensor:
    if hasattr(os, "memfd_create"):
        return _MappedFile(size)
    return torch.zeros(size, dtype=torch.uint8).share_memory_()


class ImageCache:
    """Holds as many of the uint8 images with these `shapes` as fit in `max_bytes`, each from its first use."""

    def __init__(self, shapes: Sequence[tuple[int, ...]], max_bytes: int) -> None:
        self.shapes = shapes
        offsets = np.cumsum([0, *map(math.prod, shapes)])
        self.capacity = int((offsets[1:] <= max_bytes).sum())
        # The buffer starts with one flag byte for each image, which is 1 once the image is stored.
        self._offsets = self.capacity + offsets
        self._buffer = _allocate_shared_bytes(int(self._offsets[self.capacity])) if self.capacity else None

    def get(self, index: int, load: Callable[[], np.ndarray]) -> np.ndarray:
        """Return image `index`, from `load` if it is not cached. The caller must not modify it."""
        if self._buffer is None or index >= self.capacity:
            return load()
        buffer = self._buffer.numpy()
        image = buffer[self._offsets[index] : self._offsets[index + 1]].reshape(self.shapes[index])
        if not buffer[index]:
            image[:] = load()  # two workers may race here, but they write the same bytes
            buffer[index] = 1
        return image

    def save(self, path: Path) -> None:
        """Record at `path` that every image was decoded, with the pixels if all are cached and fit on the disk.

        The least recently used files beside `path` are deleted to stay within the limit.
        """
        pixels = np.zeros(0, np.uint8)
        if self._buffer is not None and self.capacity == len(self.shapes):
            pixels = self._buffer.numpy()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            has_space = _evict_files(path.parent, len(pixels))
            with atomic_write(path, shared=True) as file:
                file.write(pixels.data if has_space else b"")
        except OSError as error:
            log.info("Decoded images are not cached in %s: %s", path.parent, error.strerror)

    def load(self, path: Path) -> bool:
        """Read what `save` wrote at `path`. Return False if there is no such file."""
        try:
            with path.open("rb") as file:
                if self._buffer is not None and os.fstat(file.fileno()).st_size == len(self._buffer.numpy()):
                    buffer = self._buffer.numpy()
                    file.seek(self.capacity)
                    file.readinto(buffer[self.capacity :].data)
                    buffer[: self.capacity] = 1  # set last, so that a failed read leaves no image flagged
            os.utime(path)
        except OSError:
            return False
        return True


def _evict_files(directory: Path, required_bytes: int) -> bool:
    """Delete the least recently used files until `required_bytes` more fit. Return False if they never would."""
    stats = {path: path.stat() for path in directory.iterdir()}
    used_bytes = sum(stat.st_size for stat in stats.values())
    max_bytes = min(MAX_DISK_BYTES, MAX_DISK_FRACTION * (shutil.disk_usage(directory).free + used_bytes))
    if required_bytes > max_bytes:
        return False
    for path in sorted(stats, key=lambda path: stats[path].st_mtime_ns):
        if used_bytes + required_bytes <= max_bytes:
            break
        path.unlink(missing_ok=True)
        used_bytes -= stats[path].st_size
    return True
