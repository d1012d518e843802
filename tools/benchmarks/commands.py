"""Time every command and the Python API, start-up included, and record the peak memory.

    python tools/benchmarks/commands.py [--only JOB ...] [--sizes small large]

The inputs are generated. The large ones have 15,000 training and 2,500 validation images, 100 s of
video. Their images repeat, as hard links, which saves writing them but not decoding them.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from uav_detr.datasets.synthetic.scenes import CLASS_NAME, write_scenes
from uav_detr.media.video_writer import VideoWriter

IMAGES = {"small": {"train": 40, "val": 10}, "large": {"train": 15_000, "val": 2_500}}
SECONDS = {"small": 1, "large": 100}
FPS = 30
DISTINCT_IMAGE_COUNT = 200
FINE_TUNE = "train fur-detr-nano_dut --load-from fur-detr-nano --data data"
FINE_TUNE_ARGUMENTS = "'fur-detr-nano_dut', data='data', load_from='fur-detr-nano'"
# The arguments for the small input, and for the large one: the same if there is no second, and no run if it is None.
# Those that name the package are Python.
JOBS: dict[str, tuple[str | None, ...]] = {
    "--help": ("--help", None),
    "data check": ("data check data",),
    "data split": ("data split data --out split --link",),
    "data convert": ("data convert data --out converted --link",),
    "data tile, validation images": ("data tile data/val --out tiles --size 512",),
    "data browse": ("data browse data", "data browse data --count 160"),
    "data label": ("data label clip.mp4 --out frames",),
    "train": (f"{FINE_TUNE} --work-dir run --epochs 1", f"{FINE_TUNE} --work-dir run --minutes 2"),
    "test": ("test fur-detr-nano --data data --work-dir test",),
    "test, a checkpoint": ("test ../small/run/best.pth --data data --work-dir own-test",),
    "score": ("score test/results.json --data data",),
    "report": ("report test",),
    "report, two runs": ("report run test --out compared.html",),
    "export": ("export fur-detr-nano --out model.xml", "export fur-detr-nano --out large.xml --img-size 1216x2048"),
    "predict, images": ("predict data/val/img",),
    "predict, images, a checkpoint": ("predict data/val/img --model ../small/run/best.pth",),
    "predict --track, video": ("predict clip.mp4 --track",),
    "predict --track, video, OpenVINO": ("predict clip.mp4 --track --model ../small/model.xml",),
    "watch": ("watch clip.mp4 --out alerts",),
    "heatmap": ("heatmap data/val/img/00000.jpg", "heatmap 'data/val/img/0000*.jpg'"),
    "flops": ("flops fur-detr-nano_dut", "flops zy-detr_visdrone"),
    "table": ("table fur-3 --no-fps --rows FUR-DETR", "table fur-3 --no-fps"),
    "benchmark": ("benchmark ../small/model.xml", "benchmark large.xml"),
    "mmdet print_config": ("mmdet print_config run/config.py", None),
    "Detector.stream": ("sum(map(len, uav_detr.Detector().stream('data/val/img')))",),
    "Detector.stream, OpenVINO": ("sum(map(len, uav_detr.Detector('../small/model.xml').stream('data/val/img')))",),
    "uav_detr.train": (
        f"uav_detr.train({FINE_TUNE_ARGUMENTS}, epochs=1)",
        f"uav_detr.train({FINE_TUNE_ARGUMENTS}, minutes=2)",
    ),
    "uav_detr.evaluate": ("uav_detr.evaluate('fur-detr-nano', 'data')",),
    "uav_detr.export": (
        "uav_detr.export('fur-detr-nano', out='model.onnx')",
        "uav_detr.export('fur-detr-nano', out='large.onnx', img_size=(1216, 2048))",
    ),
    "uav_detr.watch": ("uav_detr.watch('clip.mp4', out='more-alerts')",),
}


def write_inputs(scratch: Path, size: str) -> Path:
    """Return `scratch / size`, with the dataset `data` and the 720p `clip.mp4`. A complete one is reused."""
    directory = scratch / size
    scenes = scratch / "scenes" / "train"
    if (directory / "clip.mp4").exists():
        return directory
    if not scenes.exists():
        write_scenes(scenes.parent, {"train": DISTINCT_IMAGE_COUNT}, 360, 640, (8, 60), seed=7)
    for split, count in IMAGES[size].items():
        images, labels = (directory / "data" / split / kind for kind in ("img", "xml"))
        images.mkdir(parents=True)
        labels.mkdir()
        for index in range(count):
            source_stem, stem = (
                f"{image_id:05d}" for image_id in (index % (DISTINCT_IMAGE_COUNT // 2) * 2 + (split == "val"), index)
            )
            os.link(scenes / "img" / f"{source_stem}.jpg", images / f"{stem}.jpg")
            label = (scenes / "xml" / f"{source_stem}.xml").read_text()
            (labels / f"{stem}.xml").write_text(label.replace(source_stem, stem).replace(CLASS_NAME, "UAV"))
    background = cv2.resize(cv2.imread(str(scenes / "img" / "00000.jpg")), (1280, 720))
    video = VideoWriter(directory / "clip.mp4", FPS)
    for index in range(SECONDS[size] * FPS):
        video.write(np.roll(background, 2 * index, 1), index / FPS)
    video.close()
    return directory


def measure_job(arguments: str, inputs: Path, directory: Path) -> str:
    """Run a job in `directory`, with linked inputs and an empty cache. Return its seconds and peak MiB."""
    directory.mkdir(parents=True, exist_ok=True)
    for name in ("data", "clip.mp4"):
        if not (directory / name).exists():
            (directory / name).symlink_to(inputs / name)
    if "uav_detr." in arguments:
        command = [sys.executable, "-c", f"import uav_detr; {arguments}"]
    else:
        command = [sys.executable, "-m", "uav_detr", *shlex.split(arguments)]
    environment = os.environ | {"XDG_CACHE_HOME": str(directory / "cache")}
    started = time.monotonic()
    with (directory / "output.txt").open("w+") as output:
        job = subprocess.Popen(command, cwd=directory, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(job.pid, 0)
        seconds = time.monotonic() - started
        job.returncode = status
        if status:
            output.seek(0)
            sys.exit(f"{arguments} failed:\n{output.read()}")
    return f"{seconds:.{1 + (seconds < 1)}f} | {usage.ru_maxrss / 1024:,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS), metavar="JOB")
    parser.add_argument("--sizes", nargs="+", choices=IMAGES, default=list(IMAGES))
    parser.add_argument("--inputs", type=Path, help="keep the generated inputs here, for the next call")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        inputs = {size: write_inputs((args.inputs or Path(scratch)).absolute(), size) for size in args.sizes}
        print("| Command | " + " | ".join(f"{size.title()}, s | MiB" for size in inputs) + " |")
        print("|---|" + "--:|" * 2 * len(inputs))
        for name in args.only:
            arguments_by_size = {"small": JOBS[name][0], "large": JOBS[name][-1]}
            cells = [
                measure_job(arguments, directory, Path(scratch, "runs", size))
                if (arguments := arguments_by_size[size])
                else " | "
                for size, directory in inputs.items()
            ]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
