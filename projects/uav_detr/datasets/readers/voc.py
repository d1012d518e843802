"""Pascal VOC XML, as in DUT-Anti-UAV (`img`, `xml`), Det-Fly and TIB (`JPEGImages`, `Annotations`) and labelImg.

Coordinates keep their decimals and are not shifted: unlike the original VOC, none of these datasets counts from 1.
"""

import math
from pathlib import Path

from ...errors import UserError
from ..findings import Findings
from ._pairs import PairedFormat
from ._shapes import compute_bounding_box, make_centered_box, rotate_box
from ._text import numbers, parse_flag, parse_optional_number, parse_size
from ._types import Entry, Row
from ._xml import Element, get_text, read_xml

BOX_TAGS = ("xmin", "ymin", "xmax", "ymax")


def parse(path: Path, entry: Entry, findings: Findings) -> None:
    root = read_xml(path)
    if root.tag != "annotation":
        raise UserError(f"{path}: the root element must be <annotation>, got <{root.tag}>")
    if (size := root.find("size")) is not None:
        with findings.catch_row_error(path, size.sourceline, "wrong stated size"):
            entry.size = parse_size(get_text(size, "width"), get_text(size, "height"))
    rows = []
    for item in root.iter("object"):
        with findings.catch_row_error(path, item.sourceline, "bad box"):
            if not (name := _get_child_text(item, "name")):
                raise ValueError("<name> is empty")
            difficult = parse_flag(item.findtext("difficult"), "<difficult>")
            rows.append(Row(_parse_box(item), name, item.sourceline, difficult))
    entry.fill(rows)


def _parse_box(item: Element) -> list[float]:
    """Return the bounding box of an object's `bndbox`, roLabelImg's `robndbox`, or `polygon`."""
    shape = next((shape for tag in ("bndbox", "robndbox", "polygon") for shape in item.iterchildren(tag)), None)
    if shape is None or (shape.tag == "bndbox" and shape.find("x1") is None):
        return _parse_bndbox(item)
    if shape.find("cx") is not None:
        *center_box, radians = numbers([_get_child_text(shape, tag) for tag in ("cx", "cy", "w", "h", "angle")])
        if abs(radians) > 2 * math.pi + 1e-3:
            raise ValueError(f"<angle> must be in radians, got {radians:g}")
        return rotate_box(make_centered_box(*center_box), math.degrees(radians))
    xs = numbers([element.text for element in shape.iter() if element.tag.startswith("x")])
    ys = numbers([element.text for element in shape.iter() if element.tag.startswith("y")])
    if len(xs) != len(ys) or len(xs) < 2:
        raise ValueError(f"<{shape.tag}> has {len(xs)} x and {len(ys)} y values; expected two or more points")
    return compute_bounding_box([value for point in zip(xs, ys, strict=True) for value in point])


def _parse_bndbox(item: Element) -> list[float]:
    """Return the `bndbox` with its rotation applied. CVAT writes the unrotated box and a `rotation` attribute."""
    bndbox = _get_child(item, "bndbox")
    box = numbers([_get_child_text(bndbox, tag) for tag in BOX_TAGS])
    if parse_optional_number(bndbox.findtext("angle")):
        raise ValueError("<bndbox> has an <angle> of unknown unit; write the box's corners as a <polygon>")
    attributes = {get_text(element, "name"): element.findtext("value") for element in item.iterfind("*/attribute")}
    return rotate_box(box, parse_optional_number(attributes.get("rotation") or item.findtext("rotation")))


def _get_child(parent: Element, tag: str) -> Element:
    children = list(parent.iterchildren(tag))
    if len(children) != 1:
        raise ValueError(f"the object has {len(children) or 'no'} <{tag}>; expected one")
    return children[0]


def _get_child_text(parent: Element, tag: str) -> str:
    return (_get_child(parent, tag).text or "").strip()


find = PairedFormat(".xml", "annotations|xml", r"<annotation[\s>/]", parse).find
