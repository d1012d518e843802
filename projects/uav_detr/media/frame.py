"""One frame of a source."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from .sources import Source

# The frame rate of a source that declares none.
DEFAULT_FPS = 30.0


@dataclass(frozen=True, eq=False)
class Frame:
    """An upright (h, w, 3) uint8 BGR `image`.

    A video frame has a 0-based `index`, and a `time` in seconds since the first frame. A frame of a camera or a
    stream also has `clock`, the `time.time()` of its arrival.
    """

    source: Source
    image: np.ndarray
    index: int | None = None
    time: float | None = None
    pixel_aspect: Fraction = Fraction(1)
    clock: float | None = None
