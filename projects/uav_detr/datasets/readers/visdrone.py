"""VisDrone-DET: `annotations/*.txt` next to `images/`, with rows `x,y,w,h,score,class,truncation,occlusion`."""

from pathlib import Path

import numpy as np

from ..findings import OTHERS_CLASS, Findings, format_location
from ._pairs import PairedFormat
from ._text import numbers, read_lines
from ._types import IGNORED, Entry

CLASSES = ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor")
NAMES_BY_ID = (IGNORED, *CLASSES)
CATEGORIES = [(name, category_id) for category_id, name in enumerate(CLASSES, 1)]
OTHERS_ID = 11
COLUMN_COUNT = 8
COLUMNS_MESSAGE = "expected 8 numbers, separated by commas: x,y,w,h,score,class,truncation,occlusion"
CONTENT_PATTERN = r"^[ \t]*(-?[\d.]+[ \t]*,[ \t]*){7}-?[\d.]+[ \t,]*$"


def parse(path: Path, entry: Entry, findings: Findings) -> None:
    lines = dict(read_lines(path))
    try:
        rows = _parse_table(list(lines.values()))
    except ValueError:
        lines = _drop_invalid_lines(path, lines, findings)
        rows = _parse_table(list(lines.values()))
    line_numbers = np.array(list(lines), np.int64)
    is_others = rows[:, 5] == OTHERS_ID
    if is_others.any():
        for line_number in line_numbers[is_others].tolist():
            findings.warn(OTHERS_CLASS, format_location(path, line_number))
        rows = rows[~is_others]
        line_numbers = line_numbers[~is_others]
    entry.boxes = np.concatenate([rows[:, :2], rows[:, :2] + rows[:, 2:4]], 1)
    entry.names = [NAMES_BY_ID[category_id] for category_id in rows[:, 5].astype(int).tolist()]
    entry.locations = line_numbers.tolist()
    # The toolkit neither counts nor penalizes a box with score 0.
    entry.difficult = rows[:, 4] == 0


def _parse_table(lines: list[str]) -> np.ndarray:
    """Return (n, 8) values, parsed in one call. A ValueError describes the first line, which need not be invalid."""
    rows = np.loadtxt(lines, delimiter=",", comments=None, ndmin=2) if lines else np.zeros((0, COLUMN_COUNT))
    if rows.shape[1] != COLUMN_COUNT or not np.isfinite(rows).all():
        raise ValueError(COLUMNS_MESSAGE)
    scores = rows[:, 4]
    category_ids = rows[:, 5]
    if (category_ids != category_ids.round().clip(0, OTHERS_ID)).any():
        raise ValueError(f"class must be an integer from 0 to {OTHERS_ID}, got {category_ids[0]:g}")
    if ((scores != 0) & (scores != 1)).any():
        raise ValueError(f"score must be 0 or 1, got {scores[0]:g}; is this a file of detections?")
    return rows


def _drop_invalid_lines(path: Path, lines: dict[int, str], findings: Findings) -> dict[int, str]:
    """Return the valid lines, and report each invalid one. This is much slower than `_parse_table` on all lines."""
    valid_lines = {}
    for line_number, line in lines.items():
        try:
            if len(fields := line.split(",")) != COLUMN_COUNT:
                raise ValueError(COLUMNS_MESSAGE)
            numbers(fields)
            _parse_table([line])
            valid_lines[line_number] = line
        except ValueError as error:
            findings.bad_row(path, line_number, line, error)
    return valid_lines


find = PairedFormat(".txt", "annotations", CONTENT_PATTERN, parse, lambda _: CATEGORIES, declares_all_classes=True).find
