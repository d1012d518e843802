"""Simulated image corruptions, for augmentation and for measuring robustness.

Each takes a (h, w, 3) uint8 image, a random generator and a `strength` from 0 to 1, and moves no object.
"""

from collections.abc import Callable

import cv2
import numpy as np

# The blur's length at full strength, as a fraction of the frame's longer side.
BLUR_LENGTH = 0.012
# A smaller image is blurred as a crop of a frame with this side.
MIN_FRAME_SIDE = 640


def _to_uint8(values: np.ndarray) -> np.ndarray:
    return values.round().clip(0, 255).astype(np.uint8)


def _blend_with_gray(image: np.ndarray, alpha: np.ndarray, gray_level: float) -> np.ndarray:
    """Return `image` blended toward `gray_level` by the low-resolution map `alpha`."""
    alpha = cv2.resize(alpha.astype(np.float32), image.shape[1::-1], interpolation=cv2.INTER_LINEAR)[..., None]
    return _to_uint8(image + alpha * (np.float32(gray_level) - image))


def add_low_light(image: np.ndarray, rng: np.random.Generator, strength: float) -> np.ndarray:
    """Return `image` at down to a quarter of its brightness, with sensor noise."""
    noise = rng.standard_normal(image.shape, np.float32)
    return _to_uint8(image * np.float32(1 - 0.75 * strength) + noise * np.float32(4 * strength))


def add_glare(image: np.ndarray, rng: np.random.Generator, strength: float) -> np.ndarray:
    """Return `image` with a Gaussian glare at a random position, up to 90% white at its center."""
    offsets = np.linspace(0, 1, 32) - rng.random((2, 1))
    rows, columns = np.exp(-((offsets / 0.45) ** 2))
    return _blend_with_gray(image, 0.9 * strength * np.outer(rows, columns), 255)


def add_haze(image: np.ndarray, rng: np.random.Generator, strength: float) -> np.ndarray:
    """Return `image` with an uneven haze that removes up to 50% to 70% of the contrast."""
    return _blend_with_gray(image, strength * rng.uniform(0.5, 0.7, (4, 4)), 210)


def add_motion_blur(image: np.ndarray, rng: np.random.Generator, strength: float) -> np.ndarray:
    """Return `image` convolved with a centered line kernel at a random angle."""
    length = strength * BLUR_LENGTH * max(MIN_FRAME_SIDE, *image.shape[:2])
    angle = rng.uniform(0, np.pi)
    radius = int(length // 2) + 1
    steps = np.linspace(-length / 2, length / 2, 4 * radius)[:, None]
    taps = np.arange(-radius, radius + 1)
    rows = (1 - np.abs(taps - steps * np.sin(angle))).clip(0)
    columns = (1 - np.abs(taps - steps * np.cos(angle))).clip(0)
    return cv2.filter2D(image, -1, rows.T @ columns / len(steps))


CORRUPTIONS: dict[str, Callable[[np.ndarray, np.random.Generator, float], np.ndarray]] = {
    "low-light": add_low_light,
    "glare": add_glare,
    "haze": add_haze,
    "motion-blur": add_motion_blur,
}


def apply_corruption(image: np.ndarray, name: str | None, index: int) -> np.ndarray:
    """Return `image` under the corruption `name` at full strength, seeded by the image's `index` in its split."""
    if name is None:
        return image
    return CORRUPTIONS[name](image, np.random.default_rng(index), 1.0)
