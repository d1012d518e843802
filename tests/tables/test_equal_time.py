from pathlib import Path

import cv2
import pytest

from uav_detr.compat.configs import DATALOADER_KEYS
from uav_detr.config.resolve import Overrides
from uav_detr.models.loading import build_model
from uav_detr.tables import equal_time
from uav_detr.tables.definition import load_table
from uav_detr.tables.settings import build_row_config

TABLES = Path(__file__).parents[2] / "tools" / "benchmarks" / "tables"
YOLO = {"name": "Small", "yolo": "yolov8s"}
RECIPE = """
_base_ = "uav_detr::fur-detr-s_dut"
train_dataloader = dict(batch_size=2, dataset=dict(mosaic=dict(until=0.75, side=(32, 64), grid=(1, 1))))
"""


@pytest.fixture
def race(run_table, data, fake_yolo, tmp_path, monkeypatch):
    monkeypatch.setattr(equal_time, "CPU_THREAD_COUNT", 1)
    (tmp_path / "recipe.py").write_text(RECIPE)
    options = "--yolo", fake_yolo, "--data", data, "--no-fps", "--img-size", "64x128", "--device", "cpu"
    return lambda *more: run_table([YOLO], *options, *more, recipe="recipe.py", race={"minutes": 1.6})


def read_training_shapes(call):
    return [cv2.imread(str(path)).shape[:2] for path in Path(call["project"], "train", "seen").iterdir()]


def test_yolo_trains_on_the_recipes_mosaics_and_then_on_frames(race, read_yolo_calls, tmp_path):
    status, result = race("--train")
    (row,), (_timing, main, finish), (val,) = result["rows"], read_yolo_calls("train"), read_yolo_calls("val")

    # A step on mosaics takes it a second, so 72 seconds are 6 epochs of 12 steps. A frame has four times the pixels.
    assert read_training_shapes(main) == [(32, 64)] * 24 and read_training_shapes(finish) == [(64, 128)] * 6
    assert len({path.read_bytes() for path in Path(main["project"], "train", "seen").iterdir()}) > 12
    assert [3600 * float(call["time"]) for call in (main, finish)] == pytest.approx([72, 24])
    assert [call["imgsz"] for call in (main, finish, val)] == ["64", "128", "128"]
    assert all(call["nbs"] == call["batch"] == "2" and call["rect"] == "True" for call in (main, finish))
    assert Path(finish["model"]).is_relative_to(main["project"]) and finish["pretrained"] == "True"
    assert float(finish["lr0"]) < float(main["lr0"]) and float(main["warmup_epochs"]) < 1
    assert (val["batch"], val["max_det"]) == ("1", "1000")

    assert status == 0 and row["input_size"] == "64x128" and row["measured"]["AP"] == pytest.approx(1)
    assert (row["measured"]["steps"], row["measured"]["minutes"]) == (28 + 8, pytest.approx(64 / 60))
    assert any("random weights" in line for line in result["conditions"])
    assert not list(tmp_path.glob("out/runs/*/*/*/data")), "its crops are removed"


def test_an_interrupted_race_resumes_its_phase(race, fake_yolo, read_yolo_calls):
    fake_yolo.with_name("interrupt").touch()
    assert race("--train") == (143, {"interrupted": True})
    assert race("--train")[1]["rows"][0]["seeds"] == [0]
    phases = [(Path(call["data"]).parent.name, "resume" in call) for call in read_yolo_calls("train")]
    assert phases == [("timing", False), ("main", False), ("main", True), ("finish", False)]


def test_yolo_run_is_reused_after_a_model_change_but_not_a_crop_or_time_change(race):
    def get_seeds(*options):
        return race(*options)[1]["rows"][0]["seeds"]

    assert get_seeds("--train") == get_seeds("--cfg-options", "model.num_queries=9") == [0]
    assert get_seeds("--cfg-options", "train_dataloader.dataset.mosaic.zoom=2") == get_seeds("--minutes", 2) == []


def test_race_is_rejected_on_fewer_cores_than_threads(race, monkeypatch):
    monkeypatch.setattr(equal_time, "CPU_THREAD_COUNT", 10_000)
    status, output = race("--train")
    assert status == 1 and "10000 threads" in output


@pytest.mark.parametrize("name", ["race-dut", "race-visdrone"])
def test_every_race_row_has_the_recipes_data_and_time_limit(name):
    table = load_table(str(TABLES / f"{name}.yaml"))
    ours, *peers = (build_row_config(table, row, Overrides(img_size=96)) for row in table.rows)
    assert table.rows[0].config == table.recipe and all(len(row.learning_rates) > 1 for row in table.rows[1:])
    assert ours.train_cfg.minutes == table.race.minutes and ours.train_cfg.max_epochs == equal_time.UNLIMITED_EPOCHS
    for peer in peers:
        assert all(peer[key] == ours[key] for key in (*DATALOADER_KEYS, "train_cfg"))
        assert peer.optim_wrapper.precision == ours.optim_wrapper.precision


def test_ablation_rows_differ_only_in_neck_and_query_selection():
    table = load_table(str(TABLES / "zy-small-ablation.yaml"))
    configs = [build_row_config(table, row, Overrides()) for row in table.rows]
    models = [build_model(cfg.pop("model")) for cfg in configs]
    assert all(cfg.to_dict() == configs[0].to_dict() for cfg in configs)
    assert len({(model.backbone.name, model.decoder.channels, model.decoder.heads) for model in models}) == 1
    parts = [(type(m.neck).__name__, len(m.decoder.projections), type(m.query_selection).__name__) for m in models]
    assert parts == [
        ("HybridEncoder", 3, "QuerySelection"),
        ("ISTFusion", 3, "QuerySelection"),
        ("ISTFusion", 4, "FineGrainedDetect"),
        ("HybridEncoder", 4, "QuerySelection"),
    ]
