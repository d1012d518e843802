"""Score a checkpoint or an exported model on a dataset."""

import argparse
from pathlib import Path

from ..utils import format_metric_table
from ._options import CONFIG_HELP, add_run_options, add_tile_option, parse_cfg_options, select_arguments
from ._output import CommandOutput, add_json_option
from ._scoring import add_matching_options, add_scoring_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("config", metavar="CONFIG", nargs="?", help=f"{CONFIG_HELP}; our checkpoints need none")
    add_argument("model", metavar="MODEL", help="a checkpoint or an exported model")
    add_scoring_options(parser, multiple_datasets=True)
    add_matching_options(parser, "the model's")
    add_tile_option(parser)
    add_argument(
        "--tta", action="store_true", help="test-time augmentation: flips and scales, with weighted box fusion"
    )
    add_argument(
        "--tta-scales", type=float, nargs="+", metavar="SCALE", help="the scales of --tta (default: 1 0.8 1.25)"
    )
    add_argument("--corruptions", action="store_true", help="also score under low light, glare, haze and motion blur")
    add_argument("--precision", help="as for predict: the network's numeric precision")
    add_argument("--work-dir", type=Path, metavar="DIR", help="for the results and report (default: under work_dirs)")
    add_argument(
        "--out", type=Path, metavar="FILE", help="also write the detections: .pkl as MMDetection does, else COCO JSON"
    )
    add_argument("--show-dir", type=Path, metavar="DIR", help="draw each image's ground truth and detections here")
    add_argument("--no-labels", action="store_true", help="draw the boxes of --show-dir without class names and scores")
    add_argument("--show", action="store_true", help="display each image in a window, as MMDetection does")
    add_argument("--wait-time", type=float, default=2.0, metavar="SECONDS", help="per image of --show (default: 2)")
    add_run_options(parser)
    add_json_option(parser)


def run(args: argparse.Namespace) -> CommandOutput:
    from ..api.evaluate import evaluate
    from ..evaluation import Scores

    args.cfg_options = parse_cfg_options(args) if args.cfg_options else None  # parsing imports MMEngine
    result = evaluate(**select_arguments(args, evaluate), take_over_process=True)
    if not result:
        return CommandOutput()
    sections = [Scores.from_dict(result).as_text()]
    if "metrics" in result:
        rows = {key: {"": value} for key, value in result["metrics"].items()}
        sections.append(format_metric_table("the config's metrics", rows))
    if "corruptions" in result:
        sections.append(format_metric_table("corruption", result["corruptions"]))
    return CommandOutput("\n\n".join(sections), result)
