import json
import re
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch

import uav_detr.register  # noqa: F401
from uav_detr import Detector, evaluate
from uav_detr.cli import main
from uav_detr.compat.checkpoint import read_checkpoint
from uav_detr.compat.configs import get_resize_rule
from uav_detr.config.resolve import load_config
from uav_detr.datasets.synthetic.scenes import make_scene
from uav_detr.evaluation.complexity import count_complexity
from uav_detr.models.loading import build_model, load_model, load_strict
from uav_detr.weights import DEFAULT_CHECKPOINT, DEFAULT_ONNX, resolve_weights_path

CARD = DEFAULT_CHECKPOINT.with_name("README.md").read_text(encoding="utf-8")
BEYOND_FP16 = "finder.stages.0.0.bn.running_var"
WITHOUT_TORCH = """
import sys
from uav_detr import Detector
from uav_detr.cli import main
assert not main(["predict", "scene.png", "--out=plain"])
assert not main(["predict", "scene.png", "--out=named", "--model=fur-detr-nano", "--device=cpu", "--track"])
assert len(Detector(threshold=0.3)("scene.png"))
assert not {"torch", "mmdet", "mmengine", "mmcv"} & sys.modules.keys()
"""


def make_scenes(height, width):
    return np.stack([make_scene(np.random.default_rng(seed), height, width, (20, 60))[0] for seed in range(2)])


def test_files_are_small_hold_no_path_and_match_the_config():
    checkpoint = read_checkpoint("fur-detr-nano")
    cfg = load_config("fur-detr-nano_dut")
    assert DEFAULT_CHECKPOINT.stat().st_size + DEFAULT_ONNX.stat().st_size <= 12e6
    assert "/" not in repr([checkpoint.config, checkpoint.scores])
    assert not re.search(rb'\w\.py[":]', DEFAULT_ONNX.read_bytes())
    dtypes = {x.dtype for name, x in checkpoint.state_dict.items() if name != BEYOND_FP16}
    assert dtypes == {torch.float16, torch.int64}
    load_strict(model := build_model(cfg.model), checkpoint)
    counts = count_complexity(model, 640, 640)
    assert counts.params < 3e6 and counts.gflops_paper < 6
    assert Detector().resize == get_resize_rule(cfg) and Detector().names == ("UAV",)


def test_onnx_file_matches_the_checkpoint(tmp_path):
    exported = Detector(threshold=0.3)
    checkpoint = Detector(shutil.copy(DEFAULT_CHECKPOINT, tmp_path), device="cpu", threshold=0.3)
    assert (exported.runtime.name, checkpoint.runtime.name) == ("onnx", "pytorch")
    assert exported.runtime.info == checkpoint.runtime.info
    images = list(make_scenes(384, 640))
    for actual, expected in zip(exported(images), checkpoint(images), strict=True):
        assert len(expected)
        np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.05)
        np.testing.assert_allclose(actual.scores, expected.scores, atol=0.001)


def test_predicting_imports_no_torch(tmp_path):
    cv2.imwrite(str(tmp_path / "scene.png"), make_scenes(384, 640)[0])
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH], cwd=tmp_path, check=True)


def test_pytorch_is_used_only_where_the_onnx_file_cannot_be():
    assert Detector(size=(384, 640), precision="fp32").runtime.name == "onnx"
    resized_detector = Detector(size=(416, 704))
    bf16_detector = Detector(precision="bf16", device="cpu")
    assert (resized_detector.runtime.name, resized_detector.resize.height) == ("pytorch", 416)
    assert (bf16_detector.runtime.name, bf16_detector.runtime.precision) == ("pytorch", "bf16")


@torch.no_grad()
def find_dead_layers(model):
    """Return the convolutions and linear layers whose weights can be zeroed without moving a box or a score."""
    images = torch.from_numpy(make_scenes(128, 192))
    dead_layers = []
    boxes, scores = model.detect(images)
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            weight = layer.weight.clone()
            layer.weight.zero_()
            other_boxes, other_scores = model.detect(images)
            layer.weight.copy_(weight)
            if (other_boxes - boxes).abs().max() < 0.1 and (other_scores - scores).abs().max() < 0.005:
                dead_layers.append(name)
    return dead_layers


def test_every_layer_has_an_effect():
    model = load_model(read_checkpoint(DEFAULT_CHECKPOINT))
    assert find_dead_layers(model) == []

    model.finder.from_coarse.conv.weight.data *= 1e-4
    assert "finder.stages.4.0.conv" in find_dead_layers(model)


def test_local_file_takes_precedence_over_a_shipped_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (
        resolve_weights_path("fur-detr-nano") == DEFAULT_CHECKPOINT != resolve_weights_path(tmp_path / "fur-detr-nano")
    )
    (tmp_path / "fur-detr-nano").touch()
    assert resolve_weights_path("fur-detr-nano") != DEFAULT_CHECKPOINT


def test_ap_matches_the_model_card(real_data, tmp_path):
    expected = [float(value) for value in re.search(r"\| Original \| ([\d.]+) \| ([\d.]+) ", CARD).groups()]
    scores = evaluate("fur-detr-nano", real_data / "dut-anti-uav", work_dir=tmp_path)
    assert [scores["AP"], scores["AP50"]] == pytest.approx(expected, abs=0.003)


def test_false_alarm_rate_matches_the_model_card(real_data, tmp_path):
    expected = float(re.search(r"\| VisDrone[^|]*\|[^|]*\| ([\d.]+)%", CARD)[1]) / 100
    scores = evaluate("fur-detr-nano", real_data / "visdrone", format="backgrounds", split="all", work_dir=tmp_path)
    assert scores["negative_alarm_rate"] == pytest.approx(expected, abs=0.004)


def test_predict_uses_the_default_model(real_data, tmp_path):
    frames = sorted((real_data / "originals" / "dut-anti-uav").rglob("*.jpg"))[::4]
    assert not main(["predict", *map(str, frames), f"--out={tmp_path}", "--no-draw"])
    counts = [len(json.loads(line)["detections"]) for line in (tmp_path / "detections.jsonl").read_text().splitlines()]
    assert counts.count(1) > len(frames) / 2
