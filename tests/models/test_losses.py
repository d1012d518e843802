"""The head's losses and matching, by default and as configured, against their formulas and MMDetection."""

import math

import pytest
import torch
import torch.nn.functional as F
from mmdet.models.task_modules import HungarianAssigner, IoUCost
from mmdet.registry import MODELS, TASK_UTILS
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData
from torchvision import ops

from uav_detr.datasets.collate import pad_targets
from uav_detr.errors import UserError
from uav_detr.models.heads.rtdetr_head import LayerPredictions, RTDETRHead, TrainingOutputs
from uav_detr.models.losses.matching import HungarianMatcher, PerImageMatcher
from uav_detr.models.losses.nwd import NWDCost, NWDLoss

SIZE = torch.tensor([96.0, 64, 96, 64])
COUNTS = [5, 0, 1, 40]  # the last image has more objects than there are queries


def to_xyxy_pixels(boxes):
    return ops.box_convert(boxes * SIZE, "cxcywh", "xyxy")


@pytest.fixture(autouse=True)
def mmdet_scope():
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope("mmdet"):
        yield


def make_predictions(layer_count, query_count):
    shape = layer_count, len(COUNTS), query_count
    return LayerPredictions(torch.randn(*shape, 3), torch.rand(*shape, 4) * torch.tensor([1, 1, 0.4, 0.4]) + 0.01)


def compute_varifocal(logits, one_hot, soft_labels):
    weights = torch.where(one_hot > 0, soft_labels, 0.75 * logits.sigmoid().detach() ** 2)
    return F.binary_cross_entropy_with_logits(logits, soft_labels, weights, reduction="sum")


def compute_mmdet_varifocal(logits, _one_hot, soft_labels):
    """MMDetection does not detach the focal weight, and counts a match with an IoU of 0 as a negative."""
    weights = torch.where(soft_labels > 0, soft_labels, 0.75 * logits.sigmoid() ** 2)
    return (F.binary_cross_entropy_with_logits(logits, soft_labels, reduction="none") * weights).sum()


def compute_focal(logits, one_hot, _soft_labels):
    return 2 * ops.sigmoid_focal_loss(logits, one_hot, reduction="sum")


def compute_quality_focal(logits, _one_hot, soft_labels):
    cross_entropy = F.binary_cross_entropy_with_logits(logits, soft_labels, reduction="none")
    return (cross_entropy * (logits.sigmoid() - soft_labels) ** 2).sum()


def compute_cross_entropy(logits, one_hot, _soft_labels):
    return F.binary_cross_entropy_with_logits(logits, one_hot, reduction="sum")


def compute_nwd_loss(a, b, constant=12.8):
    """Return 1 - NWD from the Gaussians N(center, diag(w / 2, h / 2) ** 2) of xyxy boxes (the paper's equation 6)."""
    mean_a, mean_b = ((box[..., :2] + box[..., 2:]) / 2 for box in (a, b))
    std_a, std_b = ((box[..., 2:] - box[..., :2]) / 2 for box in (a, b))
    distance = ((mean_a - mean_b).square().sum(-1) + (std_a - std_b).square().sum(-1)).sqrt()
    return 1 - (-distance / constant).exp()


class SquaredErrorLoss(torch.nn.Module):
    """A user's loss, with no more arguments than MMDetection's `DETRHead` passes."""

    def forward(self, pred, target, weight, avg_factor):
        return ((pred - target).square() * weight).sum() / avg_factor


DEFAULT_FORMULAS = {
    "cls": compute_varifocal,
    "bbox": lambda a, b: 5 * (a - b).abs(),
    "iou": lambda a, b: 2 * ops.generalized_box_iou_loss(a, b),
}


def compute_image_losses(logits, boxes, gt_indices, gt_labels, gt_boxes, formulas):
    """Return the three losses of one layer and one image."""
    is_matched = gt_indices >= 0
    boxes = boxes[is_matched]
    gt_boxes = gt_boxes[gt_indices[is_matched]]
    one_hot = torch.zeros_like(logits)
    one_hot[is_matched] = F.one_hot(gt_labels[gt_indices[is_matched]], 3).float()
    soft_labels = one_hot.clone()
    soft_labels[is_matched] *= ops.box_iou(to_xyxy_pixels(boxes), to_xyxy_pixels(gt_boxes)).diag().detach()[:, None]
    iou_loss = formulas["iou"](to_xyxy_pixels(boxes), to_xyxy_pixels(gt_boxes)).sum()
    return torch.stack(
        [formulas["cls"](logits, one_hot, soft_labels), formulas["bbox"](boxes, gt_boxes).sum(), iou_loss]
    )


