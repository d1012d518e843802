"""A detector combined with a tracker and, with tiles, a tile scheduler."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ...errors import UserError
from ...geometry import remove_duplicates
from ...media import ImageLike, to_bgr
from ...structures import Detections
from ..detector import Detector
from ..prefetch import tee_lockstep
from ..result import Result
from .approach import Optics, RangeEstimator
from .tile_scheduler import DEFAULT_SWEEP_PERIOD, TileScheduler
from .tracker import Tracker

# Boxes down to this fraction of the threshold can continue a track.
LOW_SCORE_FRACTION = 0.5


class Follower:
    """Tracks objects through one video: `follower(frame, time)` returns the detector's `Result` with `ids`.

    Args:
        sweep: With tiles, the number of frames within which every tile is processed. 1 is full tiling.
        optics: Adds `approaches` to each result.
        keep: Maps (n, 4) boxes and the frame's height and width to a mask of the boxes to track. By default, all.
        faint: Also return the low-score boxes that continued a track.
    """

    def __init__(
        self,
        detector: Detector,
        sweep: int = DEFAULT_SWEEP_PERIOD,
        optics: Optics | None = None,
        *,
        keep: Callable[[np.ndarray, int, int], np.ndarray] | None = None,
        faint: bool = False,
    ) -> None:
        if sweep < 1:
            raise UserError(f"sweep must be >= 1, got {sweep}")
        self.detector = detector
        self.tracker = Tracker(detector.threshold)
        self._sweep_period = sweep
        self._box_filter = keep
        self._include_low_scores = faint
        self._range_estimator = RangeEstimator(optics) if optics else None
        self._tile_scheduler: TileScheduler | None = None

    def __call__(self, frame: ImageLike, time: float) -> Result:
        """Return the tracked boxes of one frame. `time` is in seconds and must increase."""
        return next(self.stream([(to_bgr(frame), time)]))

    def stream(self, frames: Iterable[tuple[np.ndarray, float]]) -> Iterator[Result]:
        """Yield a result for each BGR frame and its time. Without tiles, frames are batched."""
        detector = self.detector
        min_score = LOW_SCORE_FRACTION * detector.threshold
        if detector.tiling is None:
            inputs, frames = tee_lockstep(frames)
            views = ((image, detector.compute_windows(*image.shape[:2])) for image, _ in inputs)
            for detections, (image, time) in zip(detector.detect_windows(views, min_score), frames, strict=True):
                yield self.track_detections(detections, time, *image.shape[:2])
            return
        for image, time in frames:
            height, width = image.shape[:2]
            if self._tile_scheduler is None or self._tile_scheduler.shape != (height, width):
                self._tile_scheduler = TileScheduler(detector.tiling, height, width, self._sweep_period)
            windows = self._tile_scheduler.select_windows(self.tracker.predict(time, height, width))
            detections = next(detector.detect_windows([(image, windows)], min_score))
            yield self._update_tracks(detections, time, height, width)

    def track_detections(self, detections: Detections, time: float, height: int, width: int) -> Result:
        """Return the result of a frame whose detections, down to `LOW_SCORE_FRACTION` of the threshold, are given."""
        self.tracker.predict(time, height, width)
        return self._update_tracks(detections, time, height, width)

    def _update_tracks(self, detections: Detections, time: float, height: int, width: int) -> Result:
        if self._box_filter is not None:
            detections = detections.select(self._box_filter(detections.boxes, height, width))
        detections = remove_duplicates(detections)  # a duplicate would start a second track on the same object
        ids = self.tracker.update(detections)
        reported = ids > 0 if self._include_low_scores else detections.scores >= self.detector.threshold
        ids = ids[reported]
        detections = detections.select(reported)
        approaches = None
        if (estimator := self._range_estimator) is not None:
            estimator.retain_tracks({track.id for track in self.tracker.tracks})
            pairs = zip(ids.tolist(), detections.boxes, strict=True)
            approaches = tuple(estimator.estimate(track_id, box, time, height, width) for track_id, box in pairs)
        return Result(detections.boxes, detections.scores, detections.labels, self.detector.names, ids, approaches)
