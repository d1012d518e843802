"""Time whole training steps beside the peers: `python tools/benchmarks/training_speed.py DATA [DATA ...]`.

Each contender runs in a separate process. Ours goes through the real runner and loader. `transformers` gets the same
augmented batches ready-made, so its loading is free. A step is the forward pass, matching, losses, backward pass,
clipping and AdamW; ours also updates its moving average. The result is the median step after the warm-up.

A contender is NAME[:SETTING...]. NAME is one of our configs, `transformers` or `ultralytics` (both RT-DETR; the latter
must be installed). A setting is a precision (fp32, bf16) or, for ours, `fast` (the opt-in GPU path).
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice, pairwise
from pathlib import Path
from typing import Any

OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}
OURS = "rtdetr-r18_dut", "fur-detr_dut"
CONTENDERS = ["transformers", "transformers:bf16", *(f"{name}{end}" for end in (":fp32", "") for name in OURS)]
FAST = {"train_cfg.compile": True, "model.train_cfg.matcher.solver": "triton"}


class StepTimer:
    """Records the end of each step, and raises `Done` after the last."""

    class Done(Exception):
        pass

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.ends = []

    def record_step(self, *_args: Any, **_kwargs: Any) -> None:
        self.ends.append(time.perf_counter())
        if len(self.ends) == self.args.warmup + self.args.steps:
            raise self.Done

    def summarize(self) -> dict[str, float]:
        import torch

        steps = [b - a for a, b in pairwise(self.ends[self.args.warmup - 1 :])]
        on_gpu = self.args.device != "cpu"
        # A GPU runs behind the host, so single steps mean little there; their mean is right to within one step.
        seconds = statistics.mean(steps) if on_gpu else statistics.median(steps)
        memory = torch.cuda.max_memory_reserved() / 2**30 if on_gpu else None
        return {"images_per_second": self.args.batch_size / seconds, "gpu_gib": memory}


def load_benchmark_config(args: argparse.Namespace, name: str, **settings: Any) -> Any:
    from uav_detr.config.resolve import Overrides, load_config

    shape = {"batch_size": args.batch_size, "img_size": [args.img_size], "device": args.device}
    return load_config(name, Overrides(data=args.data[0], **shape, **settings))


def run_ours(args: argparse.Namespace, name: str, settings: list[str], timer: StepTimer, directory: str) -> None:
    precision = next((setting for setting in settings if setting != "fast"), None)
    options = {"work_dir": directory, "train_cfg.val_interval": 10**6} | (FAST if "fast" in settings else {})
    options["default_hooks.checkpoint"] = None  # a small set ends an epoch every few steps, and the peers do not save
    cfg = load_benchmark_config(args, name, precision=precision, options=options)
    from mmengine.hooks import Hook

    from uav_detr.engine.runner import DroneRunner

    runner = DroneRunner.from_cfg(cfg)
    hook = Hook()
    hook.after_train_iter = timer.record_step
    runner.register_hook(hook)
    runner.train()


def run_transformers(args: argparse.Namespace, settings: list[str], timer: StepTimer, directory: str) -> None:
    cfg = load_benchmark_config(args, "rtdetr-r18_dut")
    import torch
    from _peers import stock_rtdetr_r18

    from uav_detr.engine.runner import DroneRunner
    from uav_detr.utils.device import PRECISIONS

    cfg.work_dir = directory
    runner = DroneRunner.from_cfg(cfg)
    device = torch.device(args.device)
    batches = []
    for batch in islice(runner.train_dataloader, args.warmup + args.steps):
        pixels = (batch["inputs"].to(device).flip(3).permute(0, 3, 1, 2) / 255).contiguous()
        rows = zip(*(part.to(device) for part in batch["data_samples"]), strict=True)
        batches.append((pixels, [{"boxes": boxes[:n], "class_labels": labels[:n]} for boxes, labels, n in rows]))
    model = stock_rtdetr_r18(len(runner.sources.classes))
    del runner
    optimizer = torch.optim.AdamW(model.to(device).train().parameters(), 1e-4, weight_decay=1e-4, fused=True)
    dtype = PRECISIONS[settings[0] if settings else "fp32"]
    for pixels, labels in cycle(batches):
        with torch.autocast(device.type, dtype, dtype != torch.float32):
            loss = model(pixel_values=pixels, labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        optimizer.zero_grad()
        timer.record_step()


def run_ultralytics(args: argparse.Namespace, timer: StepTimer, directory: str) -> None:
    """Train Ultralytics' smallest RT-DETR with its trainer and loader, with mixed precision and cached images."""
    from uav_detr.cli import main as uav_detr

    data = Path(directory, "data")
    if uav_detr(["data", "convert", str(args.data[0]), "--to", "yolo", "--out", str(data)]):
        sys.exit(1)
    os.environ["YOLO_CONFIG_DIR"] = directory
    from ultralytics import RTDETR, settings

    settings.update({"sync": False})
    model = RTDETR("rtdetr-l.yaml")
    model.add_callback("on_train_batch_end", timer.record_step)
    shape = {"batch": args.batch_size, "imgsz": args.img_size, "device": args.device}
    model.train(
        data=str(data / "data.yaml"), **shape, project=directory, cache=True, val=False, save=False, plots=False
    )


def run_one(args: argparse.Namespace) -> None:
    name, *settings = args.only.split(":")
    timer = StepTimer(args)
    with tempfile.TemporaryDirectory() as directory:
        try:
            if name == "transformers":
                run_transformers(args, settings, timer, directory)
            elif name == "ultralytics":
                run_ultralytics(args, timer, directory)
            else:
                run_ours(args, name, settings, timer, directory)
        except StepTimer.Done:
            print(json.dumps(timer.summarize()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--contenders", nargs="+", default=CONTENDERS, help="ratios are to the first")
    parser.add_argument("--device", default="cpu")
    integer_defaults = {"batch-size": 8, "img-size": 640, "warmup": 3, "steps": 5}
    for name, default in integer_defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--only", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.only:
        run_one(args)
        return 0
    shared = [f"--{name}={vars(args)[name.replace('-', '_')]}" for name in (*integer_defaults, "device")]
    print("| Data | Contender | Images/s | Ratio | GPU GiB |\n|---|---|---|---|---|")
    failures = 0
    for data in args.data:
        baseline_speed = None
        for contender in args.contenders:
            command = [sys.executable, __file__, str(data), f"--only={contender}", *shared]
            process = subprocess.run(command, capture_output=True, text=True, env=os.environ | OFFLINE)
            if process.returncode:
                failures += 1
                print(process.stderr[-3000:], file=sys.stderr)
                print(f"| {data.name} | {contender} | failed | | |", flush=True)
                continue
            result = json.loads(process.stdout.splitlines()[-1])
            speed = result["images_per_second"]
            memory = result["gpu_gib"]
            baseline_speed = speed if contender == args.contenders[0] else baseline_speed
            cells = (
                f"{speed:.2f}",
                f"{speed / baseline_speed:.2f}" if baseline_speed else "",
                f"{memory:.1f}" if memory else "",
            )
            print(f"| {data.name} | {contender} | {' | '.join(cells)} |", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
