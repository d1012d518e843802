"""The inference rewrites must not change the outputs."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from uav_detr.compat.checkpoint import Checkpoint, write_checkpoint
from uav_detr.compat.configs import find_fit_transforms
from uav_detr.config.resolve import Overrides, load_config
from uav_detr.deploy.level_attention import LevelAttention
from uav_detr.deploy.verify import OutputDifference
from uav_detr.inference.exporter import Exporter
from uav_detr.inference.runtimes.exported import ExportedRuntime
from uav_detr.inference.runtimes.loading import get_export_formats
from uav_detr.models.layers.deformable_attention import DeformableAttention, Memory
from uav_detr.models.loading import build_model

SMALL_DECODER = {"decoder.channels": 32, "decoder.num_layers": 1, "decoder.hidden": 32, "num_queries": 20}


@pytest.mark.parametrize("method", ["grid", "sample_first"])
@pytest.mark.parametrize("fuses_projections", [False, True])
@torch.no_grad()
def test_level_attention_equals_deformable_attention(method, fuses_projections):
    """With points far outside the maps, and maps one cell wide or high."""
    torch.manual_seed(0)
    shapes = [(5, 7), (1, 3), (2, 1), (1, 1)]
    width = 6 if fuses_projections else 16
    attention = DeformableAttention(16, 2, len(shapes), 3).double()
    for parameter in attention.parameters():
        parameter.normal_(0, 0.5)
    raw = Memory(torch.randn(2, 41, width).double(), shapes)
    convs = [torch.nn.Conv2d(width, 16, 1).double() for _ in shapes] if fuses_projections else []
    parts = [F.linear(x, conv.weight.flatten(1), conv.bias) for x, conv in zip(raw.split_levels(), convs, strict=False)]
    query, position, reference = *torch.randn(2, 2, 9, 16).double(), torch.rand(2, 9, 4).double()
    expected = attention(query, position, Memory(torch.cat(parts, 1), shapes) if convs else raw, reference)
    deployed = LevelAttention(copy.deepcopy(attention), convs, method)
    torch.testing.assert_close(deployed(query, position, raw, reference), expected)
    if method == "sample_first":
        assert deployed(query, position, raw, reference * torch.nan).isnan().all()


@pytest.mark.parametrize(("height", "width", "stride", "rewritten"), [(20, 20, 1, 1), (18, 27, 1, 1), (20, 20, 2, 0)])
def test_winograd_equals_the_convolution(height, width, stride, rewritten):
    ov = ExportedRuntime.require("openvino")
    from uav_detr.deploy import winograd

    torch.manual_seed(0)
    x = torch.randn(1, 128, height, width)
    weight = torch.randn(136, 128, 3, 3) / 34
    source = ov.opset15.parameter(list(x.shape), np.float32)
    model = ov.Model([ov.opset15.convolution(source, weight.numpy(), [stride] * 2, [1, 1], [1, 1], [1, 1])], [source])
    winograd.rewrite(model)
    assert sum(node.get_type_name() == "Convolution" for node in model.get_ordered_ops()) == 1 - rewritten
    output = ov.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x.numpy())[0]
    np.testing.assert_allclose(output, F.conv2d(x, weight, None, stride, 1), atol=1e-4)


@pytest.mark.parametrize(
    ("config", "name", "options"),
    [
        ("rtdetr-r18_dut", "onnx", {"backbone.depths": [1] * 4, "neck.depth": 1}),
        ("zy-detr_dut", "openvino", {"backbone.depths": [1] * 4}),
    ],
)
def test_the_other_detectors_export(config, name, options, tmp_path):
    cfg = load_config(config, Overrides(options={f"model.{k}": v for k, v in (SMALL_DECODER | options).items()}))
    for step in find_fit_transforms(cfg.test_dataloader):
        step.update(height=64, width=96)
    torch.manual_seed(0)
    model = build_model(cfg.model)
    with torch.no_grad():
        for layer in model.modules():
            layer.momentum = 1.0
        for parameter in model.parameters():
            if not parameter.any():
                parameter.normal_(0, 0.02)
        model.forward_train(torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8), None)
    write_checkpoint(Checkpoint(model.state_dict(), ("drone",), cfg.to_dict()), tmp_path / "a.pth")
    runtime = get_export_formats()[name]
    exported = Exporter(tmp_path / "a.pth").write(runtime, "fp32", tmp_path / f"a{runtime.suffix}")
    assert exported.difference.is_within(OutputDifference(box=1e-3, score=1e-4))
