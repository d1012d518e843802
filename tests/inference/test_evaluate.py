"""`test` from images to metrics and files, and `score` on what it wrote."""

import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from uav_detr.api import evaluate as testing
from uav_detr.compat.migration import read_format_1_holdout
from uav_detr.datasets.catalog import read_dataset
from uav_detr.datasets.readers import visdrone
from uav_detr.evaluation.results.writer import write_results
from uav_detr.geometry.resize import ResizeRule
from uav_detr.structures.detections import Detections

RED, BLUE, DULL_RED = (0, 0, 255), (255, 0, 0), (0, 0, 150)


@pytest.fixture
def mock_model(blob_runtime, monkeypatch, tmp_path):
    """`mock_model(names)` makes m.onnx open as a `BlobRuntime`, with these classes for red and blue."""

    def mock_model(names=("drone", "bird"), threshold=0.7, rule=None):
        runtime = blob_runtime(rule, threshold)
        runtime.info = replace(runtime.info, classes=names)
        run = runtime.run
        runtime.run = lambda images: (lambda boxes, scores: (boxes, scores[..., : len(names)]))(*run(images))
        (tmp_path / "m.onnx").write_text("weights")
        monkeypatch.setattr(testing, "open_runtime", lambda *_: runtime)
        monkeypatch.setattr("uav_detr.inference.detector.open_runtime", lambda *_: runtime)
        return runtime

    return mock_model


def write_dataset(root, images, format="voc", split="val", size=(64, 64)):
    """`images` has for each a list of (class or None, box, color or None): what is labeled, and what is painted."""
    names = sorted({name for objects in images for name, _, _ in objects if name}, reverse=True)
    image_directory, labels = (root / split / part for part in ("images", LABEL_DIRECTORIES[format]))
    coco = {"images": [], "annotations": [], "categories": [{"id": 9 - 4 * i, "name": n} for i, n in enumerate(names)]}
    for directory in (image_directory, labels):
        directory.mkdir(parents=True)
    for index, objects in enumerate(images):
        image, rows = np.zeros((*size, 3), np.uint8), []
        coco["images"].append({"id": len(images) - index, "file_name": f"{index + 1}.png"})
        for name, (x1, y1, x2, y2), color in objects:
            image[y1:y2, x1:x2] = color or image[y1:y2, x1:x2]
            if name is None:
                continue
            w, h, (height, width), label = x2 - x1, y2 - y1, size, names.index(name)
            corners = f"<xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
            number = visdrone.CLASSES.index(name) + 1 if format == "visdrone" else None
            rows.append(
                {
                    "voc": f"<object><name>{name}</name><bndbox>{corners}</bndbox></object>",
                    "yolo": f"{label} {(x1 + w / 2) / width} {(y1 + h / 2) / height} {w / width} {h / height}",
                    "visdrone": f"{x1},{y1},{w},{h},1,{number},0,0",
                    "dota": f"{x1} {y1} {x2} {y1} {x2} {y2} {x1} {y2} {name} 0",
                }.get(format)
            )
            entry = {"image_id": len(images) - index, "category_id": 9 - 4 * label, "bbox": [x1, y1, w, h]}
            coco["annotations"].append({"id": len(coco["annotations"]), **entry})
        cv2.imwrite(str(image_directory / f"{index + 1}.png"), image)
        if format == "voc":
            (labels / f"{index + 1}.xml").write_text(f"<annotation>{''.join(rows)}</annotation>")
        elif format != "coco":
            (labels / f"{index + 1}.txt").write_text("\n".join(rows))
    if format == "coco":
        (labels / f"{split}.json").write_text(json.dumps(coco))
    if format == "yolo":
        (root / "data.yaml").write_text(f"{split}: {split}/images\nnames: {names}")
    return root


LABEL_DIRECTORIES = {
    "voc": "xml",
    "yolo": "labels",
    "visdrone": "annotations",
    "dota": "labelTxt",
    "coco": "annotations",
}


def make_random_images(seed, names, count=6, cells=4):
    """Objects of two classes on a grid, of which some are missed, unlabeled, low-scoring or of the other color."""
    rng, images = np.random.default_rng(seed), []
    for _ in range(count):
        cells_used = rng.permutation(cells * cells)[: rng.integers(2, 7)].tolist()
        objects = []
        for index, cell in enumerate(cells_used):
            x, y, (w, h) = cell % cells * 16, cell // cells * 16, rng.integers(5, 14, 2).tolist()
            strength, kind = int(rng.integers(90, 256)), index % 2
            color = [(0, 0, strength), (strength, 0, 0)][kind ^ (rng.random() < 0.15)]
            name = None if rng.random() < 0.15 and index > 1 else names[kind]
            objects.append((name, (x, y, x + w, y + h), None if rng.random() < 0.15 else color))
        images.append(objects)
    return images


