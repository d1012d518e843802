"""Time the merging and clean-up of tiles, for 6,200, 62,000 and 620,000 boxes. It needs no model and no data.

Fails if 62,000 boxes take 2 s or more, or if ten times the boxes take over 15 times as long.
"""

import sys
import time

import numpy as np

from uav_detr.geometry.merging import merge_tiles
from uav_detr.geometry.tiling import Tiling
from uav_detr.structures.detections import Detections

TILE = 640
QUERIES = 300
OBJECTS_PER_TILE = 200
CLASSES = 3
MAX_SECONDS = 2.0
MAX_GROWTH = 15
RUNS = 3


def make_scene(boxes: int) -> tuple[list[Detections], np.ndarray, int, int]:
    """Return the arguments of `merge_tiles`. Each window has jittered objects and low-score boxes, as from a DETR."""
    rng = np.random.default_rng(0)
    tiles = boxes / QUERIES
    rows = round(tiles**0.5)
    height, width = (128 + 512 * count for count in (rows, round(tiles / rows)))
    windows = Tiling(TILE, TILE).compute_windows(height, width)
    centers = rng.uniform(0, [width, height], (round(OBJECTS_PER_TILE * height * width / TILE**2), 2))
    half_sizes = rng.uniform(4, 20, centers.shape)
    labels = rng.integers(CLASSES, size=len(centers))
    parts = []
    for window in windows:
        size = window[2:] - window[:2]
        visible = np.flatnonzero(((centers + half_sizes > window[:2]) & (centers - half_sizes < window[2:])).all(1))[
            :QUERIES
        ]
        noise_count = QUERIES - len(visible)
        box_centers = np.vstack([centers[visible] - window[:2], rng.uniform(0, size, (noise_count, 2))])
        box_half_sizes = np.vstack([half_sizes[visible], rng.lognormal(2.5, 1, (noise_count, 2))])
        corners = np.hstack([box_centers - box_half_sizes, box_centers + box_half_sizes]) + rng.normal(
            0, 1, (QUERIES, 4)
        )
        scores = np.concatenate([rng.uniform(0.3, 1, len(visible)), rng.uniform(0, 0.1, noise_count)])
        classes = np.concatenate([labels[visible], rng.integers(CLASSES, size=noise_count)])
        parts.append(Detections(corners.clip(0, np.tile(size, 2)).astype(np.float32), scores, classes))
    return parts, windows, height, width


def main() -> int:
    seconds = []
    for boxes in (6_200, 62_000, 620_000):
        arguments = make_scene(boxes)
        times = []
        for _ in range(RUNS):
            start = time.process_time()
            merged = merge_tiles(*arguments)
            times.append(time.process_time() - start)
        seconds.append(min(times))
        growth = f", {seconds[-1] / seconds[-2]:.1f}x" if len(seconds) > 1 else ""
        print(f"{sum(map(len, arguments[0])):>9,} boxes into {len(merged):>9,}: {seconds[-1]:.3f} s of CPU{growth}")
    return int(seconds[1] >= MAX_SECONDS or seconds[2] / seconds[1] > MAX_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
