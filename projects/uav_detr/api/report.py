"""Writing a run's result files, its report from those files, and one report that compares several runs."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from ..engine import HISTORY_FILE, read_history
from ..errors import UserError
from ..evaluation import Evaluation, ResultsMetadata, encode_ground_truth, write_results, write_submission
from ..utils import OutputManifest, create_work_dir
from ..visualization import (
    LineChart,
    RunData,
    analyze_errors,
    build_comparison_rows,
    list_comparison_charts,
    list_run_charts,
    render_comparison,
    render_report,
)
from .run_outputs import (
    CORRUPTIONS_FILE,
    ERROR_ANALYSIS_FILE,
    GROUND_TRUTH_FILE,
    REPORT_FILE,
    RESULTS_FILE,
    SCORES_FILE,
    RunInfo,
    open_run_manifest,
    read_json,
    read_run_info,
)

MAX_RUN_COUNT = 20


def write_outputs(
    directory: Path,
    evaluation: Evaluation,
    *,
    results: bool = True,
    held_out: Mapping[str, Any] | None = None,
    extras: Mapping[str, Any] | None = None,
) -> Path:
    """Write the scores, any submission files and the report, and return the report's path.

    Args:
        results: Also write the COCO results file and its ground-truth file.
        held_out: The record of the split, if it was held out of the training split.
        extras: Additional keys for the scores file.
    """
    manifest = open_run_manifest(directory)
    # If this is interrupted, an earlier run's files must not appear beside the new scores.
    manifest.remove([directory / ERROR_ANALYSIS_FILE, directory / CORRUPTIONS_FILE])
    scores = evaluation.scores
    manifest.write(directory / SCORES_FILE, json.dumps({**scores.as_dict(), **(extras or {})}, indent=1))
    if results:
        records = evaluation.records
        classes = list(evaluation.classes)
        metadata = ResultsMetadata(
            classes, scores.threshold, scores.conditions.input_size, dict(held_out) if held_out else None
        )
        results_path = directory / RESULTS_FILE
        with manifest.write_files(results_path):
            write_results(results_path, records, evaluation.detections, evaluation.category_ids, classes, metadata)
        manifest.write(directory / GROUND_TRUTH_FILE, encode_ground_truth(records, evaluation.category_ids, classes))
    write_submission(manifest, evaluation)
    manifest.write(directory / ERROR_ANALYSIS_FILE, json.dumps(analyze_errors(evaluation)))
    return write_report(directory)


def write_report(directory: Path, out: Path | None = None, plot_format: str | None = None) -> Path:
    """Build the page from the work directory's training history, scores, or both, and return its path.

    With `plot_format`, each chart is also written as a file in that format, to `<page stem>-plots` beside the page.
    """
    run = _read_run(directory, directory.resolve().name)
    out = out or directory / REPORT_FILE
    is_default_path = out.resolve() == (directory / REPORT_FILE).resolve()
    manifest = open_run_manifest(out.parent) if is_default_path else OutputManifest(out.parent, "report")
    manifest.check(out)
    with _wrap_schema_errors([directory]):
        charts = list_run_charts(run)
        page = render_report(run, charts)
    manifest.write(out, page)
    _write_plots(out, charts, plot_format)
    return out


def compare_runs(
    directories: Sequence[Path], out: Path | None = None, plot_format: str | None = None
) -> tuple[Path, list[dict[str, Any]]]:
    """Write one page that compares the runs. Return its path, and a row of plain data for each run."""
    if len(directories) > MAX_RUN_COUNT:
        raise UserError(f"a report compares at most {MAX_RUN_COUNT} runs, got {len(directories)}")
    paths = list(dict.fromkeys(directory.resolve() for directory in directories))
    root = os.path.commonpath([path.parent for path in paths])
    runs = [_read_run(path, path.relative_to(root).as_posix()) for path in paths]
    with _wrap_schema_errors(directories):
        charts = list_comparison_charts(runs)
        rows = build_comparison_rows(runs)
        page = render_comparison(runs, rows, charts)
    out = out or create_work_dir("comparison") / REPORT_FILE
    manifest = OutputManifest(out.parent, "report")
    manifest.check(out)
    manifest.write(out, page)
    _write_plots(out, charts, plot_format)
    return out, rows


def _write_plots(page_path: Path, charts: Sequence[LineChart], plot_format: str | None) -> None:
    if plot_format is not None:
        manifest = OutputManifest(page_path.with_name(f"{page_path.stem}-plots"), "report")
        for chart in charts:
            manifest.write(manifest.directory / f"{chart.file_stem}.{plot_format}", chart.render_file(plot_format))


def _read_run(directory: Path, name: str) -> RunData:
    history = read_history(directory / HISTORY_FILE)
    scores = read_json(directory / SCORES_FILE)
    if not history and not scores:
        raise UserError(
            f"{directory}: nothing to report; expected the {HISTORY_FILE} or {SCORES_FILE} of train or test"
        )
    info = read_run_info(directory) or _read_info_from_checkpoint(directory)
    error_analysis = read_json(directory / ERROR_ANALYSIS_FILE)
    return RunData(name, msgspec.to_builtins(info) if info else {}, history, scores, error_analysis)


def _read_info_from_checkpoint(directory: Path) -> RunInfo | None:
    """Return the settings of a format 1 run, which stored them only in its checkpoints."""
    if not (directory / HISTORY_FILE).exists() or not (directory / "best.pth").is_file():
        return None
    try:
        from ..compat import read_checkpoint

        config = read_checkpoint(directory / "best.pth").config
    except (ImportError, UserError):  # the page is useful without them
        return None
    return RunInfo.from_config("train", config, str(directory / "config.py"))


@contextmanager
def _wrap_schema_errors(directories: Sequence[Path]) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        location = ", ".join(map(str, directories))
        raise UserError(
            f"{location}: {SCORES_FILE} and {ERROR_ANALYSIS_FILE} are not as uav-detr writes them ({error!r})"
        ) from error
