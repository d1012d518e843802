"""Every backbone and neck under one of MMDetection's heads."""

import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import nn

from uav_detr.models.loading import build_model

SMALL_RESNET = {"type": "ResNetVD", "width": 16, "depths": (1, 1, 1, 1)}


@pytest.mark.parametrize(
    ("backbone", "widths", "neck"),
    [
        (SMALL_RESNET, [16, 32, 64, 128], {"type": "HybridEncoder", "channels": 32}),
        (SMALL_RESNET, [16, 32, 64, 128], {"type": "BiFPN", "channels": 32}),
        (SMALL_RESNET, [16, 32, 64, 128], {"type": "CGRFPN", "channels": 32}),
        ({"type": "ParallelBackbone"}, [32, 64, 128, 256], {"type": "AMFPN", "channels": 32}),
        (
            {"type": "GradNet", "widths": [24] * 4},
            [24] * 4,
            {"type": "ISTFusion", "channels": 16, "context_channels": 24},
        ),
        ({"type": "LSKNet", "depths": (1, 1, 1, 1)}, [32, 64, 160, 256], {"type": "HSFPN", "channels": 32}),
        (
            {"type": "TimmBackbone", "name": "fasternet_t0", "normalize": False},
            [40, 80, 160, 320],
            {"type": "FPN", "out_channels": 32, "start_level": 1, "num_outs": 3},
        ),
    ],
    ids=lambda config: config["type"] if isinstance(config, dict) else "",
)
def test_trains_under_a_stock_head(backbone, widths, neck):
    torch.manual_seed(0)
    necks = [neck | {"in_channels": widths}]
    if neck["type"] == "ISTFusion":  # its outputs differ in width, and a dense head shares its layers
        necks.append({"type": "ChannelMapper", "in_channels": [16, 16, 24], "out_channels": 32})
    head = {"type": "FCOSHead", "num_classes": 2, "in_channels": 32, "feat_channels": 32, "stacked_convs": 1}
    head |= {"strides": [8, 16, 32], "regress_ranges": [(-1, 16), (16, 32), (32, 999)]}
    model = build_model({"type": "FCOS", "backbone": backbone, "neck": necks[0], "bbox_head": head})
    model.neck = nn.Sequential(model.neck, *map(build_model, necks[1:]))
    model.init_weights()
    objects = InstanceData(bboxes=torch.tensor([[8, 8, 28, 30.0], [10, 6, 60, 58]]), labels=torch.tensor([0, 1]))
    images = torch.rand(2, 3, 64, 64)
    samples = [DetDataSample(gt_instances=objects)] * 2
    optimizer = torch.optim.SGD([*model.backbone.parameters(), *model.neck.parameters()], 1e-5)

    initial_loss = sum(model.loss(images, samples).values())
    initial_loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()

    assert all(parameter.grad is not None for parameter in model.backbone.parameters())
    assert sum(model.loss(images, samples).values()) < initial_loss
