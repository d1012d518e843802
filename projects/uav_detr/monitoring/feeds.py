"""Non-blocking frame sources, so that one loop can serve many files and cameras."""

import math
import queue
import threading
import time
from contextlib import closing, suppress

from ..media import JOIN_TIMEOUT, POLL_INTERVAL, ConnectionOptions, Frame, LiveFeed, Source, Video
from ..utils import start_daemon_thread

# Timestamps are rounded, often to milliseconds.
TIMESTAMP_TOLERANCE = 0.002


class RateLimiter:
    """Admits `rate` frames per second on average, or all of them if `rate` is None."""

    def __init__(self, rate: float | None) -> None:
        self._period = 1 / rate if rate else 0.0
        self._due_time = -math.inf

    def is_due(self, seconds: float) -> bool:
        return seconds >= self._due_time - TIMESTAMP_TOLERANCE

    def try_acquire(self, seconds: float) -> bool:
        """Admit a frame if one is due. A delay of less than one period is made up for."""
        if not self.is_due(seconds):
            return False
        self._due_time = (self._due_time if seconds - self._due_time < self._period else seconds) + self._period
        return True


class FileFeed:
    """Decodes ahead in a background thread, so that a slow disk delays no camera. It drops no frame for being late."""

    def __init__(self, source: Source, max_fps: float | None, wake: threading.Event) -> None:
        self.source = source
        self.has_ended = False
        self._rate_limiter = RateLimiter(max_fps)
        self._wake = wake
        self._closed = threading.Event()
        self._items: queue.Queue[Frame | Exception | None] = queue.Queue(2)

    def __enter__(self) -> "FileFeed":
        self._thread = start_daemon_thread(self._read_frames)
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._thread.join(JOIN_TIMEOUT)

    def poll_frame(self) -> Frame | None:
        """Return the next frame if it is ready. A damaged file raises after its last decodable frame."""
        try:
            item = self._items.get_nowait()
        except queue.Empty:
            return None
        if isinstance(item, Exception):
            raise item
        self.has_ended = item is None
        return item

    def _read_frames(self) -> None:
        try:
            with Video(self.source) as video, closing(video.iter_frames()) as frames:
                for frame in frames:
                    if self._closed.is_set():
                        return
                    if self._rate_limiter.try_acquire(frame.time or 0.0):
                        self._put_item(frame)
        except Exception as error:  # raised again by `poll_frame`
            self._put_item(error)
        else:
            self._put_item(None)

    def _put_item(self, item: Frame | Exception | None) -> None:
        while not self._closed.is_set():
            with suppress(queue.Full):
                self._items.put(item, timeout=POLL_INTERVAL)
                self._wake.set()
                return


class CameraFeed(LiveFeed):
    """A persistent `LiveFeed` that returns at most `max_fps` frames per second."""

    def __init__(
        self,
        source: Source,
        max_fps: float | None,
        options: ConnectionOptions,
        stop: threading.Event,
        wake: threading.Event,
    ) -> None:
        super().__init__(source, stop=stop, wake=wake, options=options, persistent=True)
        self._rate_limiter = RateLimiter(max_fps)

    def poll_frame(self) -> Frame | None:
        now = time.monotonic()
        frame = super().poll_frame() if self._rate_limiter.is_due(now) else None
        if frame is not None:
            self._rate_limiter.try_acquire(now)
        return frame
