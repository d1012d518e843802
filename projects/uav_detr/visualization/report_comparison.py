"""The HTML report that compares several runs."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..evaluation import COCO_RECALL_POINTS
from .report import RunData, get_architecture_note, render_template
from .report_plots import LineChart

log = logging.getLogger(__name__)
METRIC_KEYS = (
    *("AP", "AP50", "AP75", "APvt", "APt", "APs", "APm", "APl"),
    *("threshold", "precision", "recall", "false_alarms_per_image"),
)
# Scores are comparable only if these are equal.
CONDITION_NAMES = {
    "data": "data",
    "split": "split",
    "images": "number of images",
    "boxes": "number of ground-truth boxes",
    "protocol": "protocol",
    "max_dets": "maxDets",
    "hit": "true-positive criterion",
}


def build_comparison_rows(runs: Sequence[RunData]) -> list[dict[str, Any]]:
    """Return each run's name, settings, conditions, metrics and length. An unfinished run has its best validation's."""
    rows = []
    for run in runs:
        scores = run.scores or run.best_validation or {}
        row = {"run": run.name} | {key: scores.get(key) for key in (*CONDITION_NAMES, "input_size", *METRIC_KEYS)}
        row |= {key: run.info.get(key) for key in ("model", "config", "data", "seed")}
        row["steps"] = int(run.history[-1]["step"]) if run.history else None
        row["seconds"] = run.history[-1]["seconds"] if run.history else None
        rows.append(row)
    return rows


def list_comparison_charts(runs: Sequence[RunData]) -> list[LineChart]:
    """Return the charts that any run has data for. Every run has a line in each, so that it keeps one color."""

    def get_lines(x_key: str, y_key: str, x_unit: float = 1) -> dict[str, np.ndarray]:
        return {run.name: run.get_series(x_key, y_key) / [x_unit, 1] for run in runs}

    mean_curves = {run.name: _average_precision_curves(run) for run in runs}
    charts = [
        LineChart("Validation AP", get_lines("step", "AP"), "step"),
        LineChart("Validation AP over time", get_lines("seconds", "AP", 60), "minutes"),
        LineChart("Validation AP50", get_lines("step", "AP50"), "step"),
        LineChart("Loss", get_lines("step", "loss"), "step"),
        LineChart("Precision and recall, mean of the classes", mean_curves, "recall", "precision"),
    ]
    return [chart for chart in charts if any(map(len, chart.lines.values()))]


def render_comparison(runs: Sequence[RunData], rows: Sequence[Mapping[str, Any]], charts: Sequence[LineChart]) -> str:
    differences = [
        name for key, name in CONDITION_NAMES.items() if len({str(row[key]) for row in rows if row[key]}) > 1
    ]
    if differences:
        log.warning("These runs differ in their %s, so their scores may not be comparable", ", ".join(differences))
    class_tables = [(run.scores or {}).get("classes", {}) for run in runs]
    class_names = dict.fromkeys(name for table in class_tables for name in table)
    class_ap = {name: [table.get(name, {}).get("AP") for table in class_tables] for name in class_names}
    return render_template(
        "report_comparison.html",
        title=" and ".join(run.name for run in runs) if len(runs) < 4 else f"{len(runs)} runs",
        rows=rows,
        metric_keys=[key for key in METRIC_KEYS if any(row[key] is not None for row in rows)],
        differences=differences,
        architecture_note=get_architecture_note(row["model"] for row in rows),
        charts=charts,
        class_ap=class_ap if len(class_ap) > 1 else None,
    )


def _average_precision_curves(run: RunData) -> np.ndarray:
    curves = list((run.error_analysis or {}).get("precision", {}).values())
    return np.column_stack([COCO_RECALL_POINTS, np.mean(curves, 0)]) if curves else np.zeros((0, 2))
