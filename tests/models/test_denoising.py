import torch
from torchvision import ops

from uav_detr.datasets.collate import pad_targets
from uav_detr.models.losses.denoising import Denoising

SIZE = torch.tensor([96.0, 64, 96, 64])
COUNTS = [5, 0, 1, 40]  # the last image has more objects than there are queries


def to_xyxy_pixels(boxes):
    return ops.box_convert(boxes * SIZE, "cxcywh", "xyxy")


def test_denoising_fills_its_budget_with_whole_groups_or_a_subset(make_batch):
    torch.manual_seed(0)
    targets = pad_targets(make_batch(COUNTS)["data_samples"], 64, 96)
    noised = Denoising(8, 1, budget=12)(targets)
    assert noised.groups[0, :12].tolist() == [0] * 5 + [1] * 5 + [-1] * 2
    assert sorted(noised.gt_indices[0, :10].tolist()) == sorted([*range(5)] * 2)
    assert (noised.groups[1] == -1).all() and (noised.gt_indices[:, 12:] == -1).all()
    subset = set(noised.gt_indices[3, :12].tolist())
    assert len(subset) == 12 and subset < set(range(40)) and subset != set(range(12))
    allowed = noised.build_attention_mask(2)[0, 0]
    assert allowed[0].nonzero().flatten().tolist() == [*range(5), *range(12, 17), 24, 25]
    assert allowed[24].nonzero().flatten().tolist() == [24, 25]


def test_positives_stay_closer_to_their_object_than_negatives(make_batch):
    torch.manual_seed(0)
    targets = pad_targets(make_batch([1])["data_samples"], 64, 96)
    targets.boxes[0, 0] = torch.tensor([0.5, 0.5, 0.2, 0.1])
    boxes = Denoising(8, 1, box_noise=0.4)(targets).boxes[0]
    moved = (to_xyxy_pixels(boxes) - to_xyxy_pixels(targets.boxes[0, 0])).abs() / (
        SIZE * torch.tensor([0.1, 0.05, 0.1, 0.05])
    )
    assert moved[:100].max() <= 0.4001 and moved[100:].min() >= 0.3999 and moved[100:].max() <= 0.8001
