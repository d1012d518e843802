"""UAVDT: `M0101_gt_whole.txt` and `M0101_gt_ignore.txt` for the images in a directory `M0101`.

A row is `frame,id,x,y,w,h,out-of-view,occlusion,class`. The directory of `M0101_attr.txt` is the sequence's split.
"""

from functools import partial
from pathlib import Path

from ..discovery.file_index import FileIndex
from ..findings import Findings
from ._clips import Clip, build_clip_layout
from ._tracks import build_clip, read_track_table
from ._types import IGNORED, Layout, Row

CLASSES = ("car", "truck", "bus")
LABELS_SUFFIX = "_gt_whole.txt"
REGIONS_SUFFIX = "_gt_ignore.txt"
ATTRIBUTES_SUFFIX = "_attr.txt"
COLUMN_COUNT = 9
ROW_FORMAT = "frame,id,x,y,w,h,out-of-view,occlusion,class"


def find(index: FileIndex) -> Layout | None:
    if index.file or not (paths := list(index.iter_files(LABELS_SUFFIX))):
        return None
    directories = {directory.name: directory for directory in index.directories}
    splits = {
        path.name.removesuffix(ATTRIBUTES_SUFFIX).strip(): index.get_split(path.parent)
        for path in index.iter_files(ATTRIBUTES_SUFFIX)
    }

    def get_split(path: Path) -> str | None:
        return splits.get(_get_clip_path(path).name) or index.get_split(path.parent)

    return build_clip_layout(index, paths, partial(_parse, directories), _get_clip_path, get_split)


def _get_clip_path(path: Path) -> Path:
    return path.parent / path.name[: -len(LABELS_SUFFIX)]


def _classify_row(attributes: list[float], line_number: int) -> tuple[str, bool]:
    category_id = attributes[2]
    if category_id not in (1, 2, 3):
        raise ValueError(f"class must be 1, 2 or 3, got {category_id:g}")
    return CLASSES[int(category_id) - 1], False


def _parse(directories: dict[str, Path], path: Path, findings: Findings) -> list[Clip]:
    sequence = _get_clip_path(path)
    table = read_track_table(path, [COLUMN_COUNT], ROW_FORMAT, findings, has_flag=False)
    clip = build_clip(path, table, _classify_row, directories.get(sequence.name, sequence), findings, digit_count=6)
    clip.classes = [(name, category_id) for category_id, name in enumerate(CLASSES, 1)]
    regions_path = path.with_name(sequence.name + REGIONS_SUFFIX)
    if regions_path.is_file() and regions_path.stat().st_size:
        rows = {frame: list(boxes) for frame, boxes in clip.rows.items()}
        regions = read_track_table(regions_path, [COLUMN_COUNT], ROW_FORMAT, findings, has_flag=False)
        for line_number, (number, _, x, y, width, height, *_) in regions.items():
            region = Row([x, y, x + width, y + height], IGNORED, f"{regions_path.name}:{line_number}")
            rows.get(int(number) - 1, []).append(region)
        clip.rows = rows
    return [clip]
