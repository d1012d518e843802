"""One camera's pipeline, from frames to events."""

import logging
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import cv2
import numpy as np

from ..errors import UserError
from ..inference import Detector, Follower, Runtime
from ..media import Frame, redact_urls
from ..utils import OutputManifest
from .classes import select_alerting_labels
from .cusum import CusumConfig
from .event_detector import EventDetector
from .feeds import CameraFeed, FileFeed
from .health import Fault, HealthMonitor
from .masks import CameraBoxFilter
from .recorder import Recorder
from .site_config import Camera

log = logging.getLogger(__name__)
# A lost camera is back after this many seconds without a fault, so one that keeps dropping out is lost only once.
RECOVERY_SECONDS = 1.0
# Seconds for which a live camera is skipped after an error in its analysis.
ERROR_RETRY_DELAY = 2.0
ROTATIONS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


@dataclass
class CameraStatus:
    """A camera's counters for this run, as in `status.json`.

    Attributes:
        frames, dropped: The frames that were analyzed, and those that newer ones replaced first.
        fps: The recent rate of analyzed frames.
        events, losses: The number of alerts, and of faults.
        trouble: The reason of the current fault.
    """

    frames: int = 0
    dropped: int = 0
    fps: float = 0.0
    events: int = 0
    losses: int = 0
    trouble: str | None = None


def describe_exception(error: Exception) -> str:
    """Return a one-line description without credentials."""
    return str(error) if isinstance(error, UserError) else redact_urls(f"{type(error).__name__}: {error}")