@pytest.mark.usefixtures("skip_html_report")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("format", LABEL_DIRECTORIES)
def test_results_file_scores_the_same_for_any_class_order(run_cli, mock_model, tmp_path, format, seed):
    names = ["van", "car"][:: (1, -1)[seed % 2]]
    data = write_dataset(tmp_path / "set", make_random_images(seed, names), format)
    mock_model(names)
    tested = run_cli("test", "m.onnx", "--data", data, "--out=r.json", *["--tile=48"] * (seed == 2))
    assert 0.2 < tested["AP50"] < 1 and tested["threshold"] == 0.7
    expected = {
        key: tested.pop(key) for key in ("classes", "distractors", "input_size", "boxes_by_size", "recall_by_size")
    }
    scored = run_cli("score", "r.json", "--data", data)
    assert {key: scored[key] for key in tested} == pytest.approx(tested)
    assert {name: row["AP"] for name, row in scored["classes"].items()} == pytest.approx(
        {name: row["AP"] for name, row in expected["classes"].items()}
    )
    # The ids alone, as another scorer would read them, are the dataset's.
    entries = json.loads(Path("r.json").read_text())
    keys = "image_id", "category_id", "bbox", "score"
    Path("bare.json").write_text(json.dumps([{key: entry[key] for key in keys} for entry in entries]))
    assert run_cli("score", "bare.json", "--data", data, "--numbering=dataset")["AP"] == pytest.approx(tested["AP"])


@pytest.mark.usefixtures("skip_html_report")
@pytest.mark.parametrize("tile", [[], ["--tile"]])
def test_precision_and_recall_equal_those_of_predict(run_cli, mock_model, tmp_path, tile):
    data = write_dataset(tmp_path / "set", make_random_images(0, ["drone", "bird"], cells=8), size=(128, 128))
    mock_model()
    tested = run_cli("test", "m.onnx", "--data", data, *tile)
    run_cli("predict", data / "val" / "images", "--model=m.onnx", "--out=seen", "--no-draw", *tile)
    seen = run_cli("score", "seen/results.json", "--data", data, "--threshold=0")
    keys = "precision", "recall", "false_alarms"
    assert [seen[key] for key in keys] == [tested[key] for key in keys] and 0 < tested["recall"] < 1


@pytest.mark.usefixtures("skip_html_report")
def test_loose_boxes_distractors_and_background_images(run_cli, mock_model, tmp_path):
    loose, speck = (10, 10, 43, 43), (22, 22, 30, 30)
    seen = [("drone", RED), ("drone", DULL_RED), ("bird", RED), ("bird", BLUE), ("bird", BLUE), ("airplane", BLUE)]
    data = write_dataset(tmp_path / "set", [[(name, loose, None), (None, speck, color)] for name, color in seen])
    streets = write_dataset(tmp_path / "streets", [[(None, speck, color)] for color in (RED, BLUE)]) / "val" / "images"
    shutil.rmtree(streets.with_name("xml"))
    mock_model(["UAV"])
    assert "--rename drone=UAV" in run_cli("test", "m.onnx", "--data", data)
    options = "--data", data, "--data", streets, "--rename=drone=UAV", "--hit=centre"
    scores = run_cli("test", "m.onnx", *options, "--out=r.json")
    expected = {"recall": 0.5, "precision": 1 / 3, "false_alarms_per_image": 2 / 8, "negative_alarm_rate": 2 / 6}
    assert (expected | {"distractor_images": 4, "distractor_alarm_rate": 0.25}).items() <= scores.items()
    assert scores["distractors"]["bird"] == {"images": 3, "alarm_rate": 1 / 3}
    assert run_cli("score", "r.json", *options) == scores
    assert run_cli("test", "m.onnx", *options, "--threshold=0.5")["recall"] == 1
    alone = testing.evaluate("m.onnx", streets)
    assert [alone[key] for key in ("images", "false_alarms", "negative_alarm_rate", "AP")] == [2, 1, 0.5, None]


@pytest.mark.usefixtures("skip_html_report")
@pytest.mark.parametrize("format", ["dota", "coco"])
def test_a_perfect_detector_scores_1_on_a_crowded_dota_scene(run_cli, mock_model, tmp_path, format):
    boxes = [(x, y, x + 8, y + 8) for x in range(0, 1300, 20) for y in (4, 30)]
    others = [("harbor", (0, 50, 9, 59), BLUE)]
    data = write_dataset(tmp_path / "set", [[("ship", box, RED) for box in boxes] + others], format, size=(64, 1300))
    for path in data.rglob("1.*"):
        path.rename(path.with_stem("P0001"))
    for path in data.rglob("val.json"):
        path.write_text(path.read_text().replace("1.png", "P0001.png"))
    runtime = mock_model(["ship", "harbor"], rule=ResizeRule(64, 1024))
    runtime.QUERIES = 120
    scores = run_cli("test", "m.onnx", "--data", data)
    assert (scores["AP"], scores["max_dets"], runtime.batches) == (pytest.approx(1), None, [2])


