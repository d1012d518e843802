"""Parse the regions of a Label Studio annotation. Their coordinates are percentages of the image size."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ...findings import Findings, format_location
from .._json import convert_json
from .._shapes import NO_BOX, compute_bounding_box, make_centered_box, rotate_box, rotate_ellipse
from .._text import parse_name, parse_named_numbers, parse_optional_number, parse_points, parse_size
from .._types import DEFAULT_CLASS, Row, Size

GEOMETRY_KEYS = (
    "x", "y", "width", "height", "radiusX", "radiusY", "points", "vertices", "rle", "imageDataURL", "sequence",
)  # fmt: skip
# The values of each region, by its JSON path.
Regions = dict[str, dict]


def merge_results(results: Mapping[str, dict]) -> Regions:
    """Return one item per region, whose shape, label and choices may be separate `results`.

    The results of a region share their id or, in an export without ids, their geometry.
    """
    regions: dict[str, tuple[str, dict]] = {}
    for location, value in results.items():
        if geometry := [value[key] for key in GEOMETRY_KEYS if key in value]:
            key = str(value.get("id") or geometry)
            if key in regions and _list_labels(value) and _list_labels(regions[key][1]) and not value.get("id"):
                key = location  # Two objects have the same box.
            regions.setdefault(key, (location, {}))[1].update(value)
    return dict(regions.values())


def get_declared_size(regions: Regions) -> Size | None:
    sizes = (parse_size(region.get("original_width"), region.get("original_height")) for region in regions.values())
    return next(filter(None, sizes), None)


def parse_image_regions(path: Path, regions: Regions, get_size: Callable[[], Size], findings: Findings) -> list[Row]:
    rows = []
    for location, region in regions.items():
        with findings.catch_row_error(path, location):
            if box := _parse_box(region, get_size()):
                rows.append(Row(box, parse_class_name(path, location, region, findings), location))
            else:
                rows.append(Row([0, 0, 0, 0], NO_BOX, location))
    return rows


def parse_rectangle(region: dict, size: Size) -> list[float]:
    """Return the xyxy box in pixels, before rotation."""
    x, y, width, height = parse_named_numbers(region, "x", "y", "width", "height")
    return _to_pixels([x, y, x + width, y + height], size)


def _to_pixels(percentages: Sequence[float], size: Size) -> list[float]:
    return [value * size[position % 2] / 100 for position, value in enumerate(percentages)]


def _parse_box(region: dict, size: Size) -> list[float] | None:
    """Return the bounding box in pixels, or None for a keypoint, a brush mask and other regions without one."""
    degrees = parse_optional_number(region.get("rotation"))
    if "radiusX" in region:
        x, y, radius_x, radius_y = parse_named_numbers(region, "x", "y", "radiusX", "radiusY")
        return rotate_ellipse(_to_pixels(make_centered_box(x, y, 2 * radius_x, 2 * radius_y), size), degrees)
    if "points" in region:
        return compute_bounding_box(_to_pixels(parse_points(convert_json(region["points"], list)), size))
    if "height" in region or "rotation" in region or "rectanglelabels" in region:
        box = parse_rectangle(region, size)
        return rotate_box(box, degrees, pivot=box[:2])
    return None


def _list_labels(region: dict) -> list:
    labels = []
    for key, value in region.items():
        if key.endswith("labels") and value:
            labels += value if isinstance(value, list) else [value]
    return labels


def parse_class_name(path: Path, location: str, region: dict, findings: Findings) -> str:
    """Return the only label of a region, or DEFAULT_CLASS with a warning if it has none."""
    names = list(dict.fromkeys(parse_name({"label": label}, "label") for label in _list_labels(region)))
    if len(names) > 1:
        raise ValueError(f"the region has the labels {' and '.join(names):.80}; an object has one class")
    if not names:
        findings.warn(f"box without a label, read as {DEFAULT_CLASS!r}", format_location(path, location))
    return names[0] if names else DEFAULT_CLASS
