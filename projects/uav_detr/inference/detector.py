"""`Detector`: images to boxes, with any runtime."""

import copy
import logging
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import overload

import numpy as np

from ..errors import UserError
from ..geometry import (
    DEFAULT_OVERLAP,
    MAX_BATCH_IMAGES,
    Tiling,
    View,
    choose_batch_size,
    full_frame_window,
    merge_tiles,
    to_height_width,
)
from ..media import ImageLike, to_bgr
from ..structures import FALLBACK_THRESHOLD, Detections
from ..weights import DEFAULT_CHECKPOINT
from .processing import BoxFilter, RawDetections, select_above_threshold, select_top_pairs
from .result import Result
from .runtimes.base import Runtime
from .runtimes.loading import open_runtime
from .streaming import Streamable, stream_results

log = logging.getLogger(__name__)
# Tiles are views of one frame, so a batch of them takes less memory than a batch of images.
MAX_BATCH_TILES = 16


def resolve_threshold(requested: float | None, stored: float | None) -> float:
    """Return the `requested` threshold, or else the one that validation `stored`, or else `FALLBACK_THRESHOLD`."""
    if requested is not None and not 0 <= requested <= 1:
        raise UserError(f"threshold must be from 0 to 1, got {requested}")
    return float(next(value for value in (requested, stored, FALLBACK_THRESHOLD) if value is not None))


