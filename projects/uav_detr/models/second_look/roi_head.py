"""The second stage's head: the class of a crop's object, and its exact box."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers.conv import Conv
from .crops import compute_crop_sides

# As fractions of a crop's side: the standard deviation of an edge around the proposal's, and the unit of an offset.
EDGE_PRIOR_STD = 0.12
OFFSET_UNIT = 0.1
MIN_BOX_SIDE = 1.0


class RoIOutputs(NamedTuple):
    """For N crops: class `logits` (N, classes), refined `boxes` (N, 4), and the logit of their `iou` (N,).

    `attention` (N, 4, cells) is each cell's weight in the left, top, right and bottom edge.
    """

    logits: Tensor
    boxes: Tensor
    iou: Tensor
    attention: Tensor


class CropRoIHead(nn.Module):
    """Reads a backbone's four maps of a crop: the deepest for the class, and all of them, top down, for the box."""

    def __init__(self, in_channels: Sequence[int], num_classes: int, channels: int = 32, hidden: int = 128) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(Conv(width, channels, act=None) for width in in_channels)
        self.smooth = nn.ModuleList(Conv(channels, channels, 3, act="ReLU") for _ in in_channels[1:])
        self.edge_head = nn.Conv2d(channels, 8, 1)
        self.mix = nn.Sequential(nn.Linear(in_channels[-1] + 4 * channels, hidden), nn.LayerNorm(hidden), nn.ReLU())
        self.class_head = nn.Linear(hidden, num_classes)
        self.iou_head = nn.Linear(hidden, 1)
        for parameter in self.edge_head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, maps: Sequence[Tensor], proposals: Tensor) -> RoIOutputs:
        """Return outputs with cxcywh boxes in pixels, for the crops around the (N, 4) cxcywh `proposals`."""
        crop_sides = compute_crop_sides(proposals)
        outputs = self.predict_edges(maps, proposals[:, 2:] / crop_sides)
        low, high = (outputs.boxes * crop_sides).chunk(2, 1)
        centers = proposals[:, :2] + (low + high) / 2
        return outputs._replace(boxes=torch.cat([centers, (high - low).clamp(min=MIN_BOX_SIDE)], 1))

    def predict_edges(self, maps: Sequence[Tensor], proposal_sizes: Tensor) -> RoIOutputs:
        """Return outputs with xyxy boxes that run from -0.5 to 0.5 across the crop.

        `proposal_sizes` (N, 2) are the proposals' widths and heights, as fractions of their crops.
        """
        fine = self.laterals[-1](maps[-1])
        for level in reversed(range(len(self.smooth))):
            fine = self.smooth[level](self.laterals[level](maps[level]) + F.interpolate(fine, scale_factor=2.0))
        attention_logits, offsets = self.edge_head(fine).float().flatten(2).chunk(2, 1)

        with torch.autocast(fine.device.type, enabled=False):
            x, y = make_crop_grid(fine.shape[-1], fine.device)
            attention = (attention_logits + _compute_edge_priors(x, y, proposal_sizes)).softmax(2)
            # Each cell predicts each edge relative to its own position, which makes the head translation equivariant.
            edges = (attention * (torch.stack([x, y, x, y]) + OFFSET_UNIT * offsets)).sum(2)

        edge_features = attention.to(fine.dtype) @ fine.flatten(2).transpose(1, 2)
        features = self.mix(torch.cat([maps[-1].mean((2, 3)), edge_features.flatten(1)], 1))
        return RoIOutputs(self.class_head(features).float(), edges, self.iou_head(features).float()[:, 0], attention)


def make_crop_grid(count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return x and y (count * count,) of a square map's cells, from -0.5 to 0.5."""
    coordinates = (torch.arange(count, device=device) + 0.5) / count - 0.5
    x, y = torch.meshgrid(coordinates, coordinates, indexing="xy")
    return x.flatten(), y.flatten()


def _compute_edge_priors(x: Tensor, y: Tensor, proposal_sizes: Tensor) -> Tensor:
    """Return the (N, 4, cells) log prior of each cell lying on the object's left, top, right and bottom edge."""
    half_width, half_height = (proposal_sizes / 2)[:, :, None].unbind(1)
    outside_x = (x.abs() - half_width).relu().square()
    outside_y = (y.abs() - half_height).relu().square()
    squared_distances = [
        (x + half_width).square() + outside_y,
        (y + half_height).square() + outside_x,
        (x - half_width).square() + outside_y,
        (y - half_height).square() + outside_x,
    ]
    return torch.stack(squared_distances, 1) * (-0.5 / EDGE_PRIOR_STD**2)
