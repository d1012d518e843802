"""Watching cameras and videos, with one alert for each drone."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..inference import Detector, Runtime
from ..monitoring import (
    CameraStatus,
    CameraWorker,
    EventRecord,
    Recorder,
    SiteSettings,
    WebhookClient,
    WebhookSender,
    check_site,
    load_site,
    run_workers,
)
from ..utils import check_output_directory

log = logging.getLogger(__name__)


@dataclass
class WatchSummary:
    """The outcome of a run.

    Attributes:
        events: The number of alerts.
        undelivered: The events that the webhook has not taken. The next run posts those that are pending.
        failures: A message for each file that was not wholly analyzed, or each camera or post that failed the check.
        images: After a check, the path of each camera's frame.
    """

    out: str
    seconds: float = 0.0
    events: int = 0
    cameras: dict[str, CameraStatus] = field(default_factory=dict)
    undelivered: int = 0
    failures: list[str] = field(default_factory=list)
    stopped_early: bool = False
    images: dict[str, str] = field(default_factory=dict)


def watch(
    sources: str | Path | Sequence[str | Path],
    *,
    model: str | Path | Runtime | Detector | None = None,
    on_event: Callable[[EventRecord], object] | None = None,
    stop: threading.Event | None = None,
    check: bool = False,
    take_over_process: bool = False,
    **settings: Any,
) -> WatchSummary:
    """Run until every source has ended or `stop` is set, append the events to `out`/events.jsonl, and return a summary.

    Args:
        sources: Videos, directories of them, cameras and streams; or one site file.
        model: A checkpoint, an exported file, an open runtime, or a `Detector`, whose threshold and tile size become
            the cameras' defaults. By default the site's, or the shipped detector.
        on_event: Is called with each event as a dict. Detection waits for it. An exception in it is logged.
        check: Only save one frame of each camera with its masks drawn, and post a test event.
        take_over_process: Apply the runtime's faster settings that affect the whole process.
        settings: Any top-level key of a site file, such as `out`, `webhook` or `threshold`. They override the file's.
    """
    start_time = time.monotonic()
    stop = stop or threading.Event()
    defaults = _get_camera_defaults(model) if isinstance(model, Detector) else {}
    site = load_site([sources] if isinstance(sources, str | Path) else sources, settings, defaults)
    if not site.settings.out:
        raise UserError("name the output directory, with --out DIR or as `out:` in the site file")
    output_directory = Path(site.settings.out)
    check_output_directory(output_directory)
    client = WebhookClient(site.settings.webhook, site.settings.webhook_headers) if site.settings.webhook else None
    runtime = _open_runtime(model, site.settings)
    if take_over_process:
        runtime.take_over_process()
    workers = [CameraWorker(camera, runtime) for camera in site.cameras]
    summary = WatchSummary(str(output_directory), cameras={worker.camera.name: worker.status for worker in workers})

    if check:
        summary.images, summary.failures = check_site(
            workers, output_directory, client, site.settings.webhook_snapshot, stop
        )
        summary.stopped_early = stop.is_set()
    else:
        summary.undelivered = _record_events(workers, output_directory, site.settings, client, on_event, stop)
        summary.events = sum(worker.status.events for worker in workers)
        summary.failures = [str(worker.status.trouble) for worker in workers if worker.has_failed]
        summary.stopped_early = any(worker.camera.source.is_file and not worker.is_done for worker in workers)
    summary.seconds = time.monotonic() - start_time
    return summary


def _record_events(
    workers: Sequence[CameraWorker],
    directory: Path,
    settings: SiteSettings,
    client: WebhookClient | None,
    on_event: Callable[[EventRecord], object] | None,
    stop: threading.Event,
) -> int:
    """Run the cameras, and return the number of undelivered events."""
    sender = None

    def write_status() -> None:
        # Files are omitted, since a directory may hold any number of them and the status has a size limit.
        statuses = {each.camera.name: asdict(each.status) for each in workers if not each.camera.source.is_file}
        recorder.write_status({"cameras": statuses, "undelivered": sender.undelivered_count if sender else 0})

    with ExitStack() as stack:
        recorder = stack.enter_context(Recorder(directory, settings.max_disk_mb))
        if client:
            records = recorder.log.read_records()
            sender = WebhookSender(client, recorder.manifest, records, recorder.log.last_id, settings.webhook_snapshot)
            recorder.listeners.append(stack.enter_context(sender).enqueue)
        if on_event:
            recorder.listeners.append(on_event)
        recorder.end_interrupted_events()
        _log_start(workers, directory)
        run_workers(workers, recorder, stop, write_status)
    return sender.undelivered_count if sender else 0


def _get_camera_defaults(detector: Detector) -> dict[str, Any]:
    tiling = detector.tiling
    return {"threshold": detector.threshold, "tile": max(tiling.height, tiling.width) if tiling else False}


def _open_runtime(model: str | Path | Runtime | Detector | None, settings: SiteSettings) -> Runtime:
    return Detector(model or settings.model, device=settings.device, precision=settings.precision).runtime


def _log_start(workers: Sequence[CameraWorker], directory: Path) -> None:
    names = workers[0].detector.names
    classes = ", ".join(names[label] for label in sorted({label for worker in workers for label in worker.labels}))
    cameras = workers[0].camera.name if len(workers) == 1 else f"{len(workers)} cameras"
    log.info("Watching %s for %s, with the events in %s; Ctrl-C ends it", cameras, classes, directory)
