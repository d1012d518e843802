"""Event snapshots, kept within a size limit by deleting the oldest."""

import logging
import re
from collections import deque
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

import numpy as np

from ..errors import UserError
from ..inference import Result
from ..media import DRAWN_DIRECTORY, encode_image
from ..utils import OutputManifest

log = logging.getLogger(__name__)
SNAPSHOT_DIRECTORY = "snapshots"
SNAPSHOT_NAME = re.compile(r"(\d{6,})-[\w-]*-\d{8}T\d{6}Z\.jpg")
BLOCK_BYTES = 4096
# The most that the lines about one file add to the manifest between compactions.
MANIFEST_BYTES_PER_FILE = 1024


def make_file_stem(camera: str) -> str:
    """Return a camera's name as part of a file name."""
    return re.sub(r"[^\w-]+", "_", camera)[-48:]


def list_snapshot_files(directory: Path) -> list[Path]:
    """Return the files that are named like snapshots, whether or not a manifest lists them."""
    paths = [path for name in (SNAPSHOT_DIRECTORY, DRAWN_DIRECTORY) for path in (directory / name).glob("*.jpg")]
    return [path for path in paths if SNAPSHOT_NAME.fullmatch(path.name)]


class SnapshotStore:
    """Saves each frame twice under one name: unchanged, for labeling and training, and with its box drawn.

    Only files in the manifest are counted or deleted.

    Attributes:
        last_track: The highest track number in the file names at startup.
        stored_bytes: The size of those files.
    """

    def __init__(self, manifest: OutputManifest, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._manifest = manifest
        recorded_paths = [path for path in manifest.list_files() if SNAPSHOT_NAME.fullmatch(path.name)]
        manifest.remove([path for path in recorded_paths if not path.exists()])
        paths = sorted(filter(Path.exists, recorded_paths), key=_parse_track)
        sizes = [path.stat().st_size for path in paths]
        self.last_track = _parse_track(paths[-1]) if paths else 0
        self.stored_bytes = sum(sizes)
        self._files = deque(zip(paths, map(_compute_disk_usage, sizes), strict=True))
        self._used_bytes = sum(size for _, size in self._files)

    def save(self, image: np.ndarray, result: Result, camera: str, track: int) -> list[str | None]:
        """Return the relative paths of the plain and the drawn image, with None for one that could not be written."""
        name = f"{track:06}-{make_file_stem(camera)}-{datetime.now(timezone.utc):%Y%m%dT%H%M%SZ}.jpg"
        contents = {
            f"{SNAPSHOT_DIRECTORY}/{name}": encode_image(image, ".jpg"),
            f"{DRAWN_DIRECTORY}/{name}": encode_image(result.draw(image), ".jpg"),
        }
        size = sum(_compute_disk_usage(len(content)) for content in contents.values())
        if size > self.max_bytes:
            log.error("%s: snapshots of %.1f MB do not fit within max_disk_mb", camera, size / 1e6)
            return [None, None]
        self.evict_oldest(size)
        return [self._write_file(relative_path, content) for relative_path, content in contents.items()]

    def evict_oldest(self, required_bytes: int = 0) -> int:
        """Delete the oldest files until `required_bytes` more fit, and return their count."""
        file_count = len(self._files)
        while self._files and self._used_bytes + required_bytes > self.max_bytes:
            path, size = self._files.popleft()
            self._used_bytes -= size
            with suppress(OSError):  # a full or read-only disk must not stop the alert
                self._manifest.remove(path)
        return file_count - len(self._files)

    def _write_file(self, relative_path: str, content: bytes) -> str | None:
        path = self._manifest.directory / relative_path
        try:
            self._manifest.write(path, content)
        except (OSError, UserError) as error:  # the alert matters more than its snapshot
            log.error("%s: not saved (%s)", path, error)
            return None
        size = _compute_disk_usage(len(content))
        self._files.append((path, size))
        self._used_bytes += size
        return relative_path


def _parse_track(path: Path) -> int:
    return int(path.name.partition("-")[0])


def _compute_disk_usage(size: int) -> int:
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES + MANIFEST_BYTES_PER_FILE
