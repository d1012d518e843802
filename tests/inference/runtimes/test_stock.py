"""`predict` and `heatmap` on the checkpoints of stock MMDetection detectors."""

from pathlib import Path

import cv2
import mmdet
import numpy as np
import pytest
import torch
from mmengine.config import Config

import uav_detr.register  # noqa: F401
from uav_detr import Detector
from uav_detr.compat.configs import set_class_count
from uav_detr.errors import UserError
from uav_detr.inference.explainer import Explainer
from uav_detr.models.loading import build_model

STOCK_CONFIGS = Path(mmdet.__file__).parent / ".mim" / "configs"
CLASSES = ("drone", "bird")
NARROW = {
    "backbone.depth": 18,
    "backbone.base_channels": 8,
    "neck.in_channels": [8, 16, 32, 64],
    "neck.out_channels": 8,
}
MODELS = {
    "retinanet/retinanet_r18_fpn_1x_coco.py": {
        "bbox_head.in_channels": 8,
        "bbox_head.feat_channels": 8,
        "test_cfg.score_thr": 0,
        "test_cfg.max_per_img": 10,
    },
    "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py": {
        "rpn_head.in_channels": 8,
        "rpn_head.feat_channels": 8,
        "roi_head.bbox_roi_extractor.out_channels": 8,
        "roi_head.bbox_head.in_channels": 8,
        "roi_head.bbox_head.fc_out_channels": 16,
        "test_cfg.rpn.max_per_img": 30,
        "test_cfg.rcnn.max_per_img": 10,
    },
}


@pytest.fixture(scope="module", params=MODELS)
def stock_files(request, tmp_path_factory):
    """The config and checkpoint of an untrained, narrow stock detector, as MMDetection writes them."""
    directory = tmp_path_factory.mktemp("stock")
    cfg = Config.fromfile(STOCK_CONFIGS / request.param)
    cfg.merge_from_dict({f"model.{key}": value for key, value in (NARROW | MODELS[request.param]).items()})
    cfg.model.backbone.init_cfg = None
    set_class_count(cfg.model, len(CLASSES))
    cfg.test_dataloader.dataset.pipeline[1].scale = (160, 100)
    cfg.dump(directory / "config.py")
    torch.manual_seed(0)
    weights = build_model(cfg.model).state_dict()
    torch.save({"state_dict": weights, "meta": {"dataset_meta": {"classes": CLASSES}}}, directory / "stock.pth")
    return directory / "config.py", directory / "stock.pth"


@pytest.fixture(scope="module")
def portrait_image():
    return np.random.default_rng(0).integers(0, 256, (240, 130, 3), np.uint8)


def test_detections_equal_those_of_mmdetection(stock_files, portrait_image):
    from mmdet.apis import inference_detector, init_detector

    config, checkpoint = stock_files
    model = init_detector(str(config), str(checkpoint), device="cpu")
    expected = inference_detector(model, portrait_image).pred_instances.numpy()
    detector = Detector(checkpoint, config=config)
    (actual,) = detector.for_scoring([portrait_image])
    assert detector.names == CLASSES and detector.detection_limit == len(actual) == 10
    np.testing.assert_allclose(actual.boxes, expected.bboxes.clip(0, [130, 240] * 2), atol=1e-3)
    np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-6)
    assert actual.labels.tolist() == expected.labels.tolist()


def test_gradcam_covers_the_image_without_its_padding(stock_files, portrait_image):
    config, checkpoint = stock_files
    column = Explainer(checkpoint, "neck", "gradcam", 0, "cpu", config)(portrait_image)
    assert column.heat.shape == (160, 87) and column.heat.max() > 0.1
    assert len(column.detections) == 10 and column.points.shape == (10, 0, 2)


def test_commands_take_the_checkpoint(stock_files, portrait_image, run_cli):
    config, checkpoint = stock_files
    cv2.imwrite("a.png", portrait_image)
    arguments = "a.png", "--model", checkpoint, "--config", config
    assert run_cli("predict", *arguments, "--threshold", 0)["detections"] > 0
    assert len(run_cli("heatmap", *arguments, "--panels")["pictures"]) == 4
    assert "only the detectors of uav-detr can be exported" in run_cli("export", checkpoint, "--config", config)
    with pytest.raises(UserError, match="do not apply"):
        Detector(checkpoint, config=config, size=(64, 64))
