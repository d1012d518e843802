"""Text files with one row `frame,id,x,y,w,h,flag,...` per box of a sequence, as in MOT, UAVDT and VisDrone-VID."""

import math
import re
from collections.abc import Callable, Collection
from itertools import pairwise
from pathlib import Path

from ...errors import UserError
from ..findings import Findings
from ._clips import Clip, filter_sequence, index_by_number, list_images, list_sequence, parse_frame_number
from ._text import numbers, read_lines
from ._types import Row

NUMBER = r'"?[-+]?[\d.]+(?:[eE][-+]?\d+)?"?'
INTEGER = r'"?-?\d+(?:\.0*|\.\d+[eE]\+\d+)?"?'
SEPARATOR = r"(?:[ \t]*[,;][ \t]*|[ \t]+)"
HEADER_PATTERN = re.compile(r'#|"?<?frame', re.IGNORECASE)
# A line with an id and a box is a row, even if it starts with a spreadsheet's `#REF!`.
ID_AND_BOX_PATTERN = re.compile(rf"(?:{SEPARATOR}{NUMBER}){{5}}")
# The values of each row, by line number.
TrackTable = dict[int, list[float]]
# Maps a row's values after the box, and its line number, to (class name, difficult), or to None to skip the row.
# It raises ValueError for invalid values.
RowClassifier = Callable[[list[float], int], tuple[str, bool] | None]


def compile_row_pattern(min_columns: int, max_columns: int) -> re.Pattern[str]:
    """Return a pattern for a row of numbers that starts with two integers."""
    other_columns = rf"(?:{SEPARATOR}{NUMBER}){{{min_columns - 2},{max_columns - 2}}}"
    return re.compile(rf"^[ \t]*{INTEGER}{SEPARATOR}{INTEGER}{other_columns}[ \t,;]*$", re.MULTILINE)


def read_track_table(
    path: Path,
    column_counts: Collection[int],
    row_format: str,
    findings: Findings,
    *,
    allow_empty: bool = False,
    has_flag: bool = True,
) -> TrackTable:
    """Return the valid rows of a file. All rows must have as many columns as the first valid one.

    Args:
        row_format: The expected columns, for messages.
        has_flag: Whether column 7 is a flag. In a file of detections it is a score, which is rejected.
    """
    lines = list(read_lines(path))
    if not lines and not allow_empty:
        raise UserError(f"{path}: the file is empty; if the sequence has no objects, pass its images as backgrounds")
    if not lines:
        findings.warn("label file without rows, read as backgrounds", path)
    table: TrackTable = {}
    for line_number, line in lines:
        if not table and HEADER_PATTERN.match(line) and not ID_AND_BOX_PATTERN.search(line):
            _check_header(path, line_number, line)
            continue
        try:
            fields = _split_fields(line)
            if len(fields) not in column_counts:
                raise ValueError(f"{len(fields)} columns; expected {row_format}")
            values = numbers(fields)
            parse_frame_number(fields[0])
            if has_flag and len(values) > 6 and values[6] not in (0, 1, -1):
                raise ValueError(f"column 7 must be 0 or 1, got {values[6]:g}; is this a file of detections?")
            table[line_number] = values
            column_counts = [len(values)]
        except ValueError as error:
            findings.bad_row(path, line_number, line, error)
    return table


def _split_fields(line: str) -> list[str]:
    """Return the fields of a line. Next to semicolons or tabs, a comma may be a decimal comma and does not separate."""
    separator = next((character for character in ";\t," if character in line), None)
    return [field.strip(' "') for field in line.rstrip(";").split(separator)]


def _check_header(path: Path, line_number: int, line: str) -> None:
    """Raise if a header shows that columns 5 and 6 are not the width and height."""
    names = [name.strip("#<> ").lower() for name in _split_fields(line)]
    if len(names) < 6 or not names[0].startswith("frame"):
        return
    width_name, height_name = (re.split(r"[ _]", name)[-1] for name in names[4:6])
    if width_name not in ("w", "width") or height_name not in ("h", "height"):
        raise UserError(f"{path}:{line_number}: the columns must start with frame,id,x,y,w,h, got {line!r:.80}")


