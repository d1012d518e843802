"""The ground truth and the detections of several models, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from ..evaluation import BoxKind, ImageComparison, OutcomeBox
from ..geometry import scale_image
from ..media import read_image
from .style import STYLE, encode_figure

PANEL_INCHES = 4.0
PANEL_PIXELS = 1000
# The close-up covers this multiple of the focus box, and at least this many pixels.
CLOSE_UP_CONTEXT = 3
MIN_CLOSE_UP_PIXELS = 48
# The close-up's side as a fraction of the panel's shorter side. It is omitted unless it magnifies this much.
CLOSE_UP_FRACTION = 0.48
MIN_MAGNIFICATION = 1.5
# Okabe-Ito colors, which are distinct under color blindness, and line styles.
BOX_STYLES: dict[BoxKind, tuple[str, Literal["-", "--"]]] = {
    BoxKind.GROUND_TRUTH: ("#f0e442", "-"),
    BoxKind.TRUE_POSITIVE: ("#00d69b", "-"),
    BoxKind.FALSE_POSITIVE: ("#ff5e00", "-"),
    BoxKind.FALSE_NEGATIVE: ("#56b4e9", "--"),
}


@dataclass(frozen=True)
class ComparisonStyle:
    plot_format: str = "png"
    show_labels: bool = True
    show_close_ups: bool = True


def plot_comparison(comparisons: Sequence[ImageComparison], titles: Sequence[str], style: ComparisonStyle) -> bytes:
    """Return a figure with one row per image, and one column for the ground truth and for each of `titles`."""
    images = [cv2.cvtColor(read_image(item.record.path), cv2.COLOR_BGR2RGB) for item in comparisons]
    aspect_ratios = [float(np.clip(image.shape[0] / image.shape[1], 0.2, 2)) for image in images]
    column_titles = ["Ground truth", *titles]
    with rc_context(STYLE):
        size = (PANEL_INCHES * len(column_titles), PANEL_INCHES * sum(aspect_ratios) + 0.6)
        figure = Figure(figsize=size, layout="constrained")
        grid = figure.subplots(len(images), len(column_titles), squeeze=False, height_ratios=aspect_ratios)
        for row, comparison, image in zip(grid, comparisons, images, strict=True):
            _draw_row(row, comparison, image, style)
        for axes, title in zip(grid[0], column_titles, strict=True):
            axes.set_title(title, fontsize=10)
        handles = [Line2D([], [], color=color, linestyle=line_style) for color, line_style in BOX_STYLES.values()]
        labels = [kind.value for kind in BOX_STYLES]
        figure.legend(handles, labels, loc="outside lower center", ncols=len(handles), frameon=False)
        return encode_figure(figure, style.plot_format, PANEL_PIXELS / PANEL_INCHES)


def _draw_row(row: Sequence[Axes], comparison: ImageComparison, image: np.ndarray, style: ComparisonStyle) -> None:
    height, width = image.shape[:2]
    thumbnail = scale_image(image, min(1, PANEL_PIXELS / width))
    window = _find_close_up_window(comparison.focus_box, height, width) if style.show_close_ups else None
    for axes, boxes in zip(row, comparison.panels, strict=True):
        _draw_panel(axes, thumbnail, (0, 0, width, height), boxes, style.show_labels)
        if window is None:
            continue
        left, top, right, bottom = window
        side = CLOSE_UP_FRACTION * min(height, width)
        # In the corner that is farthest from what it shows.
        x = 0 if left + right > width else 1 - side / width
        y = 0 if top + bottom < height else 1 - side / height
        inset = axes.inset_axes((x, y, side / width, side / height))
        _draw_panel(inset, image[top:bottom, left:right], window, boxes, style.show_labels)
        inset.spines[:].set(visible=True, color="white")


def _find_close_up_window(box: np.ndarray | None, height: int, width: int) -> tuple[int, int, int, int] | None:
    """Return the xyxy square around `box`, or None if a close-up would hardly magnify it."""
    if box is None:
        return None
    side = int(max(MIN_CLOSE_UP_PIXELS, CLOSE_UP_CONTEXT * (box[2:] - box[:2]).max()))
    if side * MIN_MAGNIFICATION > CLOSE_UP_FRACTION * min(height, width):
        return None
    left, top = np.clip((box[:2] + box[2:] - side) / 2, 0, [width - side, height - side]).astype(int).tolist()
    return left, top, left + side, top + side


def _draw_panel(
    axes: Axes, pixels: np.ndarray, window: tuple[int, int, int, int], boxes: Sequence[OutcomeBox], show_labels: bool
) -> None:
    """Show `pixels`, which depict the xyxy `window` of the source image, with the boxes that overlap it."""
    left, top, right, bottom = window
    axes.imshow(pixels, extent=(left, right, bottom, top))
    axes.set(xticks=[], yticks=[], xlim=(left, right), ylim=(bottom, top))
    axes.spines[:].set_visible(False)
    for item in boxes:
        x1, y1, x2, y2 = item.box
        if x2 < left or x1 > right or y2 < top or y1 > bottom:
            continue
        color, line_style = BOX_STYLES[item.kind]
        axes.add_patch(
            Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=color, linestyle=line_style, linewidth=0.8)
        )
        if show_labels and item.label:
            axes.annotate(
                item.label,
                (max(x1, left), max(y1, top)),
                (0, 2),
                textcoords="offset points",
                verticalalignment="bottom",
                fontsize=5,
                bbox={"facecolor": color, "edgecolor": "none", "pad": 0.6},
                clip_on=True,
                in_layout=False,
            )
