"""Depthwise convolution that trains quickly on a CPU.

oneDNN has a fast weight gradient for kernels up to 3x3 only. For larger ones PyTorch runs one small matrix product per
channel and image, at over a hundred times the cost of the forward pass. But that gradient is itself a depthwise
convolution, of the input with the output's gradient as the kernel, and oneDNN's forward pass takes any kernel.
A map that is smaller than its kernel takes the slow path too, which matters for the last maps of small crops. So does
a 1x1 kernel, which is only a scale.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .dispatch import is_eager_on_cpu


def _select_backward_dtype(dtype: torch.dtype, weight: Tensor, stride: int) -> torch.dtype:
    """Return `dtype`, or with a stride the weight's fp32, in which alone the input's gradient is fast."""
    return dtype if stride == 1 else weight.dtype


class _LargeDepthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int, padding: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.geometry = stride, padding
        return F.conv2d(x, weight.to(x.dtype), None, stride, padding, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        x, weight = ctx.saved_tensors
        stride, padding = ctx.geometry
        channels, _, height, width = weight.shape
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        dtype = _select_backward_dtype(x.dtype, weight, stride)
        operands = gradient.to(dtype), x.to(dtype), weight.to(dtype)
        geometry = [stride] * 2, [padding] * 2, [1, 1], False, [0, 0], channels
        input_gradient = torch.ops.aten.convolution_backward(*operands, None, *geometry, [True, False, False])[0]
        per_image = [
            F.conv2d(x[index : index + 1], gradient[index, :, None], None, 1, padding, stride, channels)
            for index in range(len(x))
        ]
        weight_gradient = torch.cat(per_image)[:, :, :height, :width].sum(0, dtype=weight.dtype)
        return input_gradient.to(x.dtype), weight_gradient.unsqueeze(1), None, None


def _convolve_2x2_input(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> Tensor:
    """Convolve with the kernel's central 3x3, which is all that touches such a map, after padding it explicitly."""
    middle = slice(padding - 1, padding + 2)
    return F.conv2d(F.pad(x, (1, 1, 1, 1)), weight[..., middle, middle], bias, stride, groups=len(weight))


def depthwise_conv2d(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> Tensor:
    """Return `F.conv2d` with one (1, k, k) filter for each channel."""
    kernel = weight.shape[-1]
    if not (is_eager_on_cpu(x) and torch.is_grad_enabled() and weight.requires_grad):
        return F.conv2d(x, weight, bias, stride, padding, groups=len(weight))
    if max(x.shape[2:]) <= 2 and kernel == 2 * padding + 1 > 1:
        return _convolve_2x2_input(x, weight, bias, stride, padding)
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
    if kernel > 3:
        y = _LargeDepthwise.apply(x.to(dtype), weight, stride, padding)
    elif (kernel, stride, padding) == (1, 1, 0):
        y = x.to(dtype) * weight.view(-1, 1, 1).to(dtype)
    else:
        fast = _select_backward_dtype(dtype, weight, stride)
        with torch.autocast("cpu", enabled=False):
            y = F.conv2d(x.to(fast), weight.to(fast), None, stride, padding, groups=len(weight)).to(dtype)
    return y if bias is None else y + bias.view(-1, 1, 1).to(dtype)
