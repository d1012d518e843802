"""`export`, `benchmark`, and `test` on exported files."""

import json
import shutil

import numpy as np
import pytest

from uav_detr import Detector
from uav_detr.api import benchmark
from uav_detr.api import export as exporting
from uav_detr.deploy.verify import compare_outputs, is_input_dependent
from uav_detr.errors import UserError
from uav_detr.inference.runtimes.loading import get_export_formats, open_runtime
from uav_detr.utils.manifest import MANIFEST_FILE

pytestmark = pytest.mark.usefixtures("skip_html_report")


def test_export_writes_a_checked_fp16_file_into_a_directory(
    run_cli, checkpoint, exported, small_scenes, images, tmp_path
):
    options = "--img-size", 64, "--queries", 12, "--decoder-layers", 1, "--precision", "fp16", "--data", small_scenes
    result = run_cli("export", checkpoint, "--out", "new", "--prune", 0.2, *options)
    assert sorted(path.name for path in (tmp_path / "new").iterdir()) == [MANIFEST_FILE, "best.onnx"]
    assert result["input_size"] == [64, 64] and result["validation"]["images"] == 7
    assert result["difference"]["box"] < 0.02 and result["bytes"] < 0.6 * exported("onnx").stat().st_size
    runtime = open_runtime("new")
    boxes, scores = runtime(images[:, :, :64])
    assert runtime.precision == "fp16" and scores.shape == (5, 12, 3)
    assert (boxes != boxes.astype(np.float16)).mean() > 0.9, "boxes stay in fp32"


def test_export_refuses_before_it_works(run_cli, checkpoint, exported, small_scenes, tmp_path):
    shutil.copyfile(checkpoint, "weights.bin")
    (tmp_path / "weights.onnx").write_text("mine")
    for args, message in [
        ((checkpoint, "--format", "coreml"), "expected onnx, openvino, tensorrt"),
        ((checkpoint, "--precision", "int8"), "onnx is written in fp32, fp16"),
        ((checkpoint, "--out", "a.xml", "--precision", "int8"), "give --data"),
        ((checkpoint, "--out", checkpoint), "a file name that ends in .onnx"),
        ((checkpoint, "--queries", 10**6), "queries must be from 1 to"),
        ((checkpoint, "--img-size", 100), "multiple of 32"),
        (("weights.bin",), "weights.onnx was not written by this command"),
        (("weights.bin", "--out", "weights.onnx"), "weights.onnx was not written by this command"),
        ((checkpoint, "--data", small_scenes, "--out", small_scenes / "train"), "inside the dataset"),
        (("weights.bin", "--out", "weights.xml"), "weights.bin is an input"),
        ((checkpoint, "--out", "weights.xml"), "weights.bin was not written by this command"),
        ((exported("onnx"), "--out", "a.xml"), "is an exported model already"),
        (("absent.pth",), "no such checkpoint"),
    ]:
        assert message in run_cli("export", *args)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["weights.bin", "weights.onnx"]


@pytest.mark.parametrize("name", ["onnx", "openvino"])
def test_the_function_replaces_an_earlier_export_only_where_it_is_told_to(name, exporter, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "Exporter", lambda *_: exporter)  # which has traced the network already
    model = shutil.copy(exporter.source, tmp_path)
    result = exporting.export(model, format=name)
    assert (result.path.parent, result.format, result.input_size) == (tmp_path, name, (64, 96))
    assert result.difference.box < 1e-3 and result.validation is None
    assert Detector(result).names == ("drone", "bird", "kite")
    with pytest.raises(UserError, match=r"exists; give --out"):
        exporting.export(model, format=name)
    inode = result.path.stat().st_ino
    # OpenVINO numbers its nodes with a counter of the process, so their names may get a digit longer.
    assert exporting.export(model, result.path).bytes == pytest.approx(result.bytes, rel=1e-3 * (name == "openvino"))
    assert result.path.stat().st_ino != inode
    result.path.write_bytes(result.path.read_bytes() + b" ")
    with pytest.raises(UserError, match="not written by this command"):
        exporting.export(model, result.path)


