import torch

from uav_detr.models.layers.decoder import Decoder, compute_locality_bias
from uav_detr.models.layers.deformable_attention import Memory


def test_the_locality_bias_counts_in_box_lengths_and_keeps_the_mask():
    boxes = torch.tensor([[[0.1, 0.1, 0.02, 0.04], [0.12, 0.1, 0.02, 0.04], [0.1, 0.18, 0.02, 0.04]]])
    mask = torch.ones(1, 1, 3, 3, dtype=torch.bool)
    mask[..., 1, 0] = False
    logits = compute_locality_bias(boxes, 2, mask)[0]
    torch.testing.assert_close(logits[:, 0], torch.tensor([[0, -16.0, -64], [0, -0.25, -1]]))
    assert logits[:, 1, 0].isneginf().all()


def test_a_crop_gives_the_same_boxes_as_its_region_in_a_frame_with_other_objects(perturb_weights):
    torch.manual_seed(0)
    decoder = perturb_weights(Decoder([16], channels=16, heads=2, hidden=32, coding="relative", local=True)).eval()
    cells = torch.randn(1, 4, 20, 16)
    queries = torch.randn(1, 6, 16)
    # cxcywh in cells: three in the crop, which starts at column 12, and three far from it.
    boxes = torch.tensor([[14, 2, 0.3, 0.3], [14.1, 2, 0.3, 0.4], [14.3, 2.2, 0.2, 0.3], *[[3, 2, 0.3, 0.3]] * 3])
    frame = torch.tensor([20, 4, 20, 4])
    shift = torch.tensor([12, 0, 0, 0])
    in_frame = decoder(queries, boxes[None] / frame, Memory(cells.flatten(1, 2), [(4, 20)], (128, 640)))[1][-1] * frame
    crop = Memory(cells[:, :, 12:16].flatten(1, 2), [(4, 4)], (128, 128))
    in_crop = decoder(queries[:, :3], (boxes[None, :3] - shift) / 4, crop)[1][-1] * 4 + shift
    assert (in_crop - boxes[:3]).abs().max() > 0.01
    torch.testing.assert_close(in_crop, in_frame[:, :3], atol=1e-4, rtol=0)
