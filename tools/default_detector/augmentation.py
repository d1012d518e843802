"""Batched augmentation on the training device, which keeps that work out of the data loader."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor

from uav_detr.models.detectors.preprocessor import Uint8Preprocessor
from uav_detr.structures.targets import Targets

MAX_OBJECT_COUNT = 48
PADDING_LEVEL = 114
JPEG_BLOCK = 8


def sample_uniform(images: Tensor, low: float, high: float, channel_count: int = 1) -> Tensor:
    """Return (B, channel_count, 1, 1) random values for a batch of `images`."""
    return torch.empty(len(images), channel_count, 1, 1, device=images.device).uniform_(low, high)


def apply_box_blur(images: Tensor, kernel_size: int) -> Tensor:
    return F.avg_pool2d(images, kernel_size, 1, kernel_size // 2, count_include_pad=False)


# The following functions map (B, 3, H, W) images from 0 to 255 to new ones.


def jitter_color(images: Tensor) -> Tensor:
    saturation = sample_uniform(images, 0.5, 1.5)
    gain = sample_uniform(images, -0.35, 0.25).exp() * sample_uniform(images, 0.93, 1.07, 3)
    return torch.lerp(images.mean(1, keepdim=True), images, saturation).mul_(gain).clamp_(0, 255)


def jitter_gamma(images: Tensor) -> Tensor:
    return 255 * (images / 255) ** sample_uniform(images, -0.5, 0.5).exp()


def rotate_channels(images: Tensor) -> Tensor:
    return images.roll(int(np.random.randint(1, 3)), 1)


def add_haze(images: Tensor) -> Tensor:
    opacity = F.interpolate(torch.rand(len(images), 1, 3, 3, device=images.device), images.shape[2:], mode="bilinear")
    return images + (0.5 + 0.5 * opacity) * sample_uniform(images, 0.2, 0.7) * (
        sample_uniform(images, 140, 255) - images
    )


def simulate_thermal(images: Tensor) -> Tensor:
    """Return gray images, most of them negative: a dark sky with warm buildings, trees and drones."""
    weights = sample_uniform(images, 0.1, 1.0, 3)
    gray = (images * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True)
    gray = torch.where(sample_uniform(images, 0, 1) < 0.7, 255 - gray, gray)
    gray = torch.lerp(gray, apply_box_blur(gray, 3), sample_uniform(images, 0, 1))
    # Thermal cameras adjust their gain and offset to the scene, and enhance local contrast.
    mean = gray.mean((2, 3), keepdim=True)
    gray = (gray - mean) * sample_uniform(images, 0.9, 1.4) + (mean + 110) / 2
    gray = gray + sample_uniform(images, -0.5, 1.0).relu() * (gray - apply_box_blur(gray, 9))
    return gray.clamp(0, 255).expand_as(images)


def add_defocus(images: Tensor) -> Tensor:
    return torch.lerp(images, apply_box_blur(apply_box_blur(images, 3), 3), sample_uniform(images, 0.5, 1.0))


def add_motion_blur(images: Tensor) -> Tensor:
    """Return the mean of shifted copies, along one direction for the whole batch."""
    radius = int(np.random.randint(1, 5))
    angle = np.random.uniform(0, math.pi)
    height, width = images.shape[2:]
    padded = F.pad(images, (radius,) * 4, mode="replicate")
    total = torch.zeros_like(images)
    for step in range(-radius, radius + 1):
        top = radius + round(step * math.sin(angle))
        left = radius + round(step * math.cos(angle))
        total += padded[:, :, top : top + height, left : left + width]
    return total / (2 * radius + 1)


def add_noise(images: Tensor) -> Tensor:
    return images + sample_uniform(images, 1, 7) * torch.randn_like(images[:, :1])


def simulate_darkness(images: Tensor) -> Tensor:
    """Return noisy images with a mean level from 8 to 60. An image that is darker already keeps its level."""
    mean_level = sample_uniform(images, math.log(8), math.log(60)).exp()
    gain = (mean_level / (images.mean((1, 2, 3), keepdim=True) + 1)).clamp(max=1)
    noise_std = sample_uniform(images, 0.1, 1.0) * (0.35 * mean_level).clamp(max=6.5)
    return (gain * images + noise_std * torch.randn_like(images)).round().clamp(0, 255)


def simulate_compression(images: Tensor) -> Tensor:
    """Return images with the luma's block DCT quantized and the chroma at half resolution, as in JPEG."""
    luma = images.mean(1, keepdim=True)
    chroma = F.interpolate(F.avg_pool2d(images - luma, 2), scale_factor=2.0, mode="bilinear")
    indices = torch.arange(JPEG_BLOCK, device=images.device)
    basis = torch.cos(indices[:, None] * (indices + 0.5) * (math.pi / JPEG_BLOCK))
    basis = F.normalize(basis, dim=1)
    # The DCT of a flattened block, as one matrix.
    transform = (basis[:, None, :, None] * basis[None, :, None, :]).reshape(JPEG_BLOCK**2, JPEG_BLOCK**2)
    steps = sample_uniform(images, 2, 12) * (1 + 0.45 * (indices[:, None] + indices).flatten())
    blocks = F.pixel_unshuffle(luma, JPEG_BLOCK).permute(0, 2, 3, 1)
    quantized = (blocks @ transform.T / steps).round() * steps
    return F.pixel_shuffle((quantized @ transform).permute(0, 3, 1, 2), JPEG_BLOCK) + chroma


