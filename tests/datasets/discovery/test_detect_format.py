"""Detecting the layouts in which datasets are published and exported."""

import json
import tarfile

import pytest

from uav_detr.datasets.catalog import load_all_images, read_dataset
from uav_detr.errors import UserError
from uav_detr.media.images import read_image

from ..layouts import YOLO_ROW

UAV = ("UAV", 1, 2, 30, 40)


def get_box_classes(data, split):
    return [data.classes[label] for record in data.split(split) for label in record.labels]


def list_stems_by_split(data):
    return {split: [record.path.stem for record in records] for split, records in data.splits.items()}


def format_coco(*files, categories=({"id": 1, "name": "uav"},), used=1):
    images = [{"id": index, "file_name": name} for index, name in enumerate(files)]
    boxes = [{"image_id": image["id"], "category_id": used, "bbox": [1, 2, 3, 4]} for image in images]
    return json.dumps({"categories": categories, "images": images, "annotations": boxes})


def count_images_and_boxes(data):
    return {name: (len(records), sum(len(r.boxes) for r in records)) for name, records in data.splits.items()}


def test_dut_with_two_spellings_and_archive_metadata(write_files, make_voc_xml):
    files = {f"{split}/img/{name}.jpg": None for split, name in [("train", 1), ("train", "e\u0301"), ("val", 1)]}
    files |= {"train/xml/1.xml": make_voc_xml(UAV, UAV), "train/xml/\u00e9.xml": make_voc_xml(("bird", 1, 1, 5, 5))}
    files |= {
        "val/xml/1.xml": make_voc_xml(("uav", 1, 1, 5, 5)),
        "val/xml/._1.xml": b"\0",
        "__MACOSX/val/xml/1.xml": b"\0",
    }
    data = read_dataset(write_files(files), splits=["val"])
    assert (data.classes, list(data.splits), get_box_classes(data, "val")) == (("bird", "UAV"), ["val"], ["UAV"])
    with pytest.raises(UserError, match="no split 'test'; it has train, val, all"):
        data.split("test")


def test_det_fly_gets_a_recorded_validation_split_of_whole_sequences(write_files, make_voc_xml):
    stems = [f"{sequence:03d}/{frame}" for sequence in range(10) for frame in range(2)]
    root = write_files(
        {f"JPEGImages/{s}.jpg": None for s in stems} | {f"Annotations/{s}.xml": make_voc_xml(UAV) for s in stems}
    )
    before = sorted(root.rglob("*"))
    data = read_dataset(root)
    held_out = [str(record.path) for record in data.split("val")]
    assert len(held_out) == 2 and len({record.scene for record in data.split("val")}) == 1
    assert json.loads(json.dumps(data.notes))["validation"]["images"] == held_out
    assert [str(record.path) for record in read_dataset(root, splits=["val"], images=False).split("val")] == held_out
    assert len(read_dataset(root, splits=["train"]).split("train")) == 18
    assert len({record.image_id for record in read_dataset(root, splits=["all"]).split("all")}) == 20
    assert sorted(root.rglob("*")) == before


def test_voc_image_sets(write_files, make_voc_xml, caplog):
    files = {f"VOC2007/JPEGImages/{name}.jpg": None for name in "abcd"}
    files |= {f"VOC2007/Annotations/{name}.xml": make_voc_xml(UAV) for name in "abcd"}
    lists = {"trainval": "a\nb\n", "val": "b", "test": "c\r\n", "uav_train": "d -1"}
    root = write_files(files | {f"VOC2007/ImageSets/Main/{name}.txt": text for name, text in lists.items()})
    assert list_stems_by_split(read_dataset(root)) == {"train": ["a"], "val": ["b"], "test": ["c"]}
    assert "in no split's list, left out: 1" in caplog.text
    with pytest.raises(UserError, match=r"val\.txt:2: there is no image or label named 'z'"):
        read_dataset(write_files({"VOC2007/ImageSets/Main/val.txt": "b\nz"}))


