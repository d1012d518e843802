"""Concatenating datasets, renaming and matching classes, backgrounds, and the recorded validation split."""

import json
import shutil
from itertools import product

import pytest

from uav_detr.compat.migration import migrate_checkpoint
from uav_detr.datasets.annotations.class_names import parse_renames
from uav_detr.datasets.catalog import read_dataset
from uav_detr.datasets.splits.holdout import anonymize_holdout
from uav_detr.errors import UserError


@pytest.fixture
def write_voc(write_files, make_voc_xml):
    def make(name, images):
        """Write a VOC dataset. `images` maps each path, without its suffix, to the names of its objects."""
        files = {f"{name}/{stem}.jpg": None for stem in images}
        files |= {
            f"{name}/{stem}.xml": make_voc_xml(*((n, 1, 2, 30, 40) for n in names.split()))
            for stem, names in images.items()
        }
        return write_files(files) / name

    return make


@pytest.fixture
def backgrounds(write_files):
    files = {f"photos/{letter}.jpg": None for letter in "abcdefghij"}
    return write_files(files | {"photos/README.txt": "CC0"}) / "photos"


def get_class_names(data, split="val"):
    return {record.image_id: [data.classes[label] for label in record.labels] for record in data.split(split)}


def test_concatenated_datasets_match_classes_by_name_and_keep_splits_ids_and_scenes(write_voc):
    first = write_voc("x/set", {"train/clip_1": "UAV", "val/clip_2": "UAV"})
    second = write_voc("y/set", {"train/clip_1": "bird", "val/clip_2": "Drone bird", "test/clip_3": "drone"})
    data = read_dataset([first, str(second)], rename={"DRONE": "uav"})
    assert (data.classes, data.category_ids, data.paths) == (("uav", "bird"), (1, 2), (first, second))
    assert get_class_names(data) == {"x/set/clip_2": ["uav"], "y/set/clip_2": ["uav", "bird"]}
    assert [record.scene for record in data.split("train")] == ["x/set/clip", "y/set/clip"]
    assert get_class_names(data, "test") == {"y/set/clip_3": ["uav"]}
    with pytest.raises(UserError, match="give each image once"):
        read_dataset([first, first / "val"])


def test_classes_that_the_model_lacks_become_background(write_voc, caplog):
    root = write_voc("set", {"val/a": "DRONE BIRD", "val/b": "AIRPLANE"})
    data = read_dataset(root, classes=["UAV"], rename={"drone": "UAV"})
    assert get_class_names(data) == {"a": ["UAV"], "b": []} and "AIRPLANE (1), BIRD (1)" in caplog.text
    assert [(item.name, item.id, item.label) for item in data.source_classes] == [
        ("AIRPLANE", 1, None), ("BIRD", 2, None), ("DRONE", 3, 0),
    ]  # fmt: skip
    assert read_dataset(root, rename={"bird": "", "airplane": ""}).classes == ("DRONE",)


@pytest.mark.parametrize(
    ("names", "classes", "rename", "message"),
    [
        ("BIRD DRONE", ["UAV"], {}, r"a.xml:4: class 'DRONE' is not one of: UAV\n.*--rename DRONE=UAV"),
        ("car", ["UAV"], {}, "--format backgrounds"),
        ("BIRD DRONE", ["UAV"], {"drnoe": "UAV"}, "no class 'drnoe'; the data has BIRD, DRONE"),
        ("BIRD DRONE", ["UAV"], {"drone": "UVA"}, "class 'UVA' is not one of"),
        ("UAV uva", ["UAV"], {}, "--rename uva=UAV"),
        ("UAV drones", ["UAV"], {}, "--rename drones=UAV"),
        ("car person", ["car", "pedestrian"], {}, "--rename person=pedestrian"),
    ],
)
def test_class_that_may_be_the_models_is_an_error(write_voc, names, classes, rename, message):
    with pytest.raises(UserError, match=message):
        read_dataset(write_voc("set", {"val/a": names}), classes=classes, rename=rename)


def test_rename_options_are_parsed():
    assert parse_renames(["small drone = UAV", "bird="]) == {"small drone": "UAV", "bird": ""}
    for options in (["drone"], ["=UAV"], ["a=b", "A=c"]):
        with pytest.raises(UserError, match="--rename"):
            parse_renames(options)


