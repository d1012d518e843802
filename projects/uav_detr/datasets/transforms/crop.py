"""Random crops of labeled images, around an object or on clutter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ...geometry import ResizeRule, resize_image
from ...structures import Record

MIN_VISIBLE_FRACTION = 0.4
CLUTTER_CANDIDATES = 3
MAX_ASPECT_JITTER = 1.15
# In pixels. An object is not downscaled below this side, at which it would be indistinguishable from noise.
MIN_OBJECT_SIDE = 8


class CropLabels(NamedTuple):
    """The objects and ignored regions of a crop, as xyxy pixels."""

    boxes: np.ndarray
    classes: np.ndarray
    ignored: np.ndarray


@dataclass(frozen=True)
class Cropper:
    """Cuts crops at about the scale that `rule` gives their images.

    Attributes:
        read_image: Returns an image by its index: resized by `rule` or, if `native`, at its source resolution.
        zoom: A crop is scaled by up to this factor either way, and further down if its object would not fit.
        fill: The range of the largest fraction of its crop that an object may fill. A larger object is downscaled.
        context: The margin in pixels that a crop keeps around its object, if the crop is large enough.
    """

    records: Sequence[Record]
    rule: ResizeRule
    read_image: Callable[[int], np.ndarray]
    native: bool = False
    zoom: float = 1.4
    fill: Sequence[float] = (0.5, 0.95)
    context: float = 0.0

    def crop(
        self, index: int, size: np.ndarray, box: np.ndarray | None = None, extra_zoom: float = 1.0
    ) -> tuple[np.ndarray, CropLabels]:
        """Return a new image of `size` (width, height) from image `index`, and its labels.

        The crop contains `box`, which is xyxy in source pixels, or clutter if that is None. An image that is smaller
        than the crop's window is stretched to fill it.
        """
        record = self.records[index]
        input_scale = self.rule.compute_scale(record.height, record.width)
        if self.native:
            image_scale = np.ones(4)
            image_size = np.array([record.width, record.height])
        else:
            image_scale = input_scale
            image_size = np.flip(self.rule.compute_content_size(record.height, record.width))
        image = self.read_image(index)[: image_size[1], : image_size[0]]
        boxes = record.boxes * image_scale
        base_zoom = (input_scale / image_scale)[:2] * MAX_ASPECT_JITTER ** np.random.uniform(-0.5, 0.5, 2)
        zoom = base_zoom * extra_zoom * self.zoom ** np.random.uniform(-1, 1)

        if box is None:
            window_size = _compute_window_size(size, zoom, image_size)
            corner = _sample_textured_corner(image, window_size)
        else:
            top_left, bottom_right = (box * image_scale).reshape(2, 2)
            object_size = bottom_right - top_left
            zoom = np.maximum(zoom, base_zoom * min(1, MIN_OBJECT_SIDE / (base_zoom * object_size).max()))
            zoom *= min(1, *(np.random.uniform(self.fill[0], self.fill[1]) * size / (zoom * object_size)))
            window_size = _compute_window_size(size, zoom, image_size)
            slack = window_size - object_size
            margin = np.clip(slack / 2, 0, self.context)
            corner = top_left - margin - np.random.random(2) * (slack - 2 * margin)
            corner = np.clip(corner, 0, image_size - window_size).astype(int)

        # The copy protects the cached image: a window that already has the size is not resampled.
        crop = resize_image(_get_window(image, corner, window_size), size[1], size[0]).copy()
        boxes, visible_fractions = _transform_boxes(boxes, corner, size / window_size, size)
        regions, region_fractions = _transform_boxes(record.ignored * image_scale, corner, size / window_size, size)
        keep = visible_fractions >= MIN_VISIBLE_FRACTION
        return crop, CropLabels(boxes[keep], record.labels[keep], regions[region_fractions > 0])


def _compute_window_size(crop_size: np.ndarray, zoom: np.ndarray, image_size: np.ndarray) -> np.ndarray:
    return np.minimum(np.ceil(crop_size / zoom), image_size).astype(int)


def _get_window(image: np.ndarray, corner: np.ndarray, size: np.ndarray) -> np.ndarray:
    return image[corner[1] :, corner[0] :][: size[1], : size[0]]


def _sample_textured_corner(image: np.ndarray, window_size: np.ndarray) -> np.ndarray:
    """Return the corner of the most textured of a few random windows. Plain sky causes no false positives."""

    def measure_texture(corner: np.ndarray) -> float:
        return cv2.norm(cv2.Laplacian(_get_window(image, corner, window_size), cv2.CV_16S), cv2.NORM_L1)

    corners = np.random.randint(image.shape[1::-1] - window_size + 1, size=(CLUTTER_CANDIDATES, 2))
    return max(corners, key=measure_texture)


def _transform_boxes(
    boxes: np.ndarray, corner: np.ndarray, zoom: np.ndarray, crop_size: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the xyxy `boxes` in the crop's pixels, clipped to it, and the visible fraction of each."""
    if not len(boxes):
        return boxes, np.zeros(0)
    points = (boxes.reshape(-1, 2, 2) - corner) * zoom
    clipped = points.clip(0, crop_size)
    visible_areas = (clipped[:, 1] - clipped[:, 0]).prod(1)
    areas = (points[:, 1] - points[:, 0]).prod(1)
    return clipped.reshape(-1, 4), visible_areas / areas