def test_labels_beside_their_images(write_files, make_voc_xml):
    root = write_files(
        {"train/a.jpg": None, "train/a.xml": make_voc_xml(UAV), "valid/b.jpg": None, "valid/b.xml": make_voc_xml()}
    )
    assert list_stems_by_split(read_dataset(root)) == {"train": ["a"], "val": ["b"]}


def test_a_directory_for_each_flight(write_files, make_voc_xml):
    flights = [f"flight {letter}" for letter in "abc"]
    files = {f"{flight}/images/{frame}.jpg": None for flight in flights for frame in (1, 2)}
    files |= {f"{flight}/labels/{frame}.xml": make_voc_xml(UAV) for flight in flights for frame in (1, 2)}
    data = read_dataset(write_files(files))
    assert sorted({record.scene for record in data.get_records()}) == flights
    assert len(data.split("val")) == 2 and len({record.image_id for record in data.get_records()}) == 6


@pytest.mark.parametrize(
    ("files", "empty", "message"),
    [
        ({"train.json": format_coco("a.jpg")}, "val.json", r"val\.json is empty"),
        ({"labels/a.txt": YOLO_ROW}, "data.yaml", r"data\.yaml: `names` must"),
        ({"labels/a.txt": YOLO_ROW}, "classes.txt", r"classes\.txt: the file is empty"),
    ],
)
def test_what_a_failed_export_leaves_empty_is_rejected(write_files, files, empty, message):
    with pytest.raises(UserError, match=message):
        read_dataset(write_files({"images/a.jpg": None, empty: "", **files}))


def test_dota_in_parts_with_an_unlabeled_test_split(write_files):
    files = {"val/images/part1/P1.png": None, "val/labelTxt/P1.txt": "0 0 9 0 9 9 0 9 ship 0"}
    data = read_dataset(write_files(files | {"test/images/part1/P2.png": None}))
    assert list_stems_by_split(data) == {"val": ["P1"], "test": ["P2"]} and get_box_classes(data, "val") == ["ship"]


def test_two_readings_ask_for_the_format(write_files):
    root = write_files(
        {"val/images/a.jpg": None, "val/annotations/a.txt": "1,1,5,5,1,4,0,0", "val/labels/a.txt": YOLO_ROW}
    )
    with pytest.raises(UserError, match=r"as visdrone \(.*annotations\) or as yolo \(.*labels\); choose with --format"):
        read_dataset(root)
    assert get_box_classes(read_dataset(root, "visdrone"), "val") == ["car"]
    assert get_box_classes(read_dataset(root, "yolo"), "val") == ["0"]
    with pytest.raises(UserError, match="found no voc labels"):
        read_dataset(root, "voc")


def test_roboflow_coco_with_other_ids_in_each_file(write_files):
    parent, uav = {"id": 0, "name": "things", "supercategory": "none"}, {"name": "uav", "supercategory": "things"}
    train = format_coco("a.jpg", categories=[parent, uav | {"id": 1}, {"id": 2, "name": "bird"}])
    valid = format_coco("a.jpg", categories=[parent, uav | {"id": 2}, {"id": 1, "name": "Bird"}])
    files = {"train/_annotations.coco.json": train, "valid/_annotations.coco.json": valid}
    data = read_dataset(write_files(files | {"train/a.jpg": None, "valid/a.jpg": None}))
    assert (data.classes, data.category_ids, get_box_classes(data, "val")) == (("uav", "bird"), (2, 1), ["bird"])
    assert data.split("val")[0].path.parent.name == "valid"


def test_coco_directorys_and_an_image_that_only_another_split_has(write_files):
    files = {"annotations/instances_train2017.json": format_coco("a.jpg", "b.jpg"), "train2017/a.jpg": None}
    files |= {"annotations/instances_val2017.json": format_coco("C:\\shots\\a.jpg"), "val2017/a.jpg": None}
    root = write_files(files | {"train2017/b.jpg": None, "results.json": "[]"})
    for path in (root, root / "annotations/instances_val2017.json"):
        assert read_dataset(path).split("val")[0].path == root / "val2017/a.jpg"
    with pytest.raises(UserError, match="there is no image 'b'"):
        read_dataset(write_files({"annotations/instances_val2017.json": format_coco("a.jpg", "b.jpg")}))