class CameraWorker:
    """Call `open`, then `step` until `is_done` or shutdown, then `close`. None of them waits for a frame.

    An error in reading or analyzing a frame is a fault of this camera alone. A file then fails; a camera is retried.
    """

    def __init__(self, camera: Camera, runtime: Runtime) -> None:
        self.camera = camera
        self.status = CameraStatus()
        self.is_done = False
        self.has_failed = False
        settings = camera.settings
        try:
            self.detector = Detector(runtime, threshold=settings.threshold, tile=settings.tile).copy_for_live_source()
            self.labels = select_alerting_labels(self.detector.names, settings.classes)
        except UserError as error:
            raise UserError(f"camera {camera.name}: {error}") from None
        self.box_filter = CameraBoxFilter(camera.name, settings.masks, settings.min_size, settings.max_size)
        # Masked proposals do not count toward the model's limit. Their sizes are too coarse to filter by.
        self.detector.box_filter = self.box_filter.find_unmasked
        self.follower = Follower(self.detector, optics=settings.optics, keep=self.box_filter, faint=True)
        self._config = CusumConfig(confirm=settings.confirm, gap=settings.gap)
        self._mask_setting = f"mask_reference_sizes/{camera.name}/{settings.rotate % 180}"
        self._resources = ExitStack()
        self._health_monitor: HealthMonitor | None = None
        self._frame_time: float | None = None
        self._recovery_time: float | None = None
        self._retry_time = 0.0
        self._outage_count = 0

    def restore_masks(self, manifest: OutputManifest) -> None:
        """Scale pixel masks from the resolution that they had in earlier runs."""
        self.box_filter.restore_reference_sizes(manifest.get_setting(self._mask_setting))

    def rotate_image(self, image: np.ndarray) -> np.ndarray:
        rotation = ROTATIONS.get(self.camera.settings.rotate)
        return image if rotation is None else cv2.rotate(image, rotation)

    def open(self, recorder: Recorder, stop: threading.Event, wake: threading.Event) -> None:
        """Start reading. `wake` is set whenever `step` has work, and `stop` ends the reading of a live camera."""
        source = self.camera.source
        settings = self.camera.settings
        self._recorder = recorder
        self._event_detector = EventDetector(self.detector.threshold, self.labels, self._config, recorder.event_ids)
        self._fault_kind = None if source.is_file else recorder.log.faults.get(self.camera.name)
        self.restore_masks(recorder.manifest)
        self._feed: FileFeed | CameraFeed
        if source.is_file:
            self._feed = FileFeed(source, settings.max_fps, wake)
        else:
            self._feed = CameraFeed(source, settings.max_fps, settings.connection_options, stop, wake)
        self._resources.enter_context(self._feed)

    def step(self) -> bool:
        """Analyze a frame if one is ready, and return whether one was."""
        frame = None
        try:
            if time.monotonic() >= self._retry_time and (frame := self._feed.poll_frame()):
                self._analyze_frame(frame)
        except Exception as error:
            log.debug("%s: analysis failed", self.camera.name, exc_info=True)
            self._handle_error(describe_exception(error))
        if isinstance(self._feed, CameraFeed):
            self._check_connection(self._feed, has_frame=frame is not None)
        self.is_done = self.has_failed or self._feed.has_ended
        return frame is not None

    def end_events(self) -> None:
        for event in self._event_detector.end_all_events():
            self._recorder.record_end(event, "source ended" if self.is_done else "stopped")

    def close(self) -> None:
        with self._resources:
            self.end_events()

    def _analyze_frame(self, frame: Frame) -> None:
        image = self.rotate_image(frame.image)
        frame_time = self._frame_time = frame.time or 0.0
        self.box_filter.fit_frame(*image.shape[:2])
        if sizes := self.box_filter.reference_sizes:
            with suppress(OSError):  # a full disk; the next frame tries again
                self._recorder.manifest.set_setting(self._mask_setting, dict(sizes))
        result = self.follower(image, frame_time)
        for event in self._event_detector.update(result, frame_time, *image.shape[:2]):
            self._recorder.record_start(self.camera.name, event, image)
            self.status.events += 1
        for event in self._event_detector.expire_events(frame_time):
            self._recorder.record_end(event, "gone")
        self.status.frames += 1
        self._health_monitor = self._health_monitor or HealthMonitor(self._config, frame_time)
        if fault := self._health_monitor.update(image, frame_time, has_detections=len(result) > 0):
            self._report_fault(Fault(fault.kind, f"{self.camera.name}: {fault.reason}"))
        elif self._fault_kind:
            self._check_recovery(frame_time)

    def _handle_error(self, message: str) -> None:
        if self.camera.source.name not in message:
            message = f"{self.camera.name}: {message}"
        self._report_fault(Fault("error", message))
        self.has_failed = self.camera.source.is_file
        self._retry_time = time.monotonic() + ERROR_RETRY_DELAY
        self._health_monitor = None

    def _check_connection(self, feed: CameraFeed, has_frame: bool) -> None:
        self.status.dropped = feed.dropped
        # Compare counts, because a short outage may be over before this camera's turn.
        if (outage_count := feed.outage_count) > self._outage_count or feed.is_down:
            self._outage_count = outage_count
            self._health_monitor = None
            self._report_fault(Fault("connection", str(feed.last_error)))
        if self._fault_kind in ("connection", "error") and not has_frame:
            for event in self._event_detector.expire_events(feed.current_time):
                self._recorder.record_end(event, "camera lost")

    def _report_fault(self, fault: Fault) -> None:
        self._recovery_time = None
        self.status.losses += self.status.trouble is None or fault.kind != self._fault_kind
        self.status.trouble = fault.reason
        if fault.kind != self._fault_kind:
            self._fault_kind = fault.kind
            self._recorder.record_fault(self.camera.name, self._frame_time, fault)
            if fault.kind != "connection":  # which the feed logs
                log.error("%s", fault.reason)

    def _check_recovery(self, frame_time: float) -> None:
        if self._recovery_time is None:
            self._recovery_time = frame_time + RECOVERY_SECONDS
        if frame_time >= self._recovery_time:
            self._fault_kind = None
            self.status.trouble = None
            self._recorder.record_recovery(self.camera.name, frame_time)
            log.info("%s: back", self.camera.name)
