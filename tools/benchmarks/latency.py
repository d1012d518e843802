"""Time our detectors and their peers from a decoded frame to its boxes, and check the speed targets.

    latency.py square [--runtime openvino|onnx|pytorch]   640x640 on the CPU, with random weights, in one runtime
    latency.py square --device cuda                       640x640 on a GPU, batch size 1, fp16
    latency.py frames MODEL --data PATH                   the export ladder of a DETR, beside D-FINE-S and YOLO26s
    latency.py nano MODEL --data PATH                     a small model beside YOLO26n

`frames` and `nano` time a 1080p validation image with one object. The peers get our model's input size, runtime and
precision. They need `transformers` and `ultralytics`. Exports and their AP are cached in --work-dir, so empty it after
changing the code. The exit status is 1 if a target is missed.
"""

import argparse
import importlib.util
import json
import logging
import statistics
import sys
import time
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

import _peers as peers
import cv2
import numpy as np
import torch

from uav_detr.api.evaluate.options import ScoringOptions
from uav_detr.api.evaluate.runtime import SplitEvaluator
from uav_detr.compat.checkpoint import Checkpoint, write_checkpoint
from uav_detr.config.resolve import load_config
from uav_detr.datasets.spec import DatasetSpec
from uav_detr.datasets.synthetic.scenes import make_scene
from uav_detr.inference.detector import Detector
from uav_detr.inference.exporter import Exporter, sample_evenly
from uav_detr.inference.runtimes.loading import get_export_formats, open_model_file
from uav_detr.inference.runtimes.model_info import ModelOverrides
from uav_detr.inference.timing import measure_call_times
from uav_detr.media.images import read_image
from uav_detr.models.loading import build_model
from uav_detr.utils.device import PRECISIONS
from uav_detr.utils.manifest import compute_checksum
from uav_detr.weights import resolve_weights_path

CONFIGS = {"FUR-DETR": "fur-detr_dut", "ZY-DETR": "zy-detr_dut"}
GPU_TARGETS_MS = {"FUR-DETR": 1.5, "ZY-DETR": 2.5}
FRAME_SIZE = 1920, 1080
# Each rung is QUERIESxLAYERSxPRUNE, where 0 keeps the checkpoint's value.
DEFAULT_RUNGS = ["0x0x0", "30x0x0", "30x2x0", "30x1x0", "30x2x0.3", "30x2x0.5"]
DEFAULT_BACKENDS = ["onnx-fp32", "openvino-fp32", "openvino-int8"]
MIN_SPEEDUP = 2.0
MAX_AP_LOSS = 0.01
MIN_AP50 = 0.5


@dataclass
class Comparison:
    """Detectors that are timed in alternation, so that changes in the machine's load affect all equally."""

    frame: np.ndarray
    detectors: dict[str, peers.Detect] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    median_ms: dict[str, float] = field(default_factory=dict)

    def run(self, args: argparse.Namespace) -> None:
        if not args.rounds:
            sys.exit()
        clock = time.process_time if args.cpu_time else time.perf_counter
        times: dict[str, list[float]] = {name: [] for name in self.detectors}
        for _ in range(args.rounds):
            for name, detect in self.detectors.items():
                times[name] += measure_call_times(partial(detect, self.frame), args.seconds, 2, clock)
        for name, values in times.items():
            low, self.median_ms[name], high = statistics.quantiles(values)
            note = self.notes.get(name, "")
            print(f"{name:56} {self.median_ms[name]:7.2f} ms  (quartiles {low:.2f} to {high:.2f})  {note}")

    def check_speedup(self, name: str, peer_name: str, target: float | None = None) -> bool:
        """Print the speedup of `name` over `peer_name`, and return whether it meets `target`."""
        speedup = self.median_ms[peer_name] / self.median_ms[name]
        is_met = target is None or speedup >= target
        outcome = "" if target is None else f"; target {target:g}x {'met' if is_met else 'MISSED'}"
        print(f"{name} is {speedup:.2f}x as fast as {peer_name}{outcome}")
        return is_met


