"""`events.jsonl`: an append-only log of whole lines, continued across restarts and rotated by size."""

import json
import logging
import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..utils import OutputManifest

log = logging.getLogger(__name__)
EVENTS_FILE = "events.jsonl"
ROTATED_FILE = "events.1.jsonl"
# Lines that wait in memory while the disk is full.
MAX_UNWRITTEN_LINES = 10_000
# Every event has these keys.
COMMON_KEYS = ("event", "id", "camera", "track", "name", "score", "box", "time", "clock", "snapshot")

EventRecord = dict[str, Any]


def format_clock() -> str:
    """Return the current UTC time in ISO 8601."""
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


def make_record(fields: EventRecord) -> EventRecord:
    """Return `fields` with all the common keys and the current `clock`."""
    return dict.fromkeys(COMMON_KEYS) | fields | {"clock": format_clock()}


def parse_record(line: bytes) -> EventRecord | None:
    """Return the event in one line of a log, or None if it holds none."""
    try:
        record = json.loads(line)
        is_event = isinstance(record["event"], str) and isinstance(record["camera"], str)
        return (
            record if is_event and isinstance(record["id"], int) and isinstance(record["track"], int | None) else None
        )
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


class EventLog:
    """Appends to the log in the manifest's directory, and rotates it before it would exceed `max_bytes`.

    Attributes:
        last_id, last_track: The highest over all runs. The manifest keeps them, in case the log is removed.
        open_events: The `start` records that have no `end` yet, by track.
        faults: The `fault` of each camera whose last `lost` record has no `back` yet.
    """

    def __init__(self, manifest: OutputManifest, max_bytes: int) -> None:
        self.path = manifest.directory / EVENTS_FILE
        self.rotated_path = manifest.directory / ROTATED_FILE
        self.max_bytes = max_bytes
        stored_ids = manifest.get_setting("last_id_and_track") or [0, 0]
        self.last_id: int = stored_ids[0]
        self.last_track: int = stored_ids[1]
        self.open_events: dict[int, EventRecord] = {}
        self.faults: dict[str, str] = {}
        self._manifest = manifest
        self._unwritten_lines: deque[bytes] = deque(maxlen=MAX_UNWRITTEN_LINES)
        self._is_failing = False
        manifest.claim([self.path, self.rotated_path])
        self.path.touch()
        _repair_last_line(self.path)
        for record in self.read_records():
            self._apply_record(record)

    def read_records(self) -> Iterator[EventRecord]:
        """Yield the logged events, oldest first. Lines that hold no event are skipped."""
        for path in filter(Path.exists, (self.rotated_path, self.path)):
            with path.open("rb") as file:
                yield from filter(None, map(parse_record, file))

    def append(self, fields: EventRecord) -> EventRecord:
        """Log an event and return its complete record. If the disk is full, the line waits for a later `flush`."""
        record = make_record(fields | {"id": self.last_id + 1})
        self._unwritten_lines.append(json.dumps(record, allow_nan=False).encode() + b"\n")
        self._apply_record(record)
        self.flush()
        return record

    def flush(self) -> None:
        try:
            while self._unwritten_lines:
                self._write_line(self._unwritten_lines[0])
                self._unwritten_lines.popleft()
        except OSError as error:
            if not self._is_failing:
                log.error("%s: %s; events are kept in memory until it can be written", self.path, error.strerror)
        self._is_failing = bool(self._unwritten_lines)
        with suppress(OSError):  # the next flush tries again
            self._manifest.set_setting("last_id_and_track", [self.last_id, self.last_track])

    def close(self) -> None:
        self.flush()
        if count := len(self._unwritten_lines):
            raise UserError(f"{self.path}: cannot be written, so the last {count} events are not in it")

    def _write_line(self, line: bytes) -> None:
        """Append one line. The file is opened each time, so that the user may move or delete it during a run."""
        if self.path.exists() and self.path.stat().st_size + len(line) > self.max_bytes:
            self.path.replace(self.rotated_path)
        with self.path.open("ab", buffering=0) as file:
            size = file.tell()
            try:
                written = 0
                while written < len(line):  # a short write means a full disk, which the next write raises
                    written += file.write(line[written:])
                os.fsync(file.fileno())
            except OSError:
                file.truncate(size)
                raise

    def _apply_record(self, record: EventRecord) -> None:
        track = record["track"] or 0
        self.last_id = max(self.last_id, record["id"])
        self.last_track = max(self.last_track, track)
        match record["event"]:
            case "start":
                self.open_events[track] = record
            case "end":
                self.open_events.pop(track, None)
            case "lost":
                self.faults[record["camera"]] = record.get("fault", "connection")
            case "back":
                self.faults.pop(record["camera"], None)


def _repair_last_line(path: Path) -> None:
    """Terminate a last line that lacks its newline, or remove it if a crash left it incomplete."""
    with path.open("r+b") as file:
        line = b"".join(deque(file, maxlen=1))
        if not line or line.endswith(b"\n"):
            return
        if parse_record(line):
            file.write(b"\n")
        else:
            log.warning("%s: removed the incomplete line at its end", path)
            file.truncate(file.tell() - len(line))
