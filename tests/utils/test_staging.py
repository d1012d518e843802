import shutil

import pytest

from uav_detr.errors import UserError
from uav_detr.utils.manifest import MANIFEST_FILE, OutputManifest
from uav_detr.utils.staging import stage_directory


def list_names(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*"))


def test_content_appears_at_the_end_and_is_recorded(tmp_path):
    out = tmp_path / "out"
    with stage_directory(out) as staged:
        (staged / "images").mkdir()
        (staged / "images/a.jpg").write_text("image")
        assert staged.name == "out" and not (out / "images").exists()
    assert list_names(out) == [MANIFEST_FILE, "images", "images/a.jpg"]
    assert OutputManifest(out, "data").is_owned(out / "images/a.jpg")
    with pytest.raises(UserError, match="new or empty directory, but it contains images"), stage_directory(out):
        pass


def test_failure_deletes_only_the_staged_files(tmp_path):
    with pytest.raises(KeyboardInterrupt), stage_directory(tmp_path) as staged:
        (staged / "a.jpg").write_text("image")
        (tmp_path / "old").mkdir()
        (tmp_path / "old/annotations.xml").write_text("user data")
        raise KeyboardInterrupt
    assert list_names(tmp_path) == ["old", "old/annotations.xml"]


def test_file_created_meanwhile_is_not_replaced(tmp_path):
    with pytest.raises(UserError, match="created while the command ran"), stage_directory(tmp_path) as staged:
        (staged / "labels.json").write_text("output")
        (tmp_path / "labels.json").write_text("user data")
    assert (tmp_path / "labels.json").read_text() == "user data"


def test_killed_process_does_not_block_the_directory_but_a_running_one_does(tmp_path):
    with stage_directory(tmp_path / "out") as staged:
        (staged / "stale.jpg").write_text("image")
        shutil.copytree(tmp_path / "out", tmp_path / "killed/out")
        with pytest.raises(UserError, match="in use"), stage_directory(tmp_path / "out"):
            pass
    assert (tmp_path / "out/stale.jpg").exists()
    with stage_directory(tmp_path / "killed/out") as staged:
        (staged / "new.jpg").write_text("image")
    assert list_names(tmp_path / "killed/out") == [MANIFEST_FILE, "new.jpg"]


def test_unrecorded_staging_directory_is_kept(tmp_path):
    (tmp_path / ".staging").mkdir()
    with pytest.raises(UserError, match=r"contains \.staging"), stage_directory(tmp_path):
        pass
