"""Read label files as text, and parse their fields. Parsers raise ValueError; file functions raise UserError."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ...errors import UserError

MAX_LABEL_BYTES = 64 * 2**20
# How much of a JSON, XML or YAML file is read to detect its format.
LARGE_HEAD_BYTES = 2**16
TRUNCATION_MARK = "…"


def read_bytes(path: Path, max_bytes: int = MAX_LABEL_BYTES) -> bytes:
    try:
        if (size := path.stat().st_size) > max_bytes:
            raise UserError(f"{path}: {size:,} bytes; the limit for such a file is {max_bytes:,}")
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None


def read_text(path: Path, max_bytes: int = MAX_LABEL_BYTES) -> str:
    data = read_bytes(path, max_bytes)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}:{line_number}: not UTF-8 text; save the file as UTF-8") from None


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield (line number, line) for each non-blank line, without surrounding whitespace or trailing commas."""
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if line := line.strip().rstrip(", \t"):
            yield line_number, line


def read_head(path: Path, max_bytes: int = 4096) -> str:
    """Return the ASCII characters at the start of a file, for format detection, and TRUNCATION_MARK if it goes on."""
    try:
        with path.open("rb") as file:
            text = file.read(max_bytes).decode("ascii", "ignore").replace("\0", "").replace("\r", "\n")
            return text + TRUNCATION_MARK * len(file.read(1))
    except OSError:  # The parser reports it.
        return ""


def is_blank(path: Path) -> bool:
    return not read_head(path).strip()


def numbers(fields: Sequence[object]) -> list[float]:
    """Return `fields` as finite floats."""
    values = []
    for field in fields:
        try:
            value = math.nan if isinstance(field, bool) else float(field)  # type: ignore[arg-type]
        except (TypeError, ValueError, OverflowError):
            value = math.nan
        if not math.isfinite(value):
            raise ValueError(f"{field!r:.40} is not a number")
        values.append(value)
    return values


def parse_optional_number(value: object) -> float:
    """Return `value` as a finite float, or 0 if it is missing or empty."""
    return numbers([value or 0])[0]


def parse_named_numbers(item: Mapping[str, object], *keys: str) -> list[float]:
    """Return required members of a JSON object, or attributes of an XML element, as finite floats."""
    if missing := [key for key in keys if item.get(key) is None]:
        raise ValueError(f"{missing[0]!r} is missing")
    return numbers([item[key] for key in keys])


def parse_size(width: object, height: object) -> tuple[float, float] | None:
    """Return a declared (width, height), or None if either is missing or 0."""
    size = parse_optional_number(width), parse_optional_number(height)
    return size if all(size) else None


def parse_xywh(value: object) -> list[float]:
    """Return the xyxy box of a JSON array [x, y, width, height]."""
    if not isinstance(value, list) or len(value) != 4:
        raise ValueError(f"bbox must be [x, y, width, height], got {value!r:.60}")
    x, y, width, height = numbers(value)
    return [x, y, x + width, y + height]


def parse_points(points: Sequence[object]) -> list[float]:
    """Return [x1, y1, x2, y2, ...] for a list of [x, y] pairs."""
    pairs = [point for point in points if isinstance(point, list) and len(point) == 2]
    if len(pairs) < max(2, len(points)):
        raise ValueError(f"points must be two or more (x, y) pairs, got {points!r:.60}")
    return numbers([value for pair in pairs for value in pair])


def parse_name(item: Mapping[str, object], key: str) -> str:
    """Return `item[key]`, a non-empty string or an integer, as a stripped string."""
    value = item.get(key)
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise ValueError(f"{key} must be a non-empty string, got {value!r:.40}")
    return str(value).strip()


def parse_flag(value: object, name: str) -> bool:
    """Return a Boolean as annotation tools write it. A missing value is false. DOTA's tiling tools write 2 for true."""
    if not value:
        return False
    word = str(value).strip().lower().removesuffix(".0")
    if word in ("1", "2", "true", "yes"):
        return True
    if word in ("0", "false", "no", "", "none", "unspecified"):
        return False
    raise ValueError(f"{name} must be 0 or 1, got {value!r:.40}")
