"""The compiled mmcv operators that stock detectors call, implemented with torch and torchvision.

Names and signatures are those of `mmcv._ext`, so most write to a buffer that the caller allocates. Half-precision input
is computed in fp32.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from ..ops import sample_grids
from .operators import MissingOperatorError

__all__ = [
    "deform_conv_backward_input",
    "deform_conv_backward_parameters",
    "deform_conv_forward",
    "modulated_deform_conv_backward",
    "modulated_deform_conv_forward",
    "ms_deform_attn_backward",
    "ms_deform_attn_forward",
    "nms",
    "roi_align_backward",
    "roi_align_forward",
    "sigmoid_focal_loss_backward",
    "sigmoid_focal_loss_forward",
]
AVERAGE_POOL_MODE = 1
# The keywords of the stride, the padding and the dilation.
DEFORM_CONV_KEYS = (("dH", "dW"), ("padH", "padW"), ("dilationH", "dilationW"))
MODULATED_CONV_KEYS = (("stride_h", "stride_w"), ("pad_h", "pad_w"), ("dilation_h", "dilation_w"))


def _promote_to_fp32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _write_gradients(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], grad_output: Tensor, buffers: Sequence[Tensor]
) -> None:
    """Recompute `function(*inputs)`, and write the gradient of each input to its buffer."""
    with torch.enable_grad():
        leaves = [x.detach().requires_grad_() for x in inputs]
        gradients = torch.autograd.grad(function(*leaves), leaves, grad_output)
    for buffer, gradient in zip(buffers, gradients, strict=True):
        buffer.copy_(gradient)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    """Return the indices of the kept xyxy boxes, by score. With `offset` 1 a box includes its last row and column."""
    boxes = _promote_to_fp32(boxes)
    if offset:
        boxes = boxes + boxes.new_tensor([0, 0, offset, offset])
    # mmcv takes the threshold in fp32. That matters for integer boxes, whose IoU can be exactly 0.3.
    return torchvision.ops.nms(boxes, scores.to(boxes.dtype), float(np.float32(iou_threshold)))


def roi_align_forward(input: Tensor, rois: Tensor, output: Tensor, *_argmax: Tensor, **options: Any) -> None:
    """Pool into `output`. `options` are aligned_height, spatial_scale, sampling_ratio, pool_mode and so on."""
    if options["pool_mode"] != AVERAGE_POOL_MODE:
        raise MissingOperatorError("the operator roi_align_forward needs a compiled mmcv for pool_mode='max'")
    input = _promote_to_fp32(input)
    sampling = options["spatial_scale"], *output.shape[2:], options["sampling_ratio"], options["aligned"]
    output.copy_(torch.ops.torchvision.roi_align(input, rois.to(input.dtype), *sampling))


def roi_align_backward(
    grad_output: Tensor, rois: Tensor, _argmax_y: Tensor, _argmax_x: Tensor, grad_input: Tensor, **options: Any
) -> None:
    grad_output = _promote_to_fp32(grad_output)
    shapes = *grad_output.shape[2:], *grad_input.shape
    sampling = options["spatial_scale"], *shapes, options["sampling_ratio"], options["aligned"]
    grad_input.copy_(torch.ops.torchvision._roi_align_backward(grad_output, rois.to(grad_output.dtype), *sampling))


def _compute_focal_loss(logits: Tensor, target: Tensor, weight: Tensor, gamma: float, alpha: float) -> Tensor:
    """Return (N, classes) losses. A `target` equal to the class count is background; `weight` may be empty."""
    logits = _promote_to_fp32(logits)
    one_hot = target[:, None] == torch.arange(logits.shape[1], device=target.device)
    losses = torchvision.ops.sigmoid_focal_loss(logits, one_hot.to(logits.dtype), alpha, gamma)
    return losses * F.pad(weight, (0, 1), value=1)[target, None] if weight.numel() else losses


def sigmoid_focal_loss_forward(
    input: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    output.copy_(_compute_focal_loss(input, target, weight, gamma, alpha))


def sigmoid_focal_loss_backward(
    input: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    compute_loss = partial(_compute_focal_loss, target=target, weight=weight, gamma=gamma, alpha=alpha)
    _write_gradients(compute_loss, [input], torch.ones_like(input), [grad_input])


def ms_deform_attn_forward(
    value: Tensor, shapes: Tensor, _starts: Tensor, locations: Tensor, weights: Tensor, im2col_step: int = 0
) -> Tensor:
    """Return (B, queries, heads * depth) for `value` (B, cells, heads, depth). See `sample_grids` for the shapes."""
    return sample_grids(value, shapes.tolist(), _promote_to_fp32(locations), _promote_to_fp32(weights)).flatten(2)


def ms_deform_attn_backward(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    grad_output: Tensor,
    *buffers: Tensor,
    im2col_step: int = 0,
) -> None:
    """Write the gradients of `value`, `locations` and `weights` to `buffers`."""

    def compute_attention(value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
        return ms_deform_attn_forward(value, shapes, starts, locations, weights)

    _write_gradients(compute_attention, [value, locations, weights], grad_output, buffers)


def _compute_deform_conv(
    input: Tensor, offset: Tensor, weight: Tensor, mask: Tensor | None = None, *, geometry: list[tuple[int, int]]
) -> Tensor:
    """Return a deformable convolution without bias. `geometry` is the stride, the padding and the dilation."""
    output_size = [
        (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
        for size, kernel, stride, padding, dilation in zip(input.shape[2:], weight.shape[2:], *geometry, strict=True)
    ]

    def view_as_output(x: Tensor) -> Tensor:
        # DyHead passes offsets and masks larger than the output. mmcv reads the start of each sample's memory.
        shape = (x.shape[1], *output_size)
        return _promote_to_fp32(x).flatten(1)[:, : math.prod(shape)].unflatten(1, shape)

    return torchvision.ops.deform_conv2d(
        _promote_to_fp32(input),
        view_as_output(offset),
        _promote_to_fp32(weight),
        None,
        *geometry,
        mask=None if mask is None else view_as_output(mask),
    )


def _bind_geometry(options: dict[str, Any], keys: Sequence[tuple[str, str]]) -> Callable[..., Tensor]:
    return partial(_compute_deform_conv, geometry=[(options[height], options[width]) for height, width in keys])


def deform_conv_forward(
    input: Tensor, weight: Tensor, offset: Tensor, output: Tensor, *_workspace: Tensor, **options: Any
) -> None:
    output.copy_(_bind_geometry(options, DEFORM_CONV_KEYS)(input, offset, weight))


def deform_conv_backward_input(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_input: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    _workspace: Tensor,
    **options: Any,
) -> None:
    convolve = partial(_bind_geometry(options, DEFORM_CONV_KEYS), weight=weight)
    _write_gradients(convolve, [input, offset], grad_output, [grad_input, grad_offset])


def deform_conv_backward_parameters(
    input: Tensor, offset: Tensor, grad_output: Tensor, grad_weight: Tensor, *_workspace: Tensor, **options: Any
) -> None:
    # The output is linear in the weight, so the gradient is the same at any weight.
    convolve = partial(_bind_geometry(options, DEFORM_CONV_KEYS), input, offset)
    _write_gradients(convolve, [torch.zeros_like(grad_weight)], grad_output, [grad_weight])


def modulated_deform_conv_forward(*tensors: Tensor, **options: Any) -> None:
    input, weight, bias, _, offset, mask, output, _ = tensors
    result = _bind_geometry(options, MODULATED_CONV_KEYS)(input, offset, weight, mask)
    output.copy_(result + bias[:, None, None] if options["with_bias"] else result)


def modulated_deform_conv_backward(*tensors: Tensor, **options: Any) -> None:
    input, weight, _, _, offset, mask, _ = tensors[:7]
    grad_input, grad_weight, grad_bias, grad_offset, grad_mask, grad_output = tensors[7:]
    convolve = _bind_geometry(options, MODULATED_CONV_KEYS)
    buffers = [grad_input, grad_offset, grad_weight, grad_mask]
    _write_gradients(convolve, [input, offset, weight, mask], grad_output, buffers)
    if options["with_bias"]:
        grad_bias.copy_(grad_output.sum((0, 2, 3)))
