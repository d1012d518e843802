"""Generate synthetic drone scenes, train a small FUR-DETR on them, and score it on a test split."""

import argparse
from pathlib import Path

from ..config import register_parts
from ..utils import create_work_dir
from ._options import add_device_option, parse_positive_float
from ._output import CommandOutput, add_json_option

PRINTED_OUTPUTS = {"Images": "pictures", "Report": "train/report.html", "Weights": "train/best.pth"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: a new directory under work_dirs")
    parser.add_argument("--minutes", type=parse_positive_float, default=3.0, help="time limit of training")
    add_device_option(parser, None)
    add_json_option(parser)


def run(args: argparse.Namespace) -> CommandOutput:
    register_parts()
    from ..api.demo import run_demo

    directory = args.out or create_work_dir("demo")
    scores = run_demo(directory, args.minutes, args.device).scores
    lines = [f"{name + ':':10}{directory / path}" for name, path in PRINTED_OUTPUTS.items()]
    return CommandOutput("\n".join([scores.as_text(), "", *lines]), scores.as_dict() | {"work_dir": str(directory)})
