"""Convert the shapes and tracks of annotation tools to axis-aligned xyxy boxes. Angles are clockwise degrees."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from ..findings import Findings, format_location
from ._types import Row

# The class name of a point, a line or another shape that has no box.
NO_BOX = "\0no box"


def compute_bounding_box(points: Sequence[float]) -> list[float]:
    """Return the box around [x1, y1, x2, y2, ...]."""
    return [min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])]


def make_centered_box(x: float, y: float, width: float, height: float) -> list[float]:
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def rotate_box(box: Sequence[float], degrees: float, pivot: Sequence[float] | None = None) -> list[float]:
    """Return the bounding box of `box` after rotation about `pivot`, which defaults to its center."""
    left, top, right, bottom = box
    if not degrees or right < left or bottom < top:  # A negative side must reach validation.
        return list(box)
    pivot_x, pivot_y = pivot or ((left + right) / 2, (top + bottom) / 2)
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    points = []
    for x in (left - pivot_x, right - pivot_x):
        for y in (top - pivot_y, bottom - pivot_y):
            points += [pivot_x + x * cos - y * sin, pivot_y + x * sin + y * cos]
    return compute_bounding_box(points)


def rotate_ellipse(box: Sequence[float], degrees: float) -> list[float]:
    """Return the bounding box of the ellipse inscribed in `box`, after rotation about its center."""
    left, top, right, bottom = box
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    width = math.hypot((right - left) * cos, (bottom - top) * sin)
    height = math.hypot((right - left) * sin, (bottom - top) * cos)
    return make_centered_box((left + right) / 2, (top + bottom) / 2, width, height)


def filter_boxes(rows: Sequence[Row], label_path: Path, findings: Findings) -> list[Row] | None:
    """Return an image's rows that are not NO_BOX. Return None if it has only such rows, since it is no background."""
    boxes = [row for row in rows if row.name != NO_BOX]
    if len(boxes) == len(rows):
        return boxes
    location = format_location(label_path, next(row.location for row in rows if row.name == NO_BOX))
    findings.warn(f"point, line or other shape without a box, left out{'' if boxes else ' with its image'}", location)
    return boxes or None


@dataclass(frozen=True)
class Keyframe:
    """A track's shape on one frame.

    Attributes:
        box: The box before rotation.
        is_visible: Whether the object is visible on this frame.
        continues: Whether it is visible between this frame and the next keyframe.
    """

    frame: int
    box: Sequence[float]
    degrees: float
    location: int | str
    is_visible: bool = True
    continues: bool = True


def interpolate_track(keyframes: Sequence[Keyframe], frames: Sequence[int]) -> Iterator[Keyframe]:
    """Yield the shape on each of the ascending `frames` on which it is visible. The last keyframe is held."""
    keyframes = sorted(keyframes, key=lambda keyframe: keyframe.frame)
    for start, end in zip_longest(keyframes, keyframes[1:]):
        stop_index = bisect_left(frames, end.frame) if end else len(frames)
        if not start.continues:
            stop_index = min(stop_index, bisect_left(frames, start.frame + start.is_visible))
        for frame in frames[bisect_left(frames, start.frame) : stop_index]:
            fraction = (frame - start.frame) / (end.frame - start.frame) if end else 0
            yield interpolate_keyframes(start, end or start, fraction, frame)


def interpolate_keyframes(start: Keyframe, end: Keyframe, fraction: float, frame: int) -> Keyframe:
    """Return the shape at `fraction` of the way from `start` to `end`. It rotates by the smaller angle."""
    box = [first + fraction * (last - first) for first, last in zip(start.box, end.box, strict=True)]
    rotation = (end.degrees - start.degrees + 180) % 360 - 180
    return Keyframe(frame, box, start.degrees + fraction * rotation, start.location)
