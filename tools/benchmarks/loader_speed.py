"""Time the training loader alone on generated 4K frames, with and without its cache of decoded images."""

import argparse
import tempfile
import time
from pathlib import Path

import uav_detr.register  # noqa: F401
from uav_detr.config.resolve import Overrides, load_config
from uav_detr.datasets.synthetic.scenes import write_scenes
from uav_detr.engine.runner import DroneRunner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=3, help="for each of the two timings")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryDirectory() as work_dir:
        write_scenes(Path(directory), {"train": 2, "val": 1}, 2160, 3840, (20, 200))
        for kind in ("img", "xml"):  # enough files to keep every worker busy
            for file in list(Path(directory, "train", kind).iterdir()):
                for copy in range(8 * max(1, 2 * args.workers)):
                    name = f"{copy}_{file.stem}"
                    file.with_stem(name).write_bytes(
                        file.read_bytes().replace(f">{file.stem}.".encode(), f">{name}.".encode())
                    )
        print("| Decoded images | Workers | Images/s |\n|---|---|---|")
        for title, options in {
            "cached (default)": {},
            "not cached": {"train_dataloader.dataset.cache_bytes": 0},
        }.items():
            options = options | {"train_dataloader.num_workers": args.workers, "work_dir": work_dir}
            cfg = load_config("fur-detr_detfly", Overrides(data=Path(directory), options=options))
            loader = DroneRunner.from_cfg(cfg).train_dataloader
            next(iter(loader))
            image_count = 0
            started = time.perf_counter()
            while time.perf_counter() - started < args.seconds:
                image_count += sum(len(batch["inputs"]) for batch in loader)
            print(f"| {title} | {args.workers} | {image_count / (time.perf_counter() - started):.0f} |", flush=True)


if __name__ == "__main__":
    main()
