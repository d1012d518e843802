"""Runs of checkpoint format 1 keep their validation split. The expected names are those that its code held out."""

import json
import shutil

import pytest

from uav_detr.compat.migration import read_format_1_holdout
from uav_detr.datasets.catalog import read_dataset
from uav_detr.datasets.splits.holdout import anonymize_holdout

FLIGHTS = [f"flight{index}/{frame}" for index, length in enumerate([8, 12]) for frame in range(length)]
LETTERS = [f"obj/{letter}" for letter in "abcdefghijklmnopqrst"]
LOCATIONS = [f"{location}/IMG_{frame}" for location in ("train_station", "forest") for frame in range(20)]
LISTS = {"train.txt": "obj/a.jpg", "val.txt": "obj/b.jpg"}


def make_yolo_files(stems):
    return {f"{stem}.{suffix}": text for stem in stems for suffix, text in [("jpg", None), ("txt", "0 .5 .5 .2 .2")]}


def read_holdout(root, held_out):
    data = read_dataset(root, splits=["train", "val"], held_out=held_out)
    val = [record.path.relative_to(root).with_suffix("").as_posix() for record in data.split("val")]
    return len(data.split("train")), val, data.notes.get("validation")


@pytest.mark.parametrize(
    ("files", "train", "val"),
    [
        (make_yolo_files(FLIGHTS), 12, FLIGHTS[:8]),
        (make_yolo_files(LETTERS) | LISTS, 18, ["obj/c", "obj/g"]),
        (make_yolo_files(LOCATIONS), 18, ["train_station/IMG_12", "train_station/IMG_6"]),
    ],
)
def test_checkpoint_alone_and_its_successor_give_the_same_split(write_files, tmp_path, files, train, val):
    root = write_files(files)
    *actual, note = read_holdout(root, read_format_1_holdout(root, tmp_path))
    assert actual == [train, val] != list(read_holdout(root, None)[:2])
    assert read_holdout(root, json.loads(json.dumps(note)))[:2] == (train, val)
    assert read_holdout(root, anonymize_holdout(note))[:2] == (train, val)


def test_listed_images_stay_held_out_after_the_dataset_grows_and_moves(write_files, tmp_path):
    root = write_files(make_yolo_files(LETTERS) | LISTS)
    note = {"by": "scene", "seed": 0, "share": 0.1, "images": [str(root / f"obj/{letter}.jpg") for letter in "cg"]}
    (tmp_path / "data.json").write_text(json.dumps({str(root): {"validation": note}}))
    moved = shutil.move(write_files(make_yolo_files(f"obj/{letter}" for letter in "uvwxyz")), tmp_path / "moved")
    assert read_holdout(moved, read_format_1_holdout(root, tmp_path))[:2] == (24, ["obj/c", "obj/g"])


def test_another_dataset_is_read_by_the_current_rules(write_files, tmp_path):
    root = write_files(make_yolo_files(LETTERS) | LISTS)
    assert read_holdout(root, read_format_1_holdout(tmp_path / "elsewhere", tmp_path))[:2] == (1, ["obj/b"])
