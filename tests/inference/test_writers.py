"""The predict command on files."""

import json
import subprocess
import sys
import weakref
from pathlib import Path

import av
import cv2
import pytest

from uav_detr import Detector
from uav_detr.api import predict as predict_api
from uav_detr.cli import main
from uav_detr.datasets.catalog import read_dataset
from uav_detr.media.sources import find_sources
from uav_detr.media.video import Video
from uav_detr.utils.manifest import OutputManifest

BOX = 8, 16, 24, 40


@pytest.fixture
def save(draw_patches, tmp_path):
    def save(name, box=BOX):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(tmp_path / name), draw_patches(64, 64, box))

    return save


def test_bad_files_are_reported_and_the_rest_is_kept(
    predict, read_detections, save, write_clip, draw_patches, tmp_path
):
    save("in/a.png")
    save("in/c.png")
    write_clip(tmp_path / "in/e.mp4", [draw_patches(64, 64, BOX)] * 5)
    for name in ("in/b.jpg", "in/d.mp4"):
        Path(name).write_text("not an image")
    status, summary, err = predict("in", "gone.png")
    assert status == 1 and len(summary["failures"]) == 3 and all(n in err for n in ("b.jpg", "d.mp4", "gone.png"))
    expected = [{"box": list(BOX), "score": 1, "label": 0, "name": "drone"}]
    assert read_detections()[0] == {"source": "in/a.png", "width": 64, "height": 64, "detections": expected}
    assert [(line["frame"], line["time"]) for line in read_detections()[2:]] == [
        (index, index / 10) for index in range(5)
    ]
    assert sorted(path.name for path in Path("work_dirs/predict/drawn").iterdir()) == ["a.jpg", "c.jpg", "e.mp4"]
    assert cv2.imread("work_dirs/predict/drawn/a.jpg")[30, 7, 1] > 150
    with av.open("work_dirs/predict/drawn/e.mp4") as video:
        assert len(list(video.decode())) == 5


def test_equal_names_in_two_directories_stay_apart(predict, save):
    save("x/a.png")
    save("y/a.png")
    assert predict("x", "y", "--out", "out")[0] == 0
    assert Path("out/drawn/x/a.jpg").exists() and Path("out/drawn/y/a.jpg").exists()
    assert [entry["image_id"] for entry in json.loads(Path("out/results.json").read_text())] == ["x/a", "y/a"]


def test_nothing_is_written_over_unasked(predict, read_detections, save):
    save("a.jpg")
    original = Path("a.jpg").read_bytes()
    assert [predict(".")[1][key] for key in ("out", "out", "frames")] == ["work_dirs/predict", "work_dirs/predict-2", 1]
    assert predict("a.jpg", "--out", ".")[0] == 0
    status, _, err = predict("a.jpg", "--out", ".", "--threshold", 1)
    assert status == 1 and "--overwrite" in err and read_detections(".")[0]["detections"]
    status, _, err = predict("drawn/a.jpg", "--out", ".", "--overwrite")
    assert status == 1 and "is an input" in err
    assert predict("a.jpg", "--out", ".", "--overwrite")[0] == 0 and len(read_detections(".")) == 1
    assert Path("a.jpg").read_bytes() == original


