"""Test-time augmentation: detection on flipped and rescaled views, merged by weighted box fusion."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real

import cv2
import numpy as np

from ..errors import UserError
from ..geometry import PAD_VALUE, View, compute_tile_windows, fuse_boxes
from ..structures import Detections

DEFAULT_SCALES = (1.0, 0.8, 1.25)
MIN_SCALE = 0.5
MAX_SCALE = 4.0
MAX_SCALE_COUNT = 8
# The minimum overlap of the windows of a magnified view, as a fraction of their size.
WINDOW_OVERLAP = 0.2
# Returns, for each view, the merged detections of its windows.
DetectViews = Callable[[Iterable[View]], Iterator[Detections]]


@dataclass(frozen=True)
class TestTimeAugmentation:
    """Runs a detector on an image and on its horizontal flip, at each of `scales`.

    A scale changes the size of objects in the network's input, and never the input size, so exported models work too.
    Below 1 the image is padded. Above 1 each window is covered by smaller, overlapping windows.
    """

    __test__ = False  # for pytest

    scales: Sequence[float] = DEFAULT_SCALES

    def __post_init__(self) -> None:
        is_valid = [isinstance(scale, Real) and MIN_SCALE <= scale <= MAX_SCALE for scale in self.scales]
        if not 1 <= len(self.scales) <= MAX_SCALE_COUNT or not all(is_valid):
            raise UserError(
                f"tta_scales must be 1 to {MAX_SCALE_COUNT} numbers from {MIN_SCALE:g} to {MAX_SCALE:g}, "
                f"got {list(self.scales)}"
            )

    def detect(self, detect_views: DetectViews, image: np.ndarray, windows: np.ndarray) -> Detections:
        """Return the fused detections of `image`. `windows` are those that the network sees without augmentation."""
        height, width = image.shape[:2]
        flipped_image = cv2.flip(image, 1)
        views = (_scale_view(source, windows, scale) for scale in self.scales for source in (image, flipped_image))
        results: list[Detections] = []
        for index, detections in enumerate(detect_views(views)):
            boxes = detections.boxes.clip(0, [width, height] * 2)
            if index % 2:
                boxes = np.column_stack([width - boxes[:, 2], boxes[:, 1], width - boxes[:, 0], boxes[:, 3]])
            has_area = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
            results.append(Detections(boxes, detections.scores, detections.labels).select(has_area))
        # Keep as many boxes as one view gives, so that the results file does not grow with the number of views.
        return fuse_boxes(results).select(slice(max(len(results[0]), len(results[1]))))


def _scale_view(image: np.ndarray, windows: np.ndarray, scale: float) -> View:
    """Return the view in which objects appear `scale` times as large to the network as in `windows`."""
    if scale == 1:
        return image, windows
    height, width = image.shape[:2]
    window_sizes = dict.fromkeys((bottom - top, right - left) for left, top, right, bottom in windows.tolist())
    sizes = [(math.ceil(rows / scale), math.ceil(columns / scale)) for rows, columns in window_sizes]
    padded_height = max(height, *(size[0] for size in sizes))
    padded_width = max(width, *(size[1] for size in sizes))
    if (padded_height, padded_width) != (height, width):
        borders = (0, padded_height - height, 0, padded_width - width)
        image = cv2.copyMakeBorder(image, *borders, cv2.BORDER_CONSTANT, value=(PAD_VALUE,) * 3)
    scaled_windows = [
        compute_tile_windows(height, width, size, (int(WINDOW_OVERLAP * size[0]), int(WINDOW_OVERLAP * size[1])))
        for size in sizes
    ]
    for group, (rows, columns) in zip(scaled_windows, sizes, strict=True):
        group[:, 2:] = group[:, :2] + [columns, rows]  # extend into the padding
    return image, np.concatenate(scaled_windows)
