"""labelme JSON, one file per image, as labelme and X-AnyLabeling write it.

labelme writes no file for an image that was never labeled, so such an image is skipped.
"""

import base64
import binascii
import math
import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec

from ...errors import UserError
from ...media import IMAGE_SUFFIXES
from ...utils import atomic_write, track_progress
from ..discovery.file_index import FileIndex
from ..discovery.path_matching import normalize_unicode, split_path
from ..disk_cache import compute_file_key, get_cache_directory
from ..findings import MODEL_LABELED, UNLABELED_MEDIA, Findings, wrap_value_errors
from ._exports import MediaFinder, assign_ids_and_scenes, find_files_by_content, has_model_score
from ._json import convert_json, read_json
from ._shapes import NO_BOX, compute_bounding_box, filter_boxes, make_centered_box
from ._text import parse_flag, parse_name, parse_points, parse_size
from ._types import IGNORED, Entry, Layout, RawSplit, Row

# With sorted keys, a long `imageData` precedes `shapes`.
CONTENT_PATTERN = r'[^[{]*\{.*"(shapes"\s*:\s*\[|imageData"\s*:)'
POLYGON_TYPES = ("rectangle", "polygon", "oriented_rectangle", "rotation", "quadrilateral", "mask")
NO_BOX_TYPES = ("point", "points", "line", "linestrip", "cuboid")


class _LabelmeFile(msgspec.Struct, rename="camel"):
    shapes: list[dict]
    image_path: str | None = None
    image_data: str | None = None
    image_width: Any = None
    image_height: Any = None


def find(index: FileIndex) -> Layout | None:
    if not (paths := find_files_by_content(index, ".json", CONTENT_PATTERN)):
        return None
    if not index.file:  # Files are also selected by name, so that a damaged one is reported.
        paths = sorted({*paths, *(path for path in index.iter_files(".json") if _find_same_stem_images(index, path))})
    splits = index.group_by_split(paths, by_directory=True)
    get_finder = cache(partial(MediaFinder, index))
    return Layout(paths[0], {split: partial(_load_split, index, get_finder, group) for split, group in splits.items()})


def _find_same_stem_images(index: FileIndex, path: Path) -> list[Path]:
    return index.get_images(path.parent).get(normalize_unicode(path.stem), [])


def _load_split(
    index: FileIndex, get_finder: Callable[[], MediaFinder], paths: list[Path], findings: Findings
) -> RawSplit:
    entries = []
    labeled_images = set()
    for path in track_progress(paths, "Reading labels", unit="file"):
        with findings.catch_file_error(), wrap_value_errors(path):
            content = read_json(path, _LabelmeFile)
            entry = _create_entry(path, content, _find_same_stem_images(index, path), get_finder)
            labeled_images.add(entry.image_path)
            if (rows := filter_boxes(_parse_shapes(path, content.shapes, findings), path, findings)) is not None:
                entry.fill(rows)
                entries.append(entry)
            if any(map(has_model_score, content.shapes)):
                findings.warn(MODEL_LABELED, path)
    for directory in [] if index.file else sorted({image.parent for image in labeled_images}):
        images = {image for group in index.get_images(directory).values() for image in group}
        for image in sorted(images - labeled_images):
            findings.warn(UNLABELED_MEDIA, image)
    assign_ids_and_scenes(index, entries)
    return RawSplit(entries)


def _create_entry(
    path: Path, content: _LabelmeFile, same_stem_images: list[Path], get_finder: Callable[[], MediaFinder]
) -> Entry:
    """Return an entry without boxes. An image with the file's stem wins over `imagePath`, which renaming outdates."""
    *directories, name = split_path(content.image_path or "")
    declared = Path(os.path.normpath(path.parent.joinpath(*directories, name or f"{path.stem}.jpg")))
    image = declared if declared in same_stem_images else next(iter(same_stem_images), None)
    if image is None and declared.stem != path.stem:
        image = get_finder().find(path, [path.parent.name], path.stem, IMAGE_SUFFIXES)
    if image is None:
        image = declared if declared.is_file() else get_finder().find(path, directories, declared.name, IMAGE_SUFFIXES)
    if image is None and content.image_data:
        image = _extract_image(path, content.image_data, declared.suffix)
    return Entry("", path, image or declared, bool(image), size=parse_size(content.image_width, content.image_height))


def _extract_image(path: Path, data: str, suffix: str) -> Path:
    """Write the image that is embedded in the label file to the cache, and return its path."""
    image = get_cache_directory("frames") / compute_file_key(path) / f"{path.stem}{suffix}"
    if not image.is_file():
        try:
            with atomic_write(image, shared=True) as file:
                file.write(base64.b64decode(data))
        except binascii.Error:
            raise ValueError("'imageData' is not base64") from None
        except OSError as error:
            raise UserError(f"{image}: {error.strerror}; set XDG_CACHE_HOME to another directory") from None
    return image


def _parse_shapes(path: Path, shapes: list[dict], findings: Findings) -> list[Row]:
    """Return one row per object. Polygons with the same label and `group_id` are parts of one object."""
    rows: dict[object, Row] = {}
    for shape_index, shape in enumerate(shapes):
        location = f"shapes[{shape_index}]"
        with findings.catch_row_error(path, location):
            shape_type = shape.get("shape_type") or "polygon"
            name = parse_name(shape, "label")
            box = _parse_box(shape_type, convert_json(shape.get("points"), list))
            is_part = shape_type in ("polygon", "mask") and shape.get("group_id") is not None
            key = (name, str(shape["group_id"])) if is_part else shape_index
            if key in rows:
                box = compute_bounding_box([*rows[key].box, *box])
            if shape_type in NO_BOX_TYPES:
                name = NO_BOX
            elif name == "__ignore__":
                name = IGNORED
            if name != "_background_":
                rows[key] = Row(box, name, location, parse_flag(shape.get("difficult"), "difficult"))
    return list(rows.values())


def _parse_box(shape_type: str, points: list) -> list[float]:
    if shape_type in NO_BOX_TYPES:
        return [0, 0, 0, 0]
    values = parse_points(points)
    if shape_type == "circle":
        diameter = 2 * math.dist(values[:2], values[2:4])
        return make_centered_box(values[0], values[1], diameter, diameter)
    if shape_type not in POLYGON_TYPES:
        raise ValueError(f"unknown shape_type {shape_type!r:.40}")
    left, top, right, bottom = compute_bounding_box(values)
    # The points of a mask are its first and last pixel, inclusive.
    margin = 1 if shape_type == "mask" else 0
    return [left, top, right + margin, bottom + margin]
