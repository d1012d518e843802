"""Read the frames of any source: an image, a video file, a camera or a stream."""

import threading
from collections.abc import Generator
from contextlib import closing
from typing import TYPE_CHECKING

from .frame import DEFAULT_FPS, Frame
from .images import read_image
from .sources import RECONNECT_TIMEOUT, Source

if TYPE_CHECKING:
    from .live import LiveFeed
    from .video import Video

# The sampling rate for `step=None`. Frames that are closer together are mostly near-duplicates.
SAMPLING_FPS = 3


class FrameReader:
    """An open source. The constructor raises UserError if it cannot be opened; the caller must `close` it.

    Args:
        stop: Aborts connecting to a live source, which then yields no frames, and ends its `iter_frames`.
        reconnect_timeout: Seconds for which a lost live source is retried.

    Attributes:
        fps: The frame rate that the source declares.
        frame_count: None if it is unknown.
        is_live: Whether frames are dropped when the consumer is slow.
        feed: The `LiveFeed` of a live source, with its counters, once iteration has started.
    """

    def __init__(
        self, source: Source, stop: threading.Event | None = None, reconnect_timeout: float = RECONNECT_TIMEOUT
    ) -> None:
        self.source = source
        self.feed: LiveFeed | None = None
        self._stop = stop or threading.Event()
        self._reconnect_timeout = reconnect_timeout
        self._video = None if source.kind == "image" else self._open_video()
        self.fps = self._video.rate if self._video else DEFAULT_FPS
        self.frame_count = self._video.frame_count if self._video else int(source.kind == "image")
        self.is_live = self._video is not None and self._video.is_live

    def _open_video(self) -> "Video | None":
        # Imported late: loading FFmpeg takes a large part of the time to predict on one image.
        from .live import connect_source
        from .video import Video

        return Video(self.source) if self.source.is_file else connect_source(self.source, self._stop)

    def iter_frames(self, step: int | None = 1, fps: float | None = None) -> Generator[Frame, None, None]:
        """Yield every `step`th frame or, with `step=None`, about SAMPLING_FPS frames per second of video.

        A live source yields its newest frame. `fps` overrides the timestamps of any other. A damaged or truncated
        file raises UserError after its last good frame.
        """
        stride = step or max(1, round(self.fps / SAMPLING_FPS))
        if self.source.kind == "image":
            yield Frame(self.source, read_image(self.source.location))
        elif self._video and self.is_live:
            yield from self._iter_live_frames(self._video, stride)
        elif self._video:
            yield from self._video.iter_frames(fps, lambda index: index % stride == 0)

    def _iter_live_frames(self, video: "Video", stride: int) -> Generator[Frame, None, None]:
        from .live import LiveFeed

        self.feed = LiveFeed(video, self._reconnect_timeout, self._stop)
        next_index = 0
        with closing(self.feed.iter_frames()) as frames:
            for frame in frames:
                if (index := frame.index or 0) >= next_index:
                    next_index = index + stride
                    yield frame

    def close(self) -> None:
        """Close the video, unless a `LiveFeed` has taken it over. Close the `iter_frames` generator first."""
        if self._video and self.feed is None:
            self._video.close()


def read_source_frames(
    source: Source, step: int | None = 1, stop: threading.Event | None = None
) -> Generator[Frame, None, None]:
    """Open `source`, yield its frames as `FrameReader.iter_frames` does, and close it."""
    with closing(FrameReader(source, stop)) as reader:
        yield from reader.iter_frames(step)
