"""Check, split, tile, convert or browse a dataset, or create one from unlabeled footage."""

import argparse
import threading
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from ..config import register_parts
from ..utils import stop_on_signal
from ..weights import DEFAULT_CHECKPOINT
from ._options import (
    add_device_option,
    add_plot_format_option,
    add_reader_options,
    add_tile_option,
    parse_positive_float,
    parse_positive_int,
    select_arguments,
)
from ._output import CommandOutput, add_json_option

if TYPE_CHECKING:
    from ..datasets import DatasetSpec

OUTPUT_FORMATS = ("coco", "yolo", "voc")
MAX_PRINTED_FAILURES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")

    def add_action(name: str, description: str) -> argparse.ArgumentParser:
        command = actions.add_parser(name, help=description, description=description)
        if name != "label":
            _add_input_arguments(command)
        if name in ("split", "tile", "convert"):
            _add_output_arguments(command)
        add_json_option(command)
        return command

    check = add_action("check", "Count and plot a dataset's contents, and list its errors by file and line.")
    check.add_argument("--out", type=Path, help="directory for the plot and the findings (default: under work_dirs)")
    add_plot_format_option(check)

    add = add_action("split", "Split all annotated images into train, val and test, by whole scenes.").add_argument
    add("--by", choices=("scene", "random"), default="scene", help="random is the papers' Det-Fly split")
    add("--ratios", type=float, nargs="+", default=[0.7, 0.1, 0.2], help="default: 0.7 0.1 0.2")
    add("--seed", type=int, default=0)

    add = add_action("tile", "Cut the images into overlapping tiles.").add_argument
    add("--size", type=int, default=1024, help="tile side in pixels (default: 1024)")
    add("--overlap", type=int, help="overlap of adjacent tiles in pixels (default: 200 per 1024 of --size)")

    add_action("convert", "Write the dataset in another format, and report what that format cannot represent.")

    add = add_action("browse", "Draw images with their boxes, before and after augmentation.").add_argument
    add("--out", type=Path, help="directory for the images (default: under work_dirs)")
    add("--config", default="fur-detr_dut", help="the config whose augmentation to show (default: %(default)s)")
    add("--split", help="default: train, or the only split")
    add("--count", type=int, default=16, help="number of randomly sampled images (default: 16)")
    add("--no-labels", action="store_true", help="draw the boxes without class names")
    add("--seed", type=int, default=0)

    _add_label_arguments(add_action("label", "Select frames of unlabeled footage, and pre-annotate them with a model."))


def _add_input_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", type=Path, help="the dataset's directory or annotation file, or a quoted glob pattern")
    add("--format", help="the input format, if it is ambiguous: coco, cvat, voc, yolo, ...")
    add_reader_options(parser)


def _add_output_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, required=True, help="a new or empty directory")
    add("--to", choices=OUTPUT_FORMATS, default="coco", help="the output format (default: coco)")
    add("--link", action="store_true", help="link to the images instead of copying them")


def _add_label_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", metavar="SOURCE", nargs="+", help="videos, images, directories or patterns; or one camera or stream")
    add("--out", type=Path, required=True, metavar="DIR", help="a new or empty directory")
    add("--to", choices=("cvat", "labelstudio", *OUTPUT_FORMATS), default="cvat", help="output format (default: cvat)")
    add("--count", type=parse_positive_int, default=100, metavar="N", help="number of frames to select (default: 100)")
    add("--model", type=Path, help=f"a checkpoint or an exported file (default: {DEFAULT_CHECKPOINT.stem})")
    add("--threshold", type=float, metavar="SCORE", help="minimum score of a written box (default: the model's)")
    add_tile_option(parser)
    add_device_option(parser)
    add("--frame-step", type=parse_positive_int, metavar="N", help="analyze every Nth frame (default: three a second)")
    add("--minutes", type=parse_positive_float, help="end the search after this time, as Ctrl-C does")
    add("--exclude", type=Path, action="append", metavar="PATH", help="skip this dataset's images; may be repeated")
    include_help = "do not skip the frames of earlier outputs beside --out or in the current directory"
    add("--include-labeled", action="store_true", help=include_help)


def run(args: argparse.Namespace) -> CommandOutput:
    if args.action == "label":
        return _run_label(args)

    from ..datasets import DatasetSpec, parse_renames

    spec = DatasetSpec(args.path, args.format, parse_renames(args.rename), args.frame_step)
    if args.action == "check":
        from ..api.data_check import check_dataset

        report = check_dataset(spec, args.out, args.plot_format)
        return CommandOutput(report.text, report.splits, status=int(report.error_count > 0))
    if args.action == "browse":
        register_parts()
        from ..api.data_browse import browse_dataset

        paths = browse_dataset(spec, args.config, args.split, args.count, args.seed, args.out, not args.no_labels)
        return CommandOutput(f"Wrote {len(paths)} image(s) to {paths[0].parent}", {"pictures": list(map(str, paths))})
    return _run_conversion(args, spec)


def _run_conversion(args: argparse.Namespace, spec: "DatasetSpec") -> CommandOutput:
    from ..api.data_write import OutputOptions, convert_dataset, split_dataset, tile_dataset

    output = OutputOptions(args.out, args.to, args.link)
    if args.action == "split":
        summary = split_dataset(spec, output, args.ratios, args.by == "random", args.seed)
    elif args.action == "tile":
        overlap = args.size * 200 // 1024 if args.overlap is None else args.overlap
        summary = tile_dataset(spec, output, args.size, overlap)
    else:
        summary = convert_dataset(spec, output)
    lines = [f"Wrote {args.out} in {args.to} format" + (f", split by {summary['by']}" if "by" in summary else "")]
    for name, counts in summary["splits"].items():
        lines.append(f"  {name}: {counts['images']:,} images, {counts['boxes']:,} boxes")
    lines += [f"Not preserved: {description}: {count:,}" for description, count in summary["lost"].items()]
    return CommandOutput("\n".join(lines), summary)


def _run_label(args: argparse.Namespace) -> CommandOutput:
    from ..api.data_label import label

    stop = threading.Event()
    with stop_on_signal(stop):
        summary = label(**select_arguments(args, label), stop=stop)
    kinds = ", ".join(f"{count} {kind}" for kind, count in summary.kinds.items())
    lines = [f"Selected {summary.images:,} of {summary.looked_at:,} frames: {kinds}"]
    if summary.already_labeled:
        lines.append(f"Skipped {summary.already_labeled:,} frames that are labeled already")
    lines.append(f"Wrote {summary.out} in {summary.format} format, with {summary.boxes:,} model-labelled boxes")
    lines += [f"Read error: {failure}" for failure in summary.failures[:MAX_PRINTED_FAILURES]]
    return CommandOutput("\n".join(lines), asdict(summary), status=int(bool(summary.failures)))
