"""Write the real images and sprites of the default detector's training set, and its held-out scenes.

OUT/train is in the format of set_index.py. OUT/held-out has a COCO dataset for each source. docs/second-look.md has
the command.
"""

import argparse
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from matting import extract_sprite
from PIL import Image
from set_index import CLASSES, FRAME_SIDE, ImageEntry, SpriteEntry, write_index

from uav_detr.datasets.catalog import DatasetIndex, read_dataset
from uav_detr.datasets.tightening import tight_box
from uav_detr.datasets.writers import coco
from uav_detr.media.images import read_image
from uav_detr.structures.record import Record

# Svanström's set: the held-out scenes, and the held-out fraction of the clips of a class that has no such scene.
HELD_OUT_SCENES = ("overcast_airport", "fence_road")
HELD_OUT_CLIP_FRACTION = 0.12
CLIP_FRAME_STEP = 10
# ThermalUAV2UAV: the held-out scenes, as a file name's prefix and its range of frame numbers.
HELD_OUT_THERMAL_FRAMES = {"0": range(1290, 1660), "l": range(290, 1000)}
THERMAL_FRAME_STEP = 3
# In source pixels: smaller drones of DUT-Anti-UAV give no usable sprite.
MIN_DUT_SPRITE_SIDE = 36
MAX_SPRITE_UPSCALING = 1.3
# DUT-Anti-UAV: the held-out images of its `val`, as a range of frame numbers on each line.
HELD_OUT_DUT_FILE = Path(__file__).with_name("held_out_dut.txt")


class SetWriter:
    """Collects the images and sprites of one index file."""

    def __init__(self, output_directory: Path) -> None:
        self.directory = output_directory
        self.images: list[ImageEntry] = []
        self.sprites: list[SpriteEntry] = []

    def link_image(self, source: str, record: Record, name: str) -> None:
        """Add `record` as a symbolic link."""
        self._add_entry(source, record, name + record.path.suffix).symlink_to(record.path.resolve())

    def encode_image(self, source: str, record: Record, image: np.ndarray, quality: int) -> None:
        """Add `record` as a WebP file."""
        path = self._add_entry(source, record, f"{record.path.stem}.webp")
        Image.fromarray(image[..., ::-1]).save(path, quality=quality, method=1)

    def add_sprites(self, source: str, record: Record, image: np.ndarray) -> None:
        """Add a sprite for each object of `record` that can be matted."""
        for box, label in zip(record.boxes, record.labels.tolist(), strict=True):
            if (matted := extract_sprite(image, box)) is None:
                continue
            sprite, sprite_box, scale = matted
            path = f"sprites/{source}/{len(self.sprites):05d}.png"
            (self.directory / path).parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(self.directory / path), sprite)
            frame_scale = FRAME_SIDE / max(record.width, record.height)
            max_scale = MAX_SPRITE_UPSCALING * (1.0 if scale < 1 else max(1.0, frame_scale))
            self.sprites.append(SpriteEntry(path, source, label, sprite_box.round(2).tolist(), max_scale))

    def _add_entry(self, source: str, record: Record, file_name: str) -> Path:
        frame_scale = FRAME_SIDE / max(record.width, record.height)
        reduction = min(1.0, frame_scale)
        entry = ImageEntry(
            path=f"images/{source}/{file_name}",
            source=source,
            width=round(record.width * reduction),
            height=round(record.height * reduction),
            scale=frame_scale / reduction,
            boxes=(record.boxes * reduction).round(2).tolist(),
            labels=record.labels.tolist(),
        )
        self.images.append(entry)
        (self.directory / entry.path).parent.mkdir(parents=True, exist_ok=True)
        return self.directory / entry.path


def add_dut(writer: SetWriter, directory: Path, held_out_stems: Collection[str]) -> Iterator[Record]:
    """Add the official `train` and `val`. Yield the `val` images in `held_out_stems` instead of adding them."""
    dataset = read_dataset(directory, splits=["train", "val"])
    for split in ("train", "val"):
        for record in dataset.splits[split]:
            if split == "val" and record.path.stem in held_out_stems:
                yield record
                continue
            # The frames that are not 1080p come from the web. They are few, and have most of the scenes and models.
            source = "dut-campus" if record.width == 1920 else "dut-web"
            writer.link_image(source, record, f"{split}-{record.path.stem}")
            is_large = (record.boxes[:, 2:] - record.boxes[:, :2]).max(initial=0) >= MIN_DUT_SPRITE_SIDE
            if is_large and (source == "dut-web" or int(record.path.stem) % 2):
                writer.add_sprites(source, record, read_image(record.path))


