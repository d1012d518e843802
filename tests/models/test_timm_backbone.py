"""Backbones that start from timm's weights. These are random networks of timm, saved as its files are."""

import pytest
import timm
import torch
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DefaultScope
from safetensors.torch import save_file

from uav_detr.config.pretrained import skip_pretrained, use_pretrained
from uav_detr.config.resolve import load_config
from uav_detr.deploy.optimize import optimize_for_inference
from uav_detr.errors import UserError
from uav_detr.models.backbones.timm_backbone import TimmBackbone
from uav_detr.models.layers.fast_kernels import DepthwiseConv2d
from uav_detr.models.loading import build_model


@pytest.fixture
def save_timm_network(perturb_weights, tmp_path):
    def save_timm_network(name):
        """Return a random timm network and the path of its saved weights."""
        torch.manual_seed(0)
        network = perturb_weights(timm.create_model(name)).eval()
        save_file(network.state_dict(), tmp_path / f"{name}.safetensors")
        return network, str(tmp_path / f"{name}.safetensors")

    return save_timm_network


@pytest.mark.parametrize(
    ("config", "name"),
    [
        ("rtdetr-r18_dut", "resnet18d"),
        ("zy-detr-s_visdrone", "mobilenetv4_conv_small"),
        ("retinanet-r50-fpn_detfly", "resnet50"),
        ("yolov3-d53_detfly", "darknet53"),
    ],
)
@torch.no_grad()
def test_from_pixels_to_features_it_is_timm_s_network(config, name, save_timm_network):
    network, file = save_timm_network(name)
    cfg = load_config(config)
    use_pretrained(cfg, file)
    model = build_model(cfg.model)
    outputs = []
    model.init_weights()
    model.backbone.register_forward_hook(lambda *call: outputs.append(call[2][-1]))
    bgr = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
    inputs = model.data_preprocessor({"inputs": list(bgr), "data_samples": None})["inputs"]
    mean, std = (torch.tensor(network.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    rgb = (bgr.flip(1) / 255 - mean) / std

    optimize_for_inference(model)(inputs)
    model.train()(inputs)

    for actual, mode in zip(outputs, (False, True), strict=True):
        expected = network.train(mode).forward_features(rgb)
        assert (actual - expected).norm() < 1e-3 * expected.norm()


def test_the_backbone_learns_more_slowly_unless_the_config_sets_lr_mult():
    for config, name, lr_mult in (("rtdetr-r18_dut", "resnet18d", 0.1), ("zy-detr-s_visdrone", "", 0.2)):
        cfg = load_config(config)
        use_pretrained(cfg)
        assert cfg.model.backbone.get("init_cfg", {"name": ""})["name"] == name
        model = build_model(cfg.model)
        rate = cfg.optim_wrapper.optimizer.lr
        with DefaultScope.overwrite_default_scope("mmdet"):
            groups = build_optim_wrapper(model, cfg.optim_wrapper).optimizer.param_groups
        rates = {parameter: group["lr"] for group in groups for parameter in group["params"]}
        for key, parameter in model.named_parameters():
            assert rates[parameter] == pytest.approx(rate * (lr_mult if key.startswith("backbone.") else 1))


@pytest.mark.parametrize("config", ["rtdetr-r18_dut", "zy-detr-s_visdrone"])
def test_without_the_hub_the_error_explains_how_to_pass_a_file_and_resuming_fetches_nothing(config, monkeypatch):
    def raise_connection_error(*_args, **_options):
        raise ConnectionError

    monkeypatch.setattr("timm.models._hub.hf_hub_download", raise_connection_error)
    cfg = load_config(config)
    use_pretrained(cfg)
    model = build_model(cfg.model)
    with pytest.raises(UserError, match=r"timm/\w+\.\w+/resolve/main/model.safetensors .* --pretrained FILE"):
        model.init_weights()
    skip_pretrained(cfg.model)
    resumed = build_model(cfg.model)
    resumed.init_weights()
    assert resumed.state_dict().keys() == model.state_dict().keys() and resumed.normalization == model.normalization


def test_wrong_files_and_backbones_without_weights_are_rejected(save_timm_network):
    with pytest.raises(UserError, match="no weights for this ParallelBackbone"):
        use_pretrained(load_config("fur-detr_dut"))
    with pytest.raises(UserError, match="no such file"):
        use_pretrained(load_config("rtdetr-r18_dut"), "absent.safetensors")
    with pytest.raises(UserError, match="not timm's weights of test_efficientnet"):
        TimmBackbone("test_efficientnet", pretrained=save_timm_network("test_resnet")[1]).init_weights()


def test_timm_s_depthwise_layers_become_ours_with_the_same_gradients():
    ours = TimmBackbone("mobilenetv4_conv_small").body
    stock = timm.create_model("mobilenetv4_conv_small", features_only=True)
    stock.load_state_dict(ours.state_dict())
    assert sum(isinstance(layer, DepthwiseConv2d) for layer in ours.modules()) > 10
    images = torch.randn(2, 3, 64, 64, dtype=torch.float64)
    gradients = [
        torch.autograd.grad(body.double().eval()(images)[-1].square().sum(), list(body.parameters()))
        for body in (ours, stock)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-6, atol=1e-20)


def test_a_backbone_that_normalizes_is_rejected_behind_a_preprocessor_that_does(build):
    model = build("zy-detr-s_visdrone", **{"model.data_preprocessor": {"type": "DetDataPreprocessor"}})
    with pytest.raises(UserError, match="normalized twice"):
        model.init_weights()


def test_one_setting_scales_zy_detr_s(build):
    counts = []
    for size in "sml":
        model = build("zy-detr-s_visdrone", **{"model.size": size}).eval()
        assert model.detect(torch.zeros(1, 64, 96, 3, dtype=torch.uint8))[1].shape == (1, 300, 10)
        counts.append(sum(parameter.numel() for parameter in model.parameters()))
    assert counts[0] < 3e6 and 2 * counts[0] < counts[1] < counts[2] / 2
    with pytest.raises(UserError, match=r"model.size must be one of s, m, l, got 'x'"):
        build("zy-detr-s_visdrone", **{"model.size": "x"})


def test_timm_weights_load_at_init_only(tmp_path):
    classifier = timm.create_model("test_resnet")
    torch.save(classifier.state_dict(), tmp_path / "weights.pth")
    backbone = TimmBackbone("test_resnet", pretrained=str(tmp_path / "weights.pth"))
    assert not torch.equal(backbone.body.conv1[0].weight, classifier.conv1[0].weight)
    backbone.init_weights()
    assert torch.equal(backbone.body.conv1[0].weight, classifier.conv1[0].weight)


def test_timm_maps_come_channels_first():
    options = {"img_size": 64, "embed_dim": 24, "depths": (1, 1, 1, 1)}
    maps = TimmBackbone("swin_tiny_patch4_window7_224", options=options)(torch.rand(1, 3, 64, 64))
    assert [x.shape[1:3] for x in maps] == [(24, 16), (48, 8), (96, 4), (192, 2)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "local-dir:elsewhere"}, "has no model"),
        ({"name": "test_vit"}, r"has maps at strides \[16"),
        ({"name": "test_resnet", "channels": [1, 2, 3, 4]}, r"model.neck.in_channels=\[32,48,192,96\]"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(UserError, match=message):
        TimmBackbone(**arguments)
