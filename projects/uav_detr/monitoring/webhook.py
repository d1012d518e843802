"""At-least-once, in-order delivery of the event log to a webhook, from a background thread."""

import base64
import logging
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus
from itertools import count
from pathlib import Path

from ..utils import OutputManifest
from .event_log import EventRecord
from .webhook_client import WebhookClient

log = logging.getLogger(__name__)
CURSOR_SETTING = "webhook_delivered_id"
# Seconds before each retry. The last delay repeats. `Retry-After` may lengthen one up to the maximum.
RETRY_DELAYS = (1.0, 2.0, 4.0, 8.0)
MAX_RETRY_AFTER = 600.0
MAX_PENDING_EVENTS = 100_000
# At shutdown, delivery continues while an event is delivered at least this often, in seconds.
DRAIN_TIMEOUT = 5.0
# With these statuses the receiver has read the event and rejects its content. Retrying it forever would block every
# later alert, so it is skipped after a few attempts. Any other failure is retried forever.
REJECTION_STATUSES = (400, 409, 413, 422)
MAX_REJECTION_COUNT = 3


def attach_snapshot(record: EventRecord, directory: Path) -> EventRecord:
    """Return a `start` record with its snapshot as `snapshot_base64`, which is None if the file no longer exists."""
    if record["event"] != "start":
        return record
    encoded = None
    with suppress(OSError):
        encoded = record["snapshot"] and base64.b64encode((directory / record["snapshot"]).read_bytes()).decode()
    return record | {"snapshot_base64": encoded}


class WebhookSender:
    """Posts events one at a time, within a `with` block. The manifest stores the id of the last delivered event.

    Args:
        logged_records: The event log. Events after the stored id are posted first.
        last_id: The highest id so far. A directory's first webhook starts after it.
        include_snapshot: Whether a `start` carries its snapshot.
    """

    def __init__(
        self,
        client: WebhookClient,
        manifest: OutputManifest,
        logged_records: Iterable[EventRecord],
        last_id: int,
        include_snapshot: bool = False,
    ) -> None:
        self._client = client
        self._manifest = manifest
        self._include_snapshot = include_snapshot
        stored_id = manifest.get_setting(CURSOR_SETTING)
        delivered_id = last_id if stored_id is None else min(stored_id, last_id)
        manifest.set_setting(CURSOR_SETTING, delivered_id)
        self._pending = deque((each for each in logged_records if each["id"] > delivered_id), MAX_PENDING_EVENTS)
        self._skipped_count = last_id - delivered_id - len(self._pending)
        if self._skipped_count > 0:
            log.error("webhook %s: %d undelivered events are no longer in the log", client.name, self._skipped_count)
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._last_error: str | None = None

    def __enter__(self) -> "WebhookSender":
        threading.Thread(target=self._run, name="webhook", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            while self._pending and self._changed.wait(DRAIN_TIMEOUT):
                pass
            self._closed.set()
            self._changed.notify_all()

    @property
    def undelivered_count(self) -> int:
        """The events that are pending, were rejected, or overflowed the queue."""
        with self._changed:
            return len(self._pending) + max(0, self._skipped_count)

    def enqueue(self, record: EventRecord) -> None:
        """Queue a logged event, and return at once."""
        with self._changed:
            if len(self._pending) == MAX_PENDING_EVENTS:
                log.error(
                    "webhook %s: the queue is full; event %d is dropped", self._client.name, self._pending[0]["id"]
                )
                self._skipped_count += 1
            self._pending.append(record)
            self._changed.notify_all()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._pending or self._closed.is_set())
                if self._closed.is_set():
                    return
                record = self._pending[0]
            is_delivered = self._deliver_record(record)
            with self._changed:
                if self._closed.is_set():  # the directory may belong to the next run by now
                    return
                if self._pending[0] is record:
                    self._pending.popleft()
                    self._skipped_count += not is_delivered
                self._changed.notify_all()
                with suppress(OSError):  # at worst, the next run posts the event again
                    self._manifest.set_setting(CURSOR_SETTING, record["id"])

    def _deliver_record(self, record: EventRecord) -> bool:
        """Post until the receiver takes the event or keeps rejecting it, and return whether it took it."""
        name = self._client.name
        body = attach_snapshot(record, self._manifest.directory) if self._include_snapshot else record
        rejection_count = 0
        for attempt in count(1):
            result = self._client.post(body)
            if result.error is None:
                if self._last_error:
                    log.info("webhook %s: delivery resumed", name)
                self._last_error = None
                return True
            if result.error != self._last_error:
                log.warning("webhook %s: %s; retrying", name, result.error)
            self._last_error = result.error
            if result.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                body = record
            rejection_count += result.status in REJECTION_STATUSES
            if rejection_count == MAX_REJECTION_COUNT:
                log.error("webhook %s: event %d is skipped, as %s", name, record["id"], result.error)
                break
            if self._closed.wait(max(RETRY_DELAYS[:attempt][-1], min(result.retry_after, MAX_RETRY_AFTER))):
                break
        return False
