import json
import subprocess
import sys

import cv2
import numpy as np
import pytest

from uav_detr.cli import main

# A car, and an object of class "others". The detector detects both as cars, the other with a higher score.
LABELS = "10,10,20,20,1,4,0,0\n50,50,20,20,0,11,0,0\n"
RESULTS = [
    {"image_id": "a", "category_id": 4, "bbox": [10, 10, 20, 20], "score": 0.5},
    {"image_id": "a", "category_id": 4, "bbox": [50, 50, 20, 20], "score": 0.9},
]


@pytest.fixture
def command(tmp_path):
    split = tmp_path / "data" / "VisDrone2019-DET-val"
    (split / "images").mkdir(parents=True)
    (split / "annotations").mkdir()
    (split / "annotations" / "a.txt").write_text(LABELS)
    cv2.imwrite(str(split / "images" / "a.jpg"), np.zeros((100, 100, 3), np.uint8))
    (tmp_path / "results.json").write_text(json.dumps(RESULTS))
    return ["score", str(tmp_path / "results.json"), "--data", str(tmp_path / "data")]


@pytest.mark.parametrize(
    ("options", "max_dets"),
    [
        ("", 100),
        ("--coco-backend pycocotools --max-dets 7", 7),
        ("--protocol visdrone", 500),
        ("--protocol dota", None),
    ],
)
def test_only_json_is_printed_and_others_is_background(command, capsys, options, max_dets):
    assert main([*command, "--json", *options.split()]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert [scores[key] for key in ("AP", "AP50", "AP75", "APs", "APm", "APl")] == pytest.approx([0.5] * 4 + [None] * 2)
    assert (scores["max_dets"], scores["split"], scores["classes"]["car"]["boxes"]) == (max_dets, "val", 1)


def test_text_opens_with_the_conditions(command, capsys):
    assert main([*command, "--img-size", "640x640"]) == 0
    conditions, metrics = capsys.readouterr().out.splitlines()[:2]
    for part in ("protocol COCO", "maxDets 100 per image and class", "split val", "input size 640x640"):
        assert part in conditions
    assert metrics.startswith("AP 0.5000  AP50 0.5000")


def test_out_adds_files_and_leaves_the_users_results_alone(command, tmp_path):
    assert main([*command, "--protocol", "visdrone", "--out", str(tmp_path)]) == 0
    assert (tmp_path / "results.json").read_text() == json.dumps(RESULTS)
    assert (tmp_path / "submission-visdrone-val" / "a.txt").read_text().startswith("50,50,20,20,0.9,4,-1,-1\n")
    assert "data:image/jpeg" in (tmp_path / "report.html").read_text()


def test_labels_are_enough(command, tmp_path, capsys):
    next(tmp_path.rglob("a.jpg")).unlink()
    assert main([*command, "--json", "--out", str(tmp_path / "out")]) == 0
    assert json.loads(capsys.readouterr().out)["AP"] == pytest.approx(0.5)
    assert "could not be read" in (tmp_path / "out" / "report.html").read_text()


def test_a_split_without_boxes_gives_false_alarms(command, tmp_path, capsys):
    next(tmp_path.rglob("a.txt")).write_text("0,0,9,9,0,0,0,0\n")
    assert main([*command, "--json", "--threshold=0.7"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["AP"], scores["false_alarms"], scores["negative_alarm_rate"]) == (None, 1, 1)


def test_out_avoids_the_dataset_and_a_runs_scores(command, tmp_path, capsys):
    assert main([*command, f"--out={tmp_path / 'data' / 'scored'}"]) == 1
    assert "inside the dataset" in capsys.readouterr().err
    (run := tmp_path / "run").mkdir()
    for name in ("history.jsonl", "scores.json"):
        (run / name).write_text("the run's")
    assert main([*command, f"--out={run}"]) == main([*command, f"--out={run}"]) == 0
    assert (run / "scores.json").read_text() == "the run's" and (run / "score" / "scores.json").exists()


def test_scoring_imports_neither_torch_nor_mmengine(command):
    code = (
        f"from uav_detr.cli import *; assert not main({command}); assert not {{'torch', 'mmengine'}} & {{*sys.modules}}"
    )
    subprocess.run([sys.executable, "-c", f"import sys; {code}"], check=True, capture_output=True)


def test_aitod_and_size_bins(command, capsys):
    assert main([*command, "--json", "--protocol=aitod", "--size-bins", "8", "16", "32"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert [scores[key] for key in ("APvt", "APt", "APs", "APm")] == pytest.approx([None, None, 0.5, None])
    assert scores["AP_by_size"] == pytest.approx({"0-8": None, "8-16": None, "16-32": 0.5, "32+": None})


@pytest.mark.parametrize(
    ("renames", "expected_ap"),
    [(["Auto=car", "kite="], 1), (["Auto=car", "kite=car"], 0.5), (["Auto=vehicle", "car=vehicle", "kite="], 1)],
)
def test_rename_applies_to_the_class_names_of_the_results(command, tmp_path, capsys, renames, expected_ap):
    entries = [entry | {"category_name": name} for entry, name in zip(RESULTS, ["auto", "kite"], strict=True)]
    (tmp_path / "results.json").write_text(json.dumps(entries))
    assert main([*command, "--json", *(f"--rename={rename}" for rename in renames)]) == 0
    assert json.loads(capsys.readouterr().out)["AP"] == pytest.approx(expected_ap)
    assert main(command) == 1 and "--rename auto=NAME" in capsys.readouterr().err
