"""Draw the heat maps and sampling points of one or more checkpoints."""

import argparse
from pathlib import Path

from ..config import register_parts
from ..weights import DEFAULT_CHECKPOINT
from ._options import add_device_option, add_modules_option
from ._output import CommandOutput, add_json_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", metavar="SOURCE", nargs="+", help="an image, a directory or a quoted pattern")
    add(
        "--model",
        type=Path,
        nargs="+",
        action="extend",
        help=f"checkpoints, side by side (default: {DEFAULT_CHECKPOINT.stem})",
    )
    method = "gradcam (default): evidence for the detections; activation: feature saliency"
    add("--method", choices=("gradcam", "activation"), default="gradcam", help=method)
    add(
        "--layer", default="neck", metavar="MODULE", help="the module to show: neck (default), backbone, or a submodule"
    )
    add("--threshold", type=float, metavar="SCORE", help="of the detections to explain; default: the stored one")
    add("--panels", action="store_true", help="also write each panel alone, without text, and its arrays as .npz")
    add("--no-labels", action="store_true", help="draw boxes without text")
    add("--out", type=Path, metavar="DIR", help="default: a new directory under work_dirs")
    add("--overwrite", action="store_true", help="replace earlier outputs in --out")
    add_device_option(parser)
    add_modules_option(parser)
    add_json_option(parser)


def run(args: argparse.Namespace) -> CommandOutput:
    from ..media import find_sources

    sources = find_sources(args.sources)  # before torch, which takes seconds to import

    register_parts()
    from ..api.heatmap import write_heatmaps
    from ..inference import Explainer

    explainers = [
        Explainer(path, args.layer, args.method, args.threshold, args.device, args.config)
        for path in args.model or [Path(DEFAULT_CHECKPOINT.stem)]
    ]
    written, failures = write_heatmaps(explainers, sources, args.out, args.overwrite, args.panels, not args.no_labels)
    paths = [str(path) for path in written]
    return CommandOutput(
        "\n".join(paths) or "No file written", {"pictures": paths, "failures": failures}, int(bool(failures))
    )
