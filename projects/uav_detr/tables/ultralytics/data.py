"""Writing a split for Ultralytics, and reading its detections. Images are numbered in the order of the records."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import filelock
import numpy as np
import yaml

from ...datasets import DatasetIndex, paint_regions
from ...datasets.writers import yolo
from ...evaluation import convert_yolo_boxes, iter_yolo_rows
from ...geometry import ResizeRule
from ...media import encode_image, read_image
from ...structures import Detections, Record
from ...utils import map_in_threads, track_progress

IMAGE_DIRECTORY = yolo.IMAGES.format(split="all")
PROGRESS_TITLE = "Writing images for Ultralytics"


class LabeledImage(NamedTuple):
    """A BGR image, with its boxes as xyxy pixels."""

    image: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray


def write_split(directory: Path, dataset: DatasetIndex, records: Sequence[Record], mask_ignored: bool) -> Path:
    """Write `records` to `directory`, and return the directory of the images.

    With `mask_ignored`, ignored regions are gray. Images are copied, since Ultralytics rewrites corrupt files.
    """

    def write_image(image_directory: Path, index: int) -> Record:
        record = records[index]
        suffix = ".jpg" if record.path.suffix.lower() in (".jpg", ".jpeg") else ".png"
        path = image_directory / f"{index}{suffix}"
        image = read_image(record.path)
        regions = record.ignored if mask_ignored else record.ignored[:0]
        if suffix == ".jpg" and not len(regions):
            shutil.copyfile(record.path, path)
        else:
            path.write_bytes(encode_image(paint_regions(image, regions, record.boxes), suffix))
        return replace(record, path=path)

    def write_images(image_directory: Path) -> Iterable[Record]:
        return map_in_threads(partial(write_image, image_directory), range(len(records)), PROGRESS_TITLE)

    return _write_dataset_once(directory, dataset, write_images)


def write_generated_images(
    directory: Path, dataset: DatasetIndex, generate: Callable[[int], LabeledImage], count: int, suffix: str
) -> Path:
    """Like `write_split`, for the `count` images that `generate` returns, called sequentially."""

    def write_images(image_directory: Path) -> Iterable[Record]:
        for index in track_progress(range(count), PROGRESS_TITLE, count):
            image, boxes, labels = generate(index)
            path = image_directory / f"{index}{suffix}"
            path.write_bytes(encode_image(image, suffix))
            yield Record(index, path, image.shape[1], image.shape[0], boxes, labels, np.zeros(len(labels), bool))

    return _write_dataset_once(directory, dataset, write_images)


def write_resized_split(directory: Path, dataset: DatasetIndex, records: Sequence[Record], rule: ResizeRule) -> Path:
    """Like `write_split`, with exactly the pixels that our networks receive."""

    def resize(index: int) -> LabeledImage:
        record = records[index]
        boxes = record.boxes * rule.compute_scale(record.height, record.width)
        return LabeledImage(rule.apply(read_image(record.path)), boxes, record.labels)

    return write_generated_images(directory, dataset, resize, len(records), ".png")


def write_data_yaml(path: Path, train_directory: Path, val_directory: Path, classes: Sequence[str]) -> Path:
    content = {"train": str(train_directory), "val": str(val_directory), "names": dict(enumerate(classes))}
    path.write_text(yaml.safe_dump(content, allow_unicode=True), encoding="utf-8")
    return path


def read_detections(directory: Path, records: Sequence[Record], rule: ResizeRule | None = None) -> list[Detections]:
    """Read the output of `save_txt`. An image without detections has no file.

    `rule` is that of `write_resized_split`, if it wrote the images.
    """
    detections = []
    for index, record in enumerate(records):
        path = directory / f"{index}.txt"
        rows = np.array([values for _, values in iter_yolo_rows(path)] if path.exists() else []).reshape(-1, 6)
        image = rule or record
        boxes = convert_yolo_boxes(rows) * ([image.width, image.height] * 2)
        if rule is not None:
            boxes = rule.restore_boxes(boxes, record.height, record.width)
        detections.append(Detections(boxes, rows[:, 5], rows[:, 0].astype(np.int64)))
    return detections


def _write_dataset_once(
    directory: Path, dataset: DatasetIndex, write_images: Callable[[Path], Iterable[Record]]
) -> Path:
    """Create `directory` atomically unless it exists, and return the directory of the images."""
    staging_directory = directory.with_suffix(".partial")
    with filelock.FileLock(directory.with_suffix(".lock")):
        if not directory.exists():
            shutil.rmtree(staging_directory, ignore_errors=True)
            (staging_directory / IMAGE_DIRECTORY).mkdir(parents=True)
            records = list(write_images(staging_directory / IMAGE_DIRECTORY))
            yolo.write(staging_directory, replace(dataset, splits={"all": records}))
            staging_directory.rename(directory)
    return directory / IMAGE_DIRECTORY