class Detector:
    """`Detector("best.pth")(image)` returns a `Result`, and a list of images gives a list of results.

    An image is a path, a Pillow image or an (h, w, 3) uint8 BGR array, as OpenCV reads it. It is thread-safe.

    Args:
        model: A checkpoint, an exported file, an open runtime, or another `Detector` whose runtime is then shared.
            None is the default drone detector.
        threshold: The minimum score to report. The default is the one chosen at validation.
        tile: Also run on overlapping tiles: True for the input size, or the tiles' longer side in pixels.
        overlap: The fraction of a side by which neighboring tiles overlap.
        batch_size: The number of images or tiles per forward pass.
        device, precision: Where and how the network runs. The default depends on the runtime.
        size: Another (height, width) for the input. For checkpoints only.
        config: The config file that imports the checkpoint's custom modules, or that describes another tool's model.
        max_detections: The number of (query, class) pairs per window for scoring. The default is the model's
            `test_cfg.max_per_img`, or else one for each query.

    Attributes:
        box_filter: An optional function of (n, 4) xyxy boxes and the image's height and width, which returns a mask of
            the boxes to keep. A two-stage model skips the other proposals, so they do not count toward its limit.
        detection_limit: The model's maximum number of objects per window. It is None until the model has run.
        limit_count: The number of windows that have reached that limit. The first one is logged as a warning.
    """

    def __init__(
        self,
        model: "str | Path | Runtime | Detector | None" = None,
        *,
        threshold: float | None = None,
        tile: bool | int = False,
        overlap: float = DEFAULT_OVERLAP,
        batch_size: int | None = None,
        device: str = "auto",
        precision: str | None = None,
        size: tuple[int, int] | None = None,
        config: str | Path | None = None,
        max_detections: int | None = None,
    ) -> None:
        for name, count in {"batch_size": batch_size, "max_detections": max_detections}.items():
            if count is not None and count < 1:
                raise UserError(f"{name} must be >= 1, got {count}")
        self.runtime: Runtime
        if isinstance(model, Runtime | Detector):
            self.runtime = model if isinstance(model, Runtime) else model.runtime
        elif isinstance(model, str | PathLike | None):
            path = DEFAULT_CHECKPOINT if model is None else Path(model)
            input_size = None if size is None else to_height_width(size)
            self.runtime = open_runtime(path, device, precision, input_size, config)
        else:
            raise UserError(f"model must be a path, a Detector or None, got {type(model).__name__}")
        self.names = tuple(self.runtime.info.classes)
        self.resize = self.runtime.info.resize
        self.threshold = resolve_threshold(threshold, self.runtime.info.threshold)
        tile_side = None if isinstance(tile, bool | np.bool_) else tile
        self.tiling = Tiling.from_resize_rule(self.resize, tile_side, overlap) if tile else None
        max_batch_size = MAX_BATCH_TILES if tile else MAX_BATCH_IMAGES
        self.batch_size = batch_size or choose_batch_size(self.resize, self.runtime.device, max_batch_size)
        self.max_detections = max_detections or self.runtime.info.max_detections
        self.box_filter: Callable[[np.ndarray, int, int], np.ndarray] | None = None
        self.detection_limit: int | None = None
        self.limit_count = 0
        self._batches_span_images = True

    @overload
    def __call__(self, images: ImageLike) -> Result: ...

    @overload
    def __call__(self, images: list | tuple) -> list[Result]: ...

    def __call__(self, images: ImageLike | list | tuple) -> Result | list[Result]:
        if isinstance(images, list | tuple):
            return list(self._iter_results(images))
        return next(self._iter_results([images]))

    def stream(self, source: Streamable, *, keep_images: bool = False) -> Generator[Result, None, None]:
        """Yield a result for each image or frame, in order. At most one batch of them is in memory.

        Args:
            source: Anything that `predict` takes (a video, directory, pattern, camera index or URL), an image, or an
                iterable of these. Results from files and streams have `source`, `frame` and `time`.
            keep_images: Store the BGR `image` in each result, for drawing.
        """

        def detect(images: Iterable[np.ndarray], is_live: bool) -> Iterator[Result]:
            return (self.copy_for_live_source() if is_live else self)._iter_results(images)

        return stream_results(source, detect, keep_images)

    def for_scoring(self, images: Iterable[ImageLike]) -> Iterator[Detections]:
        """Yield what validation and `test` score for each image: the top (query, class) pairs, with no threshold.

        With tiles, this equals the output of `stream` at a threshold of 0.
        """
        return self.detect_windows(self._iter_views(images), None)

    def detect_windows(self, views: Iterable[View], threshold: float | None) -> Iterator[Detections]:
        """Yield the merged detections of each view that score at least `threshold`. None is as in `for_scoring`."""
        for group in [views] if self._batches_span_images else ([view] for view in views):
            for detections in self._run_batches(group, threshold):
                if threshold is not None:
                    detections = detections.select_above(threshold).select_visible()
                yield detections

    def compute_windows(self, height: int, width: int) -> np.ndarray:
        """Return the (k, 4) xyxy windows that the network runs on for an image of this size."""
        return self.tiling.compute_windows(height, width) if self.tiling else full_frame_window(height, width)

    def copy_for_live_source(self) -> "Detector":
        """Return a copy with the same runtime, in which no image waits for a later one to fill its batch."""
        detector = copy.copy(self)
        detector._batches_span_images = False
        return detector

    def _iter_results(self, images: Iterable[ImageLike]) -> Iterator[Result]:
        for detections in self.detect_windows(self._iter_views(images), self.threshold):
            yield Result(detections.boxes, detections.scores, detections.labels, self.names)

    def _iter_views(self, images: Iterable[ImageLike]) -> Iterator[View]:
        return ((image, self.compute_windows(*image.shape[:2])) for image in map(to_bgr, images))

    def _run_batches(self, views: Iterable[View], threshold: float | None) -> Iterator[Detections]:
        """Yield the merged detections of each view. A batch may contain windows of several views."""
        jobs = ((image, windows, window) for image, windows in views for window in windows.tolist())
        parts: list[Detections] = []
        while batch := list(islice(jobs, self.batch_size)):
            crops = [image[top:bottom, left:right] for image, _, (left, top, right, bottom) in batch]
            box_filters = [self._make_window_filter(image, window) for image, _, window in batch]
            for (image, windows, _), raw in zip(batch, self.runtime.detect(crops, box_filters), strict=True):
                self._check_limit(raw)
                # Merging includes low-score boxes, so that tiles give the same boxes at every threshold.
                if threshold is None or len(windows) > 1:
                    parts.append(select_top_pairs(raw.boxes, raw.scores, self.max_detections))
                else:
                    parts.append(select_above_threshold(raw.boxes, raw.scores, threshold))
                if len(parts) == len(windows):
                    yield merge_tiles(parts, windows, *image.shape[:2])
                    parts = []

    def _make_window_filter(self, image: np.ndarray, window: list[int]) -> BoxFilter | None:
        """Return `box_filter` for boxes in the coordinates of `window`."""
        box_filter = self.box_filter
        if box_filter is None:
            return None
        return lambda boxes: box_filter(boxes + window[:2] * 2, *image.shape[:2])

    def _check_limit(self, raw: RawDetections) -> None:
        self.detection_limit = raw.limit
        # At a threshold of 0, every query is a detection.
        if self.threshold == 0 or not raw.is_at_limit(self.threshold):
            return
        self.limit_count += 1
        if self.limit_count == 1:
            log.warning(
                "An image reached the model's limit of %d objects, so more may be present. "
                "Use --tile, or export the model with a larger --queries",
                raw.limit,
            )
