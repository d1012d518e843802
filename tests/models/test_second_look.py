import numpy as np
import pytest
import torch
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.config import ConfigDict
from torch._subclasses import FakeTensorMode
from torchvision.ops import box_iou

from uav_detr.config.queries import fit_queries
from uav_detr.deploy.onnx_export import export_onnx_graph
from uav_detr.deploy.optimize import optimize_for_inference
from uav_detr.engine.optim.muon import MuonAdamW
from uav_detr.geometry.crops import CropSpec
from uav_detr.geometry.resize import ResizeRule
from uav_detr.inference.runtimes.base import ModelInfo
from uav_detr.inference.runtimes.loading import get_export_formats
from uav_detr.models.loading import build_model
from uav_detr.models.second_look.crops import (
    compute_crop_sides,
    extract_antialiased_crops,
    extract_crops,
    standardize_crops,
)
from uav_detr.models.second_look.losses import PixelTargets, compute_proposal_losses, sample_rois
from uav_detr.models.second_look.proposal_network import PeakProposals, ProposalMaps, compute_cell_centers, select_peaks
from uav_detr.structures.targets import Targets
from uav_detr.visualization.heatmap_probe import compute_heatmap

HEIGHT = 64
WIDTH = 96


def build_small_detector(**options):
    torch.manual_seed(0)
    backbone = {"type": "TimmBackbone", "name": "test_resnet"}
    finder = {"widths": (8, 16, 16, 16, 16), "depths": (0, 0, 1, 0, 0), "head_width": 16}
    settings = {"in_channels": (32, 48, 192, 96), "num_classes": 2, "crop_size": 32, "training_crops": 4}
    return build_model({"type": "SecondLook", "backbone": backbone, "finder": finder, **settings, **options})


def make_scenes(rng, count):
    """Return images and xyxy boxes. Each has a solid box (class 0) in one half and a hollow one (1) in the other."""
    images = rng.integers(170, 200, (count, HEIGHT, WIDTH, 3), dtype=np.uint8)
    boxes = np.zeros((count, 2, 4), np.float32)
    for image, pair in zip(images, boxes, strict=True):
        for label, half in enumerate(rng.permutation(2)):
            width, height = rng.integers(8, 20, 2)
            x = 48 * half + rng.integers(2, 26)
            y = rng.integers(2, 42)
            image[y : y + height, x : x + width] = 40
            if label:
                image[y + 2 : y + height - 2, x + 2 : x + width - 2] = 185
            pair[label] = x, y, x + width, y + height
    return torch.from_numpy(images), torch.from_numpy(boxes)


@pytest.fixture(scope="module")
def trained():
    model = build_small_detector()
    rng = np.random.default_rng(0)
    optimizer = MuonAdamW(model.parameters(), lr=0.01)
    optimizer.assign_roles(model)
    for step in range(120):
        images, boxes = make_scenes(rng, 4)
        cxcywh_boxes = torch.cat([(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]], 2)
        targets = Targets(
            cxcywh_boxes / torch.tensor([WIDTH, HEIGHT] * 2), torch.arange(2).repeat(4, 1), torch.full((4,), 2)
        )
        optimizer.param_groups[0]["lr"] = 0.01 * min(1, (120 - step) / 60)
        optimizer.zero_grad()
        sum(model.loss(images, targets).values()).backward()
        optimizer.step()
    return model.eval().requires_grad_(False)


def test_learns_to_detect_classify_and_localize(trained):
    images, gt_boxes = make_scenes(np.random.default_rng(1), 20)
    overlaps = []
    detection_count = 0
    for image_gt_boxes, boxes, scores in zip(gt_boxes, *optimize_for_inference(trained).detect(images), strict=True):
        overlaps += box_iou(image_gt_boxes, boxes[scores.argmax(0)]).diagonal().tolist()
        detection_count += int((scores > 0.5).sum())
    assert np.percentile(overlaps, 10) > 0.7
    assert 36 <= detection_count <= 44


def test_duplicate_proposals_give_one_detection(trained, monkeypatch):
    images, gt_boxes = make_scenes(np.random.default_rng(2), 1)
    low, high = gt_boxes[0, 0].chunk(2)
    box = torch.cat([(low + high) / 2, high - low])
    duplicates = PeakProposals(torch.stack([box, box, box + 1])[None], torch.ones(1, 3))
    monkeypatch.setattr("uav_detr.models.second_look.detector.select_peaks", lambda *_: duplicates)
    assert (trained.detect(images)[1][0, :, 0] > 0).sum() == 1


@pytest.mark.parametrize("layer", ["neck", "head.smooth.0"])
def test_heat_map_and_points_lie_on_the_objects(trained, layer):
    images, gt_boxes = make_scenes(np.random.default_rng(3), 1)
    heatmap = compute_heatmap(trained, images[0].numpy(), 0.5, layer)
    hottest = np.array(np.unravel_index(heatmap.heat.argmax(), heatmap.heat.shape)[::-1])
    assert ((hottest > gt_boxes[0, :, :2].numpy() - 6) & (hottest < gt_boxes[0, :, 2:].numpy() + 6)).all(1).any()
    centers = (heatmap.points * heatmap.weights[..., None]).sum(1)
    assert (centers > heatmap.boxes[:, :2] - 2).all() and (centers < heatmap.boxes[:, 2:] + 2).all()


