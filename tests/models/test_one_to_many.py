import pytest
import torch
from mmdet.models.losses import QualityFocalLoss
from torchvision import ops

from uav_detr.datasets.collate import pad_targets
from uav_detr.models.heads.query_filter import QueryFilter
from uav_detr.models.heads.query_selection import PriorGrid, Proposals
from uav_detr.models.layers.box_coding import CODINGS
from uav_detr.models.layers.deformable_attention import Memory
from uav_detr.models.losses.criterion import Criterion
from uav_detr.models.losses.one_to_many import OneToManyLoss, find_candidate_cells
from uav_detr.ops.boxes import find_duplicates

SIZE = torch.tensor([96.0, 64, 96, 64])
SHAPES = [(8, 12), (4, 6), (2, 3)]
FIRST_STAGE = {
    "model.train_cfg.one_to_many": {},
    "model.query_filter": {},
    "model.bbox_head.residual_scores": True,
    "model.num_queries": 12,
}


def to_xyxy_pixels(boxes):
    return ops.box_convert(boxes * SIZE, "cxcywh", "xyxy")


def make_dense_predictions(batch_size):
    grid = PriorGrid([12, 24, 48], 0, CODINGS["relative"])
    priors = grid.generate_priors(Memory(torch.zeros(1), SHAPES, (64, 96)))
    deltas = 0.5 * torch.randn(batch_size, len(priors.boxes), 4)
    return torch.randn(batch_size, len(priors.boxes), 3), grid.decode_proposals(priors, slice(None), deltas)


def assign_with_loops(logits, boxes, gt_boxes, gt_labels, loss):
    """Return {cell: (object, soft label)} for one image, by TOOD's definition."""
    ious = ops.box_iou(to_xyxy_pixels(gt_boxes), to_xyxy_pixels(boxes)).double().clamp(min=1e-9)
    metrics = logits.sigmoid()[:, gt_labels].T ** loss.alpha * ious**loss.beta
    cells, is_eligible = find_candidate_cells(gt_boxes[None], SHAPES)
    owners = {}
    for index in range(len(gt_boxes)):
        candidates = sorted(cells[0, index, is_eligible[0, index]].tolist(), key=lambda cell: -metrics[index, cell])
        for cell in candidates[: loss.topk]:
            if cell not in owners or ious[index, cell] > ious[owners[cell], cell]:
                owners[cell] = index
    expected = {}
    for cell, index in owners.items():
        positives = [other for other, owner in owners.items() if owner == index]
        soft_label = metrics[index, cell] / metrics[index, positives].max() * ious[index, positives].max()
        expected[cell] = index, soft_label.item()
    return expected


@pytest.mark.parametrize("seed", range(3))
def test_assignment_equals_a_per_object_loop(seed, make_batch):
    torch.manual_seed(seed)
    counts = [6, 0, 20]
    targets = pad_targets(make_batch(counts, classes=3)["data_samples"], 64, 96)
    logits, boxes = make_dense_predictions(len(counts))
    loss = OneToManyLoss(topk=4)
    gt_indices, soft_labels = loss.assign(logits, boxes, SHAPES, targets, SIZE)
    assert (gt_indices[1] == -1).all() and not soft_labels[gt_indices < 0].any()
    for image in (0, 2):
        gt_boxes = targets.boxes[image, : counts[image]]
        gt_labels = targets.labels[image, : counts[image]]
        expected = assign_with_loops(logits[image], boxes[image], gt_boxes, gt_labels, loss)
        assert (gt_indices[image] >= 0).nonzero().flatten().tolist() == sorted(expected)
        for cell, (index, soft_label) in expected.items():
            assert gt_indices[image, cell] == index
            assert soft_labels[image, cell].item() == pytest.approx(soft_label, abs=1e-4)


def test_an_object_smaller_than_a_cell_has_four_candidates_per_level():
    cells, is_eligible = find_candidate_cells(torch.tensor([[[22.0, 9, 2, 2]]]) / SIZE, SHAPES[:1])
    assert cells[is_eligible].tolist() == [2, 3, 14, 15]


