"""Square crops around proposals, resampled to one size. geometry/crops.py cuts the same crops without torch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...geometry import CROP_CONTEXT, CROP_MARGIN

# In gray levels. It keeps the noise of a plain sky from being stretched to full contrast.
CONTRAST_FLOOR = 12.0
# The statistics of a typical photograph, from 0 to 1, which a pretrained backbone expects.
TARGET_MEAN = 0.45
TARGET_STD = 0.25
# A crop whose samples are more than COARSE_STEP pixels apart is cut from the image reduced by COARSE_REDUCTION.
COARSE_STEP = 3.0
COARSE_REDUCTION = 4


def compute_crop_sides(boxes: Tensor) -> Tensor:
    """Return the (..., 1) sides of the crops around cxcywh `boxes` (..., 4), in input pixels."""
    return CROP_CONTEXT * boxes[..., 2:].amax(-1, keepdim=True) + CROP_MARGIN


def extract_crops(pixels: Tensor, boxes: Tensor, size: int, scale: float = 1.0) -> Tensor:
    """Return (B * K, 3, size, size) crops of `pixels` (B, 3, H, W) around cxcywh `boxes` (B, K, 4).

    `scale` is the factor from the boxes' coordinates to those of `pixels`. The border is replicated.
    """
    height = pixels.shape[2] / scale
    width = pixels.shape[3] / scale
    offsets = compute_crop_sides(boxes) * ((torch.arange(size, device=boxes.device) + 0.5) / size - 0.5)
    # Clamped here, since ONNX Runtime samples far faster with zero padding than with border padding.
    half_pixel = 0.5 / scale
    x = (boxes[..., :1] + offsets).clamp(half_pixel, width - half_pixel) * (2 / width) - 1
    y = (boxes[..., 1:2] + offsets).clamp(half_pixel, height - half_pixel) * (2 / height) - 1
    # Rows of x, y, x, y, ... by a product and a sum, which OpenVINO computes far faster than a stack.
    is_y = torch.arange(2 * size, device=boxes.device) % 2
    interleaved_x = torch.stack([x, torch.zeros_like(x)], 3).flatten(2)
    grid = (interleaved_x[:, :, None] + y[..., None] * is_y).flatten(1, 2).unflatten(2, (size, 2))
    crops = F.grid_sample(pixels, grid, align_corners=False).unflatten(2, (-1, size))
    return crops.transpose(1, 2).flatten(0, 1)


def extract_antialiased_crops(pixels: Tensor, boxes: Tensor, size: int, scale: float = 1.0) -> Tensor:
    """Return the crops of `extract_crops`, the large ones from a reduced image, so that thin parts do not alias."""
    coarse_crops = extract_crops(F.avg_pool2d(pixels, COARSE_REDUCTION), boxes, size, scale / COARSE_REDUCTION)
    is_large = compute_crop_sides(boxes) * (scale / size) > COARSE_STEP
    return torch.where(is_large.view(-1, 1, 1, 1), coarse_crops, extract_crops(pixels, boxes, size, scale))


def standardize_crops(crops: Tensor) -> Tensor:
    """Convert BGR crops from 0 to 255 to RGB from about 0 to 1, each with a typical brightness and contrast.

    A low-contrast object then looks like any other, and a thermal camera's gain cannot predict the class.
    """
    centered = crops - crops.mean((1, 2, 3), keepdim=True)
    detail = crops - crops.mean((2, 3), keepdim=True)
    std = detail.square().mean((1, 2, 3), keepdim=True).sqrt()
    # The crop's mean color is not stretched with its detail.
    scaled = detail * (TARGET_STD / (std + CONTRAST_FLOOR)) + (centered - detail) / 255
    return scaled.flip(1) + TARGET_MEAN
