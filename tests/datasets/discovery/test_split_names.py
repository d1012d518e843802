import pytest

from uav_detr.datasets.catalog import scan_dataset
from uav_detr.datasets.discovery.split_names import infer_scene

from ..layouts import get_stems, make_flat_yolo


@pytest.mark.parametrize(
    ("first", "second", "split"),
    [
        ("TrainSet", "ValSet", "val"),
        ("trainset", "testset", "test"),
        ("Training Data", "Validation Data", "val"),
        ("train2017", "val2017", "val"),
        ("obj_Train_data", "obj_Validation_data", "val"),
        ("train", "eval", "val"),
        ("drone_train", "drone_test", "test"),
        ("train_v2", "val_fixed", "val"),
        ("VisDrone2019-DET-train", "VisDrone2019-DET-test-dev", "test-dev"),
    ],
)
def test_spellings_of_splits(write_files, first, second, split):
    assert get_stems(write_files(make_flat_yolo(f"{first}/a", f"{second}/b"))) == {"train": "a", split: "b"}


@pytest.mark.parametrize(
    "scenes",
    [
        ("train_station", "test_range", "forest"),
        ("night_test", "pilot_training", "field"),
        ("test1", "test2", "test3"),
        ("val_gardena", "festival", "contest"),
        ("flight_test", "day", "dev"),
    ],
)
def test_locations_and_flights_are_scenes_and_no_splits(write_files, scenes):
    data = scan_dataset(write_files(make_flat_yolo(*(f"{scene}/1" for scene in scenes))))
    assert {record.scene for record in data.split("train")} == set(scenes)


def test_the_named_directory_is_a_split_only_beside_another(write_files):
    root = write_files(make_flat_yolo("drone_test/a"))
    assert get_stems(root / "drone_test") == {"train": "a"}
    assert get_stems(write_files(make_flat_yolo("drone_train/b")) / "drone_test") == {"test": "a"}


def test_a_scene_inside_a_split_is_of_that_split(write_files):
    root = write_files(make_flat_yolo("set/train/field/a", "set/val/coast/b", "test/mine/c"))
    assert get_stems(root / "set/val/coast") == {"val": "b"} and get_stems(root / "test/mine") == {"train": "c"}


@pytest.mark.parametrize(
    "stem", ["clip_07", "3fa85f64-clip_07", "clip_07_jpg.rf.9c41", "clip_07 - Copy (2)", "clip_07_aug3"]
)
def test_what_tools_add_to_a_name_hides_no_scene(stem):
    assert infer_scene(["train", "north"], stem) == "north/clip"
