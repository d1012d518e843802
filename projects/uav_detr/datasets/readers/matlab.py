"""MATLAB `groundTruth` objects, as the Video Labeler exports them: one `.mat` file next to each video.

A box is x, y, w, h with 1-based coordinates. Reading needs mat-io, from the extra `matlab`.
"""

import json
import re
import struct
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TypedDict

import numpy as np

from ...errors import UserError
from ...media import VIDEO_SUFFIXES
from ...utils import atomic_write
from ..discovery.file_index import FileIndex
from ..discovery.path_matching import normalize_unicode, split_path
from ..disk_cache import compute_file_key, get_cache_directory
from ..findings import Findings
from ._clips import Clip, build_clip_layout, list_videos
from ._shapes import NO_BOX, filter_boxes
from ._text import numbers, read_bytes
from ._types import Layout, Row

MATLAB_CLASS = "groundTruth"
# Label types that do not mark an object.
NON_OBJECT_TYPES = ("Scene", "Custom", "PixelLabel")
HEADER_BYTES = 128
MI_COMPRESSED = 15
MAX_BYTES = 2**28
# Increment whenever the same file would be parsed to different labels.
CACHE_VERSION = 2


class MatlabLabels(TypedDict):
    """A `groundTruth` as plain data. `boxes` has a list of (class name, xyxy box) per frame."""

    source: str
    classes: list[str]
    boxes: list[list[tuple[str, list[float]]]]


def find(index: FileIndex) -> Layout | None:
    """Return the layout of the label files that are indexed themselves, or whose video is."""
    get_videos = cache(list_videos)
    indexed = {index.file} if index.file else set(index.iter_files(".mat", *VIDEO_SUFFIXES))
    paths = []
    for directory in sorted({path.parent for path in indexed}):
        for path in sorted(directory.glob("[!.]*.[mM][aA][tT]")):
            videos = get_videos(directory)
            video = videos.get(normalize_unicode(path.stem)) or videos.get(_get_clip_stem(path))
            # A file that is named after a video is read whatever its content, so that a damaged one is reported.
            if (path in indexed or video in indexed) and (video or _contains_matlab_class(path)):
                paths.append(path)
    if layout := build_clip_layout(index, paths, partial(_parse, get_videos), _get_clip_path):
        layout.is_confirmed = any(map(_contains_matlab_class, paths))
    return layout


def _get_clip_stem(path: Path) -> str:
    return re.sub(r"[-_. ](labels?|gtruth|groundtruth|gt)$", "", normalize_unicode(path.stem), flags=re.IGNORECASE)


def _get_clip_path(path: Path) -> Path:
    return path.with_name(_get_clip_stem(path) or path.stem)


def _contains_matlab_class(path: Path) -> bool:
    """Return whether MATLAB_CLASS occurs in the file, or at the start of one of its compressed variables."""
    with suppress(UserError, zlib.error, struct.error):
        data = read_bytes(path, MAX_BYTES)
        if MATLAB_CLASS.encode() in data:
            return True
        offset = HEADER_BYTES
        while True:
            data_type, size = struct.unpack_from("<II", data, offset)
            if data_type != MI_COMPRESSED:
                break
            offset += 8 + size
            if MATLAB_CLASS.encode() in zlib.decompressobj().decompress(data[offset - size : offset], 1024):
                return True
    return False


def _parse(get_videos: Callable[[Path], dict[str, Path]], path: Path, findings: Findings) -> list[Clip]:
    labels = read_labels(path)
    videos = get_videos(path.parent)
    declared_name = split_path(labels["source"])[-1] or f"{_get_clip_stem(path)}.mp4"
    stems = (normalize_unicode(path.stem), _get_clip_stem(path), declared_name.rpartition(".")[0])
    source = next((videos[stem] for stem in stems if stem in videos), path.parent / declared_name)
    rows: dict[int, list[Row]] = {}
    for frame, shapes in enumerate(labels["boxes"]):
        frame_rows = [Row(box, name, f"row {frame + 1} of LabelData") for name, box in shapes]
        if (boxes := filter_boxes(frame_rows, path, findings)) is not None:
            rows[frame] = boxes
    classes = [(name, category_id) for category_id, name in enumerate(labels["classes"], 1)]
    return [Clip(path, source, rows, frame_count=len(labels["boxes"]), classes=classes)]


def read_labels(path: Path) -> MatlabLabels:
    """Return the labels of a file. They are cached on disk, since parsing takes as long as decoding the video."""
    cache_path = get_cache_directory("labels") / f"{compute_file_key(path)}-{CACHE_VERSION}.json"
    labels: MatlabLabels
    with suppress(OSError, ValueError):
        labels = json.loads(cache_path.read_bytes())
        return labels
    labels = _load_mat_file(path)
    with suppress(OSError), atomic_write(cache_path, shared=True) as file:
        file.write(json.dumps(labels).encode())
    return labels


def _load_mat_file(path: Path) -> MatlabLabels:
    try:
        from matio import load_from_mat
    except ImportError:
        raise UserError(f"{path}: MATLAB labels need mat-io, the extra `matlab`: pip install mat-io") from None
    read_bytes(path, MAX_BYTES)  # Checks the size limit.
    try:
        variables = load_from_mat(path)
    except Exception as error:  # A damaged file makes mat-io raise any type of exception.
        raise UserError(f"{path}: cannot be read as a MAT-file ({error})") from None
    objects = [value for value in variables.values() if getattr(value, "classname", None) == MATLAB_CLASS]
    if len(objects) != 1 or isinstance(objects[0], np.ndarray):
        raise UserError(f"{path}: expected one {MATLAB_CLASS} object, as the Video Labeler exports it for one video")
    try:
        return _parse_fields(objects[0].properties["any"][0, 0])
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise UserError(f"{path}: its {MATLAB_CLASS} cannot be read ({error})") from None


def _parse_fields(fields: np.void) -> MatlabLabels:
    source = fields["DataSource"][0, 0]["Source"]
    if source.dtype.kind != "U":
        raise ValueError("its DataSource is an image collection; only videos are supported")
    label_types = {row["Name"].item(): row["Type"].item().name for row in fields["LabelDefinitions"].ravel()}
    classes = [name for name, label_type in label_types.items() if label_type == "Rectangle"]
    no_box_names = [name for name in label_types if label_types[name] not in ("Rectangle", *NON_OBJECT_TYPES)]
    boxes = []
    for row_number, row in enumerate(fields["LabelData"].ravel(), 1):
        try:
            shapes = [(name, box) for name in classes for box in _parse_cell(row[name])]
        except ValueError as error:
            raise ValueError(f"row {row_number} of LabelData: {error}") from None
        boxes.append(shapes + [(NO_BOX, [0.0] * 4) for name in no_box_names if row[name].size])
    return {"source": source.item(), "classes": classes, "boxes": boxes}


def _parse_cell(cell: np.ndarray) -> list[list[float]]:
    """Return the xyxy boxes of an (n, 4) matrix or, for a label with attributes, of n structs with a `Position`."""
    if not cell.size:
        return []
    if cell.dtype.names:
        return [box for item in cell.ravel() for box in _parse_cell(item["Position"])]
    if cell.shape[-1] != 4:
        raise ValueError(f"a box has {cell.shape[-1]} values; expected x, y, width and height")
    return [[x - 1, y - 1, x - 1 + width, y - 1 + height] for x, y, width, height in map(numbers, cell.tolist())]