@pytest.mark.parametrize(("options", "ids"), [((), ("a", "drone")), (("--data", "set"), (41, 7))])
def test_the_coco_results_score(predict, save, capsys, options, ids):
    save("set/val/a.png")
    labels = {
        "images": [{"id": 41, "file_name": "a.png", "width": 64, "height": 64}],
        "categories": [{"id": 3, "name": "bird"}, {"id": 7, "name": "drone"}],
        "annotations": [{"id": 1, "image_id": 41, "category_id": 7, "bbox": [8, 16, 16, 24]}],
    }
    Path("set/annotations").mkdir()
    Path("set/annotations/instances_val.json").write_text(json.dumps(labels))
    assert read_dataset(Path("set")).classes == ("bird", "drone")
    assert predict("set/val", "--out", "out", "--no-draw", *options)[0] == 0 and not Path("out/drawn").exists()
    (entry,) = json.loads(Path("out/results.json").read_text())
    assert (entry["image_id"], entry["category_id"]) == ids
    assert main(["score", "out/results.json", "--data", "set", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["AP"] == pytest.approx(1)


def test_each_video_and_directory_is_tracked_by_itself(
    predict, read_detections, save, write_clip, draw_patches, tmp_path
):
    boxes = [(4 + 2 * step, 20, 12 + 2 * step, 28) for step in range(12)]
    for step, box in enumerate(boxes):
        save(f"in/frames/{step}.png", box)
    write_clip(tmp_path / "in/v.mp4", [draw_patches(64, 64, box) for box in boxes])
    assert "--fps" in predict("in", "--track", "--fov", 60, "--span", 1)[2]
    status, summary, _ = predict("in", "--track", "--fov", 60, "--span", 1, "--fps", 5, "--out", "out")
    assert status == 0 and summary["tracks"] == 2
    assert [line["time"] for line in read_detections("out")] == pytest.approx([step / 5 for step in range(12)] * 2)
    rows = [line["detections"][0] for line in read_detections("out")]
    assert {row["track"] for row in rows} == {1} and rows[-1]["range_m"] == pytest.approx(6.9, abs=0.5)


@pytest.mark.parametrize("track", [False, True])
def test_memory_is_flat_on_a_long_video(blob_runtime, write_clip, draw_patches, tmp_path, monkeypatch, track):
    alive = []
    alive_counts = []
    convert = Video.convert_frame

    def record_frame(*args):
        frame = convert(*args)
        alive.append(weakref.ref(frame.image))
        alive_counts.append(sum(image() is not None for image in alive))
        return frame

    monkeypatch.setattr(Video, "convert_frame", record_frame)
    sources = find_sources([write_clip(tmp_path / "a.mp4", [draw_patches(64, 64, BOX)] * 200)])
    summary = predict_api.predict(
        Detector(blob_runtime(), batch_size=4), sources, predict_api.PredictOptions(tmp_path / "out", track=track)
    )
    assert summary.frames == 200 and max(alive_counts) <= 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--span", 2, "--track"], "--span needs --track and --fov"),
        (["--sweep", 4, "--tile"], "--sweep needs"),
        (["--threshold", 50], "from 0 to 1"),
        (["--track", "--fov", 200], "field of view"),
        (["--tile", "--overlap", 128], "overlap"),
    ],
)
def test_options_that_make_no_sense_are_refused(predict, save, options, message):
    save("a.png")
    status, _, err = predict("a.png", *options)
    assert status == 1 and message in err and not Path("work_dirs").exists()


def test_real_clips_run_through(predict, read_detections, real_data):
    status, summary, _ = predict(real_data / "originals/video", "--track", "--max-frames", 10)
    assert (
        status == 0
        and summary["frames"] == 40
        and (read_detections()[0]["width"], read_detections()[0]["height"]) == (640, 512)
    )


@pytest.mark.parametrize("name", ["results.json", "detections.jsonl", "drawn/a.jpg", "drawn/v.mp4"])
def test_overwrite_replaces_earlier_results_and_nothing_else(predict, save, write_clip, draw_patches, tmp_path, name):
    save("in/a.jpg")
    write_clip(tmp_path / "in/v.mp4", [draw_patches(64, 64, BOX)] * 2)
    assert [predict("in", "--out", "out", "--overwrite", "--threshold", t)[0] for t in (1, 0.5, 0.5)] == [0, 0, 0]
    user_content = (
        Path("in", Path(name).name).read_bytes() if "drawn" in name else b'[{"image_id": 1, "category_id": 1}]'
    )
    Path("other/drawn").mkdir(parents=True)
    Path("other", name).write_bytes(user_content)
    status, _, err = predict("in", "--out", "other", "--overwrite")
    assert status == 1 and "not written by this command" in err and Path("other", name).read_bytes() == user_content