def add_thermal(writer: SetWriter, directory: Path) -> Iterator[Record]:
    """Add frames of ThermalUAV2UAV, whose own splits share their scenes. Yield those of the held-out scenes."""
    for records in read_dataset(directory).splits.values():
        for record in records:
            prefix, number = re.findall(r"^(\D*0?)(\d+)", record.path.stem)[0]
            if int(number) % THERMAL_FRAME_STEP:
                continue
            if int(number) in HELD_OUT_THERMAL_FRAMES.get(prefix, ()):
                yield record
                continue
            image = read_image(record.path)
            writer.encode_image("thermal-air", record, image, quality=65)
            writer.add_sprites("thermal-air", record, image)


def add_svanstrom(writer: SetWriter, directory: Path) -> Iterator[Record]:
    """Add the frames whose boxes can all be tightened. Yield those of the held-out clips, with their loose boxes."""
    dataset = read_dataset(
        directory, classes=CLASSES, splits=["all"], rename={"drone": "UAV"}, frame_step=CLIP_FRAME_STEP
    )
    groups = defaultdict(list)
    for record in dataset.splits["all"]:
        camera, class_name, _ = record.clip.stem.split("_")
        # A bird's shape changes from frame to frame, so it keeps twice as many frames.
        if class_name == "BIRD" or record.frame % (2 * CLIP_FRAME_STEP) == 0:
            groups[camera, class_name].append(record)
    for (camera, class_name), records in groups.items():
        source = {"V": "visible", "IR": "thermal"}[camera] + ("-drones" if class_name == "DRONE" else "-others")
        clips = sorted({record.clip for record in records})
        held_out = {clip for clip in clips if clip.parent.name in HELD_OUT_SCENES}
        held_out = held_out or set(clips[-round(HELD_OUT_CLIP_FRACTION * len(clips)) :])
        for record in records:
            if record.clip in held_out:
                yield record
                continue
            image = read_image(record.path)
            boxes = [tight_box(image, box) for box in record.boxes]
            if boxes and all(box is not None for box in boxes):
                tightened = replace(record, boxes=np.array(boxes))
                writer.encode_image(source, tightened, image, quality=88)
                writer.add_sprites(source, tightened, image)


def add_photographs(writer: SetWriter, directory: Path) -> Iterator[Record]:
    """Add images without a drone. Neighbors by name show the same scene, so yield the first and the last two."""
    splits = read_dataset(directory, "backgrounds", splits=["all"]).splits
    records = sorted(splits["all"], key=lambda record: record.path)
    for record in records[2:-2]:
        writer.link_image("photographs", record, record.path.stem)
    yield from records[:2] + records[-2:]


def read_held_out_stems(path: Path) -> set[str]:
    """Return the file stems in the inclusive ranges of `path`."""
    ranges = np.loadtxt(path, int, ndmin=2)
    return {f"{number:05d}" for first, last in ranges for number in range(first, last + 1)}


def write_held_out(directory: Path, records: Iterable[Record]) -> None:
    """Write `records` as the `val` of a COCO dataset, with symbolic links to their images."""
    image_directory = directory / coco.IMAGES.format(split="val")
    image_directory.mkdir(parents=True)
    linked_records = []
    for record in records:
        (image_directory / record.path.name).symlink_to(record.path.resolve())
        linked_records.append(replace(record, image_id=record.path.stem, path=image_directory / record.path.name))
    category_ids = tuple(range(1, len(CLASSES) + 1))
    coco.write(directory, DatasetIndex(directory, "coco", CLASSES, category_ids, {"val": linked_records}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dut", type=Path, required=True, help="DUT-Anti-UAV, with its official splits")
    parser.add_argument("--thermal", type=Path, required=True, help="ThermalUAV2UAV")
    parser.add_argument("--svanstrom", type=Path, required=True, help="training clips, in a directory for each scene")
    parser.add_argument("--photographs", type=Path, required=True, help="images without a drone")
    parser.add_argument("--out", type=Path, required=True, help="a new directory")
    args = parser.parse_args()

    train_directory = args.out / "train"
    train_directory.mkdir(parents=True)
    source_functions = {
        "dut": partial(add_dut, held_out_stems=read_held_out_stems(HELD_OUT_DUT_FILE)),
        "thermal": add_thermal,
        "svanstrom": add_svanstrom,
        "photographs": add_photographs,
    }
    for name, add_source in source_functions.items():
        writer = SetWriter(train_directory)
        write_held_out(args.out / "held-out" / name, add_source(writer, getattr(args, name)))
        write_index(train_directory / f"{name}.json", writer.images, writer.sprites)
        print(f"{name}: {len(writer.images)} images, {len(writer.sprites)} sprites")


if __name__ == "__main__":
    main()
