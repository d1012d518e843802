"""The plot of `data check`: box sizes and class balance."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter, ScalarFormatter

from ..utils import atomic_write
from .style import STYLE, encode_figure

MAX_CLASSES = 30


@rc_context(STYLE)
def plot_dataset_statistics(
    sizes: Mapping[str, np.ndarray], counts: Mapping[str, Mapping[str, int]], path: Path
) -> None:
    """Write the plot in the format of the suffix of `path`: PNG, PDF or SVG.

    `sizes` has each split's box sizes in pixels, and `counts` its box count per class.
    Bars show fractions of a split's boxes, so that splits of different sizes are comparable.
    """
    classes = list(next(iter(counts.values())))
    classes = sorted(classes, key=lambda name: -sum(split[name] for split in counts.values()))[:MAX_CLASSES]
    figure = Figure(figsize=(12, max(4.0, 1 + 0.16 * len(classes) * len(counts))), layout="constrained")
    size_axes, class_axes = figure.subplots(1, 2)
    edges = 2 ** np.arange(1, 10.01, 0.25)
    for index, (split, split_sizes) in enumerate(sizes.items()):
        total = max(len(split_sizes), 1)
        color = f"C{index}"
        fractions = np.histogram(split_sizes.clip(edges[0], edges[-1]), edges)[0] / total
        size_axes.stairs(fractions, edges, color=color, linewidth=1.8, label=f"{split} ({len(split_sizes):,} boxes)")
        boxes = [counts[split][name] for name in classes]
        height = 0.8 / len(sizes)
        rows = np.arange(len(classes)) + (index - (len(sizes) - 1) / 2) * height
        bars = class_axes.barh(rows, np.array(boxes) / total, height, color=color)
        class_axes.bar_label(bars, [f"{count:,}" for count in boxes], padding=2, fontsize=8)
    for size in (32, 96):
        size_axes.axvline(size, color="gray", linestyle=":")
    size_axes.set(xscale="log", xticks=edges[::4], title="Box sizes (dotted: small, medium, large)")
    size_axes.set(xlabel="square root of the area, pixels", ylabel="fraction of the split's boxes")
    size_axes.xaxis.set(major_formatter=ScalarFormatter(), minor_locator=NullLocator())
    size_axes.yaxis.set_major_formatter(PercentFormatter(1))
    size_axes.legend(frameon=False)
    class_axes.set_yticks(range(len(classes)), classes)
    class_axes.set(title="Classes, most frequent first", xlabel="fraction of the split's boxes", xmargin=0.12)
    class_axes.set_ylim(max(len(classes), 3) - 0.5, -0.5)
    class_axes.xaxis.set_major_formatter(PercentFormatter(1))
    with atomic_write(path) as file:
        file.write(encode_figure(figure, path.suffix[1:], dpi=110))
