import numpy as np
import pytest

from uav_detr.datasets.catalog import read_dataset
from uav_detr.errors import UserError

from ..layouts import get_stems, make_nested_yolo

CORNERS = "0 0.2 0.2 0.4 0.2 0.4 0.6 0.2 0.6"


def read_with_image(write_files, files):
    return read_dataset(write_files({"val/images/a.jpg": None, **files}))


BOX = "0 0.3 0.4 0.2 0.4"


@pytest.mark.parametrize(
    "row",
    [f"{BOX} 0.87", f"{BOX} 7", f"{BOX} 0.87 12", f"{BOX} 0.3 0.3 2 0 0 0", f"{CORNERS} 0.9", f"{CORNERS} 0.9 3"],
)
def test_columns_after_a_yolo_box_are_skipped_and_counted(write_files, caplog, row):
    data = read_with_image(write_files, {"val/labels/a.txt": row})
    np.testing.assert_allclose(data.split("val")[0].boxes, [[20, 10, 40, 30]])
    assert "row with more columns" in caplog.text


@pytest.mark.parametrize(
    ("row", "box"),
    [("0 0.2 0.2 0.4 0.2 0.3 0.6", [20, 10, 40, 30]), ("0 .2 .8 .3 .7 .4 .8 .4 .9 .3 1", [20, 35, 40, 50])],
)
def test_polygons_are_still_polygons(write_files, row, box):
    np.testing.assert_allclose(read_with_image(write_files, {"val/labels/a.txt": row}).split("val")[0].boxes, [box])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (f"{BOX} 0.87 1", "a confidence and a track id"),
        ("0 .2 .2 .3 .2 .3 .3 .2 .3 0.87 1", "a confidence and a track id"),
        (f"{BOX} -0.5", "column 6 must be .* got -0.5"),
        ("0 0.9 0.5 0.5 0.2 0.2", "6 columns"),
        (f"{BOX} {BOX}", "without line ends"),
        (f"{BOX} {BOX} {BOX}", "without line ends"),
        ("0 .5 .5 .2 .20 .7 .7 .1 .1", "without line ends"),
    ],
)
def test_a_yolo_row_that_is_ambiguous_is_rejected_by_line(write_files, row, message):
    with pytest.raises(UserError, match=rf"a\.txt:2: .*{message}"):
        read_with_image(write_files, {"val/labels/a.txt": f"{BOX}\n{row}"})


@pytest.mark.parametrize(
    ("files", "classes"),
    [
        ({"val/_darknet.labels": "uav\nbird"}, ("uav", "bird")),
        ({"labels.txt": "uav\nbird"}, ("uav", "bird")),
        ({"class_names.txt": "0: uav\n1: bird"}, ("uav", "bird")),
        ({"classes.txt": "uav", "notes.json": '{"categories": [{"id": 0, "name": "uav"}]}'}, ("uav",)),
        ({"data.yaml": "val: val/images\nnc: 2"}, ("0", "1")),
        ({"data.yaml": "val: val/images\nnc: 1", "classes.txt": "uav"}, ("uav",)),
        ({"data.yaml": "val: val/images\nnames: [uav]", "val/labels/classes.txt": "drone"}, ("uav",)),
    ],
)
def test_where_yolo_class_names_are(write_files, files, classes):
    assert read_with_image(write_files, {"val/labels/a.txt": BOX, **files}).classes == classes


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"data.yaml": "val: val/images\nnames: [uav, bird]", "val/labels/classes.txt": "bird\nuav"}, "disagree on"),
        ({"obj.names": "uav", "coco.names": "person"}, "name different classes"),
    ],
)
def test_class_lists_that_disagree_are_rejected(write_files, files, message):
    with pytest.raises(UserError, match=message):
        read_with_image(write_files, {"val/labels/a.txt": BOX, **files})


@pytest.mark.parametrize("description", ["path: ../v1\ntrain: images/train", "train: {root}/v1/images/train"])
def test_a_copied_yaml_means_the_copy(write_files, caplog, description):
    root = write_files(make_nested_yolo("train/a", prefix="v1/") | make_nested_yolo("train/b", prefix="v2/"))
    text = f"{description.format(root=root)}\nnames: [uav]"
    write_files({"v2/data.yaml": text, "configs/data.yaml": text})
    assert get_stems(root / "v2") == {"train": "b"} and "the same directories are next to it" in caplog.text
    assert get_stems(root / "configs/data.yaml") == {"train": "a"}


@pytest.mark.parametrize(
    "keypoints",
    [".65 .55 .75 .65", ".7 .6", ".65 .55 0 0 .75 .6", ".65 .55 1 .75 .65 1", "0 0 0 0 0 0", ".65 .55 .91 .75 .65 .43",
     ".65 .55 .75 .65 0.87"],
)  # fmt: skip
def test_keypoints_are_detected_without_kpt_shape(write_files, caplog, keypoints):
    dataset = read_with_image(write_files, {"val/labels/a.txt": f"0 .7 .6 .2 .2 {keypoints}"})
    np.testing.assert_allclose(dataset.split("val")[0].boxes, [[60, 25, 80, 35]])
    assert "taken for keypoints" in caplog.text


def test_a_row_that_fits_keypoints_and_a_polygon_is_rejected(write_files):
    with pytest.raises(UserError, match=r"a\.txt:1: 9 columns may be .* add `kpt_shape`"):
        read_with_image(write_files, {"val/labels/a.txt": "0 .5 .5 .4 .4 .45 .5 .55 .5"})


@pytest.mark.parametrize("shape", ["keypoints", "oriented box", "polygon"])
@pytest.mark.parametrize("seed", range(4))
def test_random_rows_give_their_own_boxes(write_files, shape, seed):
    random = np.random.default_rng(seed)
    rows = []
    expected = []
    for _ in range(5):
        center = random.uniform(0.2, 0.6, 2)
        size = random.uniform(0.02, 0.15, 2)
        if shape == "keypoints":
            rows.append([*center, *size, *(center + size * random.uniform(-0.5, 0.5, (2, 2))).ravel()])
            expected.append([*(center - size / 2), *(center + size / 2)])
            continue
        angles = np.arange(4) * np.pi / 2 + random.uniform(0, 1.5, 1 if shape == "oriented box" else 4)
        points = center + size * np.column_stack([np.cos(angles), np.sin(angles)])
        rows.append(points.ravel())
        expected.append([*points.min(0), *points.max(0)])
    text = "".join(f"0 {' '.join(f'{value:.6f}' for value in row)}\n" for row in rows)
    boxes = read_with_image(write_files, {"val/labels/a.txt": text}).split("val")[0].boxes
    np.testing.assert_allclose(boxes / [100, 50, 100, 50], expected, atol=1e-5)