def simulate_small_frame(images: Tensor) -> Tensor:
    """Return images with no more detail than the proposal network sees, half of them compressed at that size."""
    reduced = F.avg_pool2d(images, 2)
    reduced = torch.where(sample_uniform(images, 0, 1) < 0.5, simulate_compression(reduced), reduced)
    return F.interpolate(reduced, scale_factor=2.0, mode="bilinear")


# In the order of a camera's own steps, each with its probability.
PHOTOMETRIC_STEPS: tuple[tuple[Callable[[Tensor], Tensor], float], ...] = (
    (jitter_color, 0.85),
    (jitter_gamma, 0.3),
    (rotate_channels, 0.06),
    (add_haze, 0.08),
    (simulate_thermal, 0.16),
    (add_defocus, 0.06),
    (add_motion_blur, 0.08),
    (add_noise, 0.12),
    (simulate_darkness, 0.12),
    (simulate_compression, 0.15),
    (simulate_small_frame, 0.2),
)


def augment_photometry(images: Tensor) -> Tensor:
    """Apply each of `PHOTOMETRIC_STEPS` to a random subset of the float `images`, in place, and return them."""
    for transform, probability in PHOTOMETRIC_STEPS:
        # The count is drawn on the host, so that no shape depends on a device tensor.
        if count := int(np.random.binomial(len(images), probability)):
            rows = torch.rand(len(images), device=images.device).argsort()[:count]
            images[rows] = transform(images[rows])
    return images.round_().clamp_(0, 255)


def augment_orientation(images: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return square (B, H, W, 3) `images` and normalized cxcywh `boxes` (B, T, 4), randomly flipped and transposed."""
    x, y, width, height = boxes.unbind(2)
    is_mirrored, is_inverted, is_transposed = torch.rand(3, len(images), 1, device=images.device)
    is_mirrored = is_mirrored < 0.5
    is_inverted = is_inverted < 0.14
    is_transposed = is_transposed < 0.1
    images = torch.where(is_transposed[..., None, None], images.transpose(1, 2), images)
    boxes = torch.where(is_transposed[..., None], torch.stack([y, x, height, width], 2), boxes)
    x, y, width, height = boxes.unbind(2)
    images = torch.where(is_mirrored[..., None, None], images.flip(2), images)
    images = torch.where(is_inverted[..., None, None], images.flip(1), images)
    x = torch.where(is_mirrored, 1 - x, x)
    y = torch.where(is_inverted, 1 - y, y)
    return images, torch.stack([x, y, width, height], 2)


def add_letterbox_padding(images: Tensor, boxes: Tensor, counts: Tensor) -> Tensor:
    """Paint a gray band below all objects in some of the (B, 3, H, W) `images`, as a resized frame has."""
    is_object = torch.arange(boxes.shape[1], device=boxes.device) < counts[:, None]
    lowest_edge = ((boxes[..., 1] + boxes[..., 3] / 2) * is_object).amax(1).view(-1, 1, 1, 1)
    start = torch.maximum(lowest_edge, sample_uniform(images, 0.85, 1.8))
    rows = torch.arange(images.shape[2], device=images.device)[:, None] / images.shape[2]
    return images.masked_fill_(rows > start, PADDING_LEVEL)


@MODELS.register_module()
class ReplayPreprocessor(Uint8Preprocessor):
    """Augments training batches, after filling them up to `batch_size` with earlier samples (data echoing).

    Composing a sample costs more than a GPU's step on it. So the last `buffer_size` samples stay on the device and are
    used again with other augmentation. A resumed run starts with an empty buffer.
    """

    def __init__(self, batch_size: int, buffer_size: int) -> None:
        super().__init__()
        self.batch_size = batch_size
        self.buffer_size = buffer_size
        self._replay_buffers: list[Tensor] = []
        self._sample_count = 0

    @torch.no_grad()
    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        data = super().forward(data, training)
        if not training:
            return data
        with torch.autocast(data["inputs"].device.type, enabled=False):
            images, boxes, labels, counts = self._fill_batch(data["inputs"], data["data_samples"])
            images, boxes = augment_orientation(images, boxes)
            pixels = augment_photometry(images.permute(0, 3, 1, 2).contiguous().float())
            images = add_letterbox_padding(pixels, boxes, counts).to(torch.uint8).permute(0, 2, 3, 1).contiguous()
        return {"inputs": images, "data_samples": Targets(boxes, labels, counts)}

    def _fill_batch(self, images: Tensor, targets: Targets) -> list[Tensor]:
        """Store the new samples. Return their images, boxes, labels and counts, followed by those of random others."""
        # A negative padding truncates.
        padding = MAX_OBJECT_COUNT - targets.boxes.shape[1]
        boxes = F.pad(targets.boxes, (0, 0, 0, padding), value=0.5)
        tensors = [images, boxes, F.pad(targets.labels, (0, padding)), targets.counts.clamp(max=MAX_OBJECT_COUNT)]
        if not self._replay_buffers:
            self._replay_buffers = [tensor.new_zeros(self.buffer_size, *tensor.shape[1:]) for tensor in tensors]
        new_rows = (torch.arange(len(images), device=images.device) + self._sample_count) % self.buffer_size
        for buffer, tensor in zip(self._replay_buffers, tensors, strict=True):
            buffer[new_rows] = tensor
        self._sample_count += len(images)
        stored_count = min(self._sample_count, self.buffer_size)
        old_rows = torch.randint(stored_count, (self.batch_size - len(images),), device=images.device)
        rows = torch.cat([new_rows, old_rows])
        return [buffer[rows] for buffer in self._replay_buffers]
