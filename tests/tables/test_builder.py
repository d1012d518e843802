import json
import os
import shutil

import cv2
import filelock
import pytest

from uav_detr.config.loader import find_config
from uav_detr.geometry.resize import PAD_VALUE

YOLO = {"name": "Small", "yolo": "yolov8s"}
CUSTOM_MODULE = """
from mmdet.models import YOLOXHead
from mmdet.registry import MODELS
MODELS.register_module("RowHead", module=YOLOXHead)
"""


def list_calls(program):
    arguments = map(json.loads, program.with_name("calls").read_text().splitlines())
    return [f"{call['mode']} {'resume' in call}" for call in arguments if call["mode"] != "predict"]


def test_yolo_costs_use_our_class_count_and_input_size(run_table, data, fake_yolo, tmp_path):
    status, result = run_table([YOLO], "--yolo", fake_yolo, "--data", data, "--img-size", 64)
    assert status == 0
    assert result["rows"][0]["measured"] == pytest.approx({"params": 10, "GFLOPs": 4, "size": 38.147, "FPS": 50}, 1e-4)
    assert json.loads((tmp_path / "out/ultralytics/settings.json").read_text()) == {"sync": False, "uuid": "x"}


def test_yolo_trains_on_masked_images_and_is_scored_on_unmasked_ones(run_table, data, fake_yolo, tmp_path):
    _, result = run_table([YOLO], "--yolo", fake_yolo, "--data", data, "--train")
    assert result["rows"][0]["measured"]["AP"] == pytest.approx(1)
    images = [cv2.imread(str(path)) for path in (tmp_path / "out/ultralytics/data").glob("*/images/all/0.png")]
    assert sorted(image[5, 5, 0] for image in images) == [PAD_VALUE, PAD_VALUE, 200]
    assert all(image[25, 25, 0] == 200 for image in images)


def test_continues_after_a_failure_and_skips_finished_runs(run_table, data, fake_yolo):
    rows = [{"name": "Huge", "yolo": "yolov8x"}, YOLO, {"name": "Quoted"}]
    options = "--yolo", fake_yolo, "--data", data, "--train", "--no-fps"
    status, result = run_table(rows, *options)
    huge, small, quoted = result["rows"]
    assert status == 1 and "out of memory" in huge["note"] and "AP" not in huge["measured"]
    assert small["seeds"] == [0] and quoted["measured"] == {}

    status, result = run_table(rows, *options, "--rows", "small", "--seeds", 0, 1)
    assert status == 0 and result["rows"][0]["seeds"] == [0, 1] and result["rows"][0]["deviations"]["AP"] == 0
    assert list_calls(fake_yolo) == ["train False"] + ["train False", "val False"] * 2


def test_an_interrupted_table_resumes(run_table, data, fake_yolo):
    fake_yolo.with_name("interrupt").touch()
    options = "--yolo", fake_yolo, "--data", data, "--train", "--no-fps"
    assert run_table([YOLO], *options) == (143, {"interrupted": True})
    assert run_table([YOLO], *options)[1]["rows"][0]["seeds"] == [0]
    assert list_calls(fake_yolo) == ["train False", "train True", "val False"]


def test_locked_run_is_skipped(run_table, data, fake_yolo, tmp_path):
    options = "--yolo", fake_yolo, "--data", data, "--train", "--no-fps"
    run_table([YOLO], *options)
    (first,) = (tmp_path / "out/runs").glob("*/seed-0")
    with filelock.FileLock(first.with_name("seed-1") / ".table.lock"):
        status, result = run_table([YOLO], *options, "--seeds", 0, 1, 2)
    assert status == 0 and result["rows"][0]["seeds"] == [0, 2]


def test_run_is_reused_only_for_equal_settings_and_annotations(run_table, data, fake_yolo, tmp_path):
    def get_seeds(path, *options):
        return run_table([YOLO], "--yolo", fake_yolo, "--no-fps", "--data", path, *options)[1]["rows"][0]["seeds"]

    moved = shutil.copytree(data, tmp_path / "moved")
    assert get_seeds(data, "--train") == get_seeds(moved, "--device", "cpu") == [0]
    assert get_seeds(data, "--epochs", 3) == get_seeds(data, "--max-dets", 5) == []
    assert get_seeds(data, "--max-dets", 5, "--train") == [0]
    assert list_calls(fake_yolo) == ["train False", "val False", "val False"]
    next(moved.glob("*train/annotations/*")).write_text("1,1,9,9,1,4,0,0")
    assert get_seeds(moved) == []


