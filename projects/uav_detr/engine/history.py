"""Reading `history.jsonl`, a run's record of losses and validation metrics. This module needs no torch."""

import json
import logging
import math
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)
HISTORY_FILE = "history.jsonl"
POSITION_KEYS = ("step", "epoch", "seconds")


def read_history_rows(path: Path) -> list[dict[str, Any]]:
    """Return the rows as written, or [] if the file is missing. A damaged line is skipped with a warning.

    A resumed run repeats the steps since its checkpoint, and the later rows replace the earlier ones.
    """
    rows: list[dict[str, Any]] = []
    for line_number, line in enumerate(path.read_bytes().splitlines() if path.exists() else [], 1):
        if not line.strip():
            continue
        if (row := _parse_row(line)) is None:
            log.warning("%s:%d: skipped, as it is not a JSON object with step, epoch and seconds", path, line_number)
            continue
        while rows and _get_position(rows[-1]) >= _get_position(row):
            rows.pop()
        rows.append(row)
    return rows


def read_history(path: Path) -> list[dict[str, float]]:
    """Return the finite numbers of each row. Prefixed and COCO metrics also appear under our names, such as `AP50`."""
    rows = [{key: value for key, value in row.items() if _is_finite(value)} for row in read_history_rows(path)]
    return [{_normalize_metric_name(key): value for key, value in row.items()} | row for row in rows]


def _parse_row(line: bytes) -> dict[str, Any] | None:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return row if isinstance(row, dict) and all(_is_finite(row.get(key)) for key in POSITION_KEYS) else None


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < math.inf


def _get_position(row: dict[str, Any]) -> tuple[float, bool]:
    """Return a sort key. A validation row follows the training row of the same step."""
    return row["step"], "loss" not in row


def _normalize_metric_name(key: str) -> str:
    """Return `AP50` for a prefixed `val/AP50`, and for CocoMetric's `coco/bbox_mAP_50`."""
    name = key.rpartition("/")[2]
    return "AP" + name.removeprefix("bbox_mAP").lstrip("_") if name.startswith("bbox_mAP") else name
