"""Parse the shapes of CVAT XML, on an image or in a track."""

from dataclasses import dataclass, field
from pathlib import Path

from ...findings import Findings
from .._clips import parse_frame_number
from .._shapes import NO_BOX, Keyframe, compute_bounding_box, make_centered_box, rotate_box, rotate_ellipse
from .._text import parse_flag, parse_name, parse_named_numbers, parse_optional_number, parse_points
from .._types import IGNORED, Row
from .._xml import Element

AREA_TAGS = ("box", "ellipse", "polygon", "mask")
NO_BOX_TAGS = ("points", "polyline", "skeleton", "cuboid")


@dataclass
class CvatTrack:
    """A `<track>` element with its valid shapes: parsed in `keyframes`, and as elements by frame in `shapes`."""

    element: Element
    keyframes: list[Keyframe] = field(default_factory=list)
    shapes: dict[int, Element] = field(default_factory=dict)


def parse_image_shapes(path: Path, image: Element, findings: Findings) -> list[Row]:
    """Return a row for each visible shape of an `<image>` element."""
    rows = []
    for shape in image:
        with findings.catch_row_error(path, shape.sourceline):
            if shape.tag not in ("tag", "attribute") and (keyframe := _parse_keyframe(shape, 0)).is_visible:
                rows.append(build_row(shape, parse_name(shape.attrib, "label"), keyframe))
    return rows


def parse_track(path: Path, element: Element, findings: Findings) -> CvatTrack:
    track = CvatTrack(element)
    for shape in element:
        with findings.catch_row_error(path, shape.sourceline):
            if shape.tag != "attribute":
                keyframe = _parse_keyframe(shape, parse_frame_number(shape.get("frame")))
                track.keyframes.append(keyframe)
                if track.shapes.setdefault(keyframe.frame, shape) is not shape and keyframe.is_visible:
                    raise ValueError(f"the track has two shapes on frame {keyframe.frame}")
    return track


def _parse_keyframe(shape: Element, frame: int) -> Keyframe:
    is_visible = not parse_flag(shape.get("outside"), "outside")
    degrees = parse_optional_number(shape.get("rotation"))
    return Keyframe(frame, _parse_box(shape), degrees, shape.sourceline, is_visible, continues=is_visible)


def _parse_box(shape: Element) -> list[float]:
    """Return the xyxy box of a shape before rotation."""
    if shape.tag == "box":
        return parse_named_numbers(shape.attrib, "xtl", "ytl", "xbr", "ybr")
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = parse_named_numbers(shape.attrib, "cx", "cy", "rx", "ry")
        return make_centered_box(x, y, 2 * radius_x, 2 * radius_y)
    if shape.tag == "mask":
        x, y, width, height = parse_named_numbers(shape.attrib, "left", "top", "width", "height")
        return [x, y, x + width, y + height]
    if shape.tag == "polygon":
        points = [point.split(",") for point in shape.get("points", "").strip("; ").split(";")]
        return compute_bounding_box(parse_points(points))
    if shape.tag in NO_BOX_TAGS:
        return [0, 0, 0, 0]
    raise ValueError(f"unknown shape <{shape.tag}>; expected one of {', '.join(AREA_TAGS + NO_BOX_TAGS)}")


def build_row(shape: Element, name: str, keyframe: Keyframe) -> Row:
    """Return the row with the geometry of `keyframe`, and the type and attributes of `shape`."""
    attributes = {item.get("name", "").lower(): item.text for item in shape.iterchildren("attribute")}
    if shape.tag in NO_BOX_TAGS:
        name = NO_BOX
    elif any(parse_flag(attributes.get(key), key) for key in ("ignore", "ignored", "iscrowd")):
        name = IGNORED
    rotate = rotate_ellipse if shape.tag == "ellipse" else rotate_box
    difficult = parse_flag(attributes.get("difficult"), "difficult")
    return Row(rotate(keyframe.box, keyframe.degrees), name, keyframe.location, difficult)