@pytest.mark.parametrize(("error", "message"), [(3.0, "boxes differ"), (np.nan, "has NaN, Inf")])
def test_a_wrong_file_does_not_replace_the_old_one(error, message, exporter, tmp_path):
    class WrongRuntime(get_export_formats()["onnx"]):
        def run(self, images):
            boxes, scores = super().run(images)
            return boxes + error, scores

    path = tmp_path / "a.onnx"
    path.write_text("old")
    with pytest.raises(UserError, match=message):
        exporter.write(WrongRuntime, "fp32", path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_the_comparison_ignores_order_and_nothing_else(reference):
    boxes, scores = reference
    assert compare_outputs(reference, (boxes[:, ::-1], scores[:, ::-1])).box == 0
    assert compare_outputs(reference, (boxes, scores + 0.01)).score == pytest.approx(0.01, rel=1e-3)
    assert compare_outputs(reference, (boxes[..., [1, 0, 3, 2]], scores)).box > 0.05
    assert is_input_dependent(reference) and not is_input_dependent((boxes[[0, 0]], scores[[0, 0]]))


@pytest.mark.parametrize("options", [(), ("--tile", 64, "--protocol", "visdrone")])
def test_a_file_is_scored_like_its_checkpoint(options, run_cli, checkpoint, exported, self_labeled_dataset, tmp_path):
    scores = []
    detections = []
    for model in (checkpoint, exported("onnx")):
        scores.append(run_cli("test", model, "--data", self_labeled_dataset, "--out", "results.json", *options))
        results = json.loads((tmp_path / "results.json").read_text())
        detections.append(np.array([[*result["bbox"], 1000 * result["score"]] for result in results]))
    assert scores[0].keys() == scores[1].keys() and scores[0]["AP"] == pytest.approx(scores[1]["AP"], abs=1e-3)
    assert scores[0]["AP"] > 0 and detections[0].shape == detections[1].shape
    assert (np.abs(detections[0][:, None] - detections[1]).max(2).min(1) < 0.1).mean() > 0.95


def test_testing_a_file_needs_data_and_takes_a_config(run_cli, exported, small_scenes, untrained_work_dir):
    assert "pass --data" in run_cli("test", exported("onnx"))
    assert "for checkpoints" in run_cli("test", exported("onnx"), "--cfg-options", "a=1")
    assert "AP" in run_cli("test", untrained_work_dir / "config.py", exported("openvino"), "--data", small_scenes)


@pytest.fixture
def self_labeled_dataset(checkpoint, small_scenes, tmp_path):
    """A dataset whose ground truth is the model's top detections, so that its AP is far from zero."""
    directory = tmp_path / "own" / "val"
    detector = Detector(checkpoint, threshold=0)
    images = []
    annotations = []
    for image_id, path in enumerate(sorted(shutil.copytree(small_scenes / "val" / "img", directory).iterdir()), 1):
        detections = detector(path)
        left, top, right, bottom = detections.boxes[0].tolist()
        images.append({"id": image_id, "file_name": path.name, "width": 96, "height": 72})
        box = [left, top, right - left, bottom - top]
        annotations.append(
            {"id": image_id, "image_id": image_id, "category_id": int(detections.labels[0]), "bbox": box}
        )
    categories = [{"id": index, "name": name} for index, name in enumerate(detector.names)]
    labels = {"images": images, "annotations": annotations, "categories": categories}
    (directory / "_annotations.coco.json").write_text(json.dumps(labels))
    return directory.parent


def test_benchmark_measures_a_file_in_a_process_of_its_own(run_cli, exported, self_labeled_dataset):
    path = exported("openvino")
    (row,) = run_cli("benchmark", path, "--data", self_labeled_dataset, "--seconds", 0.01, "--frame-size", "90x160")[
        "rows"
    ]
    assert (row["runtime"], row["precision"], row["input_size"]) == ("openvino", "fp32", [64, 96])
    assert row["file_mb"] == (path.stat().st_size + path.with_suffix(".bin").stat().st_size) / 1e6
    assert 0 < row["latency_ms"] <= row["latency_p95_ms"] and row["memory_mb"] > 10
    assert 0.2 < row["AP"] == pytest.approx(run_cli("test", path, "--data", self_labeled_dataset)["AP"])


def test_benchmark_tries_a_checkpoint_in_each_runtime(run_cli, checkpoint, exporter, monkeypatch):
    monkeypatch.setattr(benchmark, "Exporter", lambda *_: exporter)
    monkeypatch.setattr(benchmark, "_measure_in_subprocess", benchmark._measure_model)
    options = "--seconds", 0.01, "--frame-size", 64, "--device", "cpu"
    rows = run_cli("benchmark", checkpoint, "--precisions", "fp32", *options)["rows"]
    assert [(row["runtime"], row["AP"]) for row in rows] == [("pytorch", None), ("onnx", None), ("openvino", None)]
    assert "expected pytorch, onnx" in run_cli("benchmark", checkpoint, "--runtimes", "other")
    assert "tensorrt" in run_cli("benchmark", checkpoint, "--runtimes", "tensorrt", *options).lower()
