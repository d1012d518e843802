"""Rows that take finished weights or a results file in place of a training run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock

from ..api.evaluate import evaluate
from ..api.evaluate.options import ScoringOptions
from ..api.run_outputs import SCORES_FILE, read_json
from ..api.score import score_results
from ..evaluation import parse_numbering
from ..utils import to_path_list
from .definition import TableRow
from .runs import RunStore, hash_file, hash_settings

# Beside a weights file, the scores that `test` gave it.
RECORDED_SCORES_SUFFIX = ".scores.json"


def score_finished_row(
    row: TableRow, store: RunStore, metric_options: Mapping[str, Any], device: str | None
) -> dict[str, Any]:
    """Return the scores of the row's weights or results. Those of weights are cached under the store's directory."""
    arguments = {"protocol": "coco", **metric_options, **row.options, "split": row.split}
    arguments["coco_backend"] = arguments.pop("backend", None)
    if row.results is not None:
        return _score_results_file(row.results, store, arguments)

    assert row.weights is not None
    # An OpenVINO export is a directory, or an .xml with a .bin beside it.
    candidates = row.weights.iterdir() if row.weights.is_dir() else [row.weights, row.weights.with_suffix(".bin")]
    files = sorted(filter(Path.is_file, candidates))
    config_files = to_path_list(row.config) if row.config.endswith(".py") else []
    weights_hash = hash_settings([[hash_file(path) for path in (*files, *config_files)], row.model])
    test_hash = hash_settings([arguments, store.get_digest(row.split)])
    directory = store.work_dir / "runs" / f"{row.weights.stem}-{weights_hash}" / f"{row.split}-{test_hash}"
    directory.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(directory / ".table.lock"):
        return read_json(directory / SCORES_FILE) or evaluate(
            row.weights,
            store.spec.path,
            config=row.config or None,
            format=store.spec.format,
            device=device,
            work_dir=directory,
            **arguments,
        )


def read_recorded_scores(row: TableRow, metric_options: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the scores stored beside the row's weights, if they were measured under the table's conditions."""
    if row.weights is None or row.options:
        return None
    scores = read_json(row.weights.with_suffix(RECORDED_SCORES_SUFFIX))
    conditions = {"protocol": "coco", **metric_options, "split": row.split, "tta": None}
    is_comparable = isinstance(scores, dict) and all(scores.get(key) == conditions[key] for key in conditions)
    return scores if is_comparable else None


def _score_results_file(path: Path, store: RunStore, arguments: dict[str, Any]) -> dict[str, Any]:
    numbering = arguments.pop("numbering", None)
    if isinstance(numbering, Mapping):
        numbering = ",".join(f"{category_id}={name}" for category_id, name in numbering.items())
    image_ids = arguments.pop("image_ids", None)
    input_size = arguments.pop("img_size", None)
    evaluation = score_results(
        path,
        ScoringOptions.from_arguments(store.spec.path, format=store.spec.format, **arguments),
        numbering=numbering and parse_numbering(numbering),
        image_ids=image_ids,
        input_size=input_size and format_input_size(input_size),
    )
    return evaluation.scores.as_dict()


def format_input_size(size: object) -> str:
    """Return "HxW" for a side or a (height, width), and a string unchanged."""
    sides = [size, size] if isinstance(size, int) else size
    return "x".join(map(str, sides)) if isinstance(sides, list | tuple) else str(size or "")
