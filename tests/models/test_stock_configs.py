"""Our detector, backbones and necks under the settings of MMDetection's own configs."""

import os
import pickle

import pytest
import torch
from mmdet.models import GridHead, SSDHead
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from uav_detr.deploy.optimize import optimize_for_inference
from uav_detr.errors import UserError
from uav_detr.geometry.resize import PAD_VALUE
from uav_detr.models.loading import build_model

NARROW = "fur-detr-demo_scenes"
IMAGENET = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
STOCK = {"type": "DetDataPreprocessor", "bgr_to_rgb": True, "pad_value": 0, **IMAGENET}
BACKBONES = [
    {"type": "ResNetVD", "width": 8},
    {"type": "ParallelBackbone", "width": 8, "depth": 1},
    {"type": "GradNet", "widths": [8, 8, 12, 12], "depths": [1] * 4},
    {"type": "LSKNet", "widths": [8] * 4, "depths": [1] * 4},
    {"type": "TimmBackbone", "name": "test_resnet"},
    {"type": "TimmBackbone", "name": "test_efficientnet"},
]


def make_uneven_batch():
    """Return two images of different sizes, each resized to half of its original."""
    images = []
    samples = []
    for height, width in ((50, 70), (75, 41)):
        images.append(torch.randint(256, (3, height, width), dtype=torch.uint8))
        metainfo = {"ori_shape": (2 * height, 2 * width), "img_shape": (height, width), "scale_factor": (0.5, 0.5)}
        objects = InstanceData(bboxes=torch.tensor([[6.0, 12, 30, 48]]), labels=torch.tensor([0]))
        samples.append(DetDataSample(metainfo=metainfo, gt_instances=objects))
    return {"inputs": images, "data_samples": samples}


def test_images_of_any_size_are_padded_without_moving_their_boxes(build):
    batch = make_uneven_batch()
    processed = build(NARROW).data_preprocessor(batch, True)
    images = processed["inputs"]
    targets = processed["data_samples"]
    assert images.shape == (2, 96, 96, 3) and images.dtype == torch.uint8
    assert torch.equal(images[1, :75, :41], batch["inputs"][1].permute(1, 2, 0))
    assert (images[1, 75:] == PAD_VALUE).all() and (images[1, :, 41:] == PAD_VALUE).all()
    torch.testing.assert_close(targets.boxes[:, 0] * 96, torch.tensor([[18.0, 30, 24, 36]] * 2))


@pytest.mark.parametrize("preprocessor", [STOCK, {"type": "DetDataPreprocessor", "pad_size_divisor": 32}])
def test_the_backbone_reads_what_a_stock_preprocessor_gives_also_when_deployed(preprocessor, build):
    model = build(NARROW, **{"model.data_preprocessor": preprocessor})
    backbone_inputs = []
    model.backbone.register_forward_pre_hook(lambda _, inputs: backbone_inputs.append(inputs[0]))
    batch = make_uneven_batch()
    processed = model.data_preprocessor(batch, True)
    sum(model(**processed, mode="loss").values()).backward()
    assert model.backbone.stem.enter.conv.weight.grad.abs().sum() > 0
    optimize_for_inference(model).detect(batch["inputs"][0][:, :32, :64].permute(1, 2, 0)[None])
    torch.testing.assert_close(backbone_inputs[0][..., :75, :70], processed["inputs"][..., :75, :70], atol=1e-4, rtol=0)
    torch.testing.assert_close(backbone_inputs[1][0], processed["inputs"][0, :, :32, :64], atol=1e-4, rtol=0)


def test_both_preprocessors_give_the_same_losses_and_boxes(build, perturb_weights):
    ours = perturb_weights(build(NARROW, **{"model.data_preprocessor": {"type": "Uint8Preprocessor", **IMAGENET}}))
    stock = build(NARROW, **{"model.data_preprocessor": STOCK, "model.test_cfg": {"max_per_img": 5}})
    stock.load_state_dict(ours.state_dict())
    results = []
    for model in (ours, stock):
        torch.manual_seed(0)
        batch = make_uneven_batch()
        batch = {key: value[:1] for key, value in batch.items()}  # the two pad up to the largest image differently
        losses = model(**model.data_preprocessor(batch, True), mode="loss")
        results.append((losses, model.eval().test_step(batch)[0].pred_instances))
    (losses, detections), (stock_losses, stock_detections) = results
    torch.testing.assert_close(stock_losses, losses, atol=1e-3, rtol=1e-3)
    assert len(detections) == 20 and detections.bboxes[:, 2].max() <= 140 and detections.bboxes[:, 3].max() <= 100
    assert (detections.bboxes[:5, 2:] > detections.bboxes[:5, :2]).all(), "clipped to nothing, any boxes would be equal"
    torch.testing.assert_close(stock_detections.bboxes, detections.bboxes[:5], atol=1e-2, rtol=0)