@pytest.mark.parametrize(
    ("options", "formulas"),
    [
        ({}, {}),
        ({"criterion": {"overlap": "ciou"}}, {"iou": lambda a, b: 2 * ops.complete_box_iou_loss(a, b)}),
        ({"loss_iou": {"type": "DIoULoss"}}, {"iou": lambda a, b: 2 * ops.distance_box_iou_loss(a, b)}),
        ({"loss_iou": {"loss_weight": 1}}, {"iou": ops.generalized_box_iou_loss}),
        ({"loss_iou": {"type": "NWDLoss", "constant": 5}}, {"iou": lambda a, b: 2 * compute_nwd_loss(a, b, 5)}),
        ({"loss_bbox": {"loss_weight": 3}}, {"bbox": lambda a, b: 3 * (a - b).abs()}),
        (
            {"loss_bbox": {"type": "SmoothL1Loss", "beta": 0.1, "loss_weight": 1}},
            {"bbox": lambda a, b: F.smooth_l1_loss(a, b, beta=0.1, reduction="none")},
        ),
        ({"loss_bbox": {"type": SquaredErrorLoss}}, {"bbox": lambda a, b: (a - b).square()}),
        ({"loss_cls": {"type": "FocalLoss", "loss_weight": 2}}, {"cls": compute_focal}),
        ({"loss_cls": {"type": "QualityFocalLoss"}}, {"cls": compute_quality_focal}),
        ({"loss_cls": {"type": "CrossEntropyLoss", "use_sigmoid": True}}, {"cls": compute_cross_entropy}),
        ({"loss_cls": {"type": "VarifocalLoss"}}, {"cls": compute_mmdet_varifocal}),
        ({"loss_cls": {"loss_weight": 3}}, {"cls": lambda *arguments: 3 * compute_varifocal(*arguments)}),
    ],
    ids=lambda options: str(options) if options.keys() - DEFAULT_FORMULAS.keys() else "",
)
def test_losses_and_gradients_equal_their_formulas(options, formulas, make_batch):
    head = RTDETRHead(3, 8, train_cfg={"denoising": {"budget": 12}}, **options)
    targets = pad_targets(make_batch(COUNTS, classes=3)["data_samples"], 64, 96)
    matching = make_predictions(3, 30)
    denoised = make_predictions(2, 24)
    noised = head.denoising(targets)
    leaves = [x.requires_grad_() for x in (*matching, *denoised)]
    actual = torch.stack(list(head.loss(TrainingOutputs(matching, denoised), noised, targets, SIZE).values()))

    gt_indices = head.matcher(*matching, targets, SIZE)
    matching_sum = denoising_sum = 0
    for image in range(len(COUNTS)):
        arguments = targets.labels[image], targets.boxes[image], DEFAULT_FORMULAS | formulas
        is_used = noised.groups[image] >= 0
        for layer in range(3):
            matching_sum += compute_image_losses(*(x[layer, image] for x in (*matching, gt_indices)), *arguments)
        for layer in range(2):
            predictions = (x[layer, image, is_used] for x in denoised)
            denoising_sum += compute_image_losses(*predictions, noised.gt_indices[image, is_used], *arguments)
    expected = torch.cat([matching_sum / sum(COUNTS), denoising_sum.sum()[None] / (10 + 0 + 12 + 12)])
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), leaves) for x in (actual, expected)))


class CenterDistanceCost(IoUCost):
    """A user's cost. It subclasses a type that has a batched function, which must not be used for it."""

    def __call__(self, pred_instances, gt_instances, img_meta):
        centers = [x.bboxes.view(-1, 2, 2).mean(1) for x in (pred_instances, gt_instances)]
        return torch.cdist(*centers) / img_meta["img_shape"][1]


FOCAL_COST = {"type": "FocalLossCost", "weight": 2}
L1_COST = {"type": "BBoxL1Cost", "weight": 5, "box_format": "xywh"}
DEFAULT_COSTS = [FOCAL_COST, L1_COST, {"type": "IoUCost", "weight": 2, "iou_mode": "giou"}]


