"""Tightening a loosely drawn box around an object on a plain background, such as the sky."""

import cv2
import numpy as np

# In pixels: how far outside the loose box the background is sampled, and the widest gap between an object's parts.
BORDER_WIDTH = 2
MAX_GAP = 5
# The foreground threshold, as a fraction of the object's contrast, unless the background's noise is higher.
FOREGROUND_FRACTION = 0.2
# An object needs this contrast in gray levels, and the noise may reach this fraction of its contrast.
MIN_CONTRAST = 8
MAX_NOISE_FRACTION = 0.45
# Spinning rotors fall below the threshold. DUT-Anti-UAV's boxes are wider and taller than the mask by these factors.
ROTOR_GROWTH = np.array([1.2, 1.1])
UPSAMPLING = 4


def tight_box(image: np.ndarray, box: np.ndarray) -> np.ndarray | None:
    """Return the xyxy box of the most salient object in the loose xyxy `box`.

    Return None if there is no such object, or if the background is cluttered.
    """
    image_size = np.array(image.shape[1::-1])
    left, top = (box[:2] - BORDER_WIDTH).clip(0, image_size).astype(int)
    right, bottom = np.ceil(box[2:] + BORDER_WIDTH).clip(0, image_size).astype(int)
    if min(right - left, bottom - top) <= 2 * BORDER_WIDTH:
        return None
    # Gray, since video stores chroma at half resolution, which smears it around a small object.
    patch = cv2.cvtColor(image[top:bottom, left:right], cv2.COLOR_BGR2GRAY).astype(np.float32)
    is_border = np.ones(patch.shape, bool)
    is_border[1:-1, 1:-1] = False
    difference = np.abs(patch - fit_background(patch, is_border))
    noise = difference[is_border].max()
    contrast = difference.max()
    if contrast < MIN_CONTRAST or noise > MAX_NOISE_FRACTION * contrast:
        return None

    upsampled = cv2.resize(difference, None, fx=UPSAMPLING, fy=UPSAMPLING, interpolation=cv2.INTER_LINEAR)
    foreground = (upsampled > max(FOREGROUND_FRACTION * contrast, 1.1 * noise)).astype(np.uint8)
    kernel = np.ones((MAX_GAP * UPSAMPLING, MAX_GAP * UPSAMPLING), np.uint8)
    _, components = cv2.connectedComponents(cv2.dilate(foreground, kernel))
    x, y, width, height = cv2.boundingRect(foreground * (components == components.flat[upsampled.argmax()]))
    size = np.array([width, height]) / UPSAMPLING
    center = np.array([x, y]) / UPSAMPLING + size / 2 + (left, top)
    half_size = ROTOR_GROWTH * size / 2
    return np.concatenate([center - half_size, center + half_size]).clip(0, np.tile(image_size, 2))


def fit_background(patch: np.ndarray, is_background: np.ndarray) -> np.ndarray:
    """Return the least-squares plane through the `is_background` pixels of `patch`, for each channel.

    It is a plane because the sky's brightness changes with elevation.
    """
    coordinates = np.dstack([*np.indices(is_background.shape), np.ones(is_background.shape)])
    return coordinates @ np.linalg.lstsq(coordinates[is_background], patch[is_background], rcond=None)[0]
