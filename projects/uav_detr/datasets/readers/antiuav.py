"""The Anti-UAV benchmarks: one JSON file per sequence, with per-frame arrays `exist` and `gt_rect` (x, y, w, h).

The sequence is a video (`infrared.mp4` for `infrared.json`, `IR.mp4` for `IR_label.json`), a directory with that
name, or the images next to the JSON file.
"""

import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec

from ...errors import UserError
from ..discovery.file_index import FileIndex
from ..discovery.path_matching import normalize_unicode
from ..findings import Findings, format_location
from ._clips import Clip, build_clip_layout, index_by_number, list_sequence, list_videos
from ._exports import find_files_by_content
from ._json import read_json
from ._text import parse_flag, parse_xywh
from ._types import Layout, Row

CLASS_NAME = "UAV"
CONTENT_PATTERN = r'[^[{]*\{.*"(exist|gt_rect)"\s*:\s*\['
CAMERA_PATTERN = re.compile(r"ir|rgb|infrared|visible", re.IGNORECASE)


class _AntiUavFile(msgspec.Struct):
    gt_rect: list | None = None
    exist: list | None = None
    res: Any = None


def find(index: FileIndex) -> Layout | None:
    paths = find_files_by_content(index, ".json", CONTENT_PATTERN)
    if paths and not index.file:  # Files are also selected by name, so that a damaged one is reported.
        named = [path for path in index.iter_files(".json") if CAMERA_PATTERN.fullmatch(_get_clip_stem(path))]
        paths = sorted({*paths, *named})
    return build_clip_layout(index, paths, partial(_parse, cache(list_videos)), _get_clip_path)


def _get_clip_stem(path: Path) -> str:
    return normalize_unicode(path.stem).removesuffix("_label")


def _get_clip_path(path: Path) -> Path:
    stem = _get_clip_stem(path)
    return path.parent if CAMERA_PATTERN.fullmatch(stem) else path.with_name(stem or path.stem)


def _parse(get_videos: Callable[[Path], dict[str, Path]], path: Path, findings: Findings) -> list[Clip]:
    content = read_json(path, _AntiUavFile)
    if (boxes := content.gt_rect) is None:
        if content.res is None:
            raise UserError(f"{path}: 'gt_rect' is missing")
        findings.warn("sequence with only a tracker's starting box, left out", path)
        return []
    flags = [1] * len(boxes) if content.exist is None else content.exist
    if len(flags) != len(boxes):
        raise UserError(f"{path}: 'exist' has {len(flags)} items and 'gt_rect' {len(boxes)}; expected one per frame")
    rows: dict[int, list[Row]] = {}
    for frame, (flag, value) in enumerate(zip(flags, boxes, strict=True)):
        location = f"gt_rect[{frame}]"
        with findings.catch_row_error(path, location):
            if flag is not None and not parse_flag(flag, "exist"):
                rows[frame] = []
            elif box := _parse_box(value):
                rows[frame] = [Row(box, CLASS_NAME, location)]
            else:
                findings.warn("frame with a UAV but no box, left out", format_location(path, location))
    return [_build_clip(path, rows, len(boxes), get_videos(path.parent).get(_get_clip_stem(path)), findings)]


def _parse_box(value: object) -> list[float] | None:
    if value in ([], [0], None):
        return None
    left, top, right, bottom = parse_xywh(value)
    return [left, top, right, bottom] if left != right and top != bottom else None


def _build_clip(
    path: Path, rows: dict[int, list[Row]], item_count: int, video: Path | None, findings: Findings
) -> Clip:
    stem = _get_clip_stem(path)
    directory = path.parent
    # The test sets of the tracking challenges label only the first frame.
    frame_count = item_count if item_count > 1 else None
    clip = Clip(path, directory / f"{stem}.mp4", rows, frame_count=frame_count, classes=[(CLASS_NAME, 1)])
    if CAMERA_PATTERN.fullmatch(stem):
        clip.name = f"{normalize_unicode(directory.name)}_{stem}"
        # `20190925_101846_1_2` and `02_6319_1500-2999` are parts of longer recordings.
        clip.scene = re.sub(r"_\d+(-\d+)?$", "", normalize_unicode(directory.name))
    if video:
        clip.source = video
    elif images := list_sequence(directory / stem, findings) or list_sequence(directory, findings):
        clip.source = images[0].parent
        clip.images = dict(enumerate(images))
        if frame_count and len(images) != frame_count:
            clip.images = _index_partial_sequence(path, images, frame_count)
            clip.rows = {frame: boxes for frame, boxes in rows.items() if frame in clip.images}
    return clip


def _index_partial_sequence(path: Path, images: list[Path], frame_count: int) -> dict[int, Path]:
    """Return a subset of a sequence's images by frame index. The first image must be numbered 0 or 1."""
    numbered = index_by_number(images) or {}
    first = min(numbered, default=None)
    if first not in (0, 1) or max(numbered) - first >= frame_count:
        raise UserError(f"{path}: labels {frame_count} frames, but {images[0].parent} has {len(images)} images")
    return {number - first: image for number, image in numbered.items()}
