import torch

from uav_detr.models.heads.dense import assign_cells
from uav_detr.models.heads.query_selection import PriorGrid, select_top_cells
from uav_detr.models.layers.box_coding import CODINGS
from uav_detr.structures.targets import Targets

GRID = PriorGrid([12, 32, 96], 0, CODINGS["relative"])


def assign_boxes(*boxes):
    """Assign `boxes` and one padding box in a 64x96 input, whose levels have 8x12, 4x6 and 2x3 cells."""
    boxes = torch.tensor([[*boxes, (48, 32, 12, 12)]]) / torch.tensor([96, 64, 96, 64])
    cells = assign_cells(
        Targets(boxes, torch.zeros(boxes.shape[:2]), torch.tensor([boxes.shape[1] - 1])), GRID, [8, 16, 32], (64, 96)
    )
    gt_indices = {cell: index for cell, index in enumerate(cells.gt_indices[0].tolist()) if index >= 0}
    return gt_indices, cells.center_mask[0].nonzero().flatten().tolist()


def test_an_object_gets_the_four_cells_around_its_center_on_the_level_of_its_size():
    gt_indices, center_cells = assign_boxes((22, 9, 10, 6), (90, 60, 40, 30))
    # The first is in row 1 and column 2, towards the top right. The second is in the corner of the second level.
    assert gt_indices == {2: 0, 3: 0, 14: 0, 15: 0, 96 + 23: 1} and center_cells == [14, 96 + 23]


def test_a_neighbor_never_takes_an_object_s_center_cell():
    gt_indices, center_cells = assign_boxes((22, 9, 10, 6), (26, 9, 10, 6))
    assert center_cells == [14, 15] and (gt_indices[14], gt_indices[15]) == (0, 1)


def test_forced_cells_become_queries_whatever_their_scores():
    logits = torch.arange(6.0).view(1, 6, 1)
    forced_mask = torch.tensor([[False, True, False, False, False, False]])
    assert select_top_cells(logits, 3, forced_mask).tolist() == [[1, 5, 4]]
