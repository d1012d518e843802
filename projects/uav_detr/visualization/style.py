"""The Matplotlib style of all plots, and their encoding."""

import io
from typing import Any

from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

# The ten saturated colors of tab20, then the light ones.
COLORS = [to_hex(colormaps["tab20"](index)) for index in [*range(0, 20, 2), *range(1, 20, 2)]]
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
    "pdf.fonttype": 42,  # TrueType, since publishers reject Type 3 fonts
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e8eb",
}
# Without dates, equal data gives equal files.
METADATA: dict[str, dict[str, Any]] = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}


def encode_figure(figure: Figure, plot_format: str, dpi: float = 200) -> bytes:
    """Return `figure` as "png", "pdf" or "svg". Call it inside `rc_context(STYLE)`."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=plot_format, dpi=dpi, metadata=METADATA.get(plot_format))
    return buffer.getvalue()
