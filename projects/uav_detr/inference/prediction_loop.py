"""The loop of `predict`, which reads frames, detects or tracks, and hands the results to the writer."""

import logging
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile
from pathlib import Path

from ..errors import UserError
from ..media import DEFAULT_FPS, RECONNECT_TIMEOUT, Frame, FrameReader, Source, read_image
from ..utils import THREAD_COUNT, Progress, map_in_threads
from .detector import Detector
from .prefetch import prefetch_generator, tee_lockstep
from .tracking.approach import Optics
from .tracking.tile_scheduler import DEFAULT_SWEEP_PERIOD
from .writers import PredictionWriter

log = logging.getLogger(__name__)
# Frames that are decoded ahead of the current batch.
PREFETCH_FRAMES = 2


@dataclass(frozen=True)
class PredictOptions:
    """The options of `predict` that do not belong to the detector.

    Attributes:
        out: The output directory. The default is a new one under work_dirs.
        data: A dataset whose image and category ids the COCO results use.
        rename: `OLD=NEW` for each class of `data` that the model names otherwise.
        track: Track objects through each video, and through the images of each directory in name order.
        fps: The frame rate of such images, or of a video file with wrong timestamps.
        max_frames: The limit for each video, camera or stream.
        reconnect_timeout: Seconds for which a lost live source is retried.
        stop: Set it to end the run early. The output files are completed.
    """

    out: Path | None = None
    overwrite: bool = False
    draw: bool = True
    show_labels: bool = True
    data: Path | None = None
    rename: Sequence[str] = ()
    track: bool = False
    sweep: int = DEFAULT_SWEEP_PERIOD
    optics: Optics | None = None
    fps: float | None = None
    max_frames: int | None = None
    reconnect_timeout: float = RECONNECT_TIMEOUT
    stop: threading.Event = field(default_factory=threading.Event)


@dataclass
class PredictSummary:
    """The counts of one run.

    Attributes:
        frames: Video frames and images.
        at_limit: Frames, images or tiles that reached the model's limit on detections.
        failures: An error message for each source that was not read to its end.
    """

    out: str
    threshold: float
    frames: int = 0
    detections: int = 0
    at_limit: int = 0
    tracks: int = 0
    dropped: int = 0
    reconnections: int = 0
    seconds: float = 0.0
    failures: list[str] = field(default_factory=list)
    stopped_early: bool = False


@dataclass
class PredictionLoop:
    """Processes one sequence of frames per call, and updates `summary` and `progress`."""

    detector: Detector
    options: PredictOptions
    writer: PredictionWriter
    summary: PredictSummary
    progress: Progress

    def process_images(self, sources: list[Source]) -> None:
        def read_frame(index: int) -> Frame | UserError:
            source = sources[index]
            try:
                frame = Frame(source, read_image(source.location))
                self.detector.compute_windows(*frame.image.shape[:2])  # raises for an image with too many tiles
            except UserError as error:
                return error if source.name in str(error) else UserError(f"{source.name}: {error}")
            if not self.options.track:
                return frame
            return replace(frame, index=index, time=index / (self.options.fps or DEFAULT_FPS))

        # An image that needs tiles can take gigabytes, and its inference takes far longer than its decoding.
        thread_count = 1 if self.detector.tiling else THREAD_COUNT
        prefetch = 1 if self.detector.tiling else max(thread_count, self.detector.batch_size)
        frames = map_in_threads(read_frame, range(len(sources)), thread_count=thread_count, prefetch=prefetch)
        with closing(frames):
            self._process_frames(self._skip_errors(frames), self.detector)

    def process_video(self, source: Source) -> None:
        try:
            reader = FrameReader(source, self.options.stop, self.options.reconnect_timeout)
        except UserError as error:
            self._record_failure(error)
            self.progress.advance()
            return
        expected_count = min(filter(None, (reader.frame_count, self.options.max_frames)), default=None)
        # An unopened video counts as one frame.
        self._extend_progress(None if expected_count is None else expected_count - 1)
        completed_before = self.progress.completed
        with closing(reader):
            if not self.options.stop.is_set():
                self._process_reader(reader)
        if expected_count is not None:
            self._extend_progress(self.progress.completed - completed_before - expected_count)
        if reader.feed is not None:
            self.summary.dropped = reader.feed.dropped
            self.summary.reconnections = reader.feed.reconnections

    def _process_reader(self, reader: FrameReader) -> None:
        detector = self.detector
        fps = None if reader.is_live else self.options.fps
        frames = reader.iter_frames(fps=fps)
        if reader.is_live:
            log.info("Following %s; Ctrl-C ends it", reader.source.name)
            detector = detector.copy_for_live_source()  # a frame that waits in a batch or queue becomes stale
        else:
            frames = prefetch_generator(frames, PREFETCH_FRAMES + (0 if detector.tiling else detector.batch_size))
        with closing(frames):
            self.writer.start_video(reader.source, fps or reader.fps, reader.is_live)
            self._process_frames(islice(self._skip_errors(frames), self.options.max_frames), detector)

    def _process_frames(self, frames: Iterator[Frame], detector: Detector) -> None:
        leading, trailing = tee_lockstep(frames)
        limit_count_before = detector.limit_count
        if self.options.track:
            from .tracking.follower import Follower

            follower = Follower(detector, self.options.sweep, self.options.optics)
            results = follower.stream((frame.image, frame.time or 0.0) for frame in leading)
        else:
            results = detector.stream(frame.image for frame in leading)
        for result, frame in zip(results, trailing, strict=True):
            self.writer.write(frame, result)
            self.summary.frames += 1
            self.summary.detections += len(result)
            self.progress.advance()
        self.summary.at_limit += detector.limit_count - limit_count_before
        if self.options.track:
            self.summary.tracks += follower.tracker.track_count

    def _skip_errors(self, items: Generator[Frame | UserError, None, None]) -> Iterator[Frame]:
        """Yield the frames and record the errors. Raising one would drop the frames of a partial batch."""
        try:
            for item in takewhile(lambda _: not self.options.stop.is_set(), items):
                if isinstance(item, Frame):
                    yield item
                else:
                    self._record_failure(item)
                    self.progress.advance()
        except UserError as error:
            self._record_failure(error)

    def _record_failure(self, error: UserError) -> None:
        log.error("%s", error)
        self.summary.failures.append(str(error))

    def _extend_progress(self, count: int | None) -> None:
        """Add `count` to the expected total. None makes the total unknown."""
        total = self.progress.total
        self.progress.total = None if count is None or total is None else total + count
