"""Measure latency, FPS, memory, file size and AP in each runtime."""

import argparse
from typing import Any

from ..utils import format_table
from ._options import parse_image_size, parse_positive_float, select_arguments
from ._output import CommandOutput
from .export import add_export_options

# The heading and format spec of each column.
COLUMNS = {
    "model": ("model", ""),
    "runtime": ("runtime", ""),
    "device": ("device", ""),
    "precision": ("precision", ""),
    "latency_ms": ("median ms", ".1f"),
    "latency_p95_ms": ("95% ms", ".1f"),
    "fps": ("FPS", ".1f"),
    "memory_mb": ("RAM MB", ".0f"),
    "file_mb": ("file MB", ".1f"),
    "AP": ("AP", ".4f"),
    "AP50": ("AP50", ".4f"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", metavar="MODEL", nargs="+", help="a checkpoint, to try in every runtime; or an exported file")
    add("--runtimes", nargs="+", default=(), metavar="NAME", help="any of pytorch, onnx, openvino and tensorrt")
    add("--precisions", nargs="+", default=(), metavar="NAME", help="any of fp32, bf16, fp16 and int8")
    add(
        "--frame-size",
        type=parse_image_size,
        default=(1080, 1920),
        metavar="SIZE",
        help="of the timed frame (default: 1080x1920)",
    )
    add("--seconds", type=parse_positive_float, default=3.0, help="duration of timing for each row (default: 3)")
    add("--split", help="the split of --data to measure AP on (default: val)")
    add_export_options(parser)


def _format_rows(rows: list[dict[str, Any]]) -> str:
    columns = {key: column for key, column in COLUMNS.items() if any(row[key] is not None for row in rows)}
    headings, specs = zip(*columns.values(), strict=True)
    cells = [["-" if row[key] is None else format(row[key], columns[key][1]) for key in columns] for row in rows]
    return format_table([headings, *cells], text_columns=specs.count(""))


def run(args: argparse.Namespace) -> CommandOutput:
    from ..api.benchmark import BenchmarkOptions, benchmark
    from ..datasets import DatasetSpec
    from ..inference import ModelOverrides

    options = BenchmarkOptions(
        **select_arguments(args, BenchmarkOptions),
        dataset=None if args.data is None else DatasetSpec(args.data, args.data_format),
        overrides=ModelOverrides(args.img_size, args.queries, args.decoder_layers, args.config),
    )
    rows = benchmark(args.models, options)
    height, width = args.frame_size
    text = f"{_format_rows(rows)}\nLatency is from one decoded {width}x{height} frame to its boxes."
    return CommandOutput(text, {"frame_size": [height, width], "rows": rows})
