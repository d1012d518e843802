"""Rendering of heat maps and sampling points, with one column for each model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ..geometry import scale_image
from ..structures import Detections
from .boxes import draw_detections, get_color, render_text_mask

PANEL_SIZE = 960
CLOSE_UP_COUNT = 3
GAP = 4
HEAT_OPACITY = 0.55
# cv2.circle takes coordinates with this many fractional bits.
SUBPIXEL_BITS = 4


@dataclass(frozen=True, eq=False)
class HeatmapColumn:
    """One model's explanation of an image, in that image's pixels.

    Attributes:
        heat: From 0 to 1. It covers the image, at any resolution.
        points, weights: (n, p, 2) and (n, p), for the n boxes of `detections`. A stock detector has p = 0.
    """

    title: str
    names: Sequence[str]
    detections: Detections
    heat: np.ndarray
    points: np.ndarray
    weights: np.ndarray
    points_title: str = "Points"


def draw_heatmap_grid(image: np.ndarray, columns: Sequence[HeatmapColumn], show_labels: bool = True) -> np.ndarray:
    """Return the columns side by side, each with the heat map, the sampling points and close-ups of top detections."""
    return _concatenate_images([_draw_column(image, column, show_labels) for column in columns], axis=1)


def draw_panels(image: np.ndarray, column: HeatmapColumn, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the heat map and the sampling points without text or boxes, with a longer side of `side` pixels."""
    scale = side / max(image.shape[:2])
    points_panel = scale_image(image, scale)
    heat = cv2.resize(column.heat, points_panel.shape[1::-1])
    colors = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_JET)
    heat_panel = cv2.addWeighted(points_panel, 1 - HEAT_OPACITY, colors, HEAT_OPACITY, 0)
    radius = 1.2 * side / PANEL_SIZE
    for index in reversed(range(len(column.detections))):
        _draw_points(points_panel, column.points[index] * scale, column.weights[index], get_color(index), radius)
    return heat_panel, points_panel


def _draw_column(image: np.ndarray, column: HeatmapColumn, show_labels: bool) -> np.ndarray:
    heat_panel, points_panel = draw_panels(image, column, PANEL_SIZE)
    detections = replace(column.detections, boxes=column.detections.boxes * (PANEL_SIZE / max(image.shape[:2])))
    width = heat_panel.shape[1]
    rows = [_draw_caption(column.title, width), draw_detections(heat_panel, detections, column.names, show_labels)]
    if column.points.size:
        rows += [_draw_caption(column.points_title, width), points_panel]
    side = max(1, (width - GAP * (CLOSE_UP_COUNT - 1)) // CLOSE_UP_COUNT)
    if indices := range(min(len(detections), CLOSE_UP_COUNT)):
        close_ups = [_draw_close_up(image, column, index, side, show_labels) for index in indices]
        rows.append(_concatenate_images(close_ups, axis=1))
    return _concatenate_images(rows, axis=0)


def _draw_close_up(image: np.ndarray, column: HeatmapColumn, index: int, side: int, show_labels: bool) -> np.ndarray:
    detection = column.detections.select(slice(index, index + 1))
    box = detection.boxes[0]
    scale = side / max(2.5 * (box[2:] - box[:2]).max(), 16)
    shift = side / 2 - scale * (box[:2] + box[2:]) / 2
    # OpenCV counts from the center of the first pixel, and boxes from its corner.
    matrix = np.column_stack([scale * np.eye(2), shift + (scale - 1) / 2])
    view = cv2.warpAffine(image, matrix, (side, side), flags=cv2.INTER_NEAREST)
    _draw_points(view, column.points[index] * scale + shift, column.weights[index], get_color(index), 2.5)
    detection = replace(detection, boxes=detection.boxes * scale + np.tile(shift, 2))
    return draw_detections(view, detection, column.names, show_labels)


def _draw_points(
    canvas: np.ndarray, points: np.ndarray, weights: np.ndarray, color: tuple[int, int, int], radius: float
) -> None:
    """Draw dots whose areas are proportional to `weights`. A dot of average weight has `radius`."""
    dots = np.column_stack([np.clip(points - 0.5, -1e4, 1e4), radius * np.sqrt(weights * len(weights))])
    for x, y, dot_radius in (dots * 2**SUBPIXEL_BITS).round().astype(int).tolist():
        cv2.circle(canvas, (x, y), dot_radius, color, cv2.FILLED, cv2.LINE_AA, SUBPIXEL_BITS)


def _draw_caption(text: str, width: int) -> np.ndarray:
    """Return `text` as an image. A long text keeps its end, where two paths differ."""
    return np.repeat(255 * (1 - render_text_mask(text, 18)[:, -width:]), 3, axis=2).astype(np.uint8)


def _concatenate_images(parts: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """Return `parts` in a column (axis 0) or a row (axis 1), on white."""
    shape = [max(part.shape[1 - axis] for part in parts)] * 2
    shape[axis] = sum(part.shape[axis] + GAP for part in parts) - GAP
    grid = np.full((*shape, 3), 255, np.uint8)
    corner = [0, 0]
    for part in parts:
        grid[corner[0] : corner[0] + part.shape[0], corner[1] : corner[1] + part.shape[1]] = part
        corner[axis] += part.shape[axis] + GAP
    return grid
