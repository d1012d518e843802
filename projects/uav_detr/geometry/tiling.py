"""Division of a large image into overlapping windows, and the box arithmetic that merging them needs."""

from dataclasses import dataclass

import numpy as np

from ..errors import UserError
from .resize import ResizeRule

MAX_TILES = 20_000
DEFAULT_OVERLAP = 0.2
# The direction in which each side of an xyxy box moves as the box grows.
OUTWARD = np.array([-1.0, -1.0, 1.0, 1.0])
# Pixels for both sides, or (height, width).
PixelSize = int | tuple[int, int]
# A BGR image, and the (k, 4) xyxy windows of it that the network runs on.
View = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Tiling:
    """Tiles of `height` x `width` pixels. Neighbors overlap by the fraction `overlap` of a side."""

    height: int
    width: int
    overlap: float = DEFAULT_OVERLAP

    def __post_init__(self) -> None:
        if min(self.height, self.width) < 1:
            raise UserError(f"the tile size must be positive, got {self.height}x{self.width}")
        if not 0 <= self.overlap < 1:
            raise UserError(f"overlap must be >= 0 and < 1, got {self.overlap}")

    @staticmethod
    def from_resize_rule(rule: ResizeRule, side: int | None = None, overlap: float = DEFAULT_OVERLAP) -> "Tiling":
        """Return tiles with the input's aspect ratio and the longer side `side`. By default they need no resizing."""
        scale = 1 if side is None else side / max(rule.height, rule.width)
        return Tiling(round(rule.height * scale), round(rule.width * scale), overlap)

    @property
    def overlap_pixels(self) -> tuple[int, int]:
        return round(self.overlap * self.height), round(self.overlap * self.width)

    def compute_tiles(self, height: int, width: int) -> np.ndarray:
        """Return (k, 4) int64 xyxy tiles that cover a frame in row-major order, or none if it fits in one tile."""
        if height <= self.height and width <= self.width:
            return np.zeros((0, 4), np.int64)
        return compute_tile_windows(height, width, (self.height, self.width), self.overlap_pixels)

    def compute_windows(self, height: int, width: int) -> np.ndarray:
        """Return the tiles, then the full frame for large objects. It is last, so that tiles win ties in merging."""
        return np.concatenate([self.compute_tiles(height, width), full_frame_window(height, width)])


def full_frame_window(height: int, width: int) -> np.ndarray:
    """Return the (1, 4) xyxy window that equals the frame."""
    return np.array([[0, 0, width, height]], np.int64)


def compute_tile_windows(height: int, width: int, size: PixelSize, overlap: PixelSize) -> np.ndarray:
    """Return (k, 4) int64 xyxy windows that cover the image in row-major order and overlap by `overlap` px or more.

    All have one shape: `size`, or the image's side where that is shorter. The last window of a row or column is shifted
    to end at the border: 2,000 pixels at size 1,024 and overlap 200 give the starts 0, 824 and 976.
    """
    image_size = np.array([height, width])
    tile_size = np.broadcast_to(size, 2)
    overlaps = np.broadcast_to(overlap, 2)
    if (overlaps < 0).any() or (overlaps >= tile_size).any():
        raise UserError(f"overlap must be >= 0 and smaller than the tile size {size}, got {overlap}")
    row_starts, column_starts = (
        [*range(0, last_start, step), max(last_start, 0)]
        for last_start, step in zip(image_size - tile_size, tile_size - overlaps, strict=True)
    )
    tile_count = len(row_starts) * len(column_starts)
    if tile_count > MAX_TILES:
        raise UserError(
            f"tile size {size} with overlap {overlap} gives {tile_count:,} tiles for a {width}x{height} image; "
            f"the limit is {MAX_TILES:,}"
        )
    corners = np.stack(np.meshgrid(column_starts, row_starts), -1).reshape(-1, 2).astype(np.int64)
    return np.concatenate([corners, corners + np.minimum(tile_size, image_size)[::-1]], 1)


def extend_border_sides(windows: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return float windows whose sides on the image border are at infinity, so that only seams truncate a box."""
    is_on_border = windows == np.array([0, 0, width, height])
    return np.where(is_on_border, np.inf * OUTWARD, windows)


def intersect_boxes(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the intersection of (..., 4) xyxy boxes, with broadcasting. It is inverted for disjoint boxes."""
    return np.concatenate([np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])], -1)


def box_area(boxes: np.ndarray) -> np.ndarray:
    """Return the (...) areas of (..., 4) xyxy boxes. An inverted box has area 0."""
    return np.maximum(boxes[..., 2] - boxes[..., 0], 0) * np.maximum(boxes[..., 3] - boxes[..., 1], 0)


def box_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the IoU of (..., 4) xyxy boxes, with broadcasting. One box of each pair must have an area."""
    intersection = box_area(intersect_boxes(a, b))
    return intersection / (box_area(a) + box_area(b) - intersection)
