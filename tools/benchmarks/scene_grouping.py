"""Time scene splitting of 3,000 and 30,000 images, and measure how many groups of similar images it misses.

    python tools/benchmarks/scene_grouping.py [COUNT ...]

The fingerprints are synthetic, so the time excludes image decoding, which takes far longer and is cached.
"""

import sys
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

from uav_detr.datasets.splits import scene_split
from uav_detr.datasets.splits.near_duplicates import SAME_VIEW_THRESHOLD, group_similar_images
from uav_detr.structures.record import Record

RATIOS = (0.7, 0.1, 0.2)
# For each case: the images per shot, and the file name template. Shots are shuffled unless the name has the shot.
CASES = {
    "unrelated photographs": (1, "{index:06d}.jpg"),
    "shots of 30, shuffled": (30, "{index:06d}.jpg"),
    "clips of 100, named": (100, "clip{shot}_{index:06d}.jpg"),
    "one still shot": (10**9, "frame_{index:06d}.jpg"),
}


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def make_fingerprints(shot_ids: np.ndarray, correlation: float, rng: np.random.Generator) -> np.ndarray:
    """Return fingerprints that correlate by about `correlation` within each shot."""
    views = normalize_rows(rng.standard_normal((shot_ids.max() + 1, 256)))
    noise = normalize_rows(rng.standard_normal((len(shot_ids), 256)))
    return normalize_rows(correlation**0.5 * views[shot_ids] + (1 - correlation) ** 0.5 * noise)


def time_split(image_count: int, shot_length: int, template: str) -> float:
    """Return the CPU seconds of one `split_by_scene`."""
    rng = np.random.default_rng(0)
    shot_ids = (np.arange(image_count) if "{shot}" in template else rng.permutation(image_count)) // shot_length
    boxes = np.ones((1, 4))
    labels = np.zeros(1, np.int64)
    records = []
    for index, shot_id in enumerate(shot_ids.tolist()):
        path = Path(template.format(index=index, shot=shot_id))
        records.append(Record(index, path, 64, 64, boxes, labels, labels > 0, scene=path.stem.rpartition("_")[0]))
    with patch.object(scene_split, "load_fingerprints", return_value=make_fingerprints(shot_ids, 0.93, rng)):
        start_time = time.process_time()
        scene_split.split_by_scene(records, RATIOS)
        return time.process_time() - start_time


def measure_miss_rate(image_count: int, shot_length: int, correlation: float) -> float:
    """Return the fraction of shuffled shots whose images end up in more than one group."""
    rng = np.random.default_rng(0)
    shot_ids = rng.permutation(image_count) // shot_length
    (group_ids,) = group_similar_images(make_fingerprints(shot_ids, correlation, rng), [SAME_VIEW_THRESHOLD])
    group_counts = np.bincount(np.unique(np.column_stack([shot_ids, group_ids]), axis=0)[:, 0])
    return float((group_counts > 1).mean())


def main() -> None:
    counts = [int(argument) for argument in sys.argv[1:]] or [3000, 30_000]
    time_split(100, 1, "{index}.jpg")  # SciPy is imported on first use.
    print(f"{'CPU seconds':40}" + "".join(f"{count:>10,}" for count in counts))
    for case, (length, template) in CASES.items():
        print(f"{case:40}" + "".join(f"{time_split(count, length, template):10.2f}" for count in counts))
    print("\nShots not found whole")
    for length, correlation in [(2, 0.99), (2, 0.93), (2, 0.7), (30, 0.7)]:
        rates = "".join(f"{measure_miss_rate(count, length, correlation):10.2%}" for count in counts)
        print(f"{f'{length} images that correlate by {correlation}':40}{rates}")


if __name__ == "__main__":
    main()
