"""Time the training step beside another checkout's: `python tools/benchmarks/step_against_checkout.py OTHER DATA`.

OTHER is the root of another version of this project, such as a `git worktree` of the last release. Both train through
their CLI, with their default hooks, in alternating processes. A step runs from one `after_train_iter` to
the next within an epoch, so it includes loading and every hook. The status is 1 if ours is slower by over `--slack`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

THIS_CHECKOUT = Path(__file__).parents[2]
CONFIGS = ["fur-detr-demo_scenes:128", "fur-detr_dut:640"]
# It uses only what every version has: the command, and MMEngine's hooks.
TRAIN_SCRIPT = """
import json, os, sys, time
import uav_detr.register
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from uav_detr.cli import main

@HOOKS.register_module()
class StepTimer(Hook):
    priority = "LOWEST"
    last = None
    seconds = []

    def before_train_epoch(self, runner):
        self.last = None

    def after_train_iter(self, runner, **_):
        now = time.perf_counter()
        if self.last is not None:
            self.seconds.append(now - self.last)
        self.last = now
        if len(self.seconds) == int(sys.argv[1]):
            os.write(1, json.dumps(self.seconds).encode())
            os._exit(0)

sys.exit(main(["train", *sys.argv[2:], "--cfg-options", "default_hooks.step_timer.type=StepTimer"]))
"""


def measure_steps(checkout: Path, config: str, args: argparse.Namespace) -> list[float]:
    name, _, size = config.partition(":")
    with tempfile.TemporaryDirectory() as directory:
        options = [f"--data={args.data}", f"--work-dir={directory}", f"--device={args.device}"]
        options += [f"--batch-size={args.batch_size}", *([f"--img-size={size}"] if size else [])]
        command = [sys.executable, "-c", TRAIN_SCRIPT, str(args.warmup + args.steps), name, *options]
        environment = os.environ | {"PYTHONPATH": str(checkout.resolve() / "projects")}
        process = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=directory)
    if process.returncode or not process.stdout.startswith("["):
        sys.exit(f"{checkout}: {name} did not train for that many steps\n{process.stderr[-3000:]}")
    return json.loads(process.stdout)[args.warmup :]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path)
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument("--configs", nargs="+", default=CONFIGS, metavar="NAME[:SIZE]", help="that both versions have")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--slack", type=float, default=0.03, help="the fraction that counts as noise")
    for name, default in {"batch-size": 8, "warmup": 3, "steps": 10, "rounds": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    print("| Config | Other, ms | Ours, ms | Ours / other |\n|---|--:|--:|--:|")
    ratios = []
    for config in args.configs:
        seconds: tuple[list[float], list[float]] = [], []
        for _ in range(args.rounds):
            for checkout, steps in zip((args.other, THIS_CHECKOUT), seconds, strict=True):
                steps += measure_steps(checkout, config, args)
        # A GPU runs behind the host, so single steps mean little there.
        other, ours = map(statistics.median if args.device == "cpu" else statistics.mean, seconds)
        ratios.append(ours / other)
        print(f"| {config} | {1000 * other:.1f} | {1000 * ours:.1f} | {ratios[-1]:.3f} |", flush=True)
    return int(max(ratios) > 1 + args.slack)


if __name__ == "__main__":
    sys.exit(main())
