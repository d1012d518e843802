"""Fine-tune on a site's footage, with published labels in place of a person's corrections of the model's boxes.

    python tools/benchmarks/site_loop.py "CLIPS/val/SCENE/V_*" --other DUT --work-dir loop

The clips have MATLAB labels beside them, as in Svanström and others' set. `data label` picks frames from the first half
of each class's clips, the model is fine-tuned on those, and its errors are counted on the second half. Neighboring
clips are often cuts of one recording, so the halves are not interleaved. `--other` shows what the model forgets.
"""

import argparse
import json
import logging
import shutil
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
from alerts import find_label_file, read_drone_boxes
from mmengine.config import DictAction

import uav_detr
from uav_detr.api.data_label import label
from uav_detr.datasets.annotations.model_labels import MODEL_LABELS_FILE
from uav_detr.datasets.catalog import scan_dataset
from uav_detr.datasets.tightening import tight_box
from uav_detr.datasets.writers import coco
from uav_detr.media.images import read_image
from uav_detr.media.sources import Source, find_sources
from uav_detr.weights import DEFAULT_CHECKPOINT, resolve_weights_path


def split_clips(clips: list[Source]) -> tuple[list[Source], list[Source]]:
    first, second = [], []
    for _, group in groupby(clips, lambda clip: clip.path.stem.rpartition("_")[0]):
        same_class = list(group)
        middle = len(same_class) // 2
        first += same_class[:middle]
        second += same_class[middle:]
    return first, second


def correct_box(image: np.ndarray, loose: np.ndarray, proposer: uav_detr.Detector) -> np.ndarray | None:
    """A person draws tight boxes. On a busy background, the model's best box inside the label has to do."""
    if (outlined := tight_box(image, loose)) is not None:
        return outlined
    boxes = proposer(image).boxes
    inside = (boxes[:, :2] >= loose[:2]).all(1) & (boxes[:, 2:] <= loose[2:]).all(1)
    return boxes[inside][0] if inside.any() else None


def correct_labels(directory: Path, clips: list[Source], model: Path) -> int:
    """Replace the model's boxes, and leave out the frames with a drone that gets no box. Returns how many stay."""
    labels, proposer = {clip.name: read_drone_boxes(clip) for clip in clips}, uav_detr.Detector(model, threshold=0)
    origins = {
        Path(frame["image"]).name: frame for frame in json.loads((directory / MODEL_LABELS_FILE).read_text())["frames"]
    }
    data, kept = scan_dataset(directory), []
    for record in data.get_records():
        origin, image = origins[record.path.name], read_image(record.path)
        boxes = [correct_box(image, loose, proposer) for loose in labels[origin["source"]][origin["frame"]]]
        if all(box is not None for box in boxes):
            zeros = np.zeros(len(boxes), int)
            kept.append(replace(record, boxes=np.reshape(boxes, (-1, 4)), labels=zeros, difficult=zeros.astype(bool)))
    shutil.rmtree(directory / "annotations")
    coco.write(directory, replace(data, splits={"train": kept}))
    return len(kept)


def describe_model(model: Path, clips: Path, other: Path, work_dir: Path) -> str:
    site = uav_detr.evaluate(
        model, clips, split="all", rename={"drone": "UAV"}, hit="centre", work_dir=work_dir / "site"
    )
    elsewhere = uav_detr.evaluate(model, other, work_dir=work_dir / "other")
    missed = round(site["boxes"] * (1 - site["recall"]))
    counts = site["threshold"], site["images"], missed, site["false_alarms"], missed + site["false_alarms"]
    return "{:.2f} | {} | {} | {} | {} | {:.3f}".format(*counts, elsewhere["AP50"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("clips", nargs="+", help="the videos of one scene and camera")
    add("--other", type=Path, required=True, help="a dataset of other scenes")
    add("--model", type=resolve_weights_path, default=DEFAULT_CHECKPOINT)
    add("--count", type=int, default=100)
    add("--minutes", type=float, default=10)
    add("--cfg-options", nargs="+", action=DictAction)
    add("--work-dir", type=Path, required=True, help="a new directory")
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")

    labeled, scored = split_clips([source for source in find_sources(args.clips) if source.kind == "video"])
    frames, clips, run = args.work_dir / "frames", args.work_dir / "clips", args.work_dir / "run"
    clips.mkdir(parents=True)
    for file in (file for clip in scored for file in (clip.path, find_label_file(clip))):
        (clips / file.name).symlink_to(file.resolve())
    label([clip.path for clip in labeled], frames, "coco", count=args.count, model=args.model)
    print(f"{correct_labels(frames, labeled, args.model)} frames of {len(labeled)} clips are corrected.")
    options = {"load_from": args.model, "minutes": args.minutes, "cfg_options": args.cfg_options}
    uav_detr.train("fur-detr-nano_dut", data=frames, work_dir=run, seed=0, **options)

    print(f"\n| Model | Threshold | Frames | Missed | False alarms | Errors | AP50 on --other |\n{'|---' * 7}|")
    for name, model in (("before", args.model), ("after", run / "best.pth")):
        print(f"| {name} | {describe_model(model, clips, args.other, args.work_dir / name)} |")


if __name__ == "__main__":
    main()