def test_yolo_row_passes_its_options_and_hashes_its_weights(run_table, data, fake_yolo, read_yolo_calls, tmp_path):
    row = YOLO | {"options": {"pretrained": "start.pt", "iou": 0.5, "epochs": 3}}
    options = "--yolo", fake_yolo, "--data", data, "--no-fps"
    (tmp_path / "start.pt").write_text("one")
    measured = run_table([row], *options, "--train")[1]["rows"][0]["measured"]
    train, val = read_yolo_calls("train", "val")
    assert (train["pretrained"], train["epochs"], val["iou"]) == (str(tmp_path / "start.pt"), "3", "0.5")
    assert "pretrained" not in val and (measured["steps"], measured["minutes"]) == (13, 0.4)
    (tmp_path / "start.pt").write_text("another")
    assert run_table([row], *options)[1]["rows"][0]["seeds"] == []


def test_a_config_is_trained_and_tested(run_table, data, tmp_path, monkeypatch):
    """The subprocesses import the config's own module from PYTHONPATH."""
    (tmp_path / "row_module.py").write_text(CUSTOM_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr("uav_detr.tables.complexity.TIMING_SECONDS", 0)
    (tmp_path / "tiny.py").write_text(
        f"_base_ = {str(find_config('yolox-s_detfly'))!r}\n"
        "custom_imports = dict(imports=['uav_detr.register', 'row_module'])\n"
        "model = dict(backbone=dict(widen_factor=0.125), neck=dict(in_channels=[32, 64, 128], out_channels=16),\n"
        "    bbox_head=dict(type='RowHead', in_channels=16, feat_channels=16))"
    )
    rows = [{"name": "Tiny", "config": "tiny.py"}, {"name": "Later", "config": "tiny.py", "split": "test"}]
    status, result = run_table(rows, "--data", data, "--train", "--epochs", 1, "--img-size", 64)
    tested, later = result["rows"]
    assert status == 0 and tested["measured"].keys() >= {"params", "GFLOPs", "size", "FPS", "AP"}
    assert tested["measured"]["steps"] == 1 and tested["measured"]["minutes"] > 0
    assert "AP" not in later["measured"] and "no labeled split test" in later["note"]
    assert [path.suffix for path in sorted((tmp_path / "out").glob("mine.*"))] == [".csv", ".md", ".png", ".tex"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--train"], "--train needs --data"),
        (["--data", "DATA"], "no labeled split 'test'. Choose among train, val"),
        (["--rows", "nothing"], "has no row 'nothing'"),
        (["--trial-minutes", "1"], "no row has learning_rates"),
        (["--yolo", "no-such-program"], "no such program"),
    ],
)
def test_invalid_requests_are_rejected_before_any_work(run_table, data, tmp_path, options, message):
    status, output = run_table("fur-3", *[data if option == "DATA" else option for option in options])
    assert status == 1 and message in output and not (tmp_path / "out").exists()


def test_row_that_cannot_be_built_is_not_trained_and_keeps_the_cause(run_table, data, tmp_path):
    row = {"name": "Broken", "config": "fur-detr-demo_scenes", "options": {"model.neck.type": "NoSuchNeck"}}
    status, result = run_table([row], "--data", data, "--train")
    assert status == 1 and "NoSuchNeck" in result["rows"][0]["note"] and not (tmp_path / "out" / "runs").exists()


def test_second_look_rows_name_their_architecture(run_table, monkeypatch):
    monkeypatch.setattr("uav_detr.tables.builder.measure_costs", lambda *_: {})
    rows = [{"name": "Config", "config": "fur-detr-nano_dut"}, {"name": "Weights", "weights": "fur-detr-nano"}]
    for row in run_table(rows)[1]["rows"]:
        assert row["architecture"] == "SecondLook" and "not the FUR-DETR of the paper" in row["note"]
