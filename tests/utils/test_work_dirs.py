from pathlib import Path

import pytest

from uav_detr.errors import UserError
from uav_detr.utils.work_dirs import create_work_dir, list_work_dirs


@pytest.fixture(autouse=True)
def current_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_directories_are_numbered_after_the_highest_index():
    assert [create_work_dir("a+b").name for _ in range(2)] == ["a+b", "a+b-2"]
    for name in ("a+b-10", "a+b-old", "aab-20"):
        Path("work_dirs", name).mkdir()
    assert [path.name for path in list_work_dirs("a+b")] == ["a+b", "a+b-2", "a+b-10", "a+b-11"]


def test_broken_link_in_work_dirs_is_skipped():
    Path("work_dirs").mkdir()
    Path("work_dirs/predict").symlink_to("missing")
    assert create_work_dir("predict").name == "predict-2"


@pytest.mark.parametrize("target", ["unmounted/disk", "work_dirs"])
def test_broken_work_dirs_link_is_an_error(target):
    Path("work_dirs").symlink_to(target)
    with pytest.raises(UserError, match=f"work_dirs is a broken symbolic link to {target}"):
        create_work_dir("predict")


def test_file_named_work_dirs_is_an_error():
    Path("work_dirs").touch()
    with pytest.raises(UserError, match="work_dirs is not a directory"):
        create_work_dir("predict")
