from pathlib import Path

import pytest

from uav_detr.errors import UserError
from uav_detr.utils.output_guard import check_output_directory, check_output_files


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A dataset beside the project directory, which is the current directory."""
    for name in ("set/images/train/a.jpg", "set/labels/train/a.txt", "set/data.yaml", "project/notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("user data")
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path


def test_input_is_protected_under_any_name(tmp_path):
    model = tmp_path / "model"
    model.write_text("weights")
    (tmp_path / "soft").symlink_to(model)
    (tmp_path / "hard").hardlink_to(model)
    for name in ("model", "soft", "hard"):
        with pytest.raises(UserError, match="is an input"):
            check_output_files(tmp_path / name, inputs=model)


def test_wrong_file_types_are_rejected(root):
    with pytest.raises(UserError, match="not a regular file"):
        check_output_files(root / "project")
    with pytest.raises(UserError, match=r"notes\.txt is not a directory"):
        check_output_files("notes.txt/deeper/out.json")
    Path("link").symlink_to("missing")
    with pytest.raises(UserError, match="link is a broken symbolic link to missing"):
        check_output_directory("link/out")


@pytest.mark.parametrize("data", ["set", "set/data.yaml"])
def test_directories_inside_the_dataset_are_rejected(root, data):
    (root / "project/link").symlink_to(root / "set")
    for directory in (root / "set", root / "set/new/deeper", "link/new", "../set/new"):
        with pytest.raises(UserError, match="inside the dataset"):
            check_output_directory(directory, data=[root / "other", root / data])
    check_output_directory(root / "set-2", data=root / data)


def test_datasets_that_the_command_does_not_read_are_protected(root):
    for directory in ("images", "images/train/new", "labels/train"):
        with pytest.raises(UserError, match="inside the dataset"):
            check_output_files(root / "set" / directory / "new.jpg")
    (root / "project/images").mkdir()
    check_output_directory("images")


def test_annotation_file_protects_only_the_directory_of_its_images(root):
    (root / "lists").mkdir()
    (root / "photos").mkdir()
    for directory in ("project", "lists"):
        (root / directory / "data.yaml").write_text("path: ../photos")
        dataset = {"data": root / directory / "data.yaml", "images": [root / "photos/a.jpg"]}
        check_output_directory(root / directory / "runs", **dataset)
        with pytest.raises(UserError, match="inside the dataset"):
            check_output_directory(root / "photos/drawn", **dataset)


def test_work_dirs_is_allowed_inside_a_dataset(root, monkeypatch):
    monkeypatch.chdir(root / "set")
    check_output_directory("work_dirs/run", data=".")
    with pytest.raises(UserError, match="inside the dataset"):
        check_output_directory("runs", data=".")
    with pytest.raises(UserError, match="inside the dataset"):
        check_output_directory("work_dirs/demo/out", data="work_dirs/demo")


def test_dataset_is_recognized_by_layout_unless_it_is_the_current_directory(root, monkeypatch):
    for name in ("train/img", "train/xml", "val/img", "val/xml"):
        (root / "by-split" / name).mkdir(parents=True)
    for name in ("set", "by-split"):
        with pytest.raises(UserError, match="inside the dataset"):
            check_output_files(root / name / "out/a.jpg")
        monkeypatch.chdir(root / name)
        check_output_files("out/a.jpg")
