"""Atomic file writes."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: Path, shared: bool = False) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` once it is complete on disk. On failure, `path` is unchanged.

    Set `shared` if several writers may write `path` concurrently, as in a cache. Otherwise the temporary name is
    fixed, so that the next write removes the temporary file of a killed process.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = get_temporary_path(path, f".{uuid.uuid4().hex[:12]}" if shared else "")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def get_temporary_path(path: Path, writer_id: str = "") -> Path:
    """Return the hidden file that `atomic_write` fills before it renames it to `path`."""
    return path.with_name(f".{path.name}{writer_id}.partial")
