"""Evaluation under simulated image corruptions."""

import json
import statistics
from collections.abc import Callable
from pathlib import Path

from ...datasets import CORRUPTIONS
from ...evaluation import Evaluation, Metrics
from ..run_outputs import CORRUPTIONS_FILE, open_run_manifest

OPERATING_POINT_KEYS = ("precision", "recall", "false_alarms_per_image")


def score_corruptions(evaluate: Callable[[str], Evaluation | None], work_dir: Path | None) -> dict[str, Metrics]:
    """Return the metrics under each corruption and their mean, and write them to `work_dir`. Empty off rank 0."""
    rows: dict[str, Metrics] = {}
    for name in CORRUPTIONS:
        if (evaluation := evaluate(name)) is not None:
            metrics = evaluation.scores.summary.items()
            rows[name] = {key: value for key, value in metrics if key.startswith("AP") or key in OPERATING_POINT_KEYS}
    if rows and work_dir is not None:
        means: Metrics = {}
        for key in next(iter(rows.values())):
            values = [value for row in rows.values() if (value := row[key]) is not None]
            means[key] = statistics.mean(values) if values else None
        rows["mean"] = means
        open_run_manifest(work_dir).write(work_dir / CORRUPTIONS_FILE, json.dumps(rows, indent=1))
    return rows
