"""The output directory of `watch`: each event goes to the log, with its snapshot, and then to the listeners."""

import json
import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from ..errors import UserError
from ..utils import OutputManifest, atomic_write
from .event_detector import DroneEvent, Observation
from .event_log import EVENTS_FILE, ROTATED_FILE, EventLog, EventRecord, format_clock, parse_record
from .health import Fault
from .snapshots import SnapshotStore, list_snapshot_files

log = logging.getLogger(__name__)
MANIFEST_OWNER = "watch"
STATUS_FILE = "status.json"
LOCK_FILE = ".watch.lock"
DEFAULT_MAX_DISK_MB = 1000.0
# The fraction of the disk limit for each of the two logs and for the status. A restart reads the logs, hence the cap.
LOG_FRACTION = 0.05
MAX_LOG_BYTES = 50_000_000


class Recorder:
    """Locks `directory` within a `with` block, and keeps its own files there within a size limit.

    Args:
        max_disk_mb: The limit on its own files, which the directory remembers. By default, the remembered one.

    Attributes:
        listeners: Each is called with every new record. An exception in one is logged.
        event_ids: Track numbers for new events, which continue those of earlier runs.
    """

    def __init__(self, directory: Path, max_disk_mb: float | None = None) -> None:
        self.directory = directory
        self.listeners: list[Callable[[EventRecord], object]] = []
        self._max_disk_mb = max_disk_mb

    def __enter__(self) -> "Recorder":
        self.directory.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(self.directory / LOCK_FILE, timeout=0))
            except Timeout:
                raise UserError(f"{self.directory}: another watch is writing there; choose another --out") from None
            self.manifest = OutputManifest(self.directory, MANIFEST_OWNER)
            if self.manifest.is_empty:
                self.manifest.adopt(_find_legacy_files(self.directory))
            self.manifest.check([self.directory / name for name in (EVENTS_FILE, ROTATED_FILE, STATUS_FILE)])
            log_bytes = self._open_snapshot_store()
            self.manifest.claim(self.directory / STATUS_FILE)
            self.log = EventLog(self.manifest, log_bytes)
            stack.callback(self.log.close)
            self.event_ids = count(max(self.log.last_track, self._snapshots.last_track) + 1)
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def end_interrupted_events(self) -> None:
        """End the events that an earlier run left open."""
        for start in list(self.log.open_events.values()):
            self._write_record(start | {"event": "end", "duration": None, "reason": "restart"})

    def record_start(self, camera: str, event: DroneEvent, image: np.ndarray) -> None:
        snapshot, drawn = self._snapshots.save(image, event.first.result, camera, event.id)
        record = {"event": "start", "camera": camera, **_describe_observation(event.first), "track": event.id}
        self._write_record(record | {"snapshot": snapshot, "drawn": drawn})
        log.info("%s: %s #%d at %.1f s, score %.2f", camera, *map(record.get, ("name", "track", "time", "score")))

    def record_end(self, event: DroneEvent, reason: str) -> None:
        """Write the `end` of an event, with its last box, unless its `start` was never written."""
        if start := self.log.open_events.get(event.id):
            record = start | _describe_observation(event.last) | {"event": "end", "track": event.id}
            self._write_record(record | {"duration": round(event.last.time - event.first.time, 3), "reason": reason})
            log.info("%s: %s #%d ended (%s)", start["camera"], start["name"], event.id, reason)

    def record_fault(self, camera: str, time: float | None, fault: Fault) -> None:
        record = {"event": "lost", "camera": camera, "time": time and round(time, 3)}
        self._write_record(record | {"fault": fault.kind, "reason": fault.reason})

    def record_recovery(self, camera: str, time: float) -> None:
        self._write_record({"event": "back", "camera": camera, "time": round(time, 3)})

    def write_status(self, status: EventRecord) -> None:
        """Replace the status file, and retry any events that could not be logged."""
        self.log.flush()
        with suppress(OSError), atomic_write(self.directory / STATUS_FILE) as file:  # its age then shows the failure
            file.write(json.dumps({"clock": format_clock(), **status}).encode() + b"\n")

    def _open_snapshot_store(self) -> int:
        """Resolve and store the disk limit, apply it to the snapshots, and return the bytes for each log."""
        known_limit = self._max_disk_mb or self.manifest.get_setting("max_disk_mb")
        max_disk_mb = known_limit or DEFAULT_MAX_DISK_MB
        log_bytes = min(int(LOG_FRACTION * max_disk_mb * 1e6), MAX_LOG_BYTES)
        self._snapshots = SnapshotStore(self.manifest, int(max_disk_mb * 1e6) - 3 * log_bytes)
        if not known_limit and self._snapshots.stored_bytes > self._snapshots.max_bytes:
            raise UserError(
                f"{self.directory} has {self._snapshots.stored_bytes / 1e6:.0f} MB of snapshots, and the default "
                f"max_disk_mb={max_disk_mb:g} would delete some; give --max-disk-mb once, and it is remembered"
            )
        if not known_limit and self._snapshots.stored_bytes:
            log.warning("%s: has no stored disk limit, and now gets max_disk_mb=%g", self.directory, max_disk_mb)
        self.manifest.set_setting("max_disk_mb", max_disk_mb)
        if deleted_count := self._snapshots.evict_oldest():
            log.warning(
                "%s: deleted the %d oldest images to fit max_disk_mb=%g", self.directory, deleted_count, max_disk_mb
            )
        return log_bytes

    def _write_record(self, fields: EventRecord) -> None:
        record = self.log.append(fields)
        for listener in self.listeners:
            try:
                listener(dict(record))
            except Exception:  # a user's callback must not stop the cameras
                log.exception("on_event failed for event %d", record["id"])


def _describe_observation(observation: Observation) -> EventRecord:
    (row,) = observation.result.as_dicts()
    return row | {"time": round(observation.time, 3)}


def _find_legacy_files(directory: Path) -> list[Path]:
    """Return the files that version 0.1.0, which kept no manifest, wrote: none unless a log or the status parses."""
    paths = []
    for path in filter(Path.is_file, [directory / name for name in (EVENTS_FILE, ROTATED_FILE, STATUS_FILE)]):
        with path.open("rb") as file, suppress(ValueError, TypeError):
            line = file.readline(MAX_LOG_BYTES)
            if {"clock", "cameras"} <= set(json.loads(line)) if path.name == STATUS_FILE else parse_record(line):
                paths.append(path)
    return paths + list_snapshot_files(directory) if paths else []
