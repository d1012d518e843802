"""Distinguish YOLO pose rows from polygons, for datasets whose `data.yaml` has no `kpt_shape`.

`cx cy w h x1 y1 x2 y2` has as many values as an oriented box, and any other number of keypoints matches a polygon.
One row often fits both, so the rows of a directory vote.
"""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._text import TRUNCATION_MARK, numbers, read_head

SAMPLED_FILES = 100
SAMPLED_ROWS_PER_FILE = 5
# Rounded coordinates may extend this far past the image.
MAX_OVERHANG = 0.02
# In a pose row, this fraction of the keypoints is inside the box, enlarged by KEYPOINT_MARGIN of its size per side.
MIN_INSIDE_FRACTION = 0.75
KEYPOINT_MARGIN = 0.1
# A row is a polygon if its extent is below this fraction of the box that its first four values would be,
MAX_POLYGON_EXTENT = 0.25
# or if it fills this fraction of its bounding square,
MIN_POLYGON_FILL = 0.25
# or if it has four corners whose opposite sides differ by less than this fraction of its extent.
MAX_PARALLELOGRAM_ERROR = 0.15


class KeypointFormat(NamedTuple):
    """Rows with `value_count` values after the class end in keypoints or, unless `is_certain`, may do so."""

    value_count: int
    is_certain: bool


def infer_keypoint_format(directory: Path) -> KeypointFormat | None:
    """Return the format on which most sampled rows with more than five values agree, or None for polygons."""
    rows = _sample_rows(directory)
    votes = [vote for vote in map(_classify_row, rows) if vote]
    if not votes:
        return None
    value_count, vote_count = Counter(vote.value_count for vote in votes).most_common(1)[0]
    if 2 * vote_count <= len(rows):
        return None
    return KeypointFormat(value_count, 2 * votes.count(KeypointFormat(value_count, True)) >= vote_count)


def _sample_rows(directory: Path) -> list[list[float]]:
    """Return the values after the class of some rows that have more than five."""
    paths = sorted(directory.glob("[!.]*.[tT][xX][tT]"))
    rows = []
    for path in paths[:: max(1, len(paths) // SAMPLED_FILES)]:
        lines = [line for line in read_head(path).splitlines() if line.strip() and TRUNCATION_MARK not in line]
        for line in lines[:SAMPLED_ROWS_PER_FILE]:
            with suppress(ValueError):  # The parser reports it.
                rows.append(numbers(line.rstrip(", \t").split()[1:]))
    return [row for row in rows if len(row) > 5]


def _classify_row(values: list[float]) -> KeypointFormat | None:
    """Return the vote of one row, or None if it is a polygon."""
    keypoints = _find_keypoints(values)
    if keypoints is None or _is_polygon(values):
        return None
    # As a polygon's vertex, (w, h) is far from the center and the keypoints, unless the object is large.
    others = np.vstack([values[:2], keypoints])
    distance = np.maximum(others.min(0) - values[2:4], values[2:4] - others.max(0)).max()
    is_certain = bool(distance > np.ptp(others, axis=0).max())
    is_closed_polygon = values[:2] == values[-2:]
    return None if is_closed_polygon and not is_certain else KeypointFormat(len(values), is_certain)


def _find_keypoints(values: list[float]) -> np.ndarray | None:
    """Return the (n, 2) labeled keypoints if the values can be a box and its keypoints, or else None.

    A keypoint is (x, y) or (x, y, visibility), and (0, 0) if it is unlabeled.
    """
    if not is_normalized_box(values[:4]):
        return None
    for stride in (2, 3):
        points = np.array(list(zip(values[4::stride], values[5::stride], strict=False)))
        points = points[points.any(1)]
        is_inside = (np.abs(points - values[:2]) <= np.multiply(values[2:4], 0.5 + KEYPOINT_MARGIN)).all(1)
        if is_inside.sum() >= MIN_INSIDE_FRACTION * len(points):
            return points
    return None


def _is_polygon(values: list[float]) -> bool:
    """Return whether the values, read as vertices, form a shape that a pose row forms only by chance."""
    vertices = np.reshape(values[: len(values) // 2 * 2], (-1, 2))
    extent = np.ptp(vertices, axis=0)
    if (extent < MAX_POLYGON_EXTENT * vertices[1]).all():
        return True
    if len(vertices) == 4:
        side_difference = vertices[0] - vertices[1] + vertices[2] - vertices[3]
        if np.abs(side_difference).max() < MAX_PARALLELOGRAM_ERROR * extent.max():
            return True
    x, y = vertices.T
    area = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
    return bool(area >= MIN_POLYGON_FILL * extent.max() ** 2)


def is_normalized_box(values: list[float]) -> bool:
    """Return whether four values are the cx, cy, w and h of a box inside the image."""
    x, y, width, height = values
    return min(width, height) >= 0 and max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) <= 0.5 + MAX_OVERHANG