@pytest.mark.parametrize("out", ["set", "set/images", "set/labels/new"])
def test_nothing_is_drawn_into_a_dataset(predict, save, out):
    save("set/images/a.png")
    Path("set/labels").mkdir()
    status, _, err = predict("set/images", "--out", out)
    assert status == 1 and "inside the dataset" in err and len(list(Path("set").rglob("*"))) == 3


def test_an_image_and_a_video_load_only_what_they_need(save, write_clip, draw_patches, tmp_path):
    program = """if True:
        import sys, numpy as np
        from uav_detr.cli import main
        from uav_detr.geometry.resize import ResizeRule
        from uav_detr.inference import detector
        from uav_detr.inference.runtimes.base import ModelInfo, Runtime

        class OneBox(Runtime):
            name, device, precision, info = "box", "cpu", "fp32", ModelInfo(("UAV",), ResizeRule(64, 64), 0.5)

            def run(self, images):
                return np.float32([[[8, 8, 30, 30]]] * len(images)), np.ones((len(images), 1, 1), np.float32)

        detector.open_runtime = lambda *_, **__: OneBox()
        heavy = {"torch", "mmdet", "mmengine", "mmcv", "scipy", "matplotlib", "tifffile", "tqdm", "uav_detr.datasets"}
        assert main(["predict", "a.png"]) == 0 and not (loaded := {*heavy, "av"} & sys.modules.keys()), loaded
        assert main(["predict", "v.mp4"]) == 0 and not (loaded := heavy & sys.modules.keys()), loaded
    """
    save("a.png")
    write_clip(tmp_path / "v.mp4", [draw_patches(64, 64, BOX)] * 2)
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_renamed_class_gets_the_dataset_s_category_id(predict, save):
    save("set/images/val/a.png")
    Path("set/labels/val").mkdir(parents=True)
    Path("set/labels/val/a.txt").write_text("1 0.5 0.5 0.2 0.2\n")
    Path("set/data.yaml").write_text("val: images/val\nnames: [bird, UAV]\n")
    assert predict("set/images", "--data", "set", "--rename", "UAV=drone", "--out", "out")[0] == 0
    (entry,) = json.loads(Path("out/results.json").read_text())
    assert entry["category_id"] == read_dataset(Path("set")).category_ids[1]


def test_the_summary_counts_images_at_the_detection_limit(predict, draw_patches, tmp_path):
    boxes = [(x, y, x + 4, y + 4) for x in range(4, 64, 12) for y in range(4, 64, 12)]
    cv2.imwrite(str(tmp_path / "swarm.png"), draw_patches(64, 64, *boxes))
    status, summary, err = predict("swarm.png", "--no-draw")
    assert (status, summary["detections"], summary["at_limit"]) == (0, 20, 1)
    assert "limit of 20 objects" in err


def test_overwrite_keeps_the_images_of_another_command(predict, save):
    save("alerts/snapshots/a.jpg")
    OutputManifest("alerts", "watch").write(Path("alerts/drawn/a.jpg"), b"snapshot")
    status, _, err = predict("alerts/snapshots", "--out", "alerts", "--overwrite")
    assert status == 1 and "but by `watch`" in err
    assert Path("alerts/drawn/a.jpg").read_bytes() == b"snapshot"


def test_a_run_that_reads_nothing_does_not_block_the_next(predict, save):
    save("a.png")
    Path("b.png").write_text("not an image")
    assert [predict(name, "--out", "out")[0] for name in ("b.png", "a.png")] == [1, 0]


def test_no_labels_draws_only_the_box(predict, save):
    save("a.png")
    predict("a.png", "--out", "labeled")
    predict("a.png", "--out", "plain", "--no-labels")
    labeled, plain = (cv2.imread(f"{name}/drawn/a.jpg") for name in ("labeled", "plain"))
    assert plain[30, 7, 1] > 150
    assert plain[:12].max() < 30 < labeled[:12].max()
