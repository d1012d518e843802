import pytest
import torch
import torch.nn.functional as F

from uav_detr.ops import linear as linear_ops
from uav_detr.ops.concat import concatenate


def assert_same_values_and_gradients(actual, expected, inputs):
    upstream = torch.randn_like(expected)
    actual_tensors, expected_tensors = ([y, *torch.autograd.grad(y, inputs, upstream)] for y in (actual, expected))
    for a, b in zip(actual_tensors, expected_tensors, strict=True):
        torch.testing.assert_close(a, b, atol=1e-4, rtol=1e-4)


@pytest.fixture(autouse=True)
def force_onednn(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(linear_ops, "MIN_MULTIPLY_ADDS", 0)
    monkeypatch.setattr(linear_ops, "HAS_MKL_AND_ONEDNN", True)


@pytest.mark.parametrize("shape", [(3, 50, 24), (1, 1, 24), (50, 24), (2, 3, 5, 24)])
@pytest.mark.parametrize("has_bias", [True, False])
def test_linear_equals_pytorchs(shape, has_bias):
    x, weight, bias = (torch.randn(size, requires_grad=True) for size in (shape, (7, 24), (7,)))
    inputs = [x, weight, bias] if has_bias else [x, weight]
    actual = linear_ops.linear(x, weight, bias if has_bias else None)
    assert actual.is_contiguous()
    assert_same_values_and_gradients(actual, F.linear(*inputs), inputs)


def test_linear_takes_a_transposed_input():
    inputs = x, weight, bias = [torch.randn(size, requires_grad=True) for size in ((3, 24, 50), (7, 24), (7,))]
    assert_same_values_and_gradients(linear_ops.linear(x.mT, weight, bias), F.linear(x.mT, weight, bias), inputs)


def test_a_pointwise_convolution_equals_pytorchs():
    inputs = [torch.randn(size, requires_grad=True) for size in ((2, 24, 5, 6), (7, 24, 1, 1), (7,))]
    assert_same_values_and_gradients(linear_ops.pointwise_conv2d(*inputs), F.conv2d(*inputs), inputs)


def test_an_exported_graph_keeps_the_linear_layer():
    class Layer(torch.nn.Linear):
        def forward(self, x):
            return linear_ops.linear(x, self.weight, self.bias)

    graph = torch.export.export(Layer(24, 7), (torch.randn(3, 50, 24),)).graph
    assert [node.target for node in graph.nodes if node.op == "call_function"] == [torch.ops.aten.linear.default]


@pytest.mark.parametrize("rest", [(6,), (5, 6)])
def test_concatenate_equals_torch_cat(rest):
    parts = [torch.randn(2, count, *rest, requires_grad=True) for count in (3, 1, 4)]
    assert_same_values_and_gradients(concatenate(parts), torch.cat(parts, 1), parts)
