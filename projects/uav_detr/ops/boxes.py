"""Overlap measures for cxcywh boxes that broadcast against each other.

Coordinates are split before broadcasting, so a pairwise call allocates no (..., 4) temporaries. Pass boxes in pixels
and in fp32: the normalized area of a tiny object is close to `EPSILON`.
"""

import math

import torch
from torch import Tensor

EPSILON = 1e-7


def _compute_iou_terms(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the IoU, the union area, and the width and height of the enclosing box."""
    overlaps = []
    enclosing_sides = []
    for axis in (0, 1):
        size_a = a[..., axis + 2]
        size_b = b[..., axis + 2]
        end = torch.minimum(a[..., axis] + size_a / 2, b[..., axis] + size_b / 2)
        start = torch.maximum(a[..., axis] - size_a / 2, b[..., axis] - size_b / 2)
        signed_overlap = end - start
        overlaps.append(signed_overlap.clamp(min=0))
        enclosing_sides.append(size_a + size_b - signed_overlap)
    intersection = overlaps[0] * overlaps[1]
    union = (a[..., 2] * a[..., 3] + EPSILON) + b[..., 2] * b[..., 3] - intersection
    return intersection / union, union, enclosing_sides[0], enclosing_sides[1]


def compute_iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the intersection over union."""
    return _compute_iou_terms(a, b)[0]


def compute_giou(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Return the IoU and the generalized IoU."""
    iou, union, width, height = _compute_iou_terms(a, b)
    return iou, iou - 1 + union / (width * height + EPSILON)


def compute_ciou(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Return the IoU and the complete IoU, which also penalizes center distance and aspect ratio."""
    iou, _, width, height = _compute_iou_terms(a, b)
    distance = (a[..., :2] - b[..., :2]).square().sum(-1) / (width.square() + height.square() + EPSILON)
    angle_a, angle_b = (torch.atan(box[..., 2] / (box[..., 3] + EPSILON)) for box in (a, b))
    aspect = 4 / math.pi**2 * (angle_a - angle_b).square()
    return iou, iou - distance - aspect * (aspect / (1 - iou + aspect + EPSILON)).detach()


def compute_nwd(a: Tensor, b: Tensor, constant: float) -> Tensor:
    """Return the normalized Wasserstein distance exp(-W2 / `constant`), which is 1 for equal boxes.

    See equations 7 and 8 of Wang et al., "A Normalized Gaussian Wasserstein Distance for Tiny Object Detection", 2021.
    """
    dx, dy, dw, dh = (a[..., axis] - b[..., axis] for axis in range(4))
    squared_distance = dx.square() + dy.square() + (dw.square() + dh.square()) / 4
    return torch.exp(-squared_distance.clamp(min=EPSILON**2).sqrt() / constant)


def find_duplicates(boxes: Tensor, iou_threshold: float) -> Tensor:
    """Return (B, N), True for each box whose IoU with an earlier one exceeds `iou_threshold`.

    With `boxes` (B, N, 4) sorted by descending score, this is YOLACT's Fast NMS: it has fixed shapes and no loop.
    It uses no epsilon, so normalized boxes work too.
    """
    x, y, width, height = boxes.mT.contiguous().unbind(1)
    overlaps = []
    for center, size in ((x, width), (y, height)):
        start = center - size / 2
        end = center + size / 2
        overlap = torch.minimum(end[:, :, None], end[:, None]) - torch.maximum(start[:, :, None], start[:, None])
        overlaps.append(overlap.relu_())
    # IoU > t is equivalent to intersection > t / (1 + t) * (area_a + area_b).
    scaled_areas = width * height * (iou_threshold / (1 + iou_threshold))
    excess = (overlaps[0] * overlaps[1]).sub_(scaled_areas[:, :, None])
    return excess.triu(1).amax(1) > scaled_areas
