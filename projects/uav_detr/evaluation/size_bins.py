"""Ranges of object size. The size of a box is the square root of its area, in pixels of the source image."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from numbers import Real

import numpy as np

from ..errors import UserError

SizeRange = tuple[float, float]
# The upper end of the last range in pycocotools.
MAX_SIZE = 1e5
MAX_EDGE_COUNT = 32
DEFAULT_SIZE_BINS = (8, 16, 32, 96)


def check_size_bins(edges: Sequence[float]) -> None:
    """Raise `UserError` unless `edges` are valid boundaries between size bins."""
    is_numeric = np.ndim(edges) == 1 and all(isinstance(edge, Real) for edge in edges)
    if not is_numeric or not 1 <= len(edges) <= MAX_EDGE_COUNT:
        raise UserError(f"size_bins must be a list of 1 to {MAX_EDGE_COUNT} sizes in pixels, got {edges!r:.200}")
    if not all(low < high for low, high in pairwise([0, *edges, MAX_SIZE])):
        raise UserError(f"size_bins must be strictly increasing, > 0 and < {MAX_SIZE:g}, got {list(edges)}")


def make_size_bins(edges: Sequence[float]) -> dict[str, SizeRange]:
    """Return the bins by name: the edges 8 and 16 give "0-8", "8-16" and "16+"."""
    bins = {f"{low:g}-{high:g}": (low, high) for low, high in pairwise([0, *edges])}
    return bins | {f"{edges[-1]:g}+": (edges[-1], MAX_SIZE)}


def to_area_ranges(size_ranges: Iterable[SizeRange]) -> np.ndarray:
    """Return (1 + n, 2) area ranges: all sizes first, then `size_ranges`. Both ends are inclusive, as in COCO."""
    return np.array([(0, MAX_SIZE), *size_ranges], np.float64) ** 2


def format_size_range(size_range: SizeRange) -> str:
    low, high = size_range
    return f"over {low:g} px" if high == MAX_SIZE else f"{low:g} to {high:g} px"