def test_category_ids_depend_only_on_the_dataset(write_voc, write_files):
    root = write_voc("set", {"train/a": "bird", "val/b": "uav kite"})
    for classes, ids in [(None, (1, 2, 3)), (["uav", "kite", "bird"], (3, 2, 1)), (["uav"], (3,))]:
        assert read_dataset(root, classes=classes, splits=["val"]).category_ids == ids
    assert read_dataset(root, classes=["plane", "uav", "kite", "bird"]).category_ids == (4, 3, 2, 1)
    files = {
        "y/train/a.txt": "0 .5 .5 .2 .2",
        "y/val/b.txt": "1 .5 .5 .2 .2",
        "y/train/a.jpg": None,
        "y/val/b.jpg": None,
    }
    assert read_dataset(write_files(files) / "y", splits=["val"]).category_ids == (0, 1)


def test_all_backgrounds_are_scored_unless_trained_on(write_voc, backgrounds):
    alone = read_dataset(backgrounds, classes=["UAV"], splits=["val"])
    assert (alone.format, list(get_class_names(alone).values())) == ("backgrounds", [[]] * 10)
    paths = [write_voc("set", {"train/a": "UAV", "val/b": "UAV"}), backgrounds]
    training = read_dataset(paths, splits=["train", "val"])
    assert (len(training.split("train")), len(training.split("val"))) == (10, 2)
    scored = read_dataset(paths, classes=["UAV"], splits=["val"], held_out=training.notes["validation"])
    assert get_class_names(scored) == get_class_names(training)
    assert len(read_dataset(paths, splits=["val"]).split("val")) == 11


def test_annotations_are_ignored_only_on_request(write_voc, write_files, backgrounds):
    data = read_dataset(write_voc("set", {"train/a": "car", "val/a": "car"}), "backgrounds", ["UAV"], ["all"])
    assert get_class_names(data, "all") == {"train/a": [], "val/a": []}
    write_files({"photos/boxes.dat": "1 2 3 4"})
    with pytest.raises(UserError, match=r"boxes\.dat is not a label file"):
        read_dataset(backgrounds)


def test_holdout_is_restored_after_the_dataset_grows_and_moves(write_voc, tmp_path):
    root = write_voc("set", {f"{flight}/{frame}": "UAV" for flight in "abcdefghij" for frame in (1, 2)})
    first = read_dataset(root)
    held_out = json.loads(json.dumps(first.notes["validation"]))
    write_voc("set", {f"{flight}/{frame}": "UAV" for flight in "klmnopqrst" for frame in (1, 2)})
    moved = shutil.copytree(root, tmp_path / "moved")
    anonymous = anonymize_holdout(held_out)
    assert not {"path", "images"} & anonymous.keys() and tmp_path.name not in json.dumps(anonymous)
    for path, description in product((root, moved), (held_out, anonymous)):
        again = read_dataset(path, held_out=description)
        assert get_class_names(again) == get_class_names(first) and len(again.split("train")) == 38
    other = write_voc("other", {f"photo {letter}": "UAV" for letter in "abcdefghij"})
    assert get_class_names(read_dataset(other, held_out=held_out)) == get_class_names(read_dataset(other))
    shutil.rmtree(first.split("val")[0].path.parent)
    with pytest.raises(UserError, match="none of the images that were held out"):
        read_dataset(root, held_out=held_out)


def test_glob_pattern_selects_files_and_directories(write_voc):
    root = write_voc("set [1]", {"val/x/day_1": "UAV", "val/x/night_1": "UAV", "val/night/2": "UAV"})
    assert sorted(get_class_names(read_dataset(root / "**/night*"))) == ["2", "night_1"]
    with pytest.raises(UserError, match="nothing matches"):
        read_dataset(root / "dusk*")
    with pytest.raises(UserError, match="is not a label file"):
        read_dataset(root / "**/*.jpg")


def test_holdout_with_paths_of_different_depths_is_restored_whole(write_voc, tmp_path):
    root = write_voc("set", dict.fromkeys(["a/1", "b/c/1", "b/d/1", "e/1", "f/1"], "UAV"))
    stems = ["a/1", "b/c/1", "b/d/1", "deleted/deeper/1"]
    held_out = {"path": str(root), "by": "scene", "images": [str(root / f"{stem}.jpg") for stem in stems]}
    moved = shutil.copytree(root, tmp_path / "moved")
    for path in (root, moved):
        val = read_dataset(path, held_out=held_out).split("val")
        assert [record.path for record in val] == [path / f"{stem}.jpg" for stem in stems[:3]]


def read_contents(paths, split, **options):
    """Return the bytes of the images of `split`, which is read without the other splits."""
    return {record.path.read_bytes() for record in read_dataset(paths, splits=[split], **options).split(split)}


