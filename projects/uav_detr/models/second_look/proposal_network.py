"""The first stage: a few plain convolutions that propose object locations in a frame."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..heads.query_selection import PRIOR_LOGIT, gather_rows
from ..layers.conv import Conv

CELL_STRIDE = 8
# A cell predicts a side as a distribution over SIDE_BIN_COUNT bins, which start at MIN_BIN_SIDE pixels and double.
# A side that is regressed directly diverges on a large object of high contrast.
MIN_BIN_SIDE = 2.0
SIDE_BIN_COUNT = 9


class ProposalMaps(NamedTuple):
    """For each cell of 8x8 pixels, class `logits` (B, classes, h, w) and `box_outputs` (B, h * w, 20)."""

    logits: Tensor
    box_outputs: Tensor

    def decode_boxes(self, indices: Tensor | None = None) -> Tensor:
        """Return the (B, K, 4) cxcywh boxes in pixels of the cells at the (B, K) `indices`, or of all cells."""
        centers = compute_cell_centers(self.logits)
        outputs = self.box_outputs
        if indices is not None:
            centers = centers[indices]
            outputs = gather_rows(outputs, indices)
        offsets, side_logits = outputs.split([2, 2 * SIDE_BIN_COUNT], 2)
        probabilities = side_logits.unflatten(2, (2, SIDE_BIN_COUNT)).softmax(3)
        expected_bins = (probabilities * torch.arange(SIDE_BIN_COUNT, device=outputs.device)).sum(3)
        sides = MIN_BIN_SIDE * (math.log(2) * expected_bins).exp()
        return torch.cat([centers + CELL_STRIDE * offsets, sides], 2)


class PeakProposals(NamedTuple):
    """`boxes` (B, K, 4), cxcywh in pixels, and `scores` (B, K), in descending order."""

    boxes: Tensor
    scores: Tensor


def _build_stage(in_channels: int, channels: int, depth: int) -> nn.Sequential:
    downsample = Conv(in_channels, channels, 3, 2, act="ReLU")
    return nn.Sequential(downsample, *(Conv(channels, channels, 3, act="ReLU") for _ in range(depth)))


class ProposalNetwork(nn.Module):
    """Predicts a center heat map and a coarse box at stride 8, from (B, 3, H, W) pixels between 0 and 255.

    It has only dense 3x3 convolutions and ReLU, as a CPU runs those near its peak throughput, in int8 too.

    Args:
        widths: The channels at strides 2, 4, 8, 16 and 32.
        depths: At each stride, the number of convolutions after the one that downsamples.
    """

    def __init__(
        self,
        num_classes: int,
        widths: Sequence[int] = (16, 32, 48, 64, 96),
        depths: Sequence[int] = (0, 0, 1, 1, 3),
        head_width: int = 32,
    ) -> None:
        super().__init__()
        self.stages = nn.ModuleList(map(_build_stage, (3, *widths[:-1]), widths, depths))
        fine_width, middle_width, coarse_width = widths[2:]
        self.from_coarse = Conv(coarse_width, middle_width, act=None)
        self.from_middle = Conv(middle_width, fine_width, 3, act=None)
        self.mix = Conv(fine_width, head_width, 3, act="ReLU")
        self.class_head = nn.Conv2d(head_width, num_classes, 1)
        self.box_head = nn.Conv2d(head_width, 2 + 2 * SIDE_BIN_COUNT, 1)
        nn.init.constant_(self.class_head.get_parameter("bias"), PRIOR_LOGIT)
        for parameter in self.box_head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, pixels: Tensor) -> ProposalMaps:
        fine = self.stages[2](self.stages[1](self.stages[0](pixels)))
        middle = self.stages[3](fine)
        coarse = self.stages[4](middle)
        middle = middle + F.interpolate(self.from_coarse(coarse), scale_factor=2.0)
        features = self.mix(fine + F.interpolate(self.from_middle(middle), scale_factor=2.0))
        box_outputs = self.box_head(features).float().flatten(2).transpose(1, 2)
        return ProposalMaps(self.class_head(features).float(), box_outputs)


def compute_cell_centers(feature_map: Tensor) -> Tensor:
    """Return the (h * w, 2) x and y in pixels of the cells of a map (..., h, w)."""
    rows, columns = (
        CELL_STRIDE * (torch.arange(count, device=feature_map.device) + 0.5) for count in feature_map.shape[-2:]
    )
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), 2).flatten(0, 1)


def select_peaks(maps: ProposalMaps, count: int) -> PeakProposals:
    """Return the `count` highest local maxima of the heat map, over all classes. The map must have that many cells."""
    heat = maps.logits.amax(1, keepdim=True).sigmoid()
    peaks = heat * (heat >= F.max_pool2d(heat, 3, 1, 1))
    scores, indices = peaks.flatten(1).topk(count, 1)
    return PeakProposals(maps.decode_boxes(indices), scores)
