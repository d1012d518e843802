"""MMDetection's flags of tools/test.py on a stock detector, and `score` on the files that MMDetection's parts write."""

import cv2
import pytest
import torch
from mmdet.visualization import DetLocalVisualizer
from mmengine.config import Config

from uav_detr.models.loading import build_model

MODEL = {
    "type": "RetinaNet",
    "data_preprocessor": {"type": "DetDataPreprocessor", "mean": [128] * 3, "std": [16] * 3, "pad_size_divisor": 32},
    "backbone": {"type": "ResNet", "depth": 18, "base_channels": 4, "stem_channels": 4, "out_indices": (1,)},
    "neck": None,
    "bbox_head": {
        "type": "RetinaHead",
        "num_classes": 1,
        "in_channels": 8,
        "feat_channels": 8,
        "stacked_convs": 1,
        "anchor_generator": {"type": "AnchorGenerator", "scales": [3], "ratios": [1.0], "strides": [8]},
    },
    "test_cfg": {"score_thr": 0, "nms": {"type": "nms", "iou_threshold": 0.7}, "max_per_img": 60},
}
PIPELINE = [{"type": "LoadImageFromFile"}, {"type": "Resize", "scale_factor": 1.0}, {"type": "PackDetInputs"}]


@pytest.fixture
def run_cli(cli, coco_scenes, skip_html_report):
    """Runs a command beside stock.py and stock.pth, an untrained RetinaNet whose anchors find some of the drones."""
    dataset = {"type": "CocoDataset", "test_mode": True, "pipeline": PIPELINE, **coco_scenes["val"]}
    settings = {"default_scope": "mmdet", "model": MODEL, "test_cfg": {"type": "TestLoop"}}
    settings["visualizer"] = {"type": "DetLocalVisualizer"}
    settings["test_dataloader"] = {"batch_size": 4, "num_workers": 0, "dataset": dataset}
    settings["test_evaluator"] = {"type": "CocoMetric", "ann_file": dataset["ann_file"], "outfile_prefix": "coco"}
    Config(settings).dump("stock.py")
    torch.manual_seed(0)
    torch.save({"state_dict": build_model(MODEL).state_dict()}, "stock.pth")

    def run_cli(*arguments):
        status, result, err = cli(*arguments)
        assert status == 0, err
        return result

    return run_cli


def test_out_and_show_dir_and_each_file_scores_as_the_test_did(run_cli, small_scenes, coco_scenes, tmp_path):
    tested = run_cli("test", "stock.py", "stock.pth", "--out=r.pkl", "--show-dir=drawn", "--work-dir=w")
    assert tested["AP50"] > 0 and round(tested["AP50"], 3) == tested["metrics"]["coco/bbox_mAP_50"]
    assert [cv2.imread(str(path)).shape for path in (tmp_path / "drawn").glob("*.jpg")] == [(72, 192, 3)] * 7
    labels = coco_scenes["val"]["ann_file"]
    for results, data in (("r.pkl", small_scenes), ("coco.bbox.json", labels), ("w/results.json", labels)):
        assert run_cli("score", results, "--data", data)["AP50"] == pytest.approx(tested["AP50"])


def test_tta_adds_the_mirrors_boxes_and_show_shows_each_image(run_cli, monkeypatch):
    wait_times = []
    monkeypatch.setattr(DetLocalVisualizer, "show", lambda *_, wait_time, **__: wait_times.append(wait_time))
    plain = run_cli("test", "stock.py", "stock.pth", "--show", "--wait-time=0.5")
    assert wait_times == [0.5] * 7 and plain["detections"] == 7 * 60
    assert 7 * 60 < run_cli("test", "stock.py", "stock.pth", "--tta")["detections"] <= 7 * 100


def test_corruptions_reach_the_workers_of_a_stock_detector(run_cli, small_scenes):
    workers = "test_dataloader.num_workers=1", "test_dataloader.persistent_workers=True"
    scores = run_cli(
        "test", "stock.py", "stock.pth", "--data", small_scenes, "--corruptions", "--cfg-options", *workers
    )
    assert len({row["AP50"] for row in scores["corruptions"].values()} | {scores["AP50"]}) > 3
