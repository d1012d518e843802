"""VisDrone-VID and VisDrone-MOT: `annotations/NAME.txt` next to `sequences/NAME/`.

A row is `frame,id,x,y,w,h,score,class,truncation,occlusion`. Frames count from 1; the rest is as in VisDrone-DET.
"""

import re
from pathlib import Path

from ..discovery.file_index import FileIndex
from ..findings import OTHERS_CLASS, Findings, format_location
from ._clips import Clip, build_clip_layout
from ._text import read_head
from ._tracks import build_clip, compile_row_pattern, read_track_table
from ._types import Layout
from .visdrone import CATEGORIES, NAMES_BY_ID, OTHERS_ID

COLUMN_COUNT = 10
ROW_FORMAT = "frame,id,x,y,w,h,score,class,truncation,occlusion"
CONTENT_PATTERN = compile_row_pattern(COLUMN_COUNT, COLUMN_COUNT)
SEQUENCE_PATTERN = re.compile(r"(uav\d+)(_\d+)?_v")


def find(index: FileIndex) -> Layout | None:
    paths = [] if index.file else list(filter(is_label_file, index.iter_files(".txt")))
    if layout := build_clip_layout(index, paths, _parse, _get_image_directory):
        layout.declares_all_classes = True
        layout.is_confirmed = any(
            _get_image_directory(path).is_dir() or CONTENT_PATTERN.search(read_head(path)) for path in paths
        )
    return layout


def is_label_file(path: Path) -> bool:
    """Return whether a text file has the directory, and the name or the images, of a label file of this format."""
    if path.parent.name.lower() != "annotations":
        return False
    return bool(SEQUENCE_PATTERN.fullmatch(path.stem)) or _get_image_directory(path).is_dir()


def _get_image_directory(path: Path) -> Path:
    return path.parent.with_name("sequences") / path.stem


def _parse(path: Path, findings: Findings) -> list[Clip]:
    def classify_row(attributes: list[float], line_number: int) -> tuple[str, bool] | None:
        score, category_id = attributes[:2]
        if category_id in range(OTHERS_ID):
            return NAMES_BY_ID[int(category_id)], score == 0
        if category_id != OTHERS_ID:
            raise ValueError(f"class must be an integer from 0 to {OTHERS_ID}, got {category_id:g}")
        findings.warn(OTHERS_CLASS, format_location(path, line_number))
        return None

    table = read_track_table(path, [COLUMN_COUNT], ROW_FORMAT, findings)
    clip = build_clip(path, table, classify_row, _get_image_directory(path), findings, digit_count=7)
    sequence_match = SEQUENCE_PATTERN.fullmatch(path.stem)
    clip.classes = CATEGORIES
    clip.scene = sequence_match[1] if sequence_match else clip.name
    return [clip]
