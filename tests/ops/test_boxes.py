import torch
from torchvision import ops

from uav_detr.ops.boxes import compute_ciou, compute_giou


def test_overlaps_equal_torchvision():
    torch.manual_seed(0)
    a = torch.rand(40, 4) * 60 + 1
    b = torch.rand(30, 4) * 60 + 1
    corners = [ops.box_convert(boxes, "cxcywh", "xyxy") for boxes in (a, b)]
    iou, giou = compute_giou(a[:, None], b)
    torch.testing.assert_close(iou, ops.box_iou(*corners))
    torch.testing.assert_close(giou, ops.generalized_box_iou(*corners))
    torch.testing.assert_close(compute_ciou(a[:, None], b)[1], ops.complete_box_iou(*corners))
