import json
import shutil

import pytest

from uav_detr.errors import UserError
from uav_detr.utils.concurrency import map_in_threads
from uav_detr.utils.manifest import MANIFEST_FILE, OutputManifest


@pytest.fixture
def manifest(tmp_path):
    return OutputManifest(tmp_path / "out", "predict")


def test_only_recorded_or_empty_files_are_replaced(manifest):
    out = manifest.directory
    manifest.check(out / "drawn/a.jpg")
    assert not out.exists()
    manifest.write(out / "drawn/a.jpg", b"first")
    (out / "empty").touch()
    shutil.copy(out / "drawn/a.jpg", out / "identical.jpg")
    reopened = OutputManifest(out, "predict", option="--show-dir")
    reopened.write(out / "drawn/a.jpg", "second")
    reopened.write(out / "empty", "filled")
    for action in (reopened.check, reopened.claim, lambda path: reopened.write(path, "lost")):
        with pytest.raises(UserError, match=r"identical\.jpg was not written by this command.*another --show-dir"):
            action(out / "identical.jpg")
    reopened.remove([out / "identical.jpg", out / "empty"])
    assert (out / "identical.jpg").read_text() == "first" and not (out / "empty").exists()
    assert manifest.is_owned(out / "drawn/a.jpg"), "an earlier instance sees later writes"


@pytest.mark.parametrize("content", [b"edited", b"output and more"])
def test_edited_output_belongs_to_the_user(manifest, content):
    path = manifest.directory / "plot.png"
    manifest.write(path, b"output")
    path.write_bytes(content)
    with pytest.raises(UserError, match="in its present form"):
        manifest.check(path)
    manifest.adopt(path)
    manifest.remove(path)
    assert path.read_bytes() == content


def test_files_of_another_command_are_kept(manifest):
    path = manifest.directory / "drawn/a.jpg"
    OutputManifest(manifest.directory, "watch").write(path, b"snapshot")
    with pytest.raises(UserError, match="but by `watch`"):
        manifest.check(path)
    manifest.adopt(path)
    manifest.remove(path)
    assert manifest.is_empty and OutputManifest(manifest.directory, "watch").is_owned(path)


def test_own_output_is_not_replaced_when_it_is_an_input(manifest):
    manifest.write(manifest.directory / "a.jpg", b"image")
    with pytest.raises(UserError, match="is an input"):
        manifest.check(manifest.directory / "a.jpg", inputs=manifest.directory / "a.jpg")


def test_killed_process_leaves_its_files_recorded(manifest):
    out = manifest.directory
    manifest.claim([out / "log.jsonl", out / "a.jpg"])
    (out / "log.jsonl").write_text("half a li")
    (out / ".a.jpg.partial").write_text("half an ima")
    with (out / MANIFEST_FILE).open("a") as file:
        file.write('{"owner": "predict", "fi')
    OutputManifest(out, "predict").write(out / "b.jpg", b"image")
    reopened = OutputManifest(out, "predict")
    assert [path.name for path in reopened.list_files()] == ["log.jsonl", "a.jpg", "b.jpg"]
    reopened.remove(reopened.list_files())
    assert [path.name for path in out.iterdir()] == [MANIFEST_FILE]


def test_failed_write_keeps_the_old_file_and_claims_no_new_one(manifest):
    manifest.write(manifest.directory / "old", b"old")
    for name in ("old", "new"):
        with pytest.raises(OSError, match="full"), manifest.open(manifest.directory / name):
            raise OSError("full")
    (manifest.directory / "new").write_text("user data")
    assert manifest.is_owned(manifest.directory / "old") and not manifest.is_owned(manifest.directory / "new")


def test_copied_directory_keeps_its_files_and_settings(manifest, tmp_path):
    name = "Zoë \udcff.jpg"
    manifest.write(manifest.directory / name, b"image")
    manifest.set_setting("max_disk_mb", 50_000)
    shutil.copytree(manifest.directory, tmp_path / "copy", copy_function=shutil.copyfile)
    copy = OutputManifest(tmp_path / "copy", "predict")
    assert copy.is_owned(tmp_path / "copy" / name) and copy.get_setting("max_disk_mb") == 50_000
    assert OutputManifest(tmp_path / "copy", "watch").get_setting("max_disk_mb") is None


def test_files_of_an_earlier_release_can_be_adopted(tmp_path):
    (tmp_path / "scores.json").write_text("{}")
    manifest = OutputManifest(tmp_path, "run")
    assert manifest.is_empty
    manifest.adopt([tmp_path / "scores.json", tmp_path / "missing"])
    assert manifest.list_files() == [tmp_path / "scores.json"] and manifest.is_owned(tmp_path / "scores.json")


def test_entries_outside_the_directory_are_ignored(manifest, tmp_path):
    manifest.directory.mkdir()
    lines = [json.dumps({"owner": "predict", "file": name}) for name in ("../notes", str(tmp_path / "notes"), 5)]
    (manifest.directory / MANIFEST_FILE).write_text("\n".join([*lines, "[]"]))
    assert OutputManifest(manifest.directory, "predict").list_files() == []


def test_compaction_bounds_the_size_and_keeps_every_entry(manifest):
    out = manifest.directory
    manifest.set_setting("limit", 1)
    OutputManifest(out, "watch").claim(out / "events.jsonl")

    def write_and_remove(index):
        manifest.write(out / f"drawn/{index}.jpg", b"image")
        if index >= 3:
            manifest.remove(out / f"drawn/{index}.jpg")

    list(map_in_threads(write_and_remove, range(100), thread_count=3))
    assert len((out / MANIFEST_FILE).read_text().splitlines()) < 130
    reopened = OutputManifest(out, "predict")
    assert sorted(path.name for path in reopened.list_files(out / "drawn")) == ["0.jpg", "1.jpg", "2.jpg"]
    assert reopened.get_setting("limit") == 1 and not OutputManifest(out, "watch").is_empty
