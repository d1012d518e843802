"""Make one of the papers' tables, or your own: costs at once and, with --train, the scores of every row."""

import argparse
import logging
from pathlib import Path

from ..config import register_parts
from ..errors import UserError
from ._options import (
    add_config_options,
    add_device_option,
    add_plot_format_option,
    build_overrides,
    parse_positive_float,
    parse_positive_int,
    select_arguments,
)
from ._output import CommandOutput, add_json_option
from ._scoring import add_scoring_options, build_scoring_options

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("name", metavar="NAME", nargs="?", help="such as fur-3, or a YAML file; omit it to list the tables")
    add_argument("--train", action="store_true", help="train and test every unfinished run")
    add_argument("--seeds", nargs="+", type=int, default=[0], metavar="N", help="one run for each (default: 0)")
    add_argument("--rows", nargs="+", metavar="ROW", help="only these, by name, config, weights or YOLO model")
    add_argument("--work-dir", type=Path, default=Path("work_dirs/tables"), metavar="DIR", help="default: %(default)s")
    add_argument("--no-fps", action="store_true", help="do not time the rows")
    add_argument("--yolo", metavar="PROGRAM", help="Ultralytics' yolo command (default: the one on the PATH)")
    add_argument("--epochs", type=parse_positive_int, metavar="N")
    add_argument("--minutes", type=parse_positive_float, metavar="M", help="the training time of each run")
    add_argument(
        "--trial-minutes", type=parse_positive_float, metavar="M", help="choose learning rates on runs this long"
    )
    add_argument("--batch-size", type=parse_positive_int, metavar="N")
    add_device_option(parser, None)
    add_argument("--mark-best", action="store_true", help="set the best value of each column in bold")
    add_argument("--baseline", metavar="ROW", help="show each score's difference from this row")
    add_argument("--per-class", action="store_true", help="add the AP of each class")
    add_plot_format_option(parser)
    add_config_options(parser)
    add_scoring_options(parser, split_help="score this split instead of the table's")
    add_json_option(parser)


def run(args: argparse.Namespace) -> CommandOutput:
    from msgspec.structs import replace

    from ..tables import list_shipped_tables, load_table

    if args.name is None:
        titles = {name: load_table(name).title for name in list_shipped_tables()}
        return CommandOutput("\n".join(f"{name:8}{title}" for name, title in titles.items()), titles)
    table = load_table(args.name)
    if args.trial_minutes and not any(row.learning_rates for row in table.rows):
        raise UserError("--trial-minutes: no row has learning_rates to choose among")
    if args.rows:
        table = table.select_rows(args.rows)
    table = replace(
        table,
        baseline=table.find_rows(args.baseline)[0].name if args.baseline else table.baseline,
        mark_best=args.mark_best or table.mark_best,
        per_class=args.per_class or table.per_class,
    )

    register_parts()
    from ..engine import Interrupted
    from ..tables import TableBuilder, TableRequest, render_markdown

    request = TableRequest(
        **select_arguments(args, TableRequest),
        overrides=build_overrides(args),
        metric_options=dict(build_scoring_options(args).metric_options),
        measure_fps=not args.no_fps,
    )
    builder = TableBuilder(table, request)
    try:
        builder.build()
    except Interrupted as interrupt:
        text = "Stopped; the same command continues from here"
        return CommandOutput(text, {"interrupted": True}, 128 + interrupt.signal_number)
    files = list(map(str, builder.files))
    log.info("Wrote %s", ", ".join(files))
    has_failed = any(result.errors for result in builder.results.rows)
    data = builder.results.as_dict() | {"files": files}
    return CommandOutput(render_markdown(builder.results).rstrip(), data, int(has_failed))
