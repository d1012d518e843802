import json
import shutil
import threading
import tracemalloc
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest

from uav_detr.api import data_label
from uav_detr.api.data_label import FORMATS, label
from uav_detr.cli import main
from uav_detr.datasets.catalog import scan_dataset
from uav_detr.errors import UserError
from uav_detr.inference import detector
from uav_detr.inference.frame_selection import MAX_CANDIDATE_RATIO
from uav_detr.media.frame import Frame

BOX = [8, 16, 24, 32]


@pytest.fixture
def snapshots(tmp_path, draw_patches):
    """Images with a high, a marginal, a low and no score. One name has characters that uploads reject."""
    directory = tmp_path / "snapshots"
    directory.mkdir()
    for name, red in {"high & <é>": 255, "marginal": 140, "low": 100, "empty": 0}.items():
        image = draw_patches(64, 64, BOX, color=(0, 0, red))
        (directory / f"{name}.png").write_bytes(cv2.imencode(".png", image)[1].tobytes())
    return directory


@pytest.fixture
def clip(tmp_path, draw_patches, write_clip):
    """A video of 30 frames, in which frame N has its box at x = N."""
    write_clip(tmp_path / "in/north/a.mp4", [draw_patches(64, 64, [x, 16, x + 16, 32]) for x in range(30)])
    return tmp_path / "in/north/a.mp4"


def read_frame_indices(directory):
    return [frame["frame"] for frame in json.loads((directory / "model-labelled.json").read_text())["frames"]]


@pytest.mark.parametrize("to", FORMATS)
def test_output_reads_back_with_the_models_boxes(snapshots, blob_runtime, tmp_path, to):
    out = tmp_path / "to do"
    summary = label(snapshots, out, to, model=blob_runtime())
    assert (summary.kinds, summary.boxes) == ({"uncertain": 2, "confident": 1, "empty": 1}, 2)
    dataset = scan_dataset(out)
    dataset.findings.raise_or_warn()
    actual = {
        record.path.stem: (record.boxes.round(3).tolist(), [dataset.classes[index] for index in record.labels])
        for record in dataset.get_records()
    }
    drone = ([BOX], ["drone"])
    assert (dataset.format, actual) == (to, {"high_é": drone, "marginal": drone, "low": ([], []), "empty": ([], [])})
    provenance = json.loads((out / "model-labelled.json").read_text())
    assert (provenance["labels"], len(provenance["frames"])) == ("model-labelled", 4)
    assert any("model-label" in finding.kind for finding in dataset.findings)
    if to == "labelstudio":
        assert "?d=to%20do/images/" in (out / "tasks.json").read_text()
    assert not [path for path in out.glob(".*") if path.is_dir()], "the staging directory is left"


def test_false_positive_whose_box_is_deleted_becomes_a_background(snapshots, blob_runtime, tmp_path):
    out = tmp_path / "out"
    label(snapshots / "high & <é>.png", out, model=blob_runtime())
    annotations = ElementTree.parse(out / "annotations.xml")
    annotations.find("image").remove(annotations.find("image/box"))
    annotations.write(out / "annotations.xml")
    assert [len(record.boxes) for record in scan_dataset(out).get_records()] == [0]


def test_command_selects_video_frames_and_continues_after_a_bad_file(clip, tmp_path, blob_runtime, monkeypatch, capsys):
    monkeypatch.setattr(detector, "open_runtime", lambda *_, **__: blob_runtime())
    (tmp_path / "in/bad.mp4").write_bytes(b"no video")
    command = ["data", "label", str(tmp_path / "in"), "--out", str(tmp_path / "out"), "--count", "3", "--json"]
    assert main(command) == 1
    summary = json.loads(capsys.readouterr().out)
    assert (summary["looked_at"], summary["images"], len(summary["failures"])) == (10, 3, 1)
    records = scan_dataset(tmp_path / "out").get_records()
    frames = [int(record.image_id.removeprefix("a_")) for record in records]
    np.testing.assert_allclose([record.boxes[0, 0] for record in records], frames, atol=2)
    assert min(np.diff(frames)) >= 9
    assert main(command) == 1
    assert "new or empty directory" in capsys.readouterr().err
    assert len(list((tmp_path / "out/images").iterdir())) == 3


