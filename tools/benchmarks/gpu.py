"""Run the CUDA tests and every GPU benchmark within 8 minutes, and write a table.

    python tools/benchmarks/gpu.py SPARSE_DATA CROWDED_DATA --out gpu.md

First the tests run, while the compiled contenders fill PyTorch's compile cache beside them. Then the timings run one
after another, in order of priority. Jobs past the deadline are marked as timed out; a second call, with the cache warm,
gets further, and `--only` picks jobs. `--rehearse` runs the same jobs on a CPU at a tiny size, to check the script.
"""

import argparse
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

BENCHMARK_DIRECTORY = Path(__file__).parent
TOTAL_SECONDS = 470
TEST_PHASE_SECONDS = 190
OUR_CONFIGS = ["fur-detr_dut", "rtdetr-r18_dut"]


def write_crowded_dataset(directory: Path) -> Path:
    """Write images with 902 objects each, the maximum in VisDrone, and return `directory`."""
    rng = np.random.default_rng(0)
    for name in ("images", "labels"):
        (directory / name).mkdir(parents=True)
    for index in range(8):
        cv2.imwrite(str(directory / "images" / f"{index}.jpg"), rng.integers(256, size=(640, 640, 3), dtype=np.uint8))
        rows = np.column_stack([np.zeros(902), rng.uniform(0.3, 0.7, (902, 2)), rng.uniform(0.01, 0.04, (902, 2))])
        np.savetxt(directory / "labels" / f"{index}.txt", rows, "%d %f %f %f %f")
    (directory / "data.yaml").write_text("train: images\nval: images\nnames: [object]\n")
    return directory


def run_job(command: list[object], deadline: float) -> tuple[str, str]:
    """Return the job's outcome and output. At `deadline`, its process group is killed."""
    if time.monotonic() >= deadline:
        return "timed out", ""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    job = subprocess.Popen([sys.executable, *map(str, command)], start_new_session=True, **pipes)
    try:
        out, err = job.communicate(timeout=deadline - time.monotonic())
    except subprocess.TimeoutExpired:
        os.killpg(job.pid, signal.SIGKILL)
        return "timed out", job.communicate()[0]
    return ("failed or missed a target", out + err[-2000:]) if job.returncode else ("done", out)


def build_timing_jobs(args: argparse.Namespace, scratch: Path) -> dict[str, list[object]]:
    size = ["--img-size=128", "--warmup=1", "--steps=1"] if args.rehearse else ["--warmup=10", "--steps=30"]
    device = f"--device={'cpu' if args.rehearse else 'cuda'}"

    def build_training_job(data: Path, *contenders: str, batch: int = 8) -> list[object]:
        return [
            BENCHMARK_DIRECTORY / "training_speed.py",
            data,
            device,
            *size,
            f"--batch-size={batch}",
            "--contenders",
            *contenders,
        ]

    peers = ["transformers:bf16", *["ultralytics"] * bool(importlib.util.find_spec("ultralytics"))]
    fast = [] if args.rehearse else [f"{name}:fast" for name in OUR_CONFIGS]
    latency = ["--runtime=pytorch", "--rounds=0"] if args.rehearse else []
    return {
        "training-sparse": build_training_job(args.sparse, *peers, *OUR_CONFIGS, *fast),
        "zy-902-objects": build_training_job(write_crowded_dataset(scratch / "crowd"), "zy-detr_visdrone", batch=4),
        "training-crowded": build_training_job(args.crowded, *peers, *OUR_CONFIGS, *fast, "zy-detr_visdrone"),
        "latency": [BENCHMARK_DIRECTORY / "latency.py", "square", device, f"--work-dir={scratch}", *latency],
        "loader": [BENCHMARK_DIRECTORY / "loader_speed.py", *(["--seconds=0.1"] if args.rehearse else ["--workers=8"])],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sparse", type=Path, help="a dataset with about one object in an image")
    parser.add_argument("crowded", type=Path, help="one with dozens")
    parser.add_argument("--out", type=Path, default=Path("work_dirs/gpu.md"))
    parser.add_argument("--only", nargs="+", metavar="JOB", help="tests, or any of the timings' names")
    parser.add_argument("--rehearse", action="store_true")
    args = parser.parse_args()
    started = time.monotonic()
    import torch

    if not (args.rehearse or torch.cuda.is_available()):
        parser.error("PyTorch sees no GPU; --rehearse checks this script without one")
    machine = "a rehearsal on a CPU, whose figures mean nothing" if args.rehearse else torch.cuda.get_device_name()
    results: dict[str, tuple[str, str]] = {}
    args.out.parent.mkdir(parents=True, exist_ok=True)

    def record_result(name: str, result: tuple[str, str]) -> None:
        results[name] = result
        lines = [f"# {machine}, PyTorch {torch.__version__}", "", "| Job | Outcome |", "|---|---|"]
        lines += [f"| {job} | {outcome} |" for job, (outcome, _) in results.items()]
        for job, (_, text) in results.items():
            lines += ["", f"## {job}", "", text if text.startswith("|") else f"```\n{text}```"]
        args.out.write_text("\n".join(lines) + "\n")

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(8) as pool:
        jobs = {
            name: job for name, job in build_timing_jobs(args, Path(scratch)).items() if name in (args.only or [name])
        }
        for job in jobs.values():
            for contender in [part for part in job if str(part).endswith(":fast")]:
                pool.submit(run_job, [*job[: job.index("--contenders") + 1], contender], started + TEST_PHASE_SECONDS)
        if "tests" in (args.only or ["tests"]):
            tests = ["-m", "pytest", "-q", "--tb=short", "-m", "cuda", BENCHMARK_DIRECTORY.parents[1] / "tests"]
            record_result("tests", run_job(tests, started + TEST_PHASE_SECONDS))
        pool.shutdown()
        for name, job in jobs.items():
            record_result(name, run_job(job, started + TOTAL_SECONDS))
    print(args.out.read_text())
    return int(any(outcome != "done" for outcome, _ in results.values()))


if __name__ == "__main__":
    sys.exit(main())
