"""Time `uav-detr score` on VisDrone's test-dev annotations with 500 synthetic detections per image.

`peer` compares it with pycocotools under the COCO protocol, and `aitod` with pycocotools set to AI-TOD's area ranges
and maxDets. Both require equal metrics and 10x the speed. `growth` repeats it on ten copies of the dataset, and
requires about linear time and memory. Each measurement is one new process on one thread, from files to metrics.
"""

import argparse
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uav_detr.datasets.catalog import read_dataset
from uav_detr.evaluation.results.writer import encode_ground_truth, write_results
from uav_detr.structures.detections import Detections
from uav_detr.structures.record import Record

SPLIT = "test-dev"
DETECTION_COUNT = 500
MIN_SPEEDUP = 10
MAX_GROWTH = 13
MAX_DIFFERENCE = 1e-6
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(["RAYON_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
PYCOCOTOOLS_PROGRAM = """
import json, sys
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
ground_truth = COCO(sys.argv[1])
evaluator = COCOeval(ground_truth, ground_truth.loadRes(sys.argv[2]), "bbox")
suffixes = ["", "s", "m", "l"]
if sys.argv[3] == "aitod":
    suffixes = ["", "vt", "t", "s", "m"]
    evaluator.params.maxDets = [1, 100, 1500]
    evaluator.params.areaRng = [[0, 1e10], [0, 8**2], [8**2, 16**2], [16**2, 32**2], [32**2, 1e10]]
evaluator.evaluate()
evaluator.accumulate()
precision, recall = evaluator.eval["precision"], evaluator.eval["recall"]
arrays = {"AP50": precision[0, ..., 0, 2], "AP75": precision[5, ..., 0, 2]}
arrays |= {"AP" + suffix: precision[..., index, 2] for index, suffix in enumerate(suffixes)}
arrays |= {"AR" + suffix: recall[..., index, 2] for index, suffix in enumerate(suffixes) if suffix}
arrays |= {f"AR{limit}": recall[..., 0, index] for index, limit in enumerate(evaluator.params.maxDets)}
print(json.dumps({key: values[values > -1].mean() for key, values in arrays.items()}))
"""


class ProcessMeasurement(NamedTuple):
    seconds: float
    peak_gb: float
    metrics: dict[str, Any]


def simulate_detections(record: Record, rng: np.random.Generator) -> Detections:
    """Return DETR-like output: noisy copies of the ground truth, some misclassified, and low-score boxes elsewhere."""
    indices = rng.integers(len(record.boxes), size=DETECTION_COUNT)
    boxes = record.boxes[indices]
    is_near = np.arange(DETECTION_COUNT) < 3 * len(record.boxes)
    noise = np.where(is_near, rng.uniform(0.02, 0.3, DETECTION_COUNT), 3)[:, None]
    sizes = boxes[:, 2:] - boxes[:, :2]
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2 + sizes * noise * rng.normal(size=sizes.shape)
    half_sizes = sizes / 2 * np.exp(np.minimum(noise, 0.4) * rng.normal(size=sizes.shape))
    labels = np.where(rng.random(DETECTION_COUNT) < 0.7, record.labels[indices], rng.integers(10, size=DETECTION_COUNT))
    scores = rng.uniform(0.3, 1, DETECTION_COUNT) / (1 + 10 * noise[:, 0])
    boxes = np.hstack([centers - half_sizes, centers + half_sizes])
    return Detections(boxes.astype(np.float32), scores.astype(np.float32), labels)


def prepare_files(archive: Path, directory: Path, copy_count: int) -> None:
    """Write `copy_count` copies of the annotations to `data`, with `results.json` and `ground_truth.json` beside it."""
    annotation_directory = directory / "data" / f"VisDrone2019-DET-{SPLIT}" / "annotations"
    annotation_directory.mkdir(parents=True)
    with tarfile.open(archive) as members:
        for member in members:
            if SPLIT in member.name and (file := members.extractfile(member)):
                content = file.read()
                for index in range(copy_count):
                    (annotation_directory / f"{Path(member.name).stem}_{index}.txt").write_bytes(content)
    dataset = read_dataset(directory / "data", splits=[SPLIT], images=False)
    # Sorted by id, the order in which pycocotools breaks ties.
    records = sorted(dataset.split(SPLIT), key=lambda record: record.image_id)
    (directory / "ground_truth.json").write_text(encode_ground_truth(records, dataset.category_ids, dataset.classes))
    rng = np.random.default_rng(0)
    positives = [record for record in records if len(record.boxes)]
    detections = [simulate_detections(record, rng) for record in positives]
    write_results(directory / "results.json", positives, detections, dataset.category_ids)
    print(f"{len(records):,} annotation files, {DETECTION_COUNT * len(positives):,} detections")


def measure_process(title: str, *arguments: str | Path) -> ProcessMeasurement:
    """Run Python with `arguments`. The last line of its output must be JSON."""
    start = time.perf_counter()
    environment = os.environ | SINGLE_THREAD_ENVIRONMENT
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, env=environment) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{title} failed")
    seconds = time.perf_counter() - start
    result = ProcessMeasurement(seconds, usage.ru_maxrss * 1024 / 1e9, json.loads(output.splitlines()[-1]))
    print(
        f"  {title:<20}{seconds:7.2f} s{usage.ru_utime + usage.ru_stime:7.2f} CPU s{result.peak_gb:6.2f} GB   "
        f"AP {result.metrics['AP']:.10f}",
        flush=True,
    )
    return result


def measure_protocols(directory: Path, protocols: list[str]) -> dict[str, ProcessMeasurement]:
    command = ["-m", "uav_detr", "score", directory / "results.json", "--data", directory / "data", "--split", SPLIT]
    return {name: measure_process(f"uav-detr, {name}", *command, "--json", "--protocol", name) for name in protocols}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comparison", choices=("peer", "aitod", "growth"))
    parser.add_argument("archive", type=Path, help="a tar archive of the test-dev annotation files")
    args = parser.parse_args()
    protocols = ["aitod"] if args.comparison == "aitod" else ["coco", "visdrone"]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, "small")
        prepare_files(args.archive, directory, 1)
        ours = measure_protocols(directory, protocols)
        if args.comparison == "growth":
            large_directory = directory.with_name("large")
            prepare_files(args.archive, large_directory, 10)
            ratios = {}
            for name, large in measure_protocols(large_directory, protocols).items():
                ratios[f"{name} time"] = large.seconds / ours[name].seconds
                ratios[f"{name} memory"] = large.peak_gb / ours[name].peak_gb
            is_met = max(ratios.values()) <= MAX_GROWTH
        else:
            files = [directory / "ground_truth.json", directory / "results.json"]
            peer = measure_process("pycocotools", "-c", PYCOCOTOOLS_PROGRAM, *files, protocols[0])
            difference = max(abs(value - ours[protocols[0]].metrics[key]) for key, value in peer.metrics.items())
            print(f"Largest difference in {len(peer.metrics)} metrics: {difference:.1e}")
            ratios = {f"{name} speedup": peer.seconds / result.seconds for name, result in ours.items()}
            is_met = min(ratios.values()) >= MIN_SPEEDUP and difference < MAX_DIFFERENCE
    print(
        ", ".join(f"{name} {ratio:.1f}x" for name, ratio in ratios.items()), "- target", "met" if is_met else "MISSED"
    )
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
