"""DOTA: `labelTxt/*.txt` next to `images/`, with rows `x1 y1 ... x4 y4 class difficult`, read as bounding boxes."""

from pathlib import Path

from ..findings import Findings
from ._pairs import PairedFormat
from ._shapes import compute_bounding_box
from ._text import numbers, parse_flag, read_lines
from ._types import Entry, Row

CLASSES = (
    "plane", "baseball-diamond", "bridge", "ground-track-field", "small-vehicle", "large-vehicle", "ship",
    "tennis-court", "basketball-court", "storage-tank", "soccer-ball-field", "roundabout", "harbor", "swimming-pool",
    "helicopter",
)  # fmt: skip
V2_CLASSES = ("container-crane", "airport", "helipad")
HEADER_KEYS = ("imagesource", "gsd", "acquisition")
CONTENT_PATTERN = r"^\s*(imagesource:|(-?[\d.]+[ \t]+){8}[A-Za-z])"


def parse(path: Path, entry: Entry, findings: Findings) -> None:
    rows = []
    for line_number, line in read_lines(path):
        if line.lower().startswith(HEADER_KEYS):
            continue
        fields = line.split()
        try:
            if len(fields) not in (9, 10) or not any(map(str.isalpha, fields[8])):
                raise ValueError("expected 8 numbers, a class name without spaces and the difficult flag")
            box = compute_bounding_box(numbers(fields[:8]))
            rows.append(Row(box, fields[8], line_number, parse_flag("".join(fields[9:]), "difficult")))
        except ValueError as error:
            findings.bad_row(path, line_number, line, error)
    entry.fill(rows)


def get_classes(entries: list[Entry]) -> list[tuple[str, int]]:
    """Return DOTA's classes, or none for another dataset that only uses its format."""
    used_names = {name.lower().replace("_", "-") for entry in entries for name in entry.names}
    is_dota = used_names <= {*CLASSES, *V2_CLASSES}
    return [(name, category_id) for category_id, name in enumerate(CLASSES, 1)] if is_dota else []


find = PairedFormat(".txt", "labeltxt.*", CONTENT_PATTERN, parse, get_classes).find