def test_export_matches_far_from_the_origin(trained, tmp_path):
    """bf16 has steps of 8 pixels there."""
    pytest.importorskip("openvino")
    images = torch.full((1, HEIGHT, 2048, 3), 185, dtype=torch.uint8)
    images[:, :, -WIDTH:] = make_scenes(np.random.default_rng(4), 1)[0]
    runtime = get_export_formats()["openvino"]
    rule = ResizeRule(HEIGHT, 2048)
    path = tmp_path / "model.xml"
    runtime.write(
        export_onnx_graph(trained, rule, runtime.sampling), ModelInfo(("solid", "hollow"), rule), path, "fp32", []
    )
    for precision, pixels in (("fp32", 0.01), ("bf16", 1.0)):
        outputs = trained.detect(images), runtime(path, precision=precision)(images.numpy())
        expected, actual = (np.asarray(boxes[0][scores[0].argmax(0)]) for boxes, scores in outputs)
        np.testing.assert_allclose(actual, expected, atol=pixels)


@pytest.mark.parametrize(("object_count", "expected"), [(1, 6), (12, 24), (400, 100)])
def test_has_two_queries_for_each_object_of_a_full_image(object_count, expected):
    model = ConfigDict(type="SecondLook")
    fit_queries(model, [object_count] * 10)
    assert model.num_queries == expected


def test_crop_has_the_pixels_around_its_box():
    pixels = torch.rand(2, 3, HEIGHT, WIDTH)
    boxes = torch.tensor([[[40.0, 30, 8, 5], [20, 20, 3, 8]], [[70, 44, 8, 8], [16, 16, 8, 1]]])
    assert (compute_crop_sides(boxes) == 32).all()
    crops = extract_crops(pixels, boxes, 32)
    torch.testing.assert_close(crops[1], pixels[0, :, 4:36, 4:36], atol=1e-4, rtol=0)
    torch.testing.assert_close(crops[2], pixels[1, :, 28:60, 54:86], atol=1e-4, rtol=0)
    in_corner = extract_crops(pixels[:1], torch.tensor([[[0.0, 0, 8, 8]]]), 32)[0]
    torch.testing.assert_close(in_corner[:, :17, :17], pixels[0, :, :1, :1].expand(3, 17, 17), atol=1e-4, rtol=0)


def test_standardized_crops_are_invariant_to_brightness():
    crops = 100 * torch.rand(2, 3, 8, 8)
    torch.testing.assert_close(standardize_crops(crops + 90), standardize_crops(crops))
    assert standardize_crops(torch.zeros(1, 3, 8, 8)).unique().tolist() == pytest.approx([0.45])


def test_proposal_loss_is_zero_only_for_a_peak_in_the_target_cell_and_class():
    box = torch.tensor([21.0, 11, 8, 4])
    shifts = (box[:2] - compute_cell_centers(torch.zeros(4, 6))) / 8
    third_and_second_side = 30 * torch.eye(9)[[2, 1]].flatten()
    box_outputs = torch.cat([shifts, third_and_second_side.expand(24, -1)], 1)[None]
    targets = PixelTargets(torch.stack([box, box + 9])[None], torch.tensor([[1, 0]]), torch.tensor([[True, False]]))

    def compute_losses(label, row, column):
        logits = torch.full((1, 2, 4, 6), -20.0)
        logits[0, label, row, column] = 20
        maps = ProposalMaps(logits, box_outputs)
        assert select_peaks(maps, 3).scores[0].tolist() == pytest.approx([1, 0, 0], abs=1e-6)
        return [loss.item() for loss in compute_proposal_losses(maps, targets)]

    assert compute_losses(1, 1, 2) == pytest.approx([0, 0], abs=1e-6)
    assert compute_losses(0, 1, 2)[0] == pytest.approx(40) and compute_losses(1, 3, 5)[0] == pytest.approx(40)


def test_rois_are_half_positives_and_half_the_hardest_negatives():
    torch.manual_seed(0)
    boxes = torch.tensor([[[30.0 + 100 * index, 30, 10, 10] for index in range(8)]]).repeat(2, 1, 1)
    targets = PixelTargets(boxes, torch.arange(8).repeat(2, 1), torch.arange(8) < torch.tensor([[6], [0]]))
    peaks = PeakProposals(boxes + torch.tensor([0, 200, 0, 0]), torch.linspace(0.9, 0.3, 8).repeat(2, 1))
    samples = sample_rois(peaks, targets, 6)
    assert samples.is_positive.tolist() == [[True] * 3 + [False] * 3, [False] * 6]
    assert samples.proposals[0, 3:].equal(peaks.boxes[0, :3]) and samples.proposals[1].equal(peaks.boxes[1, :6])
    assert samples.boxes[0, :3].equal(boxes[0, samples.labels[0, :3]]) and samples.labels[0, :3].max() < 6
    assert (samples.proposals[0, :3, :2] - samples.boxes[0, :3, :2]).abs().max() < 8


