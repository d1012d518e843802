"""Time reading VisDrone's 8,081 train and test-dev label files, merging the tiles of a very large scene,
and optionally the reading and validation that `data check` does.

Reading is timed in a fresh process, imports included, and must take under 3 s.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np

from uav_detr.datasets.annotations.validation import validate_dataset
from uav_detr.datasets.catalog import scan_dataset
from uav_detr.geometry.merging import merge_tiles
from uav_detr.geometry.tiling import compute_tile_windows
from uav_detr.structures.detections import Detections

MAX_SECONDS = 3.0
RUN_COUNT = 3
READ_SCRIPT = """
import sys
from uav_detr.datasets.catalog import read_dataset
records = read_dataset(sys.argv[1], images=False).get_records()
print(f"{len(records):,} files, {sum(len(record.boxes) for record in records):,} boxes", end="")
"""


def time_reading(directory: Path) -> float:
    seconds = []
    for _ in range(RUN_COUNT):
        start = time.perf_counter()
        counts = subprocess.run(
            [sys.executable, "-c", READ_SCRIPT, directory], check=True, capture_output=True, text=True
        ).stdout
        seconds.append(time.perf_counter() - start)
    print(f"reading {counts}: {statistics.median(seconds):.2f} s (median of {RUN_COUNT}; limit {MAX_SECONDS:g} s)")
    return statistics.median(seconds)


def time_merging(side: int) -> None:
    """Time `merge_tiles` on 300 jittered boxes per tile, as a DETR gives, from one field of objects."""
    random = np.random.default_rng(0)
    windows = compute_tile_windows(side, side, 1024, 200)
    centers = random.uniform(0, side, (round(330 * (side / 1024) ** 2), 2))
    detections = []
    for window in windows:
        visible = centers[((centers > window[:2]) & (centers < window[2:])).all(1)][:300] - window[:2]
        boxes = np.hstack([visible - 15, visible + 15]) + random.normal(0, 1, (len(visible), 4))
        detections.append(
            Detections(boxes.clip(0, 1024), random.random(len(visible)), np.zeros(len(visible), np.int64))
        )
    start = time.perf_counter()
    merged = merge_tiles(detections, windows, side, side)
    seconds = time.perf_counter() - start
    print(f"merging {len(windows)} tiles, {sum(map(len, detections)):,} boxes into {len(merged):,}: {seconds:.3f} s")


def time_validation(path: Path) -> None:
    start = time.process_time()
    dataset = scan_dataset(path)
    scanned = time.process_time()
    validate_dataset(dataset)
    seconds = f"{scanned - start:.1f} CPU-s to read, {time.process_time() - scanned:.1f} CPU-s to validate"
    print(f"checking {len(dataset.get_records()):,} images: {seconds}")


def main() -> int:
    default = Path(os.environ.get("UAV_DETR_DATA", "data"), "originals/visdrone-labels.tar.xz")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "labels", type=Path, nargs="?", default=default, help="VisDrone's directory, or a tar archive of it"
    )
    parser.add_argument("--check", type=Path, help="a dataset with images, such as DUT-Anti-UAV, to validate")
    args = parser.parse_args()
    labels = args.labels
    with tempfile.TemporaryDirectory() as scratch:
        if labels.is_file():
            with tarfile.open(labels) as archive:
                archive.extractall(scratch, filter="data")
        seconds = time_reading(Path(scratch) if labels.is_file() else labels)
    for side in (4000, 20000):
        time_merging(side)
    if args.check:
        time_validation(args.check)
    return int(seconds >= MAX_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
