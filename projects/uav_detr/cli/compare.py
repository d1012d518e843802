"""Draw the ground truth and several models side by side, on the images where they differ most."""

import argparse
from pathlib import Path

from ..utils import format_metric, format_table
from ._options import add_device_option, add_plot_format_option, add_tile_option, parse_positive_int
from ._output import CommandOutput, add_json_option
from ._scoring import add_matching_options, add_scoring_options, build_scoring_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("models", type=Path, nargs="+", metavar="MODEL", help="a checkpoint, exported model or results file")
    add_scoring_options(parser, multiple_datasets=True, data_required=True)
    add_matching_options(parser, "each model's own")
    add_tile_option(parser)
    add_argument("--out", type=Path, metavar="DIR", help="for the figures (default: under work_dirs)")
    add_argument("--names", nargs="+", metavar="NAME", help="the column title of each model")
    selection = parser.add_mutually_exclusive_group()
    selection.add_argument(
        "--count", type=parse_positive_int, default=6, metavar="N", help="the number of images (default: 6)"
    )
    selection.add_argument("--images", nargs="+", metavar="NAME", help="draw these images instead, in this order")
    add_argument("--no-labels", action="store_true", help="draw boxes without class names and scores")
    add_argument("--no-close-ups", action="store_true", help="omit the magnified inset")
    add_plot_format_option(parser)
    add_argument("--numbering", help="as for score: what the category ids of results files are")
    add_device_option(parser)
    add_json_option(parser)


def run(args: argparse.Namespace) -> CommandOutput:
    from ..api.compare import SUMMARY_KEYS, compare_models
    from ..evaluation import parse_numbering
    from ..visualization import ComparisonStyle

    result = compare_models(
        args.models,
        build_scoring_options(args),
        args.out,
        names=args.names,
        count=args.count,
        images=args.images,
        style=ComparisonStyle(args.plot_format, not args.no_labels, not args.no_close_ups),
        device=args.device,
        numbering=args.numbering and parse_numbering(args.numbering),
    )
    rows = [[model["name"], *(format_metric(model[key]) for key in SUMMARY_KEYS)] for model in result["models"]]
    return CommandOutput(f"{format_table([['model', *SUMMARY_KEYS], *rows])}\n\n{result['figure']}", result)
