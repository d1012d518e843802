"""The portable operators, called through mmcv's own wrappers. tools/checks/compare_operators.py has compiled ones."""

import pytest
import torch
import torch.nn.functional as F

import uav_detr.register  # noqa: F401
from uav_detr.compat.operators import PortableExtension
from uav_detr.errors import UserError


def test_nms_keeps_the_best_of_overlapping_boxes():
    from mmcv.ops import nms

    boxes = torch.tensor([[0, 0, 4, 4], [2, 0, 6, 4], [20, 20, 24, 24.0]])
    scores = torch.tensor([0.5, 0.9, 0.7])
    # The first two overlap by 8/24, and by 15/35 where a box includes its last row and column.
    assert nms(boxes, scores, 0.4)[1].tolist() == [1, 2, 0]
    assert nms(boxes, scores, 0.4, offset=1)[1].tolist() == [1, 2]
    assert nms(boxes[:0], scores[:0], 0.4)[1].tolist() == []


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_roi_align_averages_each_bin(dtype):
    from mmcv.ops import RoIAlign

    ramp = torch.arange(16.0).view(1, 1, 4, 4).to(dtype)
    pooled = RoIAlign(2, spatial_scale=0.5)(ramp, torch.tensor([[0, 0, 0, 8, 8.0]]))
    assert pooled.dtype == dtype and pooled.flatten().tolist() == [2.5, 4.5, 10.5, 12.5]


def test_roi_align_gradients():
    from mmcv.ops import RoIAlign

    maps = torch.rand(2, 2, 5, 6, dtype=torch.float64, requires_grad=True)
    rois = torch.tensor([[0, 1, 1, 7, 6], [1, -2, 3, 14, 9.5]], dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda x: RoIAlign((2, 3), 0.5)(x, rois), maps)


def test_focal_loss_is_mmdets_python_one():
    from mmcv.ops import sigmoid_focal_loss
    from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss

    if not isinstance(pytest.importorskip("mmcv._ext"), PortableExtension):
        pytest.skip("the compiled operator needs a GPU")
    logits = torch.linspace(-6, 6, 12, dtype=torch.float64).view(4, 3).requires_grad_()
    target = torch.tensor([0, 2, 3, 1])

    def loss(x):
        return sigmoid_focal_loss(x, target, 2.0, 0.25, None, "none")

    torch.testing.assert_close(loss(logits), py_sigmoid_focal_loss(logits, torch.eye(4)[target, :3], reduction="none"))
    assert torch.autograd.gradcheck(loss, logits)


def test_deformable_attention_is_mmcvs_python_one():
    from mmcv.ops import multi_scale_deform_attn as attention

    if not isinstance(pytest.importorskip("mmcv._ext"), PortableExtension):
        pytest.skip("the compiled operator needs a GPU")
    torch.manual_seed(0)
    shapes, starts = torch.tensor([[3, 4], [2, 2]]), torch.tensor([0, 12])
    value, locations, weights = torch.rand(2, 16, 2, 3), torch.rand(2, 5, 2, 2, 3, 2) * 1.4, torch.rand(2, 5, 2, 2, 3)
    inputs = [x.requires_grad_() for x in (value, locations, weights)]
    ours = attention.MultiScaleDeformableAttnFunction.apply(value, shapes, starts, locations, weights, 64)
    theirs = attention.multi_scale_deformable_attn_pytorch(value, shapes, locations, weights)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(result.square().sum(), inputs) for result in (ours, theirs)))


@pytest.mark.parametrize("is_modulated", [False, True])
def test_deformable_convolution_with_a_constant_offset_is_a_shifted_convolution(is_modulated):
    from mmcv.ops import deform_conv2d, modulated_deform_conv2d

    torch.manual_seed(0)
    shapes = (2, 4, 5, 6), (6, 2, 3, 2), (6,)
    images, weight, bias = (torch.randn(shape, dtype=torch.float64) for shape in shapes)
    geometry = (2, 1), (1, 0), (1, 2), 2  # stride, padding, dilation and groups
    expected = F.conv2d(F.pad(images[..., 1:], (0, 1)), weight, None, *geometry)
    offset = expected.new_zeros(2, 2 * 6, *expected.shape[2:])
    offset[:, 1::2] = 1  # (dy, dx) for each kernel element
    inputs = [images, offset, weight]
    if is_modulated:
        inputs = [images, offset, torch.full_like(offset[:, :6], 0.5), weight, bias]
        expected = 0.5 * expected + bias[:, None, None]

    def convolve(*inputs):
        return (modulated_deform_conv2d if is_modulated else deform_conv2d)(*inputs, *geometry, 1)

    torch.testing.assert_close(convolve(*inputs), expected)
    offset += 0.1 + 0.8 * torch.rand_like(offset)  # bilinear sampling has no derivative at integer offsets
    assert torch.autograd.gradcheck(convolve, [x.requires_grad_() for x in inputs], fast_mode=True)


def test_oversized_offsets_are_read_from_the_start_of_each_sample():
    """DyHead relies on this behavior of the compiled operator."""
    from mmcv.ops import ModulatedDeformConv2d

    layer = ModulatedDeformConv2d(2, 2, 3, padding=1)
    images = torch.randn(2, 2, 2, 2)
    offset, mask = torch.rand(2, 27, 4, 4).split([18, 9], 1)
    leading = (x.flatten(1)[:, : 4 * x.shape[1]].reshape(2, -1, 2, 2) for x in (offset, mask))
    torch.testing.assert_close(layer(images, offset, mask), layer(images, *leading))


def test_an_operator_that_we_lack_fails_by_name():
    with pytest.raises(UserError, match="softnms needs a compiled mmcv"):
        PortableExtension("mmcv._ext").softnms()


def test_grid_head_trains_both_branches_after_a_prediction():
    from mmdet.models import GridHead

    head = GridHead(in_channels=9, point_feat_channels=4, num_convs=1)
    head.test_mode = True  # as GridRoIHead does to predict
    heatmaps = head.train()(torch.rand(1, 9, 14, 14))
    assert not torch.equal(heatmaps["fused"], heatmaps["unfused"])
