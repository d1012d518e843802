"""Drawing boxes on an image."""

from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import cast

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..structures import Detections

# Sixteen distinct colors, all bright enough for black text.
PALETTE = (
    "#4dff4d", "#ff5a5a", "#ffe63c", "#3cdcff", "#ff5aff", "#ff9b28", "#7d96ff", "#ffffff",
    "#00c8a0", "#ffb4c8", "#b4b400", "#be82ff", "#c8ffb4", "#c89664", "#b4d2e6", "#a0a0a0",
)  # fmt: skip


def get_color(index: int) -> tuple[int, int, int]:
    """Return the BGR color of a class or a track."""
    red, green, blue = bytes.fromhex(PALETTE[index % len(PALETTE)][1:])
    return blue, green, red


def draw_boxes(
    image: np.ndarray,
    boxes: np.ndarray,
    labels: np.ndarray,
    names: Sequence[str],
    scores: np.ndarray | None = None,
    ids: np.ndarray | None = None,
    *,
    show_labels: bool = True,
) -> np.ndarray:
    """Return a copy of the (h, w, 3) BGR `image` with xyxy `boxes`, colored by class or, given `ids`, by track.

    Outlines are drawn outside their boxes, so an object of a few pixels stays visible. A label that would cover another
    label or a small box is omitted; higher scores take precedence. `show_labels=False` omits all labels.
    """
    canvas = image.copy()
    height, width = canvas.shape[:2]
    thickness = max(1, round(max(height, width) / 1200))
    corners = np.clip(np.reshape(boxes, (-1, 4)), 0, [width, height] * 2).round().astype(int).tolist()
    colors = [get_color(int(index)) for index in (labels if ids is None else ids)]
    order = list(range(len(corners))) if scores is None else np.argsort(-np.asarray(scores), kind="stable").tolist()
    for index in reversed(order):
        x1, y1, x2, y2 = corners[index]
        for offset in range(thickness):
            top_left = (max(x1 - 1 - offset, 0), max(y1 - 1 - offset, 0))
            bottom_right = (min(x2 + offset, width - 1), min(y2 + offset, height - 1))
            cv2.rectangle(canvas, top_left, bottom_right, colors[index])
    if not show_labels or not corners:
        return canvas

    font_size = max(11, round(max(height, width) / 110))
    is_occupied = np.zeros((height, width), bool)
    for x1, y1, x2, y2 in corners:
        if y2 - y1 < 3 * font_size:
            is_occupied[y1:y2, x1:x2] = True
    for index in order:
        tokens = [names[int(labels[index])]]
        if ids is not None:
            tokens.append(f"#{int(ids[index])}")
        if scores is not None:
            tokens.append(f"{scores[index]:.2f}")
        mask = np.concatenate([render_text_mask(token, font_size) for token in tokens], 1)[:height, :width]
        mask_height, mask_width = mask.shape[:2]
        x1, y1, _, y2 = corners[index]
        top = y1 - thickness - mask_height
        top = min(top if top >= 0 else y2 + thickness, height - mask_height)
        left = min(x1, width - mask_width)
        region = np.s_[top : top + mask_height, left : left + mask_width]
        if len(corners) == 1 or not is_occupied[region].any():
            is_occupied[region] = True
            canvas[region] = (1 - mask) * colors[index]
    return canvas


def draw_detections(
    image: np.ndarray, detections: Detections, names: Sequence[str], show_labels: bool = True
) -> np.ndarray:
    """Return `draw_boxes` of `detections`, with their scores."""
    return draw_boxes(image, detections.boxes, detections.labels, names, detections.scores, show_labels=show_labels)


@lru_cache(maxsize=16)
def _load_font(size: int) -> ImageFont.FreeTypeFont:
    """Return Matplotlib's DejaVu Sans, which has accents, without importing Matplotlib; or else Pillow's font."""
    if (package := find_spec("matplotlib")) and package.origin:
        path = Path(package.origin).with_name("mpl-data") / "fonts/ttf/DejaVuSans.ttf"
        if path.is_file():
            return ImageFont.truetype(str(path), size)  # Pillow accepts a Path only from 10.2
    return cast(ImageFont.FreeTypeFont, ImageFont.load_default(size))


@lru_cache(maxsize=4096)
def render_text_mask(text: str, size: int) -> np.ndarray:
    """Return the (rows, columns, 1) glyph coverage of `text`, from 0 to 1."""
    font = _load_font(size)
    mask = Image.new("L", (round(font.getlength(text)) + 4, sum(font.getmetrics())))
    ImageDraw.Draw(mask).text((2, 0), text, fill=255, font=font)
    return np.asarray(mask, np.float32)[..., None] / 255