@pytest.mark.parametrize("has_digests", [True, False])
def test_later_round_skips_labeled_frames(clip, tmp_path, blob_runtime, has_digests):
    label(clip, tmp_path / "first", count=6, model=blob_runtime())
    if not has_digests:  # as version 0.1.0 wrote it
        path = tmp_path / "first/model-labelled.json"
        path.write_text(path.read_text().replace('"digest"', '"unknown"'))
    renamed = clip.rename(clip.with_name("renamed.mp4"))
    summary = label([renamed, tmp_path / "first/images"], tmp_path / "second", count=6, model=blob_runtime())
    assert (summary.already_labeled, summary.images) == (12, 4)
    indices = read_frame_indices(tmp_path / "first") + read_frame_indices(tmp_path / "second")
    assert sorted(indices) == list(range(0, 30, 3))
    with pytest.raises(UserError, match="all 10 frames are labeled already"):
        label(renamed, tmp_path / "third", model=blob_runtime())
    assert label(renamed, tmp_path / "third", model=blob_runtime(), include_labeled=True).images == 10


def test_images_of_an_excluded_dataset_are_skipped(snapshots, blob_runtime, tmp_path):
    (tmp_path / "dataset").mkdir()
    shutil.copy(snapshots / "low.png", tmp_path / "dataset/other name.png")
    summary = label(snapshots, tmp_path / "out", model=blob_runtime(), exclude=tmp_path / "dataset")
    assert (summary.already_labeled, summary.images) == (1, 3) and not (tmp_path / "out/images/low.jpg").exists()


def test_detector_and_numpy_arguments_are_accepted(snapshots, blob_runtime, tmp_path):
    model = detector.Detector(blob_runtime(), threshold=0.9)
    assert label(snapshots, tmp_path / "a/out", model=model).boxes == 1
    assert label(snapshots, tmp_path / "b/out", model=model, threshold=np.float32(0.5), count=np.int64(4)).boxes == 2
    assert model.threshold == 0.9


def test_image_names_are_unique(tmp_path, blob_runtime, draw_patches, write_clip):
    write_clip(tmp_path / "in/a.mp4", [draw_patches(64, 64, BOX)])
    for index, name in enumerate(["a_000000", "a b", "a_b", "A&B"]):
        cv2.imwrite(str(tmp_path / f"in/{name}.png"), draw_patches(64, 64) + index)
    assert label(tmp_path / "in", tmp_path / "out", model=blob_runtime()).images == 5
    assert len({path.name.lower() for path in (tmp_path / "out/images").iterdir()}) == 5


def test_failure_leaves_nothing_and_stop_keeps_the_best_frames(snapshots, blob_runtime, tmp_path):
    (tmp_path / "bad.mp4").write_bytes(b"no video")
    with pytest.raises(UserError, match=r"bad\.mp4: cannot"):
        label(tmp_path / "bad.mp4", tmp_path / "out", model=blob_runtime())
    with pytest.raises(UserError, match="inside the dataset"):
        label(snapshots, snapshots / "out", model=blob_runtime())
    stop = threading.Event()
    stop.set()
    assert label(snapshots, tmp_path / "out", model=blob_runtime(), stop=stop).images == 1


def test_failure_keeps_files_that_the_user_added_meanwhile(snapshots, blob_runtime, tmp_path, monkeypatch):
    def add_file_and_fail(*_):
        (tmp_path / "out/notes.txt").write_text("user data")
        raise UserError("cannot be opened")

    monkeypatch.setattr(data_label, "read_source_frames", add_file_and_fail)
    with pytest.raises(UserError, match="no frame could be read"):
        label(snapshots, tmp_path / "out", model=blob_runtime())
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["notes.txt"]


def test_memory_and_disk_use_do_not_grow_with_the_footage(tmp_path, blob_runtime, monkeypatch):
    def measure_peak_memory(frame_count):
        out = tmp_path / str(frame_count) / "out"

        def iter_frames(source, *_):
            for index in range(frame_count):
                assert len(list(out.rglob("*.jpg"))) <= MAX_CANDIDATE_RATIO * 4
                yield Frame(source, np.full((256, 256, 3), index % 250, np.uint8), index, index / 3)

        monkeypatch.setattr(data_label, "read_source_frames", iter_frames)
        tracemalloc.start()
        try:
            assert label(tmp_path / "a.mp4", out, model=blob_runtime(), count=4).looked_at == frame_count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    (tmp_path / "a.mp4").touch()
    assert measure_peak_memory(160) < 1.2 * measure_peak_memory(40)