@pytest.mark.parametrize("counts", [(0, 0), (0, 3), (300, 1)])
@pytest.mark.parametrize("mixed", [False, True])
def test_any_number_of_objects_gives_every_weight_a_finite_gradient(counts, mixed, make_batch):
    model = build_small_detector()
    with torch.autocast("cpu", enabled=mixed):
        losses = model(**model.data_preprocessor(make_batch(counts, classes=2), True), mode="loss")
    sum(losses.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_no_step_reads_a_tensor():
    model = build_small_detector()
    with FakeTensorMode(allow_non_fake_inputs=True):
        images = torch.zeros(2, HEIGHT, WIDTH, 3, dtype=torch.uint8)
        targets = Targets(torch.rand(2, 8, 4), torch.zeros(2, 8, dtype=torch.int64), torch.ones(2, dtype=torch.int64))
        assert len(model.loss(images, targets)) == 4
        assert model.eval().detect(images)[1].shape == (2, 6, 2)


def copy_with_source_crops(model, **options):
    copy = build_small_detector(source_crops=True, num_queries=20, **options).eval().requires_grad_(False)
    copy.load_state_dict(model.state_dict())
    return copy


def test_propose_and_refine_give_the_boxes_of_detect(trained):
    model = copy_with_source_crops(trained, min_proposal_score=0.1)
    images, _ = make_scenes(np.random.default_rng(5), 1)
    expected_boxes, expected_scores = (output[0].numpy() for output in model.detect(images))
    proposals, proposal_scores = (output[0].numpy() for output in model.propose(images))
    assert proposals.shape == (20, 4)
    is_kept = proposal_scores >= model.crop_spec.min_score
    windows = model.crop_spec.compute_windows(proposals[is_kept], 1.0)
    corners = np.tile(windows[:, :2], 2)
    sides = windows[:, 2:3] - windows[:, :1]
    priors = np.column_stack([(proposals[is_kept] - corners) / sides, proposal_scores[is_kept]])
    crops = model.crop_spec.extract_crops(images[0].numpy(), windows)
    boxes, scores = (output.numpy() for output in model.refine(torch.from_numpy(crops), torch.from_numpy(priors)))
    is_detected = expected_scores.max(1) > 0.5
    assert is_detected.sum() == 2
    np.testing.assert_allclose((corners + boxes * sides)[is_detected], expected_boxes[is_detected], atol=0.2)
    np.testing.assert_allclose(scores[is_detected], expected_scores[is_detected], atol=0.03)


def test_crop_count_follows_the_proposal_count(trained):
    model = copy_with_source_crops(trained, min_proposal_score=0.3)
    images, _ = make_scenes(np.random.default_rng(6), 6)
    _, crowd_scores = model.detect(torch.cat(list(images), 1)[None])
    assert 10 <= (crowd_scores.amax(2) > 0.5).sum() <= crowd_scores.shape[1] < 20
    _, empty_scores = model.detect(torch.full_like(images[:1], 185))
    assert empty_scores.tolist() == [[[0, 0]]]


@pytest.mark.parametrize("scale", [1, 3])
@pytest.mark.parametrize("box", [(40, 30, 8, 5), (2, 61, 4, 4), (50, 30, 60, 40), (-30, 99, 4, 4)])
def test_host_crops_match_training_crops(box, scale):
    rows, columns = np.indices((scale * HEIGHT, scale * WIDTH)) / scale
    frame = np.dstack([3 * rows, 2 * columns, rows + columns]).round().astype(np.uint8)
    boxes = torch.tensor([[box]], dtype=torch.float32)
    expected = extract_antialiased_crops(torch.from_numpy(frame).permute(2, 0, 1)[None].float(), boxes, 32, scale)
    spec = CropSpec(32, 0.1, 0.3)
    windows = spec.compute_windows(scale * bbox_cxcywh_to_xyxy(boxes[0]).numpy(), 1 / scale)
    errors = np.abs(spec.extract_crops(frame, windows) - expected.permute(0, 2, 3, 1).numpy())
    assert errors.mean() < 1


def test_large_crops_do_not_alias():
    frame = np.zeros((512, 512, 3), np.uint8)
    frame[:, ::4] = 200
    crop = CropSpec(32, 0.1, 0.3).extract_crops(frame, np.array([[100.0, 100, 356, 356]]))
    np.testing.assert_allclose(crop, 50, atol=6)


def test_reduced_training_step_has_the_proposal_losses_of_the_reduced_images():
    images, _ = make_scenes(np.random.default_rng(7), 2)
    targets = Targets(
        torch.full((2, 1, 4), 0.3), torch.zeros(2, 1, dtype=torch.int64), torch.ones(2, dtype=torch.int64)
    )
    expected = build_small_detector().loss(images, targets)
    doubled_images = images.repeat_interleave(2, 1).repeat_interleave(2, 2)
    losses = build_small_detector(training_reductions=[2]).loss(doubled_images, targets)
    for name in ("loss_heat", "loss_rough_bbox"):
        torch.testing.assert_close(losses[name], expected[name])
