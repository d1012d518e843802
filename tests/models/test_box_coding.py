import torch

from uav_detr.models.heads.query_selection import PriorGrid
from uav_detr.models.layers.box_coding import CODINGS
from uav_detr.models.layers.deformable_attention import Memory


def decode_in_pixels(height, width):
    """Return the box of the stride-8 cell in row 2 and column 3."""
    grid = PriorGrid([12, 32, 96], 0, CODINGS["relative"])
    memory = Memory(torch.zeros(1), [(height // stride, width // stride) for stride in (8, 16, 32)], (height, width))
    cell = torch.tensor(2 * width // 8 + 3)
    box = grid.decode_proposals(grid.generate_priors(memory), cell, torch.tensor([0.5, -1, 0, 2]))
    return box * torch.tensor([width, height] * 2)


def test_relative_deltas_give_the_same_pixels_in_a_crop_and_in_a_frame():
    expected = torch.tensor([28 + 3, 20 - 6, 12, 12 * torch.e])
    torch.testing.assert_close(decode_in_pixels(64, 64), expected)
    torch.testing.assert_close(decode_in_pixels(384, 640), expected)