@pytest.mark.usefixtures("skip_html_report")
def test_format_1_results_use_their_checkpoints_classes(run_cli, mock_model, tmp_path):
    data = write_dataset(tmp_path / "set", make_random_images(0, ["drone", "bird"]))
    mock_model()
    tested = run_cli("test", "m.onnx", "--data", data, "--work-dir=old")
    entries = json.loads(Path("old/results.json").read_text())
    old = [
        {key: entry[key] for key in ("image_id", "bbox", "score")}
        | {"category_id": 1 + (entry["category_name"] == "bird")}
        for entry in entries
    ]
    Path("old/results.json").write_text(json.dumps(old))
    Path("old/scores.json").write_text(json.dumps({"detections": len(old), "classes": {"drone": {}, "bird": {}}}))
    assert run_cli("score", "old/results.json", "--data", data)["AP"] == pytest.approx(tested["AP"])
    Path("old/scores.json").unlink()
    assert "in another order" in run_cli("score", "old/results.json", "--data", data)


@pytest.mark.usefixtures("skip_html_report")
def test_results_on_held_out_images_are_scored_on_those_images(run_cli, mock_model, tmp_path):
    images = make_random_images(0, ["drone", "bird"], count=60)
    for index in (0, 16, 30):
        images[index] = []
    data = write_dataset(tmp_path / "set", images[:40], split="train")
    mock_model()
    tested = run_cli("test", "m.onnx", "--data", data, "--out=r.json")
    # Version 0.1.0 drew another part, and its files do not list it.
    earlier = read_dataset(data, splits=["val"], held_out=read_format_1_holdout(data, tmp_path)).split("val")
    assert {record.image_id for record in earlier} != {
        entry["image_id"] for entry in json.loads(Path("r.json").read_text())
    }
    detected = [  # a DETR gives low-score boxes on every image
        Detections(np.vstack([r.boxes, [0, 0, 2, 2]]), np.append(np.ones(len(r.boxes)), 0.01), np.append(r.labels, 0))
        for r in earlier
    ]
    write_results(tmp_path / "old.json", earlier, detected, (1, 2))
    assert run_cli("score", "old.json", "--data", data)["AP"] == pytest.approx(1)

    shutil.rmtree(data)
    write_dataset(data, images, split="train")
    assert run_cli("score", "r.json", "--data", data) == tested


def test_outputs_never_replace_user_files_or_enter_the_dataset(run_cli, mock_model, tmp_path):
    data = write_dataset(tmp_path / "set", [[("drone", (8, 8, 24, 24), RED)]])
    runtime, test = mock_model(), ("test", "m.onnx", "--data", data)
    for path in ("mine/scores.json", "mine/1.jpg", "run/scores.json", "run/history.jsonl"):
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text("precious")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    refused = ["--out=m.onnx", "--out=mine/scores.json", "--work-dir=mine", "--show-dir=mine"]
    for option in (*refused, "--out=set/r.json", "--work-dir=set/val", "--show-dir=set/val/images"):
        assert option.partition("=")[0] in run_cli(*test, option)
    assert not runtime.batches and {path for path in tmp_path.rglob("*") if path.is_file()} == before.keys()
    for _ in range(2):
        assert run_cli(*test, "--work-dir=run", "--out=r.json", "--show-dir=drawn")["AP"] == pytest.approx(1)
    assert all(path.read_bytes() == content for path, content in before.items())
    assert Path("run/test/report.html").exists() and cv2.imread("drawn/1.jpg").shape == (64, 128, 3)


@pytest.mark.usefixtures("skip_html_report")
def test_corruptions_load_the_model_and_the_labels_once(run_cli, mock_model, tmp_path, monkeypatch):
    data, runtime, loads = write_dataset(tmp_path / "set", make_random_images(0, ["drone", "bird"])), mock_model(), []
    read = testing.ScoringOptions.read_split
    monkeypatch.setattr(testing, "open_runtime", lambda *_: loads.append("model") or runtime)
    monkeypatch.setattr(testing.ScoringOptions, "read_split", lambda *args: loads.append("labels") or read(*args))
    scores = run_cli("test", "m.onnx", "--data", data, "--corruptions")
    assert loads == ["model", "labels"] and scores["corruptions"]["low-light"]["recall"] == 0 < scores["recall"]


