"""MOTChallenge's text format, as its benchmarks and CVAT write it: rows `frame,id,x,y,w,h,flag,class,visibility`.

A sequence is a directory with `gt/gt.txt` and `img1/`, or a video or image directory with a `.txt` file of its name.
Frames count from 1. Coordinates are not shifted.
"""

import configparser
import re
from functools import partial
from pathlib import Path

from ...errors import UserError
from ...media import VIDEO_SUFFIXES
from ...utils import group_by
from ..discovery.file_index import FileIndex
from ..discovery.path_matching import match_path_suffix, normalize_unicode
from ..discovery.split_names import parse_split_name
from ..findings import Findings
from . import uavdt, visdrone_vid
from ._clips import Clip, build_clip_layout, filter_sequence, index_by_number, list_images, list_videos
from ._text import read_head, read_lines, read_text
from ._tracks import TrackTable, build_clip, compile_row_pattern, read_track_table
from ._types import DEFAULT_CLASS, IGNORED, Layout

COLUMN_COUNTS = range(6, 11)
ROW_FORMAT = "frame,id,x,y,w,h and up to four more"
CONTENT_PATTERN = compile_row_pattern(6, 99)
BENCHMARK_PATTERN = re.compile(r"(MOT\d\d-\d\d)(-DPM|-FRCNN|-SDP)?")


def find(index: FileIndex) -> Layout | None:
    # UAVDT includes MOT files too, without its classes and ignored regions.
    if index.file or any(index.iter_files(uavdt.LABELS_SUFFIX)):
        return None
    paths = list(filter(_is_gt_file, index.iter_files(".txt")))
    sources = {} if paths else _match_sources_by_name(index)
    return build_clip_layout(index, paths or list(sources), partial(_parse, sources), _get_clip_path)


def _has_rows(path: Path) -> bool:
    return CONTENT_PATTERN.search(read_head(path)) is not None


def _is_gt_file(path: Path) -> bool:
    return path.name.lower() == "gt.txt" and (path.parent.name.lower() == "gt" or _has_rows(path))


def _get_sequence_directory(path: Path) -> Path:
    return path.parent.parent if path.parent.name.lower() == "gt" else path.parent


def _get_clip_path(path: Path) -> Path:
    """Return the sequence directory of a `gt.txt`, or the path of another label file without `_gt` and extension."""
    if path.name.lower() == "gt.txt":
        return _get_sequence_directory(path)
    return path.with_name(path.stem.removesuffix("_gt") or path.stem)


def _match_sources_by_name(index: FileIndex) -> dict[Path, Path]:
    """Return the video or image directory of each text file that is named after one."""
    candidates_by_name = group_by(index.iter_files(*VIDEO_SUFFIXES), lambda path: normalize_unicode(path.stem))
    for directory in index.image_directories:
        candidates_by_name.setdefault(normalize_unicode(directory.name), []).append(directory)
    sources = {}
    for path in index.iter_files(".txt"):
        if not (candidates := candidates_by_name.get(normalize_unicode(_get_clip_path(path).name))):
            continue
        is_split_list = parse_split_name(path.stem) and not _has_rows(path)
        if not (is_split_list or visdrone_vid.is_label_file(path)):
            sources[path] = candidates[match_path_suffix(candidates, path.parent.parts, path)[0]]
    return sources if any(map(_has_rows, sources)) else {}


def _parse(sources: dict[Path, Path], path: Path, findings: Findings) -> list[Clip]:
    directory = _get_sequence_directory(path)
    info = _read_sequence_info(directory / "seqinfo.ini")
    source = sources.get(path) or _find_source(directory, info.get("imdir") or "img1")
    clip_name = normalize_unicode(_get_clip_path(path).name)
    names = _read_class_names([path.with_name("labels.txt"), directory / "labels.txt"])
    is_complete = bool(info or names) and source.is_dir()
    table = read_track_table(path, COLUMN_COUNTS, ROW_FORMAT, findings, allow_empty=is_complete)
    benchmark = BENCHMARK_PATTERN.fullmatch(clip_name)
    has_classes = not benchmark and _has_class_column(table)
    default_class = "pedestrian" if benchmark else next(iter(names), DEFAULT_CLASS)

    def classify_row(attributes: list[float], line_number: int) -> tuple[str, bool]:
        if attributes[:1] == [0] or (benchmark and len(attributes) == 3 and attributes[1] != 1):
            return IGNORED, False
        if len(names) > 1 or (names and has_classes):
            if len(attributes) < 2 or attributes[1] not in range(1, len(names) + 1):
                raise ValueError(f"column 8 must be a class from 1 to {len(names)}, as in labels.txt")
            return names[int(attributes[1]) - 1], False
        return (f"{attributes[1]:g}" if has_classes else default_class), False

    clip = build_clip(
        path, table, classify_row, source, findings, digit_count=6, is_complete=is_complete, is_cvat_export=bool(names)
    )
    clip.name = clip_name
    clip.classes = [(name, category_id) for category_id, name in enumerate(names, 1)]
    if not names and has_classes:
        category_ids = sorted({int(values[7]) for values in table.values()})
        clip.classes = [(str(category_id), category_id) for category_id in category_ids]
    if benchmark or path not in sources:
        # MOT17 contains each sequence three times, once per public detector.
        clip.scene = benchmark[1] if benchmark else clip_name
    if info.get("imwidth", "").isdecimal() and info.get("imheight", "").isdecimal():
        clip.size = int(info["imwidth"]), int(info["imheight"])
    return [clip]


def _has_class_column(table: TrackTable) -> bool:
    """Return whether column 8 is a class id. In rows of ten values, the last three may be world coordinates."""
    has_ids = all(len(values) > 7 and values[7] >= 0 and not values[7] % 1 for values in table.values())
    return has_ids and not any(len(values) == 10 and values[8] > 2 for values in table.values())


def _read_class_names(candidates: list[Path]) -> list[str]:
    """Return the lines of the first existing file, or [] if there is none."""
    if not (path := next(filter(Path.is_file, candidates), None)):
        return []
    if not (names := [line for _, line in read_lines(path)]):
        raise UserError(f"{path}: the file is empty; expected one class name per line")
    return names


def _find_source(directory: Path, image_directory_name: str) -> Path:
    """Return the image directory or the video of a sequence or, if there is none, the expected image directory."""
    for name in (image_directory_name, "img", "images"):
        if list_images(directory / name):
            return directory / name
    videos = list_videos(directory)
    images = filter_sequence(list_images(directory))
    # Next to a video, images that are not a numbered sequence are previews or screenshots.
    if images and (not videos or len(index_by_number(images) or {}) > 1):
        return directory
    if video := videos.get(normalize_unicode(directory.name)):
        return video
    candidates = list(videos.values()) or list(filter(list_images, directory.iterdir()))
    return candidates[0] if len(candidates) == 1 else directory / image_directory_name


def _read_sequence_info(path: Path) -> dict[str, str]:
    """Return the values of `seqinfo.ini` by lower-case key, or {} if it does not exist."""
    if not path.is_file():
        return {}
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_file(read_text(path).splitlines(), path.name)
    except configparser.Error as error:
        raise UserError(f"{path}: {' '.join(error.message.split())}") from None
    return {key: value.strip('"') for section in parser.sections() for key, value in parser[section].items()}
