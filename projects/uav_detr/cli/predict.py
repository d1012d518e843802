"""Detect, tile and track in images, videos, a camera or a stream."""

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import UserError
from ..utils import stop_on_signal
from ..weights import DEFAULT_CHECKPOINT
from ._errors import EXIT_INTERRUPTED
from ._options import (
    add_device_option,
    add_modules_option,
    add_optics_options,
    add_tile_option,
    parse_image_size,
    parse_positive_float,
    parse_positive_int,
    select_arguments,
)
from ._output import CommandOutput, add_json_option

if TYPE_CHECKING:
    from ..inference import PredictSummary

# The options without which each option has no effect.
REQUIRED_OPTIONS = {
    "rename": ("data",),
    "overlap": ("tile",),
    "sweep": ("tile", "track"),
    "fov": ("track",),
    "span": ("track", "fov"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = "an image, video, directory or quoted pattern; or one camera index or stream URL"
    parser.add_argument("sources", metavar="SOURCE", nargs="+", help=source)

    group = parser.add_argument_group("model")
    add = group.add_argument
    add(
        "--model",
        type=Path,
        default=DEFAULT_CHECKPOINT,
        help=f"a checkpoint or an exported file (default: {DEFAULT_CHECKPOINT.stem})",
    )
    add("--threshold", type=float, metavar="SCORE", help="default: the stored one")
    add(
        "--img-size", type=parse_image_size, metavar="SIZE", help="another input for a checkpoint: 640, or HEIGHTxWIDTH"
    )
    add_device_option(group)
    add("--precision", help="fp32, bf16 or fp16; default: the runtime's choice")
    add("--batch-size", type=parse_positive_int, metavar="N", help="images or tiles that run at once")
    add_modules_option(group)

    add = parser.add_argument_group("output").add_argument
    add("--out", type=Path, metavar="DIR", help="default: a new directory under work_dirs")
    add("--overwrite", action="store_true", help="replace earlier results in --out")
    add("--no-draw", action="store_true", help="write no annotated images or videos")
    add("--no-labels", action="store_true", help="draw boxes without text")
    add("--data", type=Path, metavar="PATH", help="use this dataset's image and category ids in results.json")
    add("--rename", action="append", metavar="OLD=NEW", help="the model's name for a class of --data")
    add_json_option(parser)

    group = parser.add_argument_group("tiles and tracks")
    add = group.add_argument
    add_tile_option(group)
    add("--overlap", type=float, metavar="FRACTION", help="of a side, between neighboring tiles (default 0.2)")
    add("--track", action="store_true", help="give ids through each video, or through each directory's images")
    add(
        "--sweep",
        type=parse_positive_int,
        metavar="FRAMES",
        help="see each tile within this many frames (default 16)",
    )
    add_optics_options(group)

    add = parser.add_argument_group("video").add_argument
    add(
        "--fps",
        type=parse_positive_float,
        help="the true rate of tracked images, or of a file with wrong timestamps",
    )
    add(
        "--max-frames",
        type=parse_positive_int,
        metavar="N",
        help="stop each video or stream after this many frames",
    )
    add(
        "--reconnect",
        dest="reconnect_timeout",
        type=_parse_timeout,
        metavar="SECONDS",
        help="how long to retry a lost stream (default 60; inf)",
    )


def _parse_timeout(text: str) -> float:
    if not float(text) >= 0:
        raise argparse.ArgumentTypeError(f"must be >= 0, got {text}")
    return float(text)


def run(args: argparse.Namespace) -> CommandOutput:
    from ..api.predict import PredictOptions, predict
    from ..inference import Detector, Optics
    from ..media import find_sources

    for option, required in REQUIRED_OPTIONS.items():
        if getattr(args, option) is not None and not all(getattr(args, other) for other in required):
            raise UserError(f"--{option} needs {' and '.join(f'--{other}' for other in required)}")
    sources = find_sources(args.sources)
    optics = None if args.fov is None else Optics(args.fov, args.span)
    detector = Detector(**select_arguments(args, Detector.__init__), size=args.img_size)
    detector.runtime.take_over_process()
    options = PredictOptions(
        draw=not args.no_draw, show_labels=not args.no_labels, optics=optics, **select_arguments(args, PredictOptions)
    )
    with stop_on_signal(options.stop):
        summary = predict(detector, sources, options)
    status = EXIT_INTERRUPTED if summary.stopped_early else int(bool(summary.failures))
    return CommandOutput(_format_summary(summary), asdict(summary), status)


def _format_summary(summary: "PredictSummary") -> str:
    rows = {
        "Images and frames": f"{summary.frames} in {summary.seconds:.1f} s" + ", stopped early" * summary.stopped_early,
        "Detections": f"{summary.detections} with a score of {summary.threshold:.3g} or more",
        "Images or tiles at the detection limit": summary.at_limit,
        "Tracks": summary.tracks,
        "Stale frames dropped": summary.dropped,
        "Reconnections": summary.reconnections,
        "Sources that failed": len(summary.failures),
        "Results": summary.out,
    }
    return "\n".join(f"{title}: {value}" for title, value in rows.items() if value)
