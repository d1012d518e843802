"""Accuracy against cost, with one labeled point per model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from matplotlib import rc_context
from matplotlib.figure import Figure

from .style import COLORS, STYLE, encode_figure


class CostPoint(NamedTuple):
    """`row_number` counts from 1. It labels the point and selects its color in every panel."""

    row_number: int
    name: str
    gflops: float
    ap: float
    ap_std: float = 0.0


def plot_cost(title: str, panels: Mapping[str, Sequence[CostPoint]], plot_format: str = "png") -> bytes:
    """Return a plot of the panels side by side. Each has its own axes, since their values need not be comparable."""
    with rc_context(STYLE):
        figure = Figure(figsize=(4.4 * len(panels) + 2.6, 4.2), layout="constrained")
        figure.suptitle(title)
        handles = {}
        for axes, (name, points) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
            axes.set(title=name, xlabel="GFLOPs", ylabel="AP")
            axes.margins(0.1)
            for point in points:
                color = COLORS[(point.row_number - 1) % len(COLORS)]
                position = (point.gflops, point.ap)
                if point.ap_std:
                    axes.errorbar(*position, point.ap_std, color=color, capsize=3)
                handles[point.row_number, point.name] = axes.plot(*position, "o", color=color)[0]
                axes.annotate(str(point.row_number), position, (4, 3), textcoords="offset points", fontsize=8)
            axes.set_xlim(0, 1.12 * max(point.gflops for point in points))  # also if all costs are nearly equal
        keys = sorted(handles)
        labels = [f"{row_number}  {name}" for row_number, name in keys]
        figure.legend([handles[key] for key in keys], labels, loc="outside right center", frameon=False)
        return encode_figure(figure, plot_format)
