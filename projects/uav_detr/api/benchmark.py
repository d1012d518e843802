"""`benchmark`: the latency, memory, file size and AP of a model in each runtime."""

import logging
import multiprocessing
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from ..datasets import DatasetSpec, make_scene
from ..errors import UserError
from ..inference import (
    Detector,
    Exporter,
    ModelOverrides,
    choose_format,
    find_export,
    get_export_formats,
    measure_call_times,
    open_model_file,
)
from ..weights import resolve_weights_path
from .evaluate.options import ScoringOptions
from .evaluate.runtime import SplitEvaluator, restore_held_out

log = logging.getLogger(__name__)
PYTORCH = "pytorch"
MIN_FRAME_SIDE = 32
MAX_FRAME_SIDE = 16384


@dataclass(frozen=True)
class BenchmarkOptions:
    """The options of `benchmark`.

    Attributes:
        frame_size: The (height, width) of the timed frame.
        seconds: The duration of timing for each row.
        dataset, split: The data on which AP is measured. `dataset` also calibrates int8.
        runtimes, precisions: Restrict the rows of a checkpoint.
    """

    frame_size: tuple[int, int] = (1080, 1920)
    seconds: float = 3.0
    device: str = "auto"
    dataset: DatasetSpec | None = None
    split: str | None = None
    runtimes: Sequence[str] = ()
    precisions: Sequence[str] = ()
    overrides: ModelOverrides = field(default_factory=ModelOverrides)


def benchmark(models: Sequence[str | Path], options: BenchmarkOptions) -> list[dict[str, Any]]:
    """Return one row for each exported file, and one for each runtime and precision of each checkpoint."""
    if not all(MIN_FRAME_SIDE <= side <= MAX_FRAME_SIDE for side in options.frame_size):
        raise UserError(f"--frame-size must be from {MIN_FRAME_SIDE} to {MAX_FRAME_SIDE}, got {options.frame_size}")
    for model in models:
        if find_export(model) and (options.runtimes or options.precisions):
            raise UserError(f"{model}: is exported already; --runtimes and --precisions are for checkpoints")
    rows = []
    for model in models:
        dataset = options.dataset and restore_held_out(options.dataset, model)
        for job in _iter_jobs(model, replace(options, dataset=dataset)):
            row = {"model": str(model), **_measure_in_subprocess(*job)}
            log.info("%s in %s: %.1f ms", row["runtime"], row["precision"], row["latency_ms"])
            rows.append(row)
    return rows


def _iter_jobs(
    model: str | Path, options: BenchmarkOptions
) -> Iterator[tuple[Path | str, str | None, BenchmarkOptions]]:
    """Yield the arguments of `_measure_model` for each row of `model`, and export it as needed."""
    if find_export(model):
        yield model, None, options
        return
    exporter = None
    with tempfile.TemporaryDirectory() as directory:
        for name, precision in _list_runtimes_and_precisions(options):
            if name == PYTORCH:
                yield model, precision, options
                continue
            exporter = exporter or Exporter(model, options.overrides, options.dataset, options.device)
            runtime = get_export_formats()[name]
            exported = exporter.write(runtime, precision, Path(directory) / f"model{runtime.suffix}")
            yield exported.path, None, replace(options, overrides=ModelOverrides())


def _list_runtimes_and_precisions(options: BenchmarkOptions) -> list[tuple[str, str]]:
    """Return the pairs to measure a checkpoint in. An unavailable runtime is skipped unless it was requested."""
    import torch

    from ..utils import choose_device, choose_precision

    device = choose_device(options.device)
    default_precisions = ["fp32", "int8"] if options.dataset else ["fp32"]
    # Without hardware support, half precision is only a slow emulation.
    if device.type == "cuda":
        default_precisions.append("fp16")
    elif choose_precision("auto", device) == torch.bfloat16:
        default_precisions.append("bf16")
    supported: dict[str, Sequence[str]] = {PYTORCH: ("fp32", "bf16", "fp16")}
    supported |= {name: runtime.precisions for name, runtime in get_export_formats().items()}
    if unknown := [name for name in options.runtimes if name not in supported]:
        raise UserError(f"--runtimes {unknown[0]}: expected {', '.join(supported)}")
    pairs = []
    for name in dict.fromkeys(options.runtimes or supported):
        precisions = [each for each in supported[name] if each in (options.precisions or default_precisions)]
        try:
            for precision in precisions if name != PYTORCH else ():
                choose_format(name, precision, options.device, options.dataset is not None)
            pairs += [(name, precision) for precision in precisions]
        except UserError as error:
            if options.runtimes:
                raise
            log.info("Skipped: %s", error)
    if missing := sorted({*options.precisions} - {precision for _, precision in pairs}):
        raise UserError(f"--precisions {missing[0]}: none of these runtimes supports it here")
    return pairs


def _measure_in_subprocess(path: Path | str, precision: str | None, options: BenchmarkOptions) -> dict[str, Any]:
    """Return `_measure_model` from a new process, in which no other runtime holds memory or threads."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_measure_model, path, precision, options).result()
        except BrokenProcessPool as error:
            raise UserError(f"{path}: the benchmark process died; it may have run out of memory") from error


def _measure_model(path: Path | str, precision: str | None, options: BenchmarkOptions) -> dict[str, Any]:
    """Return one row. Latency is from a decoded frame to its boxes, and memory is that of the whole process."""
    runtime = open_model_file(path, options.overrides, options.device, precision)
    detector = Detector(runtime)
    frame = make_scene(np.random.default_rng(0), *options.frame_size, (4, min(options.frame_size) / 8))[0]
    times = measure_call_times(lambda: detector(frame), options.seconds)
    export = find_export(path)
    files = export[1].files(export[0]) if export else [resolve_weights_path(path)]
    row = {
        "device": runtime.device,
        "runtime": runtime.name,
        "precision": runtime.precision,
        "input_size": [detector.resize.height, detector.resize.width],
        "latency_ms": float(np.median(times)),
        "latency_p95_ms": float(np.percentile(times, 95)),
        "fps": 1000 / float(np.mean(times)),
        "memory_mb": psutil.Process().memory_info().rss / 1e6,
        "file_mb": sum(file.stat().st_size for file in files) / 1e6 if files[0].is_file() else None,
        "AP": None,
        "AP50": None,
    }
    if options.dataset is not None:
        split = SplitEvaluator.from_options(ScoringOptions(options.split, options.dataset), runtime.info)
        summary = split.score(runtime).scores.summary
        row.update(AP=summary["AP"], AP50=summary["AP50"])
    return row