@pytest.mark.parametrize(
    ("train_cfg", "costs", "matcher_class"),
    [
        ({}, DEFAULT_COSTS, HungarianMatcher),
        ({"matcher": {"giou_cost": 0}}, [FOCAL_COST, L1_COST], HungarianMatcher),
        (None, [FOCAL_COST, {"type": "NWDCost", "weight": 4, "constant": 20}], HungarianMatcher),
        (None, [{"type": "BBoxL1Cost"}, {"type": "IoUCost", "iou_mode": "iou"}, FOCAL_COST], HungarianMatcher),
        (None, [{"type": "ClassificationCost"}, {"type": "NWDCost"}], PerImageMatcher),
        (None, [FOCAL_COST, {"type": CenterDistanceCost}], PerImageMatcher),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_matches_equal_mmdet_s_assigner(train_cfg, costs, matcher_class, seed, make_batch):
    torch.manual_seed(seed)
    if train_cfg is None:
        train_cfg = {"assigner": {"type": "HungarianAssigner", "match_costs": costs}}
    matcher = RTDETRHead(3, 8, train_cfg=train_cfg).matcher
    assert type(matcher) is matcher_class
    samples = make_batch(COUNTS, classes=3)["data_samples"]
    logits, boxes = make_predictions(2, 30)
    targets = pad_targets(samples, 64, 96)
    actual = matcher(logits, boxes, targets, SIZE)
    for layer in range(2):
        for image, sample in enumerate(samples):
            queries = InstanceData(scores=logits[layer, image], bboxes=to_xyxy_pixels(boxes[layer, image]))
            expected = HungarianAssigner(costs).assign(queries, sample.gt_instances, {"img_shape": (64, 96)})
            assert actual[layer, image].tolist() == (expected.gt_inds - 1).tolist()
    assert torch.equal(actual, HungarianMatcher()(logits, boxes, targets, SIZE)) == (costs == DEFAULT_COSTS)
    assert matcher(logits * torch.nan, boxes, targets, SIZE).shape == actual.shape


def test_nwd_equals_the_paper_s_equation():
    boxes = torch.tensor([[0.0, 0, 4, 4], [10, 10, 16, 14]], requires_grad=True)
    gt_boxes = torch.tensor([[3.0, 4, 7, 8], [10, 10, 16, 14]])
    losses = NWDLoss(loss_weight=2)(boxes, gt_boxes, reduction_override="none")
    assert losses.tolist() == pytest.approx([2 * (1 - math.exp(-5 / 12.8)), 0], abs=1e-6)
    assert torch.autograd.grad(losses.sum(), boxes)[0].isfinite().all()
    costs = NWDCost(weight=3)(InstanceData(bboxes=boxes), InstanceData(bboxes=gt_boxes))
    torch.testing.assert_close(costs, 3 * (compute_nwd_loss(boxes[:, None], gt_boxes) - 1))
    assert MODELS.get("NWDLoss") is NWDLoss and TASK_UTILS.get("NWDCost") is NWDCost


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": {"overlap": "diou"}}, "got 'diou'.*model.bbox_head.loss_iou"),
        ({"loss_cls": {"type": "CrossEntropyLoss"}}, "loss_cls.use_sigmoid must be True"),
        ({"loss_iou": {"eps": 1}}, "loss_iou.eps would have no effect"),
        ({"loss_iou": {"type": "NWDLoss", "constant": 0}}, "constant must be > 0"),
        ({"train_cfg": {"matcher": {"l1_cost": 1}, "assigner": {"match_costs": [L1_COST]}}}, "matcher.l1_cost"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(UserError, match=message):
        RTDETRHead(3, 8, **options)


@pytest.mark.parametrize(("loss_type", "cost_type"), [("NWDLoss", "NWDCost"), ("GIoULoss", "ClassificationCost")])
def test_configured_losses_give_the_same_result_when_compiled(loss_type, cost_type, make_batch):
    assigner = {"match_costs": [L1_COST, {"type": cost_type}]}
    head = RTDETRHead(3, 8, loss_iou={"type": loss_type}, train_cfg={"assigner": assigner, "denoising": None})
    targets = pad_targets(make_batch(COUNTS, classes=3)["data_samples"], 64, 96)
    outputs = TrainingOutputs(make_predictions(2, 30), None)
    expected = head.loss(outputs, None, targets, SIZE)
    graphs = []
    torch.compiler.reset()
    head.compile_losses(fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    torch.testing.assert_close(head.loss(outputs, None, targets, SIZE), expected)
    if loss_type == "NWDLoss":
        assert len(graphs) == 2, "one graph for the costs and one for the losses"
