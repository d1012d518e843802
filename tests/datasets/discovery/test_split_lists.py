import json

import pytest

from uav_detr.datasets.catalog import read_dataset, scan_dataset

from ..layouts import get_stems, make_flat_yolo, make_nested_yolo

UAV = ("UAV", 1, 2, 30, 40)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("{split}.txt", "{stem}"),
        ("uav_{split}.txt", "{stem}.jpg"),
        ("splits/{split}_list.txt", "C:\\my data\\JPEGImages\\{stem}.jpg Annotations/{stem}.xml"),
        ("ImageSets/Main/{split}.txt", "{stem}  1"),
    ],
)
def test_lists_are_applied_wherever_they_are(write_files, make_voc_xml, caplog, name, line):
    files = {f"JPEGImages/{stem}.jpg": None for stem in "abcde"} | {
        f"Annotations/{s}.xml": make_voc_xml(UAV) for s in "abcde"
    }
    for split, listed in {"train": "abc", "val": "c", "test": "d"}.items():
        files[name.format(split=split)] = "".join(line.format(stem=stem) + "\r\n" for stem in listed)
    assert get_stems(write_files(files)) == {"train": "ab", "val": "c", "test": "d"}
    assert "in no split's list, left out: 1" in caplog.text and "in val too, left out of train: 1" in caplog.text


def test_darknet_declares_the_validation_list_and_the_names_file(write_files, caplog):
    files = {"train.txt": "data/obj/a.jpg\ndata/obj/gone.jpg", "test.txt": "data/obj/b.jpg", "obj.names": "drone"}
    files |= {
        "obj.data": "train = data/train.txt\nvalid  = data/test.txt\nnames = data/obj.names",
        "coco.names": "person",
    }
    root = write_files(files | make_flat_yolo("obj/a", "obj/b"))
    assert get_stems(root) == {"train": "a", "val": "b"} and scan_dataset(root).classes == ("drone",)
    assert "listed image that is not there: 1" in caplog.text


def test_lists_divide_one_coco_file(write_files):
    images = [{"id": number, "file_name": f"{stem}.jpg"} for number, stem in enumerate("abc")]
    files = {"all.json": json.dumps({"images": images, "annotations": [], "categories": []}), "test.txt": "c.jpg"}
    assert get_stems(write_files(files | {f"{stem}.jpg": None for stem in "abc"})) == {"train": "ab", "test": "c"}


def test_an_image_may_be_named_like_a_list(write_files):
    data = scan_dataset(write_files(make_nested_yolo("a", "test", "train", "classes")))
    assert [len(record.boxes) for record in data.split("train")] == [1] * 4 and data.classes == ("0",)


@pytest.mark.parametrize(
    "files",
    [
        {"data.yaml": "train: images/train\nval: images/val\nnames: [uav]", "images/val/.keep": ""},
        {"data.yaml": "train: Drones-1/images/train\nval: ../valid/images\nnames: [uav]"},
        {"data.yaml": "train: images/train\nval: val.txt\nnames: [uav]", "val.txt": "\n"},
        {"val.txt": ""},
    ],
)
def test_an_empty_or_absent_val_is_held_out(write_files, files):
    root = write_files(make_nested_yolo("train/a", "train/b", "train/c") | files)
    assert [len(read_dataset(root, splits=[split]).split(split)) for split in ("train", "val")] == [2, 1]