def test_the_loss_is_quality_focal_loss_plus_weighted_giou(make_batch):
    torch.manual_seed(0)
    targets = pad_targets(make_batch([6], classes=3)["data_samples"], 64, 96)
    logits, boxes = make_dense_predictions(1)
    loss = OneToManyLoss(weight=3)
    gt_indices, soft_labels = (x[0] for x in loss.assign(logits, boxes, SHAPES, targets, SIZE))
    labels = torch.where(gt_indices >= 0, targets.labels[0, gt_indices], 3)
    class_loss = QualityFocalLoss(reduction="sum")(logits[0], (labels, soft_labels))
    giou_losses = ops.generalized_box_iou_loss(to_xyxy_pixels(boxes[0]), to_xyxy_pixels(targets.boxes[0, gt_indices]))
    total, normalizer = loss(logits, boxes, SHAPES, targets, SIZE, Criterion().compute_iou_loss)
    torch.testing.assert_close(total, 3 * (class_loss + 2 * (giou_losses * soft_labels).sum()))
    torch.testing.assert_close(normalizer, soft_labels.sum())


def test_duplicates_overlap_an_earlier_box():
    torch.manual_seed(0)
    boxes = torch.rand(2, 200, 4) * torch.tensor([0.3, 0.3, 0.2, 0.2]) + 0.01
    expected = torch.stack([ops.box_iou(*[to_xyxy_pixels(x)] * 2).triu(1).amax(0) > 0.6 for x in boxes])
    assert 0 < expected.sum() < expected.numel()
    assert torch.equal(find_duplicates(boxes, 0.6), expected)


@pytest.mark.parametrize(("count", "expected"), [(2, [0, 2]), (4, [0, 2, 4, 1])])
def test_the_filter_keeps_distinct_proposals_first(count, expected):
    boxes = torch.tensor([[[x, 0.5, 0.1, 0.1] for x in (0.1, 0.101, 0.5, 0.501, 0.9)]])
    ranks = torch.arange(5.0).view(1, 5, 1)
    assert QueryFilter()(Proposals(ranks, ranks, boxes), count).content.flatten().tolist() == expected


@pytest.mark.parametrize("name", ["fur-detr-demo_scenes", "zy-detr-s_visdrone"])
def test_training_and_inference_select_the_same_queries(name, build, perturb_weights):
    model = perturb_weights(build(name, **FIRST_STAGE)).eval()
    images = torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8)
    with torch.no_grad():
        logits, boxes = model(images, mode="tensor")
        matching = model.forward_train(images, None).matching
    torch.testing.assert_close((matching.logits[-1], matching.boxes[-1]), (logits, boxes), atol=1e-4, rtol=1e-4)


def test_an_untrained_decoder_returns_the_first_stage_s_detections(build):
    model = build("fur-detr-demo_scenes", **FIRST_STAGE).eval()
    images = torch.randint(256, (1, 64, 96, 3), dtype=torch.uint8)
    proposals = model.pre_decoder(model.forward_encoder(images))
    torch.testing.assert_close(model(images, mode="tensor"), (proposals.logits, proposals.boxes))


def test_the_step_compiles_without_graph_breaks_and_trains_every_weight(build_narrow, make_batch):
    model = build_narrow("rtdetr-r18_dut", **FIRST_STAGE)
    torch.compiler.reset()
    model.forward_train = torch.compile(model.forward_train, fullgraph=True, backend="eager")
    model.bbox_head.compile_losses(fullgraph=True, backend="eager")
    for counts in ([3, 1], [0, 0]):
        model.zero_grad()
        losses = model(**model.data_preprocessor(make_batch(counts), True), mode="loss")
        sum(losses.values()).backward()
        assert losses["loss_one_to_many"] > 0
        assert [name for name, p in model.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []
