"""Score the alerts of `uav-detr watch` on labeled clips, and try other constants for its alert rule.

A clip has a MATLAB `groundTruth` file beside it, as in Svanström and others' drone detection dataset. It is a drone
clip if a drone is labeled in it. Clips are grouped by the prefix of their names: V_ is visible and IR_ thermal.

Per-frame detections are cached on disk by model and clip, so later runs replay only the tracker and the rule. Choose
constants on training clips, and then score the defaults on the others:

    python tools/benchmarks/alerts.py CLIPS/train --model model.xml --fps 30 5 --try confirm=0.6,1 miss_weight=0.5,1
    python tools/benchmarks/alerts.py CLIPS/val --model model.xml
"""

import argparse
import hashlib
import itertools
import re
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from uav_detr import Detector
from uav_detr.datasets.readers.matlab import read_labels
from uav_detr.inference.result import Result
from uav_detr.inference.runtimes.loading import find_export
from uav_detr.inference.tracking.follower import LOW_SCORE_FRACTION, Follower
from uav_detr.media.sources import Source, find_sources
from uav_detr.media.video import Video
from uav_detr.monitoring.classes import select_alerting_labels
from uav_detr.monitoring.cusum import CusumConfig
from uav_detr.monitoring.event_detector import EventDetector, Observation
from uav_detr.monitoring.feeds import RateLimiter
from uav_detr.structures.detections import Detections
from uav_detr.utils.atomic_io import atomic_write
from uav_detr.utils.progress import track_progress
from uav_detr.weights import DEFAULT_CHECKPOINT, resolve_weights_path

# Detections are cached down to this score, which serves thresholds from twice as much.
MIN_CACHED_SCORE = 0.02
MAX_LATENCY = 2.0
DRONE_NAME = re.compile("drone|uav", re.IGNORECASE)
COLUMNS = ("in time", "on the drone", "ever", "second alerts", "others that alert")


@dataclass
class CachedClip:
    """`indices` and `times` are of the frames with `detections`. `ground_truth` has (n, 4) boxes for every frame."""

    name: str
    shape: tuple[int, int]
    indices: np.ndarray
    times: np.ndarray
    detections: list[Detections]
    ground_truth: list[np.ndarray]

    @property
    def first_drone_time(self) -> float | None:
        first = next((index for index, boxes in enumerate(self.ground_truth) if len(boxes)), None)
        return None if first is None else float(np.interp(first, self.indices, self.times))

    def is_true_positive(self, alert: Observation) -> bool:
        """Return whether the alert's center is inside a ground-truth box. The boxes are too loose for IoU."""
        index = min(self.indices[np.searchsorted(self.times, alert.time)], len(self.ground_truth) - 1)
        boxes = self.ground_truth[index]
        return bool(((boxes[:, :2] <= alert.center) & (alert.center <= boxes[:, 2:])).all(1).any())


def write_cache(detector: Detector, source: Source, rate: float | None, path: Path) -> None:
    """Write a row of frame number, box, score and label for each detection, and each frame's index and time."""
    rate_limiter = RateLimiter(rate)
    frames = []
    rows = [np.zeros((0, 7))]
    shape = (0, 0)
    with Video(source) as video:
        for frame in video.iter_frames():
            if rate_limiter.try_acquire(frame.time):
                shape = frame.image.shape[:2]
                views = [(frame.image, detector.compute_windows(*shape))]
                (detections,) = detector.detect_windows(views, MIN_CACHED_SCORE)
                frame_numbers = np.full(len(detections), len(frames))
                rows.append(np.column_stack([frame_numbers, detections.boxes, detections.scores, detections.labels]))
                frames.append((frame.index, frame.time))
    with atomic_write(path) as file:
        np.savez_compressed(file, shape=shape, frames=frames, rows=np.concatenate(rows).astype(np.float32))


def load_clip(detector: Detector, source: Source, rate: float | None, cache_directory: Path) -> CachedClip:
    path = cache_directory / f"{source.path.stem}-{compute_digest([source.path])}.npz"
    if not path.exists():
        write_cache(detector, source, rate, path)
    with np.load(path) as arrays:
        shape = tuple(arrays["shape"].tolist())
        indices, times = arrays["frames"].T
        rows = arrays["rows"]
    parts = np.split(rows, np.searchsorted(rows[:, 0], np.arange(1, len(times))))
    detections = [Detections(part[:, 1:5], part[:, 5], part[:, 6].astype(np.int64)) for part in parts]
    return CachedClip(source.path.stem, shape, indices.astype(int), times, detections, read_drone_boxes(source))


def read_drone_boxes(source: Source) -> list[np.ndarray]:
    """Return (n, 4) xyxy boxes for each frame."""
    labels = read_labels(find_label_file(source))["boxes"]
    return [np.reshape([box for name, box in boxes if DRONE_NAME.search(name)], (-1, 4)) for boxes in labels]


def find_label_file(source: Source) -> Path:
    path = source.path.with_name(f"{source.path.stem}_LABELS.mat")
    return path if path.exists() else source.path.with_suffix(".mat")


