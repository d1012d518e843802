"""The record type that all dataset readers produce."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np


@dataclass(frozen=True, eq=False)
class Record:
    """One labeled image. Coordinates are pixels of the upright image, with (0, 0) at its top left corner.

    Attributes:
        image_id: The dataset's id for it, or else the file's stem. It is unique within a split.
        width, height: Both 0 if the image is missing and its labels declare no size.
        boxes: (n, 4) float64 xyxy with positive width and height. They are not clipped to the image.
        labels: (n,) int64 indices into the dataset's class names.
        difficult: (n,) bool. These boxes are trained on as objects; the protocol decides how they are scored.
        ignored: (m, 4) float64 xyxy regions without a class, which training paints over.
        source: For a tile, the record of the whole image.
        offset: For a tile, the (x, y) of its top left corner in `source`.
        scene: The sequence or scene that directory and file names imply, or "".
        clip: For a frame of labeled video, the video file or the directory of the image sequence.
        frame: Its 0-based index in `clip`.
    """

    image_id: int | str
    path: Path
    width: int
    height: int
    boxes: np.ndarray
    labels: np.ndarray
    difficult: np.ndarray
    ignored: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))
    source: "Record | None" = None
    offset: tuple[int, int] = (0, 0)
    scene: str = ""
    clip: Path | None = None
    frame: int | None = None
