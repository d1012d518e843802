"""The manifest of an output directory: which files uav-detr wrote there. No other file is replaced or deleted.

The manifest is an append-only JSON Lines file, in which the last line about a path or a setting counts. A file is
claimed, durably, before it is written, and gets a checksum when it is complete. So a killed process leaves no file
unrecorded, and a file that the user has edited or replaced since is the user's. Paths are relative, so the directory
may be moved or copied. A lost or damaged line can only cause a refusal, never a deletion.
"""

import json
import os
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import Any, BinaryIO

import msgspec

from ..errors import UserError
from .atomic_io import atomic_write, get_temporary_path
from .output_guard import Paths, check_output_files, to_path_list

MANIFEST_FILE = ".uav-detr-manifest.jsonl"
# A checksum covers the size of a file, and this many bytes at each end.
CHECKSUM_BYTES = 2**18
# The manifest is compacted when it has this many lines for each entry, plus the slack.
COMPACTION_RATIO = 4
COMPACTION_SLACK = 100


class ManifestEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    """One line of a manifest: either a `file` or a `setting`. A file without a `checksum` may have any content."""

    owner: str
    file: str | None = None
    checksum: str | None = None
    deleted: bool = False
    setting: str | None = None
    value: Any = None


class OutputManifest:
    """The files and settings of one `owner` in `directory` and its subdirectories. All methods are thread-safe.

    Methods take full paths, such as `directory / "drawn/a.jpg"`. Nothing is created before the first write. Those that
    write raise `UserError` for a file of the user or of another owner; call `check` to do so before the work starts.

    Args:
        owner: The command, such as "predict". Commands that replace each other's files use the same name.
        option: The option that an error message tells the user to change.
    """

    def __init__(self, directory: str | Path, owner: str, *, option: str = "--out") -> None:
        self.directory = Path(directory)
        self.owner = owner
        self.option = option
        self._path = self.directory / MANIFEST_FILE
        self._lock = threading.RLock()
        self._load()

    @property
    def is_empty(self) -> bool:
        """Whether the manifest lists no file of this owner, as in a new directory or one of version 0.1.0."""
        with self._lock:
            return all(entry.owner != self.owner for entry in self._files.values())

    def check(self, paths: Paths, *, inputs: Paths = None, data: Paths = None, images: Paths = None) -> None:
        """Raise `UserError` unless every path may be written: it is missing, empty, or this owner's.

        Args:
            inputs: Files that the command reads. They are never replaced, even if the command wrote them.
            data, images: As for `check_output_directory`.
        """
        files = to_path_list(paths)
        check_output_files(files, option=self.option, inputs=inputs, data=data, images=images)
        for file in files:
            self._check_replaceable(file)

    def is_owned(self, path: Path) -> bool:
        """Return whether `path` exists, was written by this owner, and has not been changed since."""
        if not os.path.lexists(path):
            return False
        with self._lock:
            if self._is_recorded(path):
                return True
            # Another process or instance may have written the file since the manifest was read.
            if self._read_version() != self._version:
                self._load()
            return self._is_recorded(path)

    def list_files(self, directory: Path | None = None) -> list[Path]:
        """Return this owner's recorded files, oldest first, optionally only those under `directory`.

        The user may have deleted or changed one since: see `is_owned`.
        """
        prefix = "" if directory is None or directory == self.directory else self._get_key(directory) + "/"
        with self._lock:
            keys = [key for key, entry in self._files.items() if entry.owner == self.owner and key.startswith(prefix)]
        return [self.directory / key for key in keys]

    def claim(self, paths: Paths) -> None:
        """Record `paths` as this owner's whatever they come to hold, such as logs that are appended to."""
        files = to_path_list(paths)
        for file in files:
            self._check_replaceable(file)
        self._append([ManifestEntry(self.owner, self._get_key(file)) for file in files], durable=True)

    @contextmanager
    def write_files(self, paths: Paths) -> Iterator[None]:
        """Claim `paths` for a block that writes them by any means. On exit, record the checksum of those that exist."""
        files = to_path_list(paths)
        self.claim(files)
        try:
            yield
        finally:
            self._record_checksums(files)

    @contextmanager
    def open(self, path: Path) -> Iterator[BinaryIO]:
        """Yield a binary file that replaces `path` atomically, and record it."""
        with self.write_files(path), atomic_write(path) as file:
            yield file

    def write(self, path: Path, content: bytes | str) -> None:
        """Replace `path` atomically, and record it. Text is encoded as UTF-8, with lone surrogates replaced."""
        with self.open(path) as file:
            file.write(content.encode(errors="replace") if isinstance(content, str) else content)

    def remove(self, paths: Paths) -> None:
        """Delete those of `paths` for which `is_owned` holds, and drop this owner's entries for all of them."""
        for file in to_path_list(paths):
            key = self._get_key(file)
            if self.is_owned(file):
                file.unlink(missing_ok=True)
            if (entry := self._get_entry(file)) and entry.owner == self.owner:
                get_temporary_path(file).unlink(missing_ok=True)
                self._append([ManifestEntry(self.owner, key, deleted=True)])

    def adopt(self, paths: Paths) -> None:
        """Record the existing files among `paths` that have no entry, for directories written before manifests.

        The caller must have evidence that an earlier release wrote them, such as a checkpoint that it resumes.
        """
        with self._lock:
            self._load()
            files = [file for file in to_path_list(paths) if self._get_key(file) not in self._files and file.is_file()]
            self._record_checksums(files)

    def get_setting(self, name: str) -> Any:
        """Return the value that `set_setting` stored for this owner, or None."""
        with self._lock:
            entry = self._settings.get((self.owner, name))
        return None if entry is None else entry.value

    def set_setting(self, name: str, value: Any) -> None:
        """Store a JSON value with the directory."""
        if value != self.get_setting(name):
            self._append([ManifestEntry(self.owner, setting=name, value=value)], durable=True)

    def _get_key(self, path: Path) -> str:
        key = PurePath(os.path.relpath(path, self.directory))
        if not _is_inside(key):
            raise ValueError(f"path must be inside {self.directory}, got {path}")
        return key.as_posix()

    def _get_entry(self, path: Path) -> ManifestEntry | None:
        with self._lock:  # another thread may be reloading the entries
            return self._files.get(self._get_key(path))

    def _is_recorded(self, path: Path) -> bool:
        entry = self._get_entry(path)
        if entry is None or entry.owner != self.owner or path.is_dir():
            return False
        return entry.checksum is None or entry.checksum == compute_checksum(path)

    def _check_replaceable(self, path: Path) -> None:
        if not os.path.lexists(path) or self.is_owned(path):
            return
        entry = self._get_entry(path)
        if entry is None and path.is_file() and not path.is_symlink() and not path.stat().st_size:
            return
        cause = "was not written by this command"
        if entry is not None and entry.owner != self.owner:
            cause += f" but by `{entry.owner}`"
        elif entry is not None:
            cause += " in its present form"
        raise UserError(f"{path} {cause}, so it is not replaced; move it or choose another {self.option}")

    def _record_checksums(self, files: Iterable[Path]) -> None:
        checksums = {self._get_key(file): compute_checksum(file) for file in files}
        self._append([ManifestEntry(self.owner, key, value, deleted=not value) for key, value in checksums.items()])

    def _read_version(self) -> tuple[int, int, int] | None:
        if not self._path.is_file():
            return None
        status = self._path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _load(self) -> None:
        self._files: dict[str, ManifestEntry] = {}
        self._settings: dict[tuple[str, str], ManifestEntry] = {}
        self._line_count = 0
        self._version = self._read_version()
        for line in self._path.read_bytes().splitlines() if self._version else ():
            with suppress(ValueError, msgspec.ValidationError):  # a line torn by a crash or a full disk
                entry = msgspec.convert(json.loads(line), ManifestEntry)
                if entry.file is None or _is_inside(PurePath(entry.file)):
                    self._apply(entry)

    def _apply(self, entry: ManifestEntry) -> None:
        self._line_count += 1
        if entry.setting is not None:
            self._settings[entry.owner, entry.setting] = entry
        elif entry.file is not None and entry.deleted:
            self._files.pop(entry.file, None)
        elif entry.file is not None:
            self._files[entry.file] = entry

    def _append(self, entries: list[ManifestEntry], durable: bool = False) -> None:
        if not entries:
            return
        with self._lock:
            self.directory.mkdir(parents=True, exist_ok=True)
            with self._path.open("a+b") as file:
                file.seek(max(file.tell() - 1, 0))
                is_torn = file.read(1) not in (b"", b"\n")
                file.write(b"\n" * is_torn + _encode_entries(entries))
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            for entry in entries:
                self._apply(entry)
            if self._line_count > COMPACTION_RATIO * len(self._files) + COMPACTION_SLACK:
                self._compact()

    def _compact(self) -> None:
        self._load()  # to keep what other processes have appended
        entries = [*self._settings.values(), *self._files.values()]
        with atomic_write(self._path, shared=True) as file:
            file.write(_encode_entries(entries))
        self._line_count = len(entries)


def compute_checksum(path: Path) -> str | None:
    """Return a file's size and the CRC-32 of its two ends, a symbolic link's target, or None for anything else."""
    if path.is_symlink():
        return f"link:{path.readlink()}"
    if not path.is_file():
        return None
    size = path.stat().st_size
    with path.open("rb") as file:
        checksum = zlib.crc32(file.read(CHECKSUM_BYTES))
        file.seek(max(file.tell(), size - CHECKSUM_BYTES))
        return f"{size}:{zlib.crc32(file.read(), checksum):08x}"


def _is_inside(relative_path: PurePath) -> bool:
    return not relative_path.anchor and ".." not in relative_path.parts


def _encode_entries(entries: Iterable[ManifestEntry]) -> bytes:
    # Unlike msgspec, json can encode the lone surrogates of file names that are not valid UTF-8.
    return "".join(json.dumps(msgspec.to_builtins(entry)) + "\n" for entry in entries).encode()
