"""Two-stage models: the host code with a fake runtime, and a real SecondLook in every runtime."""

import logging

import cv2
import numpy as np
import pytest
import torch

from uav_detr import Detector
from uav_detr.compat.checkpoint import Checkpoint, write_checkpoint
from uav_detr.config.resolve import Overrides, load_config
from uav_detr.datasets.spec import DatasetSpec
from uav_detr.datasets.synthetic.scenes import make_scene
from uav_detr.errors import UserError
from uav_detr.geometry.crops import CropSpec
from uav_detr.geometry.resize import ResizeRule
from uav_detr.inference.exporter import Exporter
from uav_detr.inference.runtimes.base import Runtime
from uav_detr.inference.runtimes.loading import get_export_formats
from uav_detr.inference.runtimes.model_info import ModelInfo
from uav_detr.inference.runtimes.two_stage import choose_input_rules, make_two_stage_info
from uav_detr.models.loading import build_model

RULE = ResizeRule(384, 640, keep_ratio=True)


def find_red_boxes(image, min_contrast):
    mask = image[..., 2].astype(int) - image[..., 1] > min_contrast
    stats = cv2.connectedComponentsWithStats(mask.astype(np.uint8))[2][1:]
    return np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]])


class PatchRuntime(Runtime):
    """Proposes every red patch, and refines a proposal to the patch nearest the center of its crop."""

    name = "patches"
    device = "cpu"
    precision = "fp32"

    def __init__(self, limit=10):
        self.info = ModelInfo(("drone",), RULE, 0.5, make_two_stage_info(CropSpec(128, 0.1, 0.3), limit, RULE))
        self.input_sizes = []
        self.crop_count = 0

    def run(self, images):
        self.input_sizes.append(images.shape[1:3])
        boxes = np.zeros((len(images), self.info.two_stage.proposal_count, 4), np.float32)
        scores = np.zeros((*boxes.shape[:2], 1), np.float32)
        for index, image in enumerate(images):
            patches = find_red_boxes(image, 20)[: boxes.shape[1]]
            boxes[index, : len(patches)] = patches
            scores[index, : len(patches)] = 0.9
        return boxes, scores

    def run_refinement(self, crops, priors):
        self.crop_count += len(crops)
        patches = [find_red_boxes(crop, 127) / len(crop) for crop in crops]
        boxes = np.float32([boxes[np.abs(boxes - 0.5).sum(1).argmin()] for boxes in patches])
        return boxes[:, None], priors[:, None, 4:]


def make_box_grid(count, top=40):
    return [(x, top + y, x + 12, top + y + 12) for y in range(0, 300, 100) for x in range(40, 1840, 100)][:count]


@pytest.mark.parametrize(
    ("frame_size", "expected"),
    [
        ((1080, 1920), [(384, 640)]),
        ((1920, 1080), [(640, 384)]),
        ((512, 640), [(512, 640)]),
        ((2160, 3840), [(384, 640), (736, 1280)]),
        ((1, 900), [(64, 640)]),
    ],
)
def test_the_input_follows_the_frame_shape(frame_size, expected):
    info = make_two_stage_info(CropSpec(96, 0.1, 0.3), 128, RULE)
    assert [(rule.height, rule.width) for rule in choose_input_rules(info, RULE, *frame_size)] == expected


def test_boxes_have_source_resolution_in_a_batch_of_mixed_shapes(draw_patches):
    box = 701, 302, 711, 309
    runtime = PatchRuntime()
    frames = [draw_patches(*size, box) for size in ((1080, 1920), (1920, 1080), (2160, 3840))]
    for result in Detector(runtime)(frames):
        np.testing.assert_allclose(result.boxes, [box], atol=0.7)
    assert runtime.input_sizes == [(384, 640), (640, 384), (736, 1280)]
    assert runtime.crop_count == 4, "both passes over the 4K frame propose the object, and NMS keeps one box"


@pytest.mark.parametrize(("object_count", "limit_count"), [(0, 0), (3, 0), (11, 1), (50, 1)])
def test_cost_follows_the_object_count_up_to_the_limit(draw_patches, caplog, object_count, limit_count):
    detector = Detector(PatchRuntime(limit=10))
    result = detector(draw_patches(1080, 1920, *make_box_grid(object_count)))
    assert len(result) == detector.runtime.crop_count == min(object_count, 10)
    assert detector.limit_count == caplog.text.count("limit of 10 objects") == limit_count


