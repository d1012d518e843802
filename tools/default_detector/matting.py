"""Alpha matting of objects on a plain background, such as the sky."""

import cv2
import numpy as np

from uav_detr.datasets.tightening import fit_background

# The margin around a box, as a fraction of its longer side and its minimum in pixels.
MARGIN_FRACTION = 0.15
MIN_MARGIN = 4
MAX_SPRITE_SIDE = 128
# In gray levels: the contrast that an object needs, and the limit on the background's standard deviation.
MIN_CONTRAST = 22
MAX_NOISE = 4.0
MIN_SIGNAL_TO_NOISE = 14
# Pixels with this fraction of the object's contrast are opaque.
OPAQUE_FRACTION = 0.65
# The matte must span this fraction of the box's width and height, or a part of the object was lost.
MIN_EXTENT = 0.65


def extract_sprite(image: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, np.ndarray, float] | None:
    """Matte the object in the xyxy `box`. Return None if its background is not plain or it touches the border.

    Otherwise return the premultiplied BGRA sprite, the box in its pixels, and its scale relative to `image`.
    """
    margin = max(MIN_MARGIN, MARGIN_FRACTION * (box[2:] - box[:2]).max())
    left, top, right, bottom = np.round(box + margin * np.array([-1, -1, 1, 1])).astype(int)
    if min(left, top) < 0 or right > image.shape[1] or bottom > image.shape[0]:
        return None
    patch = image[top:bottom, left:right]
    scale = min(1.0, MAX_SPRITE_SIDE / max(patch.shape))
    patch = cv2.resize(patch, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA).astype(np.float32)
    box = (box - (left, top, left, top)) * scale

    is_border = np.ones(patch.shape[:2], bool)
    is_border[2:-2, 2:-2] = False
    background = fit_background(patch, is_border)
    difference = np.sqrt(np.square(patch - background).mean(2))
    noise = np.sqrt(np.square(difference[is_border]).mean())
    contrast = np.percentile(difference[difference >= 0.3 * difference.max()], 80)
    if noise > MAX_NOISE or contrast < max(MIN_CONTRAST, MIN_SIGNAL_TO_NOISE * noise):
        return None

    floor = max(2.5 * noise, 0.06 * contrast)
    alpha = ((difference - floor) / (OPAQUE_FRACTION * contrast - floor)).clip(0, 1).astype(np.float32)
    # Where a body turns from lit to shaded it passes the background's brightness, which would leave a slit.
    if max(alpha.shape) > 40:
        alpha = cv2.morphologyEx(alpha, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    alpha[is_border] = 0
    extent = np.array(cv2.boundingRect((alpha > 0.25).astype(np.uint8))[2:]) / (box[2:] - box[:2])
    if extent.min() < MIN_EXTENT or extent.max() > 1.25:
        return None
    alpha = alpha[..., None]
    color = (patch - (1 - alpha) * background).clip(0, 255 * alpha)
    return np.dstack([color, 255 * alpha]).round().astype(np.uint8), box, scale