def test_cvat_export_and_its_labels_alone(write_files):
    root = write_files({"annotations/instances_default.json": format_coco("a.jpg", "b.jpg")})
    assert list_stems_by_split(read_dataset(root, splits=["val"], images=False)) == {"val": ["a", "b"]}
    write_files({"images/default/a.jpg": None, "images/default/b.jpg": None})
    assert [len(records) for records in read_dataset(root).splits.values()] == [1, 1]


@pytest.mark.parametrize(
    ("layout", "description"),
    [
        ("{kind}/{split}", "path: ../datasets/gone\ntrain: images/train\nval: [images/valid]\ntest:"),
        ("{split}/{kind}", "train: ../train/images\nval: ../valid/images\ntest: ../test/images"),
        ("{split}/{kind}", "train: /content/set/train/images/\nval: D:\\set\\valid\\images"),
        ("{split}/{kind}", "train: train\nval: valid"),
        ("{kind}/{split}", "train: train.txt\nval: val.txt"),
        ("{kind}/{split}", ""),
        ("{split}", "train: train\nval: valid"),
    ],
)
def test_yolo_descriptions(write_files, layout, description):
    files = {"data.yaml": f"{description}\nnames:\n  1: bird\n  0: uav\n"}
    files |= {"train.txt": "./images/train/a.jpg\n/old/images/train/b.jpg", "val.txt": "images/valid/a.jpg"}
    for split, stem in [("train", "a"), ("train", "b"), ("valid", "a")]:
        files[f"{layout.format(kind='images', split=split)}/{stem}.jpg"] = None
        files[f"{layout.format(kind='labels', split=split)}/a.txt"] = YOLO_ROW
    root = write_files(files)
    for data in (read_dataset(root), read_dataset(root / "data.yaml")):
        assert (
            list_stems_by_split(data) == {"train": ["a", "b"], "val": ["a"]}
            and "valid" in data.split("val")[0].path.parts
        )
        assert (data.classes, get_box_classes(data, "train")) == (("uav", "bird"), ["uav"])


def test_each_yolo_directory_has_its_own_class_order(write_files):
    files = {
        f"{split}/a.{suffix}": row for split in ("train", "val") for suffix, row in [("jpg", None), ("txt", YOLO_ROW)]
    }
    data = read_dataset(write_files(files | {"train/classes.txt": "uav\nbird", "val/classes.txt": "bird\nuav"}))
    assert (get_box_classes(data, "train"), get_box_classes(data, "val")) == (["uav"], ["bird"])


def test_two_images_for_one_label_and_a_damaged_image(write_files, make_voc_xml):
    root = write_files({"val/img/a.png": None, "val/xml/a.xml": make_voc_xml(UAV)})
    image = root / "val/img/a.png"
    image.write_bytes(image.read_bytes()[:200])
    with pytest.raises(UserError, match=r"a\.png: the image is truncated"):
        load_all_images(read_image, [record.path for record in read_dataset(root).get_records()], "Checking images")
    with pytest.raises(UserError, match="the same name"):
        read_dataset(write_files({"val/img/a.jpg": None}))


def test_real_counts(real_data):
    assert count_images_and_boxes(read_dataset(real_data / "dut-anti-uav")) == {
        "train": (1481, 1493),
        "val": (255, 261),
    }
    assert count_images_and_boxes(read_dataset(real_data / "visdrone")) == {"train": (490, 28_495), "val": (86, 8113)}
    assert len(read_dataset(real_data / "originals/dut-anti-uav").split("val")) == 60
    assert len(read_dataset(real_data / "originals/visdrone").split("val")) == 24
    dota = read_dataset(real_data / "originals/dota")
    assert (
        count_images_and_boxes(dota) == {"val": (5, 892)}
        and sum(record.difficult.sum() for record in dota.get_records()) == 74
    )


def test_all_of_visdrones_labels_without_images(real_data, tmp_path):
    with tarfile.open(real_data / "originals/visdrone-labels.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    assert count_images_and_boxes(read_dataset(tmp_path, images=False)) == {
        "train": (6471, 343_204),
        "test-dev": (1610, 75_102),
    }