class TrainedModel:
    """The exports of `args.model`, their AP on the validation split, and the frames for timing and calibration."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.checkpoint = resolve_weights_path(args.model)
        self.directory = args.work_dir / f"{self.checkpoint.stem}-{compute_checksum(self.checkpoint)[-8:]}"
        self.directory.mkdir(exist_ok=True)
        calibration = DatasetSpec(args.calibration or args.data)
        self.get_exporter = cache(partial(Exporter, self.checkpoint, dataset=calibration))
        self.info = self.get_exporter(ModelOverrides(), prune=0).info
        split = SplitEvaluator.from_options(ScoringOptions(dataset=DatasetSpec(args.data)), self.info)
        self.split = replace(split, records=sample_evenly(split.records, args.images or len(split.records)))
        self.data_name = args.data.resolve().name
        records = sample_evenly([record for record in split.records if len(record.boxes) == 1], 4)
        self.frames = [cv2.resize(read_image(record.path), FRAME_SIZE) for record in records]

    def export(self, overrides: ModelOverrides, runtime_name: str, precision: str, prune: float = 0) -> Path:
        runtime = get_export_formats()[runtime_name]
        rung = f"{overrides.queries or 0}x{overrides.layers or 0}x{prune:g}"
        path = self.directory / f"{rung}-{precision}{runtime.suffix}"
        if not path.exists():
            self.get_exporter(overrides, prune=prune).write(runtime, precision, path)
        return path

    def score(self, path: Path) -> dict[str, float]:
        cache_path = self.directory / f"{path.name}-{self.data_name}-{len(self.split.records)}.json"
        if not cache_path.exists():
            runtime = open_model_file(path, ModelOverrides(), "cpu")
            cache_path.write_text(json.dumps(self.split.score(runtime).scores.summary))
        return json.loads(cache_path.read_text())


def open_random_detector(name: str, runtime_name: str, precision: str, args: argparse.Namespace) -> Detector:
    path = args.work_dir / f"{name}.pth"
    if not path.exists():
        cfg = load_config(CONFIGS[name])
        model = build_model(cfg.model)
        peers.randomize_weights(model)
        write_checkpoint(Checkpoint(model.state_dict(), ("drone",), cfg.to_dict()), path)
    if runtime_name != "pytorch":
        runtime = get_export_formats()[runtime_name]
        file_precision = "fp32" if runtime_name == "openvino" else precision
        checkpoint = path
        path = path.with_name(f"{name}-{file_precision}{runtime.suffix}")
        if not path.exists():
            runtime.check_machine(args.device)
            Exporter(checkpoint, device=args.device).write(runtime, file_precision, path)
    return Detector(path, device=args.device, precision=precision)


def make_square_frame() -> np.ndarray:
    return make_scene(np.random.default_rng(0), 640, 640, (10, 80))[0]


def compare_square_on_cpu(args: argparse.Namespace) -> bool:
    comparison = Comparison(make_square_frame())
    precisions = ["fp32"] if args.runtime == "onnx" else ["fp32", "bf16"]
    for precision in precisions:
        for name in CONFIGS if args.zy else ["FUR-DETR"]:
            comparison.detectors[f"{name} {precision}"] = open_random_detector(name, args.runtime, precision, args)
        for name in peers.DETRS:
            if args.runtime == "pytorch":
                peer = peers.open_pytorch_detr(name, 1, "cpu", PRECISIONS[precision])
            else:
                settings = peers.SQUARE_INPUT, args.runtime, precision, args.work_dir, [comparison.frame]
                peer = peers.open_exported_detr(name, 1, *settings)
            comparison.detectors[f"{name} {precision}"] = peer
    comparison.run(args)
    results = [
        comparison.check_speedup(
            f"FUR-DETR {precision}", f"{peer} {precision}", target if precision == "fp32" else None
        )
        for precision in precisions
        for peer, target in (("RT-DETR-R18", 2.5), ("D-FINE-S", 1.0))
    ]
    return all(results)


def compare_square_on_gpu(args: argparse.Namespace) -> bool:
    comparison = Comparison(make_square_frame())
    torch.backends.cudnn.benchmark = True
    for name in CONFIGS:
        for runtime in ["pytorch", "tensorrt"] if importlib.util.find_spec("tensorrt") else ["pytorch"]:
            comparison.detectors[f"{name} {runtime}"] = open_random_detector(name, runtime, "fp16", args)
            comparison.notes[f"{name} {runtime}"] = f"target on an H100: {GPU_TARGETS_MS[name]} ms"
    for peer, compiled in (("RT-DETR-R18", False), ("RT-DETR-R18 compiled", True)):
        comparison.detectors[peer] = peers.open_pytorch_detr("RT-DETR-R18", 1, args.device, torch.float16, compiled)
    print(torch.cuda.get_device_name(args.device))
    comparison.run(args)
    results = []
    for name in CONFIGS:
        results.append(comparison.check_speedup(f"{name} pytorch", "RT-DETR-R18", 3.0 if name == "FUR-DETR" else None))
        comparison.check_speedup(f"{name} pytorch", "RT-DETR-R18 compiled")
    return all(results)


def compare_export_ladder(args: argparse.Namespace) -> bool:
    """Return whether, in some backend, a rung within `MAX_AP_LOSS` of the checkpoint meets the target over D-FINE-S."""
    model = TrainedModel(args)
    reference = model.score(model.checkpoint)
    print(f"checkpoint, on {len(model.split.records)} images: AP {reference['AP']:.4f}, AP50 {reference['AP50']:.4f}")
    if reference["AP50"] < MIN_AP50:
        sys.exit(f"AP50 must be >= {MIN_AP50} to show what an export loses")
    comparison = Comparison(model.frames[0])
    accurate_names: dict[str, list[str]] = {backend: [] for backend in args.backends}
    for backend in args.backends:
        runtime, precision = backend.split("-")
        for rung in args.rungs:
            *counts, prune = rung.split("x")
            queries, layers = (int(count) or None for count in counts)
            path = model.export(ModelOverrides(queries=queries, layers=layers), runtime, precision, float(prune))
            name = f"{backend}, {queries or 'all'} queries, {layers or 'all'} layers, prune {prune}"
            ap = model.score(path)["AP"]
            comparison.detectors[name] = Detector(path)
            comparison.notes[name] = f"AP {ap:.4f} ({100 * (ap - reference['AP']):+.2f} points)"
            if reference["AP"] - ap <= MAX_AP_LOSS:
                accurate_names[backend].append(name)
        rule = model.info.resize
        settings = len(model.info.classes), rule, runtime, precision, args.work_dir, model.frames
        comparison.detectors[f"D-FINE-S {backend}"] = peers.open_exported_detr("D-FINE-S", *settings)
        yolo_path = peers.export_yolo("yolo26s", *settings)
        comparison.detectors[f"YOLO26s {backend}"] = peers.open_exported_yolo(yolo_path, rule, precision)
    comparison.run(args)
    results = []
    for backend, names in accurate_names.items():
        if not names:
            print(f"{backend}: every rung loses more than {100 * MAX_AP_LOSS:g} AP point")
            continue
        fastest = min(names, key=comparison.median_ms.__getitem__)
        results.append(comparison.check_speedup(fastest, f"D-FINE-S {backend}", MIN_SPEEDUP))
        comparison.check_speedup(fastest, f"YOLO26s {backend}")
    return any(results)


def compare_with_yolo26n(args: argparse.Namespace) -> bool:
    """Return whether the model meets the target in every backend."""
    model = TrainedModel(args)
    comparison = Comparison(model.frames[0])
    rule = model.info.resize
    for backend in args.backends:
        runtime, precision = backend.split("-")
        path = model.export(ModelOverrides(), runtime, precision)
        detector = Detector(path)
        comparison.detectors[f"ours {backend}"] = detector
        detection_count = len(detector(comparison.frame))
        comparison.notes[f"ours {backend}"] = f"AP {model.score(path)['AP']:.4f}; {detection_count} in the timed frame"
        settings = len(model.info.classes), rule, runtime, precision, args.work_dir, model.frames
        yolo_path = peers.export_yolo("yolo26n", *settings)
        comparison.detectors[f"YOLO26n {backend}"] = peers.open_exported_yolo(yolo_path, rule, precision)
    comparison.run(args)
    results = [comparison.check_speedup(f"ours {each}", f"YOLO26n {each}", MIN_SPEEDUP) for each in args.backends]
    return all(results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("comparison", choices=("square", "frames", "nano"))
    add("model", nargs="?", type=Path, help="a trained checkpoint, or the name of a shipped one")
    add("--data", type=Path, help="the dataset on whose validation split AP is measured")
    add("--images", type=int, help="measure AP on this many evenly spaced images (default: all)")
    add("--calibration", type=Path, help="the dataset for int8 calibration (default: --data)")
    add("--backends", nargs="+", choices=[*DEFAULT_BACKENDS, "openvino-bf16"], default=DEFAULT_BACKENDS)
    add("--rungs", nargs="+", default=DEFAULT_RUNGS, metavar="QUERIESxLAYERSxPRUNE", help="0 changes nothing")
    add("--runtime", choices=("openvino", "onnx", "pytorch"), default="openvino", help="for square")
    add("--zy", action="store_true", help="also time ZY-DETR on the CPU")
    add("--device", default="cpu")
    add("--work-dir", type=Path, default=Path("work_dirs/latency"))
    add("--rounds", type=int, default=8, help="0 only writes and scores the exports")
    add("--seconds", type=float, default=0.3, help="of timing for each detector in each round")
    add("--cpu-time", action="store_true", help="measure CPU time, for a busy machine; set OMP_NUM_THREADS=1")
    args = parser.parse_args()
    if args.comparison != "square" and not (args.model and args.data):
        parser.error(f"{args.comparison} needs MODEL and --data")
    logging.basicConfig(format="%(message)s")
    args.work_dir /= args.comparison
    args.work_dir.mkdir(parents=True, exist_ok=True)
    comparisons = {
        "square": compare_square_on_cpu if args.device == "cpu" else compare_square_on_gpu,
        "frames": compare_export_ladder,
        "nano": compare_with_yolo26n,
    }
    return int(not comparisons[args.comparison](args))


if __name__ == "__main__":
    sys.exit(main())