@pytest.mark.usefixtures("skip_html_report")
def test_unlabeled_split_gives_results_and_no_metrics(run_cli, mock_model, tmp_path):
    data = write_dataset(tmp_path / "set", [[("car", (8, 8, 24, 24), RED)]], "visdrone")
    shutil.copytree(data / "val" / "images", data / "test" / "images")
    mock_model(["car"])
    scores = run_cli("test", "m.onnx", "--data", data, "--split=test", "--protocol=visdrone", "--work-dir=w")
    assert [scores[key] for key in ("AP", "precision", "false_alarms")] == [None] * 3
    assert Path("w/submission-visdrone-test/1.txt").read_text().startswith("8,8,16,16,1,4,")
    assert Path(scores["submission"]) == Path("w/submission-visdrone-test")
    assert "no labels" in run_cli("score", "w/results.json", "--data", data, "--split=test")


@pytest.mark.usefixtures("skip_html_report")
@pytest.mark.parametrize("options", [[], ["--tile=64"], ["--tta"], ["--protocol=aitod"]])
def test_runner_and_runtime_give_the_same_boxes(run_cli, untrained_work_dir, tmp_path, options):
    data = write_dataset(tmp_path / "set", make_random_images(0, ["drone", "bird"], count=2), size=(64, 96))
    for path in data.rglob("*.png"):  # on a plain ground, many cells of an untrained model would score alike
        cv2.imwrite(str(path), np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8))
    common = untrained_work_dir / "best.pth", "--data", data, *options
    deployed = run_cli("test", *common, "--out=deployed.json")
    through_runner = run_cli("test", untrained_work_dir / "config.py", *common, "--work-dir=runner", "--out=r.pkl")
    assert deployed["threshold"] == through_runner["threshold"] == 0.02
    ours, theirs = (
        np.array(
            [[entry["category_id"], *entry["bbox"], entry["score"]] for entry in json.loads(Path(name).read_text())]
        )
        for name in ("deployed.json", "runner/results.json")
    )
    assert ours.shape == theirs.shape and np.abs(ours[:, None] - theirs).max(2).min(1).max() < 0.01
    samples = pickle.loads(Path("r.pkl").read_bytes())
    assert samples[0]["pred_instances"]["bboxes"].shape == (60 if "--protocol=aitod" in options else 20, 4)
    assert (len(samples) == 2) != ("--tile=64" in options)


@pytest.mark.usefixtures("skip_html_report")
@pytest.mark.parametrize("options", [["--tta"], ["--tta", "--tile=48"], ["--tta-scales", "0.5", "2"]])
def test_tta_maps_every_view_back_to_the_source_image(run_cli, mock_model, tmp_path, options):
    data = write_dataset(tmp_path / "set", [[("drone", (4, 8, 24, 28), RED), ("bird", (40, 36, 60, 60), BLUE)]])
    runtime = mock_model()
    scores = run_cli("test", "m.onnx", "--data", data, *options)
    assert [scores[key] for key in ("AP75", "recall", "precision", "tta")] == pytest.approx([1, 1, 1, True])
    assert sum(runtime.batches) >= 12


@pytest.mark.usefixtures("skip_html_report")
def test_submission_has_as_many_boxes_as_its_benchmark_allows(run_cli, mock_model, tmp_path):
    data = write_dataset(tmp_path / "set", [[("car", (8, 8, 24, 24), RED)]], "visdrone")
    mock_model(["car", "van"]).QUERIES = 327
    assert run_cli("test", "m.onnx", "--data", data)["detections"] == 327
    assert run_cli("test", "m.onnx", "--data", data, "--protocol=aitod")["detections"] == 2 * 327
    submission = Path(run_cli("test", "m.onnx", "--data", data, "--protocol=visdrone")["submission"])
    assert len((submission / "1.txt").read_text().splitlines()) == 500


@pytest.mark.usefixtures("skip_html_report")
@pytest.mark.parametrize("format", ["voc", "coco"])
def test_pycocotools_repeats_the_ap_from_the_written_files(run_cli, mock_model, tmp_path, format):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    data = write_dataset(tmp_path / "set", make_random_images(0, ["drone", "bird"]), format)
    mock_model()
    scores = run_cli("test", "m.onnx", "--data", data, "--work-dir=run")
    coco_gt = COCO("run/ground_truth.json")
    evaluator = COCOeval(coco_gt, coco_gt.loadRes("run/results.json"), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    assert 0 < scores["AP"] == pytest.approx(evaluator.stats[0], abs=1e-6)
    categories = coco_gt.dataset["categories"]
    assert [category["id"] for category in categories] == sorted(coco_gt.cats)
    assert all("supercategory" in category for category in categories)
