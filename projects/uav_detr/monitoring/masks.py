"""Filtering a camera's boxes by size and by masks."""

import json
import logging
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from ..errors import UserError

log = logging.getLogger(__name__)
# Left, top, right and bottom, or the vertices of a polygon.
Mask = Sequence[float | Sequence[float]]
# A mask in pixels is at least this wide and high. A thinner one is a mistyped mask in fractions.
MIN_MASK_PIXELS = 2
MAX_MASKED_FRACTION = 0.999
MASK_COLOR = (0, 0, 255)


def parse_mask(mask: Mask) -> np.ndarray:
    """Return the (n, 2) vertices. Raise `ValueError` if the mask is empty or mixes pixels and fractions."""
    numbers = [item for item in mask if isinstance(item, int | float)]
    if len(numbers) == len(mask) == 4:
        left, top, right, bottom = numbers
        if right <= left or bottom <= top:
            raise ValueError(f"{numbers} is empty; a rectangle is [left, top, right, bottom], not a width and a height")
        polygon = np.array([[left, top], [right, top], [right, bottom], [left, bottom]], np.float32)
    elif numbers or len(mask) < 3:
        raise ValueError("expected [left, top, right, bottom], or three or more corners as [[x, y], [x, y], [x, y]]")
    else:
        polygon = np.array(mask, np.float32)
    if not cv2.contourArea(cv2.convexHull(polygon)):
        raise ValueError("its corners lie on one line")
    has_fractions = ((polygon > 0) & (polygon < 1)).any() or np.ptp(polygon, axis=0).min() < MIN_MASK_PIXELS
    if has_fractions and polygon.max() > 1:
        raise ValueError(f"{list(mask)} mixes units; use only pixels, or only fractions of the frame from 0 to 1")
    return polygon


class CameraBoxFilter:
    """Keeps a box whose longer side is within the limits, in pixels, and whose center is in no mask.

    A mask without a number above 1 is in fractions of the frame's width and height. Any other is in pixels of the first
    frame that contains it, and is scaled when the resolution changes.

    Attributes:
        reference_sizes: The [width, height] of that frame, by the JSON text of the mask.
    """

    def __init__(self, camera: str, masks: Sequence[Mask], min_size: float, max_size: float) -> None:
        self.camera = camera
        self.min_size = min_size
        self.max_size = max_size
        self.reference_sizes: dict[str, list[int]] = {}
        self._masks = {json.dumps(mask): parse_mask(mask) for mask in masks}
        self._size = [0, 0]
        self._polygons: list[np.ndarray] = []

    def __call__(self, boxes: np.ndarray, height: int, width: int) -> np.ndarray:
        """Return the (n,) mask of the (n, 4) xyxy boxes to keep in a frame of this size."""
        sizes = (boxes[:, 2:] - boxes[:, :2]).max(1)
        return (sizes >= self.min_size) & (sizes <= self.max_size) & self.find_unmasked(boxes, height, width)

    def find_unmasked(self, boxes: np.ndarray, height: int, width: int) -> np.ndarray:
        """Return the (n,) mask of the boxes whose center is in no mask, whatever their size."""
        self.fit_frame(height, width)
        centers = (boxes[:, :2] + boxes[:, 2:]) / 2
        return ~np.array([self._is_masked(x, y) for x, y in centers.tolist()], bool)

    def restore_reference_sizes(self, sizes: Mapping[str, list[int]] | None) -> None:
        """Take the `reference_sizes` of an earlier run, for the masks that are unchanged."""
        self.reference_sizes = {key: size for key, size in (sizes or {}).items() if key in self._masks}

    def fit_frame(self, height: int, width: int) -> None:
        """Scale the masks to a frame of this size. Raise `UserError` if they cover all of it."""
        if self._size == (size := [width, height]):
            return
        self._polygons = [self._scale_mask(key, size) for key in self._masks]
        if self._polygons and self._rasterize_masks(height, width).mean() > MAX_MASKED_FRACTION:
            raise UserError(f"masks cover the whole {width}x{height} frame")
        self._size = size

    def draw_masks(self, image: np.ndarray) -> np.ndarray:
        """Return a copy of the BGR `image` with the masked areas tinted and outlined."""
        self.fit_frame(*image.shape[:2])
        tinted = (image // 2 + np.array(MASK_COLOR) // 2).astype(np.uint8)
        drawn = np.where(self._rasterize_masks(*image.shape[:2])[..., None], tinted, image)
        return cv2.polylines(drawn, [each.round().astype(np.int32) for each in self._polygons], True, MASK_COLOR)

    def _is_masked(self, x: float, y: float) -> bool:
        return any(cv2.pointPolygonTest(polygon, (x, y), measureDist=False) >= 0 for polygon in self._polygons)

    def _scale_mask(self, key: str, size: list[int]) -> np.ndarray:
        polygon = self._masks[key]
        if polygon.max() <= 1:
            return polygon * np.array(size, np.float32)
        if key not in self.reference_sizes and (polygon > size).any():
            log.warning("%s: mask %s reaches outside the %dx%d frame", self.camera, key, *size)
            return polygon
        if (reference_size := self.reference_sizes.setdefault(key, size)) != size:
            log.warning("%s: mask %s is scaled from %dx%d to %dx%d frames", self.camera, key, *reference_size, *size)
        return (polygon * size / reference_size).astype(np.float32)

    def _rasterize_masks(self, height: int, width: int) -> np.ndarray:
        raster = np.zeros((height, width), np.uint8)
        for polygon in self._polygons:  # one at a time, as OpenCV leaves the overlap of two polygons unfilled
            cv2.fillPoly(raster, [polygon.round().astype(np.int32)], (1,))
        return raster
