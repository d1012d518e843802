import shutil
from pathlib import Path

import pytest

from uav_detr.tables.runs import COMMAND_LOG_FILE
from uav_detr.tables.subprocesses import ANSI_ESCAPE
from uav_detr.tables.ultralytics import logs

# Lines that Ultralytics 8.4.277 printed in the last test of this file, with shorter paths and times.
CONFIG_OUTPUT = "Printing '\x1b[1m\x1b[30m/env/ultralytics/cfg/default.yaml\x1b[0m'\n"
PREDICT_OUTPUT = """\
YOLO11n summary (fused): 100 layers, 2,584,102 parameters, 14,430 gradients, 6.4 GFLOPs
image 1/8 /tmp/0.png: 64x64 (no detections), 2716.4ms
image 2/8 /tmp/1.png: 64x64 (no detections), 2983.9ms
"""
TRAIN_OUTPUT = """\
YOLO11n summary: 181 layers, 2,591,790 parameters, 2,591,774 gradients, 6.5 GFLOPs
\x1b[K        1/2         0G    0.05078     0.1164    0.02948          2         64: 100% ━━━━━━━━━━━━ 2/2 38.7s/it 1:17
\x1b[K        2/2         0G   0.006795    0.08711   0.003871          2         64: 0% ──────────── 0/2  50.2s
\x1b[K        2/2         0G     0.2676     0.2558     0.1607          2         64: 50% ━━━━━━────── 1/2 140.5s/it 1:32
"""
FINAL_OUTPUT = "2 epochs completed in 0.077 hours.\n"
RESULTS_CSV = "epoch,time,train/box_loss\n1,102.632,0.05078\n2,256.878,0.26759\n"


def write_run(directory, output):
    (directory / "train").mkdir(exist_ok=True)
    (directory / "train" / "results.csv").write_text(RESULTS_CSV)
    (directory / COMMAND_LOG_FILE).write_text(output, encoding="utf-8")


def test_config_directory_summary_and_image_times():
    assert logs.parse_config_directory(ANSI_ESCAPE.sub("", CONFIG_OUTPUT)) == Path("/env/ultralytics/cfg")
    assert logs.parse_model_summary(TRAIN_OUTPUT + PREDICT_OUTPUT) == (2_584_102, 6.4)
    assert logs.parse_image_times(PREDICT_OUTPUT) == [2716.4, 2983.9]
    assert logs.parse_config_directory("usage: yolo") is logs.parse_model_summary("usage: yolo") is None


def test_training_cost_ends_at_the_last_progress_bar(tmp_path):
    write_run(tmp_path, TRAIN_OUTPUT)
    assert logs.read_training_cost([tmp_path]) == pytest.approx((3, 256.878 / 60))
    assert not logs.is_training_finished(tmp_path)
    write_run(tmp_path, TRAIN_OUTPUT + FINAL_OUTPUT)
    assert logs.is_training_finished(tmp_path)


def test_the_clock_restarts_when_training_resumes(tmp_path):
    write_run(tmp_path, f"Resuming training last.pt from epoch 2 to 2 total epochs\n{TRAIN_OUTPUT}")
    assert logs.read_epoch_seconds(tmp_path) == [102.632, 256.878]


@pytest.mark.skipif(not shutil.which("yolo"), reason="the yolo command of Ultralytics is not on the PATH")
def test_the_real_command_is_counted_trained_and_scored(run_table, data):
    options = "--data", data, "--train", "--epochs", 2, "--batch-size", 1, "--img-size", 64, "--device", "cpu"
    status, result = run_table([{"name": "YOLO11n", "yolo": "yolo11n", "options": {"conf": 1e-6}}], *options)
    measured = result["rows"][0]["measured"]
    assert status == 0 and measured["steps"] == 4 and measured["minutes"] > 0 and measured["FPS"] > 0
    assert [measured["params"], measured["GFLOPs"]] == pytest.approx([2.58, 0.063], rel=0.03)
    assert "AP" in measured
