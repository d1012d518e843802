"""Rebuild the HTML report of a training or test directory, or compare several."""

import argparse
from pathlib import Path

from ..utils import format_metric_table
from ._options import add_plot_format_option
from ._output import CommandOutput, add_json_option

COLUMNS = ("seed", "AP", "AP50", "AP75", "precision", "recall", "false_alarms_per_image", "steps")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directories", type=Path, nargs="+", metavar="RUN", help="a work directory; its run may still be in progress"
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="the page (default: RUN/report.html; for several, under work_dirs)"
    )
    add_plot_format_option(parser, None, "also write each chart as a file beside the page")
    add_json_option(parser)


def run(args: argparse.Namespace) -> CommandOutput:
    from ..api.report import compare_runs, write_report

    if len(args.directories) == 1:
        path = write_report(args.directories[0], args.out, args.plot_format)
        return CommandOutput(str(path), {"report": str(path)})
    path, rows = compare_runs(args.directories, args.out, args.plot_format)
    table = format_metric_table("run", {row["run"]: {key: row[key] for key in COLUMNS} for row in rows})
    return CommandOutput(f"{table}\n\n{path}", {"report": str(path), "runs": rows})