def build_clip(
    path: Path,
    table: TrackTable,
    classify_row: RowClassifier,
    source: Path,
    findings: Findings,
    *,
    digit_count: int,
    is_complete: bool = False,
    is_cvat_export: bool = False,
) -> Clip:
    """Return the clip of `source`, a video or an image directory, with the rows of the label file `path`.

    Args:
        digit_count: The length of the stem at which a missing image is reported.
        is_complete: Whether the labels are known to cover the whole sequence. Otherwise they end with their rows.
        is_cvat_export: Whether CVAT or its library Datumaro appears to have written the dataset.
    """
    frame_numbers = {int(values[0]) for values in table.values()}
    images = None
    if not source.is_file():
        images = _number_images(path, _list_frames(source, is_cvat_export, findings), frame_numbers, is_cvat_export)
    first = 0 if images and 0 in images else 1
    if 0 in frame_numbers and first:
        line_number = next(number for number, values in table.items() if values[0] == 0)
        raise UserError(f"{path}:{line_number}: frame 0, but this format counts frames from 1")
    rows: dict[int, list[Row]] = {
        number - first: [] for number in _infer_labeled_frames(frame_numbers, is_complete, images)
    }
    for line_number, (number, _, x, y, width, height, *attributes) in table.items():
        try:
            classification = classify_row(attributes, line_number)
        except ValueError as error:
            findings.error("bad row", f"{path}:{line_number}: {error}")
            continue
        if classification:
            name, difficult = classification
            rows[int(number) - first].append(Row([x, y, x + width, y + height], name, line_number, difficult))
    if images is None:
        return Clip(path, source, rows)
    paths = {frame: images.get(frame + first) or source / f"{frame + first:0{digit_count}d}.jpg" for frame in rows}
    return Clip(path, source, rows, paths)


def _list_frames(directory: Path, is_cvat_export: bool, findings: Findings) -> list[Path]:
    if is_cvat_export:
        images = list_images(directory)
        # The frames of a task that was made from images keep their names, which may be anything.
        if not all(re.fullmatch(r"(frame_)?\d+", image.stem) for image in filter_sequence(images)):
            return images
    return list_sequence(directory, findings)


def _number_images(path: Path, images: list[Path], frame_numbers: set[int], is_cvat_export: bool) -> dict[int, Path]:
    """Return the images by the frame number that the rows use: their 1-based position, or the number in their name."""
    by_position = dict(enumerate(images, 1))
    if not (by_name := index_by_number(images)):
        return by_position
    has_numeric_names = all(image.stem.isdecimal() for image in images)
    # CVAT uses a numeric name as the frame number, and otherwise the position.
    cvat_numbering = by_name if has_numeric_names else by_position
    if is_cvat_export and frame_numbers <= cvat_numbering.keys():
        return cvat_numbering
    if 0 in by_name and 0 not in frame_numbers:
        by_name = {number + 1: image for number, image in by_name.items()}
    if not frame_numbers <= by_position.keys() or (has_numeric_names and min(by_name) <= 1):
        return by_name
    for number in frame_numbers if frame_numbers <= by_name.keys() else ():
        if by_name[number] != by_position[number]:
            ambiguity = f"frame {number} may be {by_name[number].name} or {by_position[number].name}"
            raise UserError(f"{path}: {ambiguity}; name the images by their frame number, from 000001")
    return by_position


def _infer_labeled_frames(
    frame_numbers: set[int], is_complete: bool, images: dict[int, Path] | None
) -> Collection[int]:
    """Return the frames that were labeled. A frame without rows is a background only if it is among these."""
    gaps = [after - before for before, after in pairwise(sorted(frame_numbers))]
    if len(gaps) > 1 and math.gcd(*gaps) > 1:
        return frame_numbers  # Only every Nth frame was labeled.
    span = range(min(frame_numbers, default=1), max(frame_numbers, default=0) + 1)
    if images:
        return frame_numbers | {number for number in images if is_complete or number in span}
    return span
