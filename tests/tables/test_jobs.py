import shutil

import pytest

from uav_detr.config.resolve import load_config
from uav_detr.datasets.spec import DatasetSpec
from uav_detr.tables.definition import TableRow
from uav_detr.tables.jobs import TrainingJob
from uav_detr.tables.results import RowResult
from uav_detr.tables.runs import RunStore

ROW = {"name": "Small", "yolo": "yolov8s", "learning_rates": [0.5, 0.01]}


@pytest.fixture
def options(data, fake_yolo):
    return "--yolo", fake_yolo, "--data", data, "--train", "--no-fps", "--epochs", 2


def test_best_full_run_is_kept_and_later_seeds_use_its_rate(run_table, options, read_yolo_calls):
    _, result = run_table([ROW], *options, "--seeds", 0, 1)
    (row,) = result["rows"]
    assert [(call["lr0"], call["seed"]) for call in read_yolo_calls("train")] == [
        ("0.5", "0"),
        ("0.01", "0"),
        ("0.01", "1"),
    ]
    assert all(call["optimizer"] == "AdamW" for call in read_yolo_calls("train"))
    assert (row["learning_rate"], row["seeds"], row["measured"]["AP"]) == (0.01, [0, 1], pytest.approx(1))
    assert "0.5 (AP 0.000), 0.01 (AP 1.000)" in row["note"]
    assert any("chosen on val, which is also scored" in line for line in result["conditions"])


def test_short_trials_on_val_choose_the_rate_of_the_test_run(run_table, data, options, read_yolo_calls):
    shutil.copytree(data / "VisDrone2019-DET-val", data / "VisDrone2019-DET-test-dev")
    _, result = run_table([ROW], *options, "--minutes", 30, "--trial-minutes", 6, "--split", "test-dev")
    runs = [(call["lr0"], call["time"]) for call in read_yolo_calls("train")]
    assert runs == [("0.5", "0.1"), ("0.01", "0.1"), ("0.01", "0.5")]
    assert ["test-dev" in call["project"].rpartition("seed-0")[2] for call in read_yolo_calls("val")] == [
        False,
        False,
        True,
    ]
    assert "runs of 6 minutes" in result["rows"][0]["note"]
    assert not any("also scored" in line for line in result["conditions"])


def test_trial_minutes_is_accepted_for_a_row_without_trials(run_table, options, read_yolo_calls):
    rows = [ROW, {"name": "Plain", "yolo": "yolov8s"}]
    status, result = run_table(rows, *options, "--trial-minutes", 6, "--rows", "Plain")
    assert status == 0 and result["rows"][0]["seeds"] == [0] and len(read_yolo_calls("train")) == 1


def test_no_rate_is_chosen_while_one_is_unfinished(run_table, options):
    status, result = run_table([ROW | {"learning_rates": [0.01, 9]}], *options)
    (row,) = result["rows"]
    assert status == 1 and row["seeds"] == [] and row["learning_rate"] is None
    assert "9 (unfinished)" in row["note"] and "Learning rate 9 failed" in row["note"]


def test_config_trials_have_their_rate_and_length(data, tmp_path):
    row = TableRow("Ours", "val", config="fur-detr-s_dut", learning_rates=(0.1, 0.2))
    job = TrainingJob(
        RowResult(row), load_config(row.config), RunStore(DatasetSpec(data), tmp_path / "out"), [3], trial_minutes=2
    )
    results = [(run.cfg.optim_wrapper.optimizer.lr, run.cfg.train_cfg.minutes, run.seed) for run in job.trials.values()]
    assert results == [(0.1, 2, 3), (0.2, 2, 3)] and job.trials[0.1].directory != job.trials[0.2].directory
