"""Run track-guided tiling beside full tiling on generated approach videos with known tracks.

It passes at 5x the speed with 95% of full tiling's true positives (IoU 0.5). Guided tiling runs on every frame, its
first and fully tiled one included. Full tiling is stateless, so it may run on every few frames, where both are scored.
"""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

from uav_detr import Detector
from uav_detr.datasets.synthetic.video import DRONE_SPAN, FOV, FRAME_RATE, ApproachVideo
from uav_detr.geometry.tiling import box_area, intersect_boxes
from uav_detr.inference.tracking.approach import Optics
from uav_detr.inference.tracking.follower import Follower

MIN_SPEEDUP = 5
MIN_RELATIVE_RECALL = 0.95


def match_boxes(ground_truth: np.ndarray, detections: np.ndarray) -> dict[int, int]:
    """Return the index of the highest-scoring detection for each ground-truth box that has one."""
    intersection = box_area(intersect_boxes(ground_truth[:, None], detections))
    is_match = intersection >= 0.5 * (box_area(ground_truth)[:, None] + box_area(detections) - intersection)
    return {row: int(is_match[row].argmax()) for row in np.flatnonzero(is_match.any(1))}


def evaluate_video(detector: Detector, video: ApproachVideo, every: int, errors: dict[str, list[float]]) -> Counter:
    follower = Follower(detector, optics=Optics(FOV, DRONE_SPAN))
    totals = Counter()
    tracks = {}
    for index in range(video.length):
        frame, ground_truth = video.render_frame(index)
        start = time.perf_counter()
        result = follower(frame, index / FRAME_RATE)
        totals.update(guided_seconds=time.perf_counter() - start, guided_frames=1)
        guided = match_boxes(ground_truth.boxes, result.boxes)
        for row, box in guided.items():
            drone = ground_truth.ids[row]
            track = result.ids[box]
            approach = result.approaches[box]
            totals["switches"] += int(tracks.get(drone, track) != track)
            tracks[drone] = track
            if approach.time_to_arrival_s is not None:
                errors["range"].append(approach.range_m / ground_truth.ranges[row] - 1)
                errors["closing speed"].append(approach.closing_speed_mps / ground_truth.closing_speeds[row] - 1)
                errors["arrival"].append(
                    approach.time_to_arrival_s * ground_truth.closing_speeds[row] / ground_truth.ranges[row] - 1
                )
        if index % every == every // 2:
            start = time.perf_counter()
            boxes = detector(frame).boxes
            totals.update(full_seconds=time.perf_counter() - start, full_frames=1)
            full = match_boxes(ground_truth.boxes, boxes)
            untiled = match_boxes(ground_truth.boxes, Detector(detector.runtime)(frame).boxes)
            totals.update(
                true=len(ground_truth.ids), full=len(full), both=len(full.keys() & guided), untiled=len(untiled)
            )
    return totals + Counter(drones=len(tracks))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="trained on generated scenes")
    parser.add_argument("--size", type=int, nargs=2, default=(2160, 3840), metavar=("HEIGHT", "WIDTH"))
    parser.add_argument("--spans", type=float, nargs=2, default=(8, 48), help="a drone's first and last width, pixels")
    parser.add_argument("--frames", type=int, default=300)
    parser.add_argument("--every", type=int, default=7, help="frames between two runs of full tiling")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="one video for each")
    args = parser.parse_args()

    detector = Detector(args.model, tile=True)
    totals = Counter()
    errors: dict[str, list[float]] = {"range": [], "closing speed": [], "arrival": []}
    for seed in args.seeds:
        totals += evaluate_video(
            detector, ApproachVideo(*args.size, args.frames, args.spans, seed=seed), args.every, errors
        )
    full, guided = (totals[f"{mode}_seconds"] / totals[f"{mode}_frames"] for mode in ("full", "guided"))
    relative_recall = totals["both"] / max(1, totals["full"])
    print(
        f"{len(detector.compute_windows(*args.size))} windows, {detector.runtime.name} in {detector.runtime.precision}"
    )
    print(f"full tiling {1000 * full:.0f} ms a frame, guided {1000 * guided:.0f} ms: {full / guided:.1f}x")
    print(f"of {totals['true']} drones in view, full tiling finds {totals['full']} (no tiling: {totals['untiled']})")
    print(f"guided tiling finds {totals['both']} of those: {relative_recall:.1%}")
    print(f"{totals['switches']} changes of id on {totals['drones']} drones")
    for name, values in errors.items():
        print(f"median error of {name}: {np.median(np.abs(values)):.1%} of {len(values)}")
    return int(full < MIN_SPEEDUP * guided or relative_recall < MIN_RELATIVE_RECALL)


if __name__ == "__main__":
    sys.exit(main())