def test_drawn_validation_images_have_no_copy_in_another_training_split(write_voc):
    first = write_voc("first", {f"photo {letter}": "UAV" for letter in "abcdefghijklmnopqrst"})
    second = write_voc("second", {f"image {letter}": "UAV" for letter in "abcdefghijklmnopqrst"})
    expected_val = set()
    for source, destination in [(first, second), (second, first)]:
        leaked, kept = read_dataset(source).split("val")
        expected_val.add(kept.path.read_bytes())
        shutil.copy(leaked.path, read_dataset(destination).split("train")[0].path)
    held_out = {"sets": [read_dataset(path).notes["validation"] for path in (first, second)]}
    for description in (None, held_out, anonymize_holdout(held_out)):
        val = read_contents([first, second], "val", held_out=description)
        assert val == expected_val and val.isdisjoint(read_contents([first, second], "train", held_out=description))


@pytest.mark.parametrize("split", ["val", "test"])
def test_copy_of_an_official_evaluation_image_is_excluded_from_train(write_voc, split, caplog):
    benchmark = write_voc("benchmark", {"train/a": "UAV", "val/b": "UAV", "test/b": "UAV"})
    extra = write_voc("extra", {"train/c": "UAV", "train/d": "UAV", "val/e": "UAV"})
    shutil.copy(benchmark / split / "b.jpg", extra / "train/d.jpg")
    assert list(get_class_names(read_dataset([benchmark, extra], splits=["train"]), "train")) == [
        "benchmark/a",
        "extra/c",
    ]
    assert "Excluded 1 image(s) from train" in caplog.text
    assert (benchmark / split / "b.jpg").read_bytes() in read_contents([benchmark, extra], split)


def test_validation_split_is_never_emptied_by_copies(write_voc):
    first = write_voc("first", {f"photo {letter}": "UAV" for letter in "abcdefghij"})
    second = write_voc("second", {"train/a": "UAV", "train/b": "UAV"})
    (held_out,) = read_dataset(first).split("val")
    shutil.copy(held_out.path, second / "train/a.jpg")
    shutil.copy(read_dataset(first).split("train")[0].path, second / "train/b.jpg")
    val = read_contents([first, second], "val")
    assert val and val.isdisjoint(read_contents([first, second], "train"))


def test_anonymized_holdout_does_not_depend_on_parent_directories(tmp_path):
    def anonymize(home):
        (home / "set").mkdir(parents=True)
        images = [home / "set/images/a.jpg", home / ".cache/frames/key/clip_000001.png"]
        return anonymize_holdout({"path": str(home / "set"), "images": list(map(str, images))})

    assert anonymize(tmp_path / "alice") == anonymize(tmp_path / "home/bob")


@pytest.mark.parametrize("has_val", [True, False])
def test_run_of_version_0_1_0_resumes_with_its_copies(write_voc, tmp_path, has_val):
    stems = ["train/a", "val/b", "val/c"] if has_val else [f"photo {letter}" for letter in "abcdefghijklmnopqrst"]
    first = write_voc("first", dict.fromkeys(stems, "UAV"))
    second = write_voc("second", {"train/x": "UAV", "train/y": "UAV", "val/z": "UAV"})
    alone = read_dataset(first)
    shutil.copy(alone.split("val")[0].path, second / "train/x.jpg")
    expected = {name: len(records) + {"train": 2, "val": 1}[name] for name, records in alone.splits.items()}

    def migrate(format_version):
        held_out = None if has_val else {"sets": [alone.notes["validation"]]}
        section = {"type": "DroneDataset", "data_root": [str(first), str(second)], "held_out": held_out}
        config = {"default_hooks": {"recipe": {}}, "train_dataloader": {"dataset": section}}
        migrate_checkpoint({"format_version": format_version, "resolved_config": config, "hooks": {}}, tmp_path)
        return section["held_out"]

    def read(held_out):
        dataset = read_dataset([first, second], splits=["train", "val"], held_out=held_out)
        return {name: len(records) for name, records in dataset.splits.items()}, dataset.notes.get("validation")

    sizes, description = read(migrate(1))
    assert sizes == expected == read(description or migrate(1))[0], "also from the checkpoints that it then writes"
    assert sum(read(migrate(2))[0].values()) == sum(expected.values()) - 1
    if not has_val:
        assert (second / "train/x.jpg").read_bytes() not in read_contents([first, second], "val", held_out=description)