def compute_digest(files: list[Path], *settings: object) -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, files)) + repr(settings).encode()).hexdigest()[:16]


def track_clip(clip: CachedClip, detector: Detector, rate: float | None) -> list[tuple[Result, float]]:
    follower = Follower(detector, faint=True)
    rate_limiter = RateLimiter(rate)
    results = []
    for detections, time in zip(clip.detections, clip.times.tolist(), strict=True):
        if rate_limiter.try_acquire(time):
            selected = detections.select(detections.scores >= LOW_SCORE_FRACTION * detector.threshold)
            results.append((follower.track_detections(selected, time, *clip.shape), time))
    return results


def find_alerts(
    clip: CachedClip, results: list[tuple[Result, float]], detector: Detector, config: CusumConfig
) -> list[Observation]:
    event_detector = EventDetector(detector.threshold, select_alerting_labels(detector.names), config)
    alerts = []
    for result, time in results:
        alerts += [event.first for event in event_detector.update(result, time, *clip.shape)]
        event_detector.expire_events(time)
    return alerts


def score_alerts(clip: CachedClip, alerts: list[Observation]) -> Counter:
    if (start_time := clip.first_drone_time) is None:
        return Counter({"others": 1, "others that alert": bool(alerts)})
    timely = [alert for alert in alerts if start_time <= alert.time <= start_time + MAX_LATENCY]
    counts = {"in time": bool(timely), "on the drone": any(map(clip.is_true_positive, timely)), "ever": bool(alerts)}
    return Counter({"drones": 1, "second alerts": max(0, len(alerts) - 1), **counts})


def format_counts(counts: Counter) -> list[str]:
    cells = [f"{counts[column]} of {counts['drones']}" for column in COLUMNS[:3]]
    return [*cells, str(int(counts["second alerts"])), f"{counts['others that alert']} of {counts['others']}"]


def parse_constant(text: str) -> list[tuple[str, float]]:
    name, _, values = text.partition("=")
    if name not in (known := [field.name for field in fields(CusumConfig)]):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE,VALUE with one of {', '.join(known)}")
    return [(name, float(value)) for value in values.split(",")]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("clips", nargs="+", help="videos, directories of them or quoted patterns")
    add("--model", type=resolve_weights_path, default=DEFAULT_CHECKPOINT)
    add("--tile", action="store_true", help="every tile in every frame")
    add("--detect-fps", type=float, help="run the model on only this many frames per second, to save time")
    add("--fps", type=float, nargs="+", default=[None], help="score at each of these rates (default: all frames)")
    add("--threshold", type=float, nargs="+", default=[None], help="default: the model's")
    add("--try", dest="grid", type=parse_constant, nargs="+", default=[], metavar="NAME=VALUES", help="rule constants")
    add("--each", action="store_true", help="also print each clip's alerts")
    add("--cache", type=Path, default=Path("work_dirs/alerts"))
    args = parser.parse_args()
    min_threshold = MIN_CACHED_SCORE / LOW_SCORE_FRACTION
    if any(threshold < min_threshold for threshold in args.threshold if threshold is not None):
        parser.error(f"--threshold must be >= {min_threshold}")
    return args


def main() -> int:
    args = parse_arguments()
    model = Detector(args.model, tile=args.tile)
    export = find_export(args.model)
    model_files = export[1].files(export[0]) if export else [args.model]
    cache = args.cache / compute_digest(model_files, args.tile, args.detect_fps, model.runtime.precision)
    videos = [source for source in find_sources(args.clips) if source.kind == "video"]
    if unlabeled := [source.name for source in videos if not find_label_file(source).exists()]:
        sys.exit(f"{unlabeled[0]} has no .mat file beside it")
    sources = track_progress(videos, "Detecting", len(videos))
    clips = [load_clip(model, source, args.detect_fps, cache) for source in sources]

    print(f"An alert is in time within {MAX_LATENCY:g} s of the first labeled drone.\n")
    print(f"| Clips | Threshold | FPS | Rule | {' | '.join(COLUMNS)} |\n{'|---' * (4 + len(COLUMNS))}|")
    for threshold, rate in itertools.product(args.threshold, args.fps):
        detector = Detector(model.runtime, threshold=threshold)
        tracked_clips = [track_clip(clip, detector, rate) for clip in clips]
        for overrides in map(dict, itertools.product(*args.grid)):
            groups: dict[str, Counter] = defaultdict(Counter)
            for clip, results in zip(clips, tracked_clips, strict=True):
                alerts = find_alerts(clip, results, detector, CusumConfig(**overrides))
                groups[clip.name.partition("_")[0] if "_" in clip.name else "all"] += score_alerts(clip, alerts)
                if args.each:
                    times = [round(alert.time, 2) for alert in alerts]
                    print(f"{clip.name}: drone from {clip.first_drone_time}, alerts at {times}", file=sys.stderr)
            rule = " ".join(f"{name}={value:g}" for name, value in overrides.items()) or "default"
            for group, counts in sorted(groups.items()):
                setting = [group, f"{detector.threshold:.3g}", f"{rate or args.detect_fps or 'all'}", rule]
                print(f"| {' | '.join([*setting, *format_counts(counts)])} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
