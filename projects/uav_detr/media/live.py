"""Reading the latest frame of a camera or a stream, with reconnection."""

import logging
import math
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from typing import TypeVar

import av

from ..errors import UserError
from ..utils import start_daemon_thread
from .connection import AuthenticationError, ConnectionOptions
from .frame import Frame
from .sources import RECONNECT_TIMEOUT, Source
from .video import MonotonicTimestamps, Video

log = logging.getLogger(__name__)
# Seconds before a reconnection attempt. The delay doubles from the minimum to the maximum.
MIN_RETRY_DELAY = 0.1
MAX_RETRY_DELAY = 2.0
# Seconds after each consecutive rejection of the credentials. Cameras lock an account after a few failed logins.
AUTHENTICATION_RETRY_DELAYS = (5.0, 60.0, 300.0, 900.0)
# A connection that delivers frames for this many seconds ends an outage. Shorter ones are not logged again.
STABLE_SECONDS = 1.0
POLL_INTERVAL = 0.1
JOIN_TIMEOUT = 0.5

ResultT = TypeVar("ResultT")


def submit_in_daemon_thread(function: Callable[[], ResultT]) -> Future[ResultT]:
    """Return the future result of `function`. Unlike an executor's thread, its thread may be abandoned."""
    future: Future[ResultT] = Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except Exception as error:  # raised again by `future.result`
            future.set_exception(error)

    start_daemon_thread(run_function)
    return future


def connect_source(source: Source, stop: threading.Event) -> Video | None:
    """Open a camera or a stream. Return None as soon as `stop` is set, however long the server takes."""

    def open_source() -> Video:
        video = Video(source)
        video.probe_download()
        return video

    future = submit_in_daemon_thread(open_source)
    while not wait([future], POLL_INTERVAL).done:
        if stop.is_set():
            return None
    return future.result()


