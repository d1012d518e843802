"""Write a checkpoint as an ONNX, OpenVINO or TensorRT model."""

import argparse
from dataclasses import asdict
from pathlib import Path

from ._options import add_device_option, add_modules_option, parse_image_size, parse_positive_int, select_arguments
from ._output import CommandOutput, add_json_option


def add_export_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `export` and `benchmark` share."""
    add = parser.add_argument
    add(
        "--img-size",
        type=parse_image_size,
        metavar="SIZE",
        help="another input size: 640, or HEIGHTxWIDTH such as 384x640",
    )
    add(
        "--queries",
        type=parse_positive_int,
        metavar="N",
        help="the limit on detections per image; fewer run faster",
    )
    add("--decoder-layers", type=parse_positive_int, metavar="N", help="keep only the first N; fewer run faster")
    add("--data", type=Path, metavar="PATH", help="a dataset, to measure AP on and for calibration")
    add("--data-format", metavar="LAYOUT", help="the dataset's format, if it is ambiguous")
    add_device_option(parser)
    add_modules_option(parser)
    add_json_option(parser)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a checkpoint")
    add("--format", help="onnx, openvino or tensorrt; default: the one that --out ends in, or else onnx")
    add("--out", type=Path, metavar="PATH", help="a .onnx, .xml or .engine file, or a directory; default: beside MODEL")
    add("--precision", help="fp32 (default); fp16 for onnx and tensorrt; bf16 or int8 for openvino")
    add("--prune", type=float, metavar="FRACTION", help="remove this much of a DETR's hidden channels; needs --data")
    add_export_options(parser)


def run(args: argparse.Namespace) -> CommandOutput:
    from ..api.export import export

    result = export(**select_arguments(args, export))
    height, width = result.input_size
    lines = [f"Wrote {result.path}: {result.format}, {result.precision}, {height}x{width}, {result.bytes / 1e6:.1f} MB"]
    if difference := result.difference:
        lines.append(
            f"Against PyTorch: boxes differ by {difference.box:.3%} of their size, scores by {difference.score:.5f}"
        )
    if ap := result.validation:
        lines.append(f"AP on {ap.images} val images: {ap.exported:.4f}; the checkpoint's: {ap.checkpoint:.4f}")
    return CommandOutput("\n".join(lines), asdict(result) | {"path": str(result.path)})