@pytest.mark.parametrize("tile", [False, 1600])
def test_masked_proposals_do_not_count_toward_the_limit(draw_patches, tile):
    unmasked = make_box_grid(3, top=1000)
    detector = Detector(PatchRuntime(limit=10), tile=tile)
    detector.box_filter = lambda boxes, height, width: boxes[:, 1] > 0.9 * height
    result = detector(draw_patches(1080, 1920, *make_box_grid(30), *unmasked))
    np.testing.assert_allclose(sorted(result.boxes.tolist()), unmasked, atol=0.7)
    assert detector.limit_count == 0


def test_nan_from_the_second_stage_is_an_error(draw_patches):
    runtime = PatchRuntime()
    runtime.run_refinement = lambda crops, _: (np.zeros((1, 1, 4)), np.full((1, 1, 1), np.nan))
    with pytest.raises(UserError, match="NaN or Inf"):
        Detector(runtime)(draw_patches(384, 640, (10, 10, 20, 20)))


@pytest.fixture(scope="module")
def two_stage_exporter(tmp_path_factory, small_scenes):
    """An exporter of an untrained, narrow SecondLook that has batch norm statistics and no zero layer."""
    options = {
        "model.backbone.name": "test_resnet",
        "model.in_channels": [32, 48, 192, 96],
        "model.finder": {"widths": [8] * 5, "depths": [0] * 5},
        "model.source_crops": True,
        "model.min_proposal_score": 0.001,
        "model.num_queries": 11,
        "model.crop_size": 32,
    }
    cfg = load_config("fur-detr-nano_dut", Overrides(options=options, pretrained=False, img_size=(64, 96)))
    torch.manual_seed(0)
    model = build_model(cfg.model).train()
    with torch.no_grad():
        for module in model.modules():
            module.momentum = 1.0
        for parameter in model.parameters():
            if not parameter.any():
                parameter.normal_(0, 0.02)
        rng = np.random.default_rng(0)
        model.detect(torch.from_numpy(np.stack([make_scene(rng, 64, 96, (8, 30))[0] for _ in range(8)])))
    path = tmp_path_factory.mktemp("two_stage") / "best.pth"
    write_checkpoint(Checkpoint(model.state_dict(), ("UAV",), cfg.to_dict()), path)
    return Exporter(path, dataset=DatasetSpec(small_scenes))


@pytest.mark.parametrize("name", ["onnx", "openvino"])
def test_an_export_equals_pytorch_for_any_frame_shape(two_stage_exporter, name, tmp_path):
    runtime = get_export_formats()[name]
    exported = two_stage_exporter.write(runtime, "fp32", tmp_path / f"model{runtime.suffix}")
    assert exported.difference.box < 1e-3 and exported.difference.score < 1e-4
    rng = np.random.default_rng(1)
    frames = [make_scene(rng, *size, (10, 40))[0] for size in ((128, 192), (300, 200), (150, 150))]
    detector = Detector(exported.path, threshold=0)
    assert detector.runtime.info == two_stage_exporter.info
    for actual, expected in zip(
        detector(frames), Detector(two_stage_exporter.source, threshold=0)(frames), strict=True
    ):
        assert len(expected) > 1
        np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.1)
        np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-3)


def test_int8_quantizes_both_networks(two_stage_exporter, tmp_path):
    exported = two_stage_exporter.write(get_export_formats()["openvino"], "int8", tmp_path / "model.xml")
    assert exported.difference.score < 0.05
    nncf_log = logging.getLogger("nncf")
    assert all(each.level < logging.ERROR for each in [nncf_log, *nncf_log.handlers]), "the levels were not restored"
    model = Detector(exported.path).runtime.model
    from uav_detr.deploy.interface import STAGE_OUTPUTS
    from uav_detr.deploy.openvino_graph import extract_network

    for inputs in (["images"], ["crops", "priors"]):
        network = extract_network(model, inputs, STAGE_OUTPUTS[inputs[0]])
        assert any(node.get_type_name() == "FakeQuantize" for node in network.get_ops())


def test_a_runtime_without_two_stage_support_gets_one_network(two_stage_exporter, tmp_path):
    class SingleNetworkRuntime(get_export_formats()["onnx"]):
        supports_two_stage = False

    exported = two_stage_exporter.write(SingleNetworkRuntime, "fp32", tmp_path / "model.onnx")
    runtime = Detector(exported.path).runtime
    assert runtime.info.two_stage is None
    assert runtime(np.zeros((1, 64, 96, 3), np.uint8))[0].shape == (1, 11, 4)
    assert exported.difference.box < 1e-3
