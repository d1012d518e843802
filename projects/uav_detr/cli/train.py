"""Train a detector, ours or any of MMDetection's. Ours write best.pth, last.pth and report.html to --work-dir."""

import argparse
import time
from pathlib import Path
from typing import Any

from ..config import register_parts
from ..utils import format_metric, format_metric_table
from ._options import (
    CONFIG_HELP,
    add_data_options,
    add_reader_options,
    add_run_options,
    parse_cfg_options,
    parse_positive_float,
    parse_positive_int,
    select_arguments,
)
from ._output import CommandOutput, add_json_option

# The metrics to print before and after fine-tuning, and their labels.
COMPARED_METRICS = {
    **{name: name for name in ("AP", "AP50", "precision", "recall")},
    "false_alarms_per_image": "false alarms per image",
    "threshold": "at the threshold",
    "coco/bbox_mAP": "coco/bbox_mAP",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", metavar="CONFIG", nargs="?", help=f"{CONFIG_HELP}; --resume needs none")
    add_data_options(parser)
    add_reader_options(parser)
    add("--work-dir", type=Path, metavar="DIR", help="default: a new directory under work_dirs")
    add("--epochs", type=parse_positive_int, metavar="N")
    add("--minutes", type=parse_positive_float, metavar="M", help="fit the whole run into this time")
    add("--seed", type=int, metavar="N")
    add(
        "--resume", nargs="?", const=True, default=False, metavar="FILE", help="continue the run in --work-dir, or FILE"
    )
    add(
        "--load-from",
        metavar="WEIGHTS",
        help="fine-tune a checkpoint, or a transformers RT-DETR by directory or hub name",
    )
    add(
        "--pretrained", nargs="?", const=True, metavar="FILE", help="start the backbone from published weights, or FILE"
    )
    add("--no-pretrained", action="store_const", const=False, dest="pretrained", help="start it at random")
    add("--precision", choices=("auto", "fp32", "bf16", "fp16"), help="default in our configs: the device's fastest")
    add("--amp", action="store_true", help="mixed precision, as in MMDetection; in our configs, --precision auto")
    add("--auto-scale-lr", action="store_true", help="scale the learning rate with the batch of all processes")
    add("--compile", action="store_true", help="compile a long run's step, with CUDA graphs (not yet run on a GPU)")
    add_run_options(parser)
    add_json_option(parser)


def run(args: argparse.Namespace) -> CommandOutput:
    started = time.monotonic()
    register_parts()
    from ..api.train import train
    from ..datasets import parse_renames
    from ..engine import Interrupted

    args.rename = parse_renames(args.rename) or None
    args.cfg_options = parse_cfg_options(args)
    try:
        result = train(**select_arguments(args, train), started=started)
    except Interrupted as interrupt:
        return CommandOutput(f"Training was {interrupt}", {"interrupted": True}, 128 + interrupt.signal_number)
    return CommandOutput() if result is None else CommandOutput(_format_result(result), result)


def _format_result(result: dict[str, Any]) -> str:
    names = [name for name in result if name in ("AP", "AP50") or name.endswith(("mAP", "mAP_50"))]
    scores = ", ".join(f"{name} {format_metric(result[name])}" for name in names) or "Done"
    steps = "1 step" if result["steps"] == 1 else f"{result['steps']} steps"
    lines = [f"{scores} after {steps} ({result['skipped']} skipped) in {result['seconds'] / 60:.1f} min"]
    if "before" in result:
        lines += ["", *_format_comparison(result), ""]
    report = Path(result["work_dir"], "report.html")
    lines += [f"Weights: {result['weights'] or 'not saved'}", *[f"Report:  {report}"] * report.exists()]
    return "\n".join(lines)


def _format_comparison(result: dict[str, Any]) -> list[str]:
    before = result["before"]
    rows = {
        name: {"before": before[key], "after": result.get(key)}
        for key, name in COMPARED_METRICS.items()
        if key in before
    }
    lines = [format_metric_table("", rows)] if rows else []
    if result["best_step"] == 0:
        lines.append(
            "Training did not improve on the starting weights, so best.pth holds them. last.pth has the new ones."
        )
    return lines
