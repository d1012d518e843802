import json

import pytest

from uav_detr.compat.checkpoint import Checkpoint, write_checkpoint
from uav_detr.compat.configs import set_class_count
from uav_detr.config.resolve import load_config
from uav_detr.datasets.readers.visdrone import CLASSES
from uav_detr.models.loading import build_model
from uav_detr.tables import finished_models


def test_a_results_file_is_scored_without_training(run_table, data, tmp_path):
    entries = [
        {"image_id": f"val{index}", "category_id": 9, "bbox": [60 + index, 20, 40, 30], "score": 1} for index in (0, 1)
    ]
    (tmp_path / "other.json").write_text(json.dumps(entries))
    (tmp_path / "empty.json").write_text("[]")
    rows = [
        {"name": "Empty", "results": "empty.json"},
        {"name": "Other", "results": "other.json", "options": {"numbering": {9: "car"}, "img_size": 640}},
    ]
    status, result = run_table(
        rows, "--data", data, "--baseline=empty", "--per-class", protocol="aitod", size_bins=[20]
    )
    row = result["rows"][1]
    assert status == 0 and row["input_size"] == "640x640" and "protocol AI-TOD" in row["note"]
    expected = {"AP": 0.5, "APt": 0, "AP_20+": 1, "AP/car": 1, "AP/pedestrian": 0}
    assert {key: row["measured"][key] for key in expected} == pytest.approx(expected)
    assert row["differences"]["AP"] == pytest.approx(0.5)


def test_weights_are_counted_tested_once_and_described(run_table, data, tmp_path, monkeypatch, skip_html_report):
    cfg = load_config("fur-detr-demo_scenes")
    set_class_count(cfg.model, len(CLASSES))
    write_checkpoint(Checkpoint(build_model(cfg.model).state_dict(), tuple(CLASSES), cfg.to_dict()), tmp_path / "m.pth")
    rows = [{"name": "Ours", "weights": "m.pth", "recipe": "no training", "compute": "none"}]

    def get_row(*options):
        return run_table(rows, "--no-fps", *options)[1]["rows"][0]

    tested = get_row("--data", data)
    assert tested["measured"].keys() >= {"params", "GFLOPs", "AP"} and tested["seeds"] == []
    assert "Recipe: no training. Compute: none." in tested["note"] and tested["architecture"] == cfg.model.type
    monkeypatch.setattr(finished_models, "evaluate", lambda *_, **__: pytest.fail("tested again"))
    monkeypatch.setattr("uav_detr.tables.builder.measure_costs", lambda *_: {})
    assert get_row("--data", data)["measured"]["AP"] == tested["measured"]["AP"]

    assert "AP" not in get_row()["measured"]
    next(tmp_path.glob("out/runs/*/*/scores.json")).rename(tmp_path / "m.scores.json")
    recorded = get_row()
    assert recorded["measured"]["AP"] == tested["measured"]["AP"] and "recorded by uav-detr test" in recorded["note"]
    assert "AP" not in get_row("--split=test")["measured"] | get_row("--protocol=aitod")["measured"]
