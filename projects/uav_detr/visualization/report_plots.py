"""The report's charts and image crops. In the page, no user-supplied name is drawn into an image: all stay text."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..geometry import scale_image
from .style import COLORS, STYLE, encode_figure

MAX_POINT_COUNT = 400
MAX_MARKER_COUNT = 30
CROP_SIZE = 256
ERROR_BGR = (48, 48, 255)
CONTEXT_BGR = (255, 220, 0)


@dataclass(frozen=True, eq=False)
class LineChart:
    """`lines` are (n, 2) points by name. The first 20 are drawn, each averaged down to `MAX_POINT_COUNT` points."""

    title: str
    lines: Mapping[str, np.ndarray]
    x_label: str
    y_label: str = ""

    @property
    def is_pr_curve(self) -> bool:
        return self.x_label == "recall"

    @property
    def colors(self) -> dict[str, str]:
        return dict(zip(self.lines, COLORS, strict=False))

    @property
    def file_stem(self) -> str:
        return re.sub(r"\W+", "-", self.title.lower())

    def render_inline_svg(self) -> str:
        """Return the chart as base64 SVG, without the title and the legend, which the page shows as text."""
        with rc_context(STYLE):
            figure = self._draw()
            figure.subplots_adjust(left=0.13, right=0.97, top=0.94, bottom=0.15)
            return base64.b64encode(encode_figure(figure, "svg")).decode()

    def render_file(self, plot_format: str) -> bytes:
        """Return the chart with its title and legend, as "png", "pdf" or "svg"."""
        with rc_context(STYLE):
            figure = self._draw()
            figure.set_layout_engine("constrained")
            axes = figure.axes[0]
            axes.set_title(self.title)
            handles = {name: line for name, line in zip(self.lines, axes.lines, strict=False) if len(self.lines[name])}
            axes.legend(handles.values(), handles.keys(), frameon=False, fontsize=7)
            return encode_figure(figure, plot_format)

    def _draw(self) -> Figure:
        figure = Figure(figsize=(5.2, 3.8 if self.is_pr_curve else 3.0))
        axes = figure.add_subplot(xlabel=self.x_label, ylabel=self.y_label)
        for name, color in self.colors.items():
            points = self.lines[name]
            if len(points) > MAX_POINT_COUNT:
                points = np.array([chunk.mean(0) for chunk in np.array_split(points, MAX_POINT_COUNT)])
            marker = "o" if len(points) < MAX_MARKER_COUNT else ""
            axes.plot(*points.T, color=color, linewidth=1.4, marker=marker, markersize=3)
        if self.is_pr_curve:
            axes.set(xlim=(0, 1), ylim=(0, 1.02))
        else:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            axes.set_ylim(min(0, axes.dataLim.y0), 1.05 * axes.dataLim.y1 if axes.dataLim.y1 > 0 else 1)
            axes.ticklabel_format(axis="y", scilimits=(-3, 4))
        return figure


def render_error_crop(image: np.ndarray, box: np.ndarray, context_boxes: np.ndarray) -> str:
    """Return a base64 JPEG of the area around `box` (4,), drawn in red, with `context_boxes` (n, 4) in blue."""
    image_size = np.array(image.shape[1::-1])
    extent = np.minimum(image_size, max(80, 2.5 * (box[2:] - box[:2]).max())).astype(int)
    origin = np.clip((box[:2] + box[2:] - extent) / 2, 0, image_size - extent).astype(int)
    scale = CROP_SIZE / extent.max()
    crop = scale_image(image[origin[1] : origin[1] + extent[1], origin[0] : origin[0] + extent[0]], scale)
    for boxes, color, thickness in ((context_boxes, CONTEXT_BGR, 1), (box[None], ERROR_BGR, 2)):
        for x1, y1, x2, y2 in np.clip((boxes - np.tile(origin, 2)) * scale, -9, CROP_SIZE + 9).astype(int).tolist():
            cv2.rectangle(crop, (x1, y1), (x2, y2), color, thickness)
    return base64.b64encode(cv2.imencode(".jpg", crop, [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes()).decode()
