"""Fit each full-width network, from scratch, to a handful of real crops: `python tools/benchmarks/overfit.py DATA`.

It shows that a network and its losses can learn at all. The crops that it trains on are the ones that it is scored on.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

from uav_detr.api.train import train
from uav_detr.datasets.catalog import read_dataset
from uav_detr.media.images import read_image

CONFIGS = ["rtdetr-r18_dut", "fur-detr_dut", "zy-detr_dut"]
SIDE = 96
CROP_COUNT = 6
MIN_AP50 = 0.9


def write_crops(data: Path, directory: Path) -> None:
    """Write crops with one object of 8 to 48 px each, at a random position, as both splits of a YOLO dataset."""
    rng = np.random.default_rng(0)
    records = [record for record in read_dataset(data).split("train") if len(record.boxes) == 1]
    records = [
        record for record in records if all(8 <= side <= 48 for side in record.boxes[0, 2:] - record.boxes[0, :2])
    ]
    for name in ("images", "labels"):
        (directory / name).mkdir(parents=True)
    for crop_index, index in enumerate(rng.choice(len(records), CROP_COUNT, replace=False)):
        record = records[index]
        low, high = record.boxes[0].reshape(2, 2)
        corner = rng.uniform(high - SIDE + 4, low - 4)
        corner = np.clip(corner, 0, [record.width - SIDE, record.height - SIDE]).astype(int)
        crop = read_image(record.path)[corner[1] :, corner[0] :][:SIDE, :SIDE]
        cv2.imwrite(str(directory / "images" / f"{crop_index}.png"), crop)
        box = np.concatenate([(low + high) / 2 - corner, high - low]) / SIDE
        (directory / "labels" / f"{crop_index}.txt").write_text(f"0 {' '.join(map(str, box))}\n")
    (directory / "data.yaml").write_text("train: images\nval: images\nnames: [object]\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--configs", nargs="+", default=CONFIGS)
    args = parser.parse_args()
    fit = {"type": "FitImage", "height": SIDE, "width": SIDE}
    options = {
        "train_dataloader.dataset.pipeline": [{"type": "LoadImageFromFile"}, fit, {"type": "PackSample"}],
        "train_cfg.val_interval": args.steps,
        "train_cfg.patience": None,
        "model.num_queries": 30,
        "model.train_cfg.denoising.budget": 10,
        "optim_wrapper.optimizer.lr": 3e-4,
        "schedule": {"shape": "linear", "hold": 0.5, "final": 0.0},
    }
    print("| Network | AP50 | AP | Seconds |\n|---|---|---|---|")
    scores = []
    with tempfile.TemporaryDirectory() as name:
        write_crops(args.data, crops := Path(name, "crops"))
        for config in args.configs:
            shape = {"epochs": args.steps, "batch_size": CROP_COUNT, "img_size": SIDE}
            result = train(config, data=crops, work_dir=Path(name, config), cfg_options=options, **shape)
            scores.append(result["AP50"])
            print(f"| {config} | {scores[-1]:.3f} | {result['AP']:.3f} | {result['seconds']:.0f} |", flush=True)
    return int(min(scores) < MIN_AP50)


if __name__ == "__main__":
    sys.exit(main())
