"""Any neck and any number of pyramid levels."""

import pytest
import torch
from mmdet.registry import MODELS
from torch import nn

from uav_detr.deploy.optimize import optimize_for_inference
from uav_detr.errors import UserError

INFERRED = {"model.query_selection.anchor_sizes": None, "model.decoder.in_channels": None}
FPN = {"_delete_": True, "type": "FPN", "out_channels": 16}


class LateralNeck(nn.Module):
    """A user's neck, which does not declare its outputs."""

    def __init__(self, in_channels, channels=8, input_width=None):
        super().__init__()
        self.input_width = input_width
        self.laterals = nn.ModuleList(nn.Conv2d(width, channels, 1) for width in in_channels[1:])

    def forward(self, maps):
        assert self.input_width in (None, 4 * maps[0].shape[3])
        return tuple(lateral(x) for lateral, x in zip(self.laterals, maps[1:], strict=True))


@pytest.fixture(autouse=True)
def register_neck(monkeypatch):
    monkeypatch.setitem(MODELS.module_dict, "LateralNeck", LateralNeck)


@pytest.mark.parametrize(
    ("name", "options", "strides"),
    [
        ("fur-detr-demo_scenes", {"model.neck.levels": 4}, [4, 8, 16, 32]),
        ("fur-detr-demo_scenes", {"model.neck.levels": 2}, [16, 32]),
        ("fur-detr-demo_scenes", {"model.neck": None}, [4, 8, 16, 32]),
        (
            "fur-detr-demo_scenes",
            {"model.neck": FPN | {"num_outs": 5}, "model.train_cfg.dense": {}},
            [4, 8, 16, 32, 64],
        ),
        ("zy-detr-s_visdrone", {"model.neck": FPN | {"num_outs": 4, "start_level": 1}}, [8, 16, 32, 64]),
        ("zy-detr-s_visdrone", {"model.neck": {"_delete_": True, "type": "LateralNeck"}}, [8, 16, 32]),
        ("zy-detr-s_visdrone", {"model.neck": {"_delete_": True, "type": "HybridEncoder"}}, [8, 16, 32]),
        ("zy-detr-s_visdrone", {"model.backbone": {"_delete_": True, "type": "ResNet", "depth": 18}}, [4, 8, 16, 32]),
    ],
)
def test_channels_and_anchors_follow_the_neck(name, options, strides, build, make_batch):
    model = build(name, **INFERRED, **options)
    assert model.strides == strides
    sum(model(**model.data_preprocessor(make_batch([3, 1]), True), mode="loss").values()).backward()
    assert [key for key, p in model.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []
    boxes, scores = optimize_for_inference(model).detect(torch.zeros(1, 64, 96, 3, dtype=torch.uint8))
    assert boxes.isfinite().all() and boxes.shape[:2] == scores.shape[:2]


def test_default_anchors_are_rt_detr_s_and_pixels_in_the_relative_coding(build_narrow):
    assert build_narrow("rtdetr-r18_dut", **INFERRED).query_selection.grid.sizes == [0.05, 0.1, 0.2]
    assert build_narrow("zy-detr-plus_visdrone", **INFERRED).query_selection.grid.sizes == [16, 32, 64, 128]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model.neck.levels": 4}, r"model.decoder.in_channels=.* does not match model.neck, whose outputs have \["),
        (
            {"model.neck.levels": 4, "model.decoder.in_channels": None},
            r"anchor_sizes has 3 .* model.neck .*\[4,8,16,32\]",
        ),
        ({"model.neck.in_channels": [8] * 4}, r"model.neck.in_channels=\[8,8,8,8\] does not match model.backbone"),
        (
            {"model.backbone.out_indices": [2, 3], "model.neck.in_channels": None},
            "model.neck needs 4 maps from model.b",
        ),
        ({"model.neck.levels": 4, "model.neck.kernels": [[3]] * 3}, "model.neck.kernels .* model.neck.levels"),
    ],
)
def test_a_mismatch_names_both_keys(options, message, build):
    with pytest.raises(UserError, match=message):
        build("fur-detr-demo_scenes", **options)


def test_a_neck_with_a_fixed_input_size_needs_declared_channels(build):
    neck = {"model.neck": {"_delete_": True, "type": "LateralNeck", "input_width": 96}}
    with pytest.raises(UserError, match=r"failed on a test image.*model.decoder.in_channels"):
        build("fur-detr-demo_scenes", **neck, **INFERRED)
    model = build("fur-detr-demo_scenes", **neck, **{"model.decoder.in_channels": [8] * 3})
    assert model.eval().detect(torch.zeros(1, 64, 96, 3, dtype=torch.uint8))[0].isfinite().all()


def test_measuring_the_outputs_leaves_batch_norms_untouched(build):
    model = build("fur-detr-demo_scenes")
    assert all(module.training for module in model.modules())
    assert not any(value.any() for key, value in model.state_dict().items() if "num_batches_tracked" in key)