@pytest.mark.parametrize("key", ["test_cfg.nms", "train_cfg.sampler"])
def test_a_key_without_effect_is_rejected_by_name(key, build):
    with pytest.raises(UserError, match=f"model.{key}"):
        build(NARROW, **{f"model.{key}": {}})


@pytest.mark.parametrize("config", BACKBONES, ids=lambda config: config.get("name", config["type"]))
def test_frozen_stages_give_the_same_maps_after_a_step_and_later_ones_do_not(config):
    images = torch.randn(2, 3, 64, 64)
    for stages in (0, 2):
        backbone = build_model(config | {"frozen_stages": stages})
        assert not next(backbone.parameters()).requires_grad
        before = backbone.eval()(images)
        sum(x.sin().sum() for x in backbone.train()(images)).backward()
        torch.optim.SGD(backbone.parameters(), 1e-3).step()
        same = [torch.equal(*pair) for pair in zip(before, backbone.eval()(images), strict=True)]
        stem_is_a_stage = config["type"] == "ParallelBackbone"
        assert same == [index < max(stages, stem_is_a_stage) for index in range(4)]


def test_norm_eval_and_out_indices():
    backbone = build_model(BACKBONES[0] | {"norm_eval": True, "out_indices": (1, 3)}).train()
    assert [x.shape[2] for x in backbone(torch.randn(2, 3, 64, 64))] == [8, 2]
    assert not any(value.any() for name, value in backbone.state_dict().items() if "running_mean" in name)
    assert all(parameter.requires_grad for parameter in backbone.parameters())


def test_init_cfg_loads_or_initializes_its_part_and_leaves_the_rest(build, perturb_weights, tmp_path):
    trained = perturb_weights(build(NARROW)).state_dict()
    torch.save({"state_dict": trained}, tmp_path / "a.pth")
    pretrained = {"type": "Pretrained", "checkpoint": str(tmp_path / "a.pth"), "prefix": "backbone."}
    constant = {"type": "Constant", "layer": "BatchNorm2d", "val": 3}
    model = build(NARROW, **{"model.backbone.init_cfg": pretrained, "model.neck.init_cfg": constant})
    before = {name: value.clone() for name, value in model.state_dict().items()}
    model.init_weights()
    for name, value in model.state_dict().items():
        if name.startswith("neck.") and name.endswith("bn.weight"):
            assert (value == 3).all()
        else:
            assert torch.equal(value, (trained if name.startswith("backbone.") else before)[name]), name


class DirectoryCreator:
    def __init__(self, directory):
        self.directory = str(directory)

    def __reduce__(self):
        return os.mkdir, (self.directory,)


def test_a_pretrained_file_runs_no_code_and_must_fit(build, tmp_path):
    torch.save({"state_dict": build(NARROW).state_dict()}, tmp_path / "a.pth")
    (tmp_path / "trap.pth").write_bytes(pickle.dumps(DirectoryCreator(tmp_path / "ran"), 2))
    for name, message in (("a.pth", "under the prefix None.*backbone"), ("trap.pth", "safely")):
        init_cfg = {"type": "Pretrained", "checkpoint": str(tmp_path / name)}
        with pytest.raises(UserError, match=message):
            build(NARROW, **{"model.backbone.init_cfg": init_cfg}).init_weights()
    assert not (tmp_path / "ran").exists()


def test_stock_classes_stay_as_they_are_and_ours_are_built_instead():
    assert not hasattr(SSDHead, "loss_cls") and not hasattr(GridHead, "test_mode")
    head = build_model({"type": "GridHead", "grid_points": 4, "in_channels": 4, "point_feat_channels": 9})
    head.test_mode = True
    assert isinstance(head, GridHead) and not head.train().test_mode and head.eval().test_mode