class LiveFeed:
    """Decodes continuously in a background thread, and keeps only the latest frame.

    Iterate over `iter_frames()`, or call `poll_frame()` inside a `with` block. A finite source, such as a file on a web
    server, waits for its reader instead, and is not reopened.

    Args:
        source: An open video, which the feed will close, or a source, whose first connection is then retried too.
        reconnect_timeout: Seconds for which a lost source is retried.
        stop: Ends `iter_frames` and the thread when set.
        wake: Is set on every frame or state change, so that one loop can wait for many feeds.
        options: The connection's.
        persistent: Never time out, and also reopen a finite source, unless it is a video that played at the first
            attempt. A failing camera may serve a placeholder image or clip.

    Attributes:
        dropped: Frames that a newer one replaced before they were read.
        reconnections: How often frames resumed after an outage.
        outage_count: How often frames stopped arriving, or failed to start.
        is_down: Whether an outage is in progress.
        last_error: The cause of the current or latest outage, without credentials.
    """

    def __init__(
        self,
        source: Source | Video,
        reconnect_timeout: float = RECONNECT_TIMEOUT,
        stop: threading.Event | None = None,
        wake: threading.Event | None = None,
        *,
        options: ConnectionOptions | None = None,
        persistent: bool = False,
    ) -> None:
        self.source = source.source if isinstance(source, Video) else source
        self.dropped = 0
        self.reconnections = 0
        self.outage_count = 0
        self.is_down = False
        self.last_error: str | None = None
        self._video = source if isinstance(source, Video) else None
        self._reconnect_timeout = math.inf if persistent else reconnect_timeout
        self._options = options
        self._is_persistent = persistent
        self._stop = stop or threading.Event()
        self._wake = wake or threading.Event()
        self._closed = threading.Event()
        self._changed = threading.Condition()
        self._latest: tuple[Video, av.VideoFrame, int, float, float] | None = None
        self._fatal_error: Exception | None = None
        self._is_finished = False
        self._frame_count = 0
        self._last_frame_time = 0.0
        self._last_arrival_time = time.monotonic()
        self._retry_delay = MIN_RETRY_DELAY
        self._logged_error: str | None = None

    def __enter__(self) -> "LiveFeed":
        self._thread = start_daemon_thread(self._run)
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._thread.join(JOIN_TIMEOUT)

    @property
    def has_ended(self) -> bool:
        """Whether the source is finite and its last frame has been read."""
        with self._changed:
            return self._is_finished and self._latest is None and self._fatal_error is None

    @property
    def current_time(self) -> float:
        """The `time` that a frame arriving now would have."""
        return self._last_frame_time + time.monotonic() - self._last_arrival_time if self._frame_count else 0.0

    def poll_frame(self) -> Frame | None:
        """Return the latest frame, or None if there is no new one. Its `index` counts dropped frames too.

        Raise `UserError` once the reconnect timeout has passed.
        """
        with self._changed:
            latest = self._latest
            self._latest = None
            if latest is None and self._fatal_error:
                raise self._fatal_error
            self._changed.notify_all()
            if latest and self._is_finished:  # the reader has yet to see the end or the error
                self._wake.set()
        return None if latest is None else latest[0].convert_frame(*latest[1:])

    def iter_frames(self) -> Generator[Frame, None, None]:
        """Yield each new frame. Raise `UserError` on timeout, or if stopped with no decodable frame received."""
        with self:
            while not (self._stop.is_set() or self.has_ended):
                with self._changed:
                    self._changed.wait_for(lambda: self._latest or self._is_finished, POLL_INTERVAL)
                if frame := self.poll_frame():
                    yield frame
        if not self._frame_count and (self.last_error or (self._video and self._video.damaged_frame_count)):
            raise UserError(self.last_error or f"{self.source.name}: none of its frames can be decoded")

    def _run(self) -> None:
        fatal_error = None
        try:
            self._read_with_retries()
        except Exception as error:  # raised again in the reader's thread
            fatal_error = error
        with self._changed:
            self._fatal_error = fatal_error
            self._is_finished = True
            self._notify_reader()

    def _read_with_retries(self) -> None:
        open_video = self._video
        previous_video = None
        deadline = None
        rejection_count = 0
        while True:
            start_count = self._frame_count
            try:
                with open_video or Video(self.source, self._options) as video:
                    if not (open_video or start_count):
                        video.probe_download()
                    if previous_video and not self._is_persistent and video.is_replay_of(previous_video):
                        break
                    self._video = video
                    previous_video = None
                    is_recording = not (video.is_live or start_count or (self._is_persistent and self.outage_count))
                    self._receive_frames(video, blocking=is_recording)
                received_count = self._frame_count - start_count
                if is_recording and received_count > (1 if self._is_persistent else 0):
                    return
                previous_video = video
                cause = "the source ended" if received_count else "none of its frames can be decoded"
                error = UserError(f"{self.source.name}: {cause}")
            except UserError as caught:
                error = caught
            except Exception as caught:  # PyAV raises many types, and their text may quote the URL
                error = UserError(f"{self.source.name}: cannot be read ({type(caught).__name__})")
            if self._frame_count == start_count + 1:
                error = UserError(f"{self.source.name}: it serves a single image, not a stream")
            open_video = None
            if self._is_stopped():
                return
            self._report_outage(str(error))
            if deadline is None or self._frame_count > start_count:
                deadline = time.monotonic() + self._reconnect_timeout
            if (remaining := deadline - time.monotonic()) <= 0:
                raise UserError(f"{error}, and it did not come back within {self._reconnect_timeout:g} s")
            rejection_count = rejection_count + 1 if isinstance(error, AuthenticationError) else 0
            delay = AUTHENTICATION_RETRY_DELAYS[:rejection_count][-1] if rejection_count else self._retry_delay
            self._retry_delay = min(2 * self._retry_delay, MAX_RETRY_DELAY)
            if self._closed.wait(min(delay, remaining)) or self._is_stopped():
                return
        if self.dropped:
            raise UserError(
                f"{self.source.name}: is a file served without Content-Length, so it was read as a camera and "
                f"{self.dropped} frames were dropped; download it first"
            )

    def _report_outage(self, cause: str) -> None:
        self.last_error = cause
        self.outage_count += not self.is_down
        self.is_down = True
        self._wake.set()
        if cause != self._logged_error:
            self._logged_error = cause
            limit = "" if math.isinf(self._reconnect_timeout) else f" for {self._reconnect_timeout:g} s"
            log.warning("%s; trying to reconnect%s", cause, limit)

    def _receive_frames(self, video: Video, blocking: bool) -> None:
        timestamps = None
        for raw_frame in video.decode():
            now = time.monotonic()
            if timestamps is None:
                timestamps = MonotonicTimestamps(video.rate, self.current_time)
                stable_time = now + STABLE_SECONDS
                self.reconnections += self.is_down and self._frame_count > 0
                self.is_down = False
            if self._logged_error and now >= stable_time:
                log.info("%s: reconnected", self.source.name)
                self._logged_error = None
                self._retry_delay = MIN_RETRY_DELAY
            # Motion JPEG has no timestamps, and FFmpeg synthesizes them at 25 frames per second.
            self._last_frame_time = timestamps.convert(raw_frame.time if video.has_timestamps or blocking else now)
            self._last_arrival_time = now
            with self._changed:
                while blocking and self._latest and not self._is_stopped():
                    self._changed.wait(POLL_INTERVAL)
                if self._is_stopped():
                    return
                self.dropped += self._latest is not None
                self._latest = video, raw_frame, self._frame_count, self._last_frame_time, time.time()
                self._frame_count += 1
                self._notify_reader()

    def _is_stopped(self) -> bool:
        return self._closed.is_set() or self._stop.is_set()

    def _notify_reader(self) -> None:
        self._changed.notify_all()
        self._wake.set()
