"""Pairing label files with their images."""

import pytest

from uav_detr.datasets.catalog import read_dataset, scan_dataset
from uav_detr.errors import UserError

from ..layouts import get_stems, make_flat_yolo, make_nested_yolo

UAV = ("UAV", 1, 2, 30, 40)


def test_training_names_the_labeled_images_that_it_leaves_out(write_files, caplog):
    root = write_files(make_nested_yolo("train/a", "val/b", "extra/c", "extra/d"))
    read_dataset(root, splits=["train", "val"])
    assert "the 2 labeled image(s) of the split other are not used" in caplog.text
    read_dataset(
        write_files({"data.yaml": "train: images/train\nval: images/val\nnames: [uav]"}), splits=["train", "val"]
    )
    assert "in no split's list, left out: 2" in caplog.text


def test_a_directory_without_labels_is_no_background_unless_it_is_named_so(write_files, caplog):
    files = make_nested_yolo("day/a") | dict.fromkeys(
        ["images/day/b.jpg", "images/dusk/c.jpg", "images/no_drone/d.jpg"]
    )
    assert (
        get_stems(write_files(files)) == {"train": "abd"} and "in a folder without labels, left out: 1" in caplog.text
    )


@pytest.mark.parametrize(
    ("labels", "images", "expected"),
    [
        (["flights_XMLs/a", "flights_XMLs/b"], ["flights/a", "flights/b"], {"train": "ab"}),
        (["train/trainlabel/a", "val/vallabel/a"], ["train/trainimg/a", "val/valimg/a"], {"train": "a", "val": "a"}),
        (["Annotations/a", "Annotations/b"], ["train/a", "val/b"], {"train": "a", "val": "b"}),
        (["boxes/x/1", "boxes/y/1"], ["shots/x/1", "shots/y/1"], {"train": "11"}),
        (["xml/a", "old/a"], ["img/a", "masks/a"], {"train": "a"}),
    ],
)
def test_directorys_may_have_any_name(write_files, make_voc_xml, labels, images, expected):
    root = write_files({f"{stem}.xml": make_voc_xml(UAV) for stem in labels} | {f"{stem}.jpg": None for stem in images})
    assert get_stems(root) == expected
    assert [record.path for record in scan_dataset(root).get_records()] == [
        root / f"{s}.jpg" for s in images[: len(labels)] if "masks" not in s
    ]


def test_empty_label_files_beside_their_images_mark_backgrounds(write_files):
    assert get_stems(write_files(make_flat_yolo("drones/a") | {"sky/b.jpg": None, "sky/b.txt": ""})) == {"train": "ab"}


def test_two_directorys_that_may_hold_the_images_are_rejected(write_files, make_voc_xml):
    with pytest.raises(UserError, match=r"rgb/a\.jpg and .*thermal/a\.jpg have the same name"):
        read_dataset(write_files({"boxes/a.xml": make_voc_xml(UAV), "rgb/a.jpg": None, "thermal/a.jpg": None}))
