"""Measure what each component of the -plus recipe adds: `python tools/benchmarks/recipe.py TRAINING_DIRECTORY`.

Scenes are held out of the training images for scoring, so the validation split plays no part in any choice. Each row
removes one component from `fur-detr-s_dut`. Every run has one thread and the same time. Finished runs are kept.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MOSAIC = "train_dataloader.dataset.mosaic"
ROWS = {
    "all": [],
    "without-mosaics": [f"{MOSAIC}=None"],
    "without-relative-boxes": ["model.decoder.coding=logit", "model.query_selection.anchor_sizes=[0.02,0.05,0.15]"],
    "without-muon": ["optim_wrapper.optimizer.type=AdamW", "optim_wrapper.optimizer.lr=2e-3"],
    "without-dense-head": ["model.train_cfg.dense=None"],
    "without-bad-conditions": ["train_dataloader.dataset.pipeline.3.probability=0"],
}


def run_cli(*arguments: object) -> None:
    command = [sys.executable, "-m", "uav_detr", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    if process.returncode:
        sys.exit(process.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/recipe"))
    parser.add_argument("--minutes", type=float, default=2.5)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time; each needs a core")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--corruptions", action="store_true", help="score under bad conditions, not on clean images")
    args = parser.parse_args()
    if not (data := args.work_dir / "data").exists():
        run_cli("data", "split", args.data, "--out", data, "--to", "voc", "--ratios", 0.87, 0.13)

    def train_and_score(job: tuple[str, int]) -> dict[str, float]:
        row, seed = job
        run_directory = args.work_dir / f"{row}-{seed}"
        if not (run_directory / "scores.json").exists():
            options = f"--data={data}", f"--work-dir={run_directory}", f"--minutes={args.minutes}", f"--seed={seed}"
            resume = ["--resume"] * (run_directory / "last.pth").exists()
            run_cli(
                "train",
                "fur-detr-s_dut",
                *options,
                *resume,
                "--cfg-options",
                "train_cfg.val_interval=1000",
                *ROWS[row],
            )
        if not args.corruptions:
            return json.loads((run_directory / "scores.json").read_text())
        if not (result := run_directory / "test" / "corruptions.json").exists():
            run_cli("test", run_directory / "best.pth", "--corruptions", f"--work-dir={result.parent}")
        return json.loads(result.read_text())["mean"]

    jobs = [(row, seed) for seed in range(args.seeds) for row in args.rows]
    with ThreadPoolExecutor(args.jobs) as pool:
        results = dict(zip(jobs, pool.map(train_and_score, jobs), strict=True))
    print("| Recipe | AP (lowest to highest seed) | AP50 |\n|---|---|---|")
    for row in args.rows:
        columns = ([results[row, seed][key] for seed in range(args.seeds)] for key in ("AP", "AP50"))
        cells = (f"{statistics.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})" for values in columns)
        print(f"| {row.replace('-', ' ')} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
