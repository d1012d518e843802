"""The resize rule that turns an image into a network input, in training, testing, prediction and exports."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ..errors import UserError

PAD_VALUE = 114
STRIDE = 32
MAX_SIDE = 8192
# Input pixels per batch. On a CPU, smaller batches leave cores idle during Python overhead, and larger ones are slower.
CPU_BATCH_PIXELS = 1 << 20
GPU_BATCH_PIXELS = 4 << 20
MAX_BATCH_IMAGES = 8


@dataclass(frozen=True)
class ResizeRule:
    """Stretch to `height` x `width` or, with `keep_ratio`, fit inside it and pad the bottom and right with gray."""

    height: int
    width: int
    keep_ratio: bool = False

    def __post_init__(self) -> None:
        if any(side % STRIDE or not STRIDE <= side <= MAX_SIDE for side in (self.height, self.width)):
            raise UserError(
                f"input size {self.height}x{self.width}: each side must be a multiple of {STRIDE}, up to {MAX_SIDE}"
            )

    def compute_content_size(self, height: int, width: int) -> tuple[int, int]:
        """Return the height and width of an image of this size after resizing, without the padding."""
        if not self.keep_ratio:
            return self.height, self.width
        scale = min(self.height / height, self.width / width)
        return max(1, round(height * scale)), max(1, round(width * scale))

    def compute_scale(self, height: int, width: int) -> np.ndarray:
        """Return the (x, y, x, y) factors that map a box from an image of this size to the input."""
        content_height, content_width = self.compute_content_size(height, width)
        return np.array([content_width / width, content_height / height] * 2, np.float32)

    def apply(self, image: np.ndarray) -> np.ndarray:
        """Resize and pad an (h, w, 3) uint8 image, and return the (height, width, 3) uint8 input."""
        height, width = self.compute_content_size(*image.shape[:2])
        image = resize_image(image, height, width)
        if (height, width) == (self.height, self.width):
            return image
        padding = 0, self.height - height, 0, self.width - width
        return cv2.copyMakeBorder(image, *padding, cv2.BORDER_CONSTANT, value=(PAD_VALUE,) * 3)

    def restore_boxes(self, boxes: np.ndarray, height: int, width: int) -> np.ndarray:
        """Map xyxy `boxes` from the input to an image of this size, and return them clipped to it."""
        return clip_boxes(boxes / self.compute_scale(height, width), height, width)


def resize_image(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return `image` resized bilinearly in steps of at most one half, or `image` itself if it has this size."""
    while image.shape[:2] != (height, width):
        # Bilinear sampling skips pixels at scales below 1/2, which can erase a tiny object.
        next_size = max(width, (image.shape[1] + 1) // 2), max(height, (image.shape[0] + 1) // 2)
        image = cv2.resize(image, next_size, interpolation=cv2.INTER_LINEAR)
    return image


def scale_image(image: np.ndarray, scale: float) -> np.ndarray:
    """Return a copy of `image` for display, with both sides multiplied by `scale` and at least 1 pixel long."""
    size = max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)


def clip_boxes(boxes: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return xyxy `boxes` clipped to an image of this size."""
    return np.clip(boxes, 0, np.array([width, height] * 2, np.float32))


def round_up_to_stride(length: float) -> int:
    """Return the smallest multiple of `STRIDE` that is at least `length`."""
    return STRIDE * math.ceil(length / STRIDE)


def to_height_width(size: int | Sequence[int]) -> tuple[int, int]:
    """Return (height, width) from the side of a square, or from a sequence of one or two sides."""
    sides = np.ravel(size).tolist()
    return sides[0], sides[-1]


def choose_batch_size(rule: ResizeRule, device: str, max_batch_size: int = MAX_BATCH_IMAGES) -> int:
    """Return the fastest inference batch size for the input size of `rule`."""
    batch_pixels = CPU_BATCH_PIXELS if device == "cpu" else GPU_BATCH_PIXELS
    return min(max_batch_size, max(1, batch_pixels // (rule.height * rule.width)))
