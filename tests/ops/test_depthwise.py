import pytest
import torch
import torch.nn.functional as F

from uav_detr.ops.depthwise import depthwise_conv2d


@pytest.mark.parametrize(
    ("kernel", "stride", "size"),
    [
        (5, 1, (12, 9)),
        (9, 1, (3, 5)),
        (10, 2, (8, 12)),
        (5, 2, (8, 7)),
        (5, 1, (2, 2)),
        (3, 2, (1, 2)),
        (3, 2, (4, 6)),
        (3, 1, (4, 6)),
        (1, 1, (4, 6)),
        (1, 2, (4, 6)),
    ],
)
@pytest.mark.parametrize(("mixed", "tolerance"), [(False, 1e-5), (True, 2e-2)])
def test_values_and_gradients_equal_conv2d(kernel, stride, size, mixed, tolerance):
    torch.manual_seed(0)
    shapes = (3, 20, *size), (20, 1, kernel, kernel), (20,)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    expected = F.conv2d(*inputs, stride, (kernel - 1) // 2, groups=20)
    with torch.autocast("cpu", enabled=mixed):
        actual = depthwise_conv2d(*inputs, stride, (kernel - 1) // 2)
    upstream = torch.randn_like(expected)
    actual_tensors, expected_tensors = (
        [y.float(), *torch.autograd.grad(y, inputs, upstream.to(y.dtype))] for y in (actual, expected)
    )
    for a, b in zip(actual_tensors, expected_tensors, strict=True):
        assert (a - b).norm() < tolerance * b.norm()
