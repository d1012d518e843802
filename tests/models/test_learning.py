"""Narrow forms of the papers' two detectors learn to find drones in generated scenes that they have not seen."""

import numpy as np
import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torchvision.ops import box_iou

from uav_detr.datasets.synthetic.scenes import make_scene
from uav_detr.deploy.optimize import optimize_for_inference
from uav_detr.engine.optim.muon import MuonAdamW

SIDE = 64
STEP_COUNT = 100
BATCH_SIZE = 8
LEARNING_RATE = 0.01
DECODER = {"channels": 32, "heads": 2, "hidden": 64, "num_layers": 1}
NARROW = {
    "fur-detr_dut": {
        "backbone": {"width": 8, "stem_width": 16, "depth": 1},
        "neck": {"in_channels": [8, 16, 32, 64], "channels": 24, "depth": 1, "attention": {"heads": 2, "hidden": 32}},
        "decoder": {"in_channels": [24] * 3, **DECODER},
        "query_selection": {"anchor_sizes": [0.25, 0.35, 0.5]},
    },
    "zy-detr_dut": {
        "backbone": {"widths": [24, 24, 24, 24], "depths": [1] * 4},
        "neck": {"in_channels": [24] * 4, "channels": 16, "context_channels": 24, "hidden": 32},
        "decoder": {"in_channels": [16, 16, 16, 24], **DECODER},
        "query_selection": {"anchor_sizes": [[0.2, 0.3], [0.3], [0.35], [0.5]]},
    },
}


def make_scenes(seed, count):
    """Return images (count, SIDE, SIDE, 3) with one drone each, and their boxes."""
    rng = np.random.default_rng(seed)
    images, boxes = zip(*(make_scene(rng, SIDE, SIDE, (20, 36), max_drones=1) for _ in range(count)), strict=True)
    return torch.from_numpy(np.stack(images)), torch.from_numpy(np.concatenate(boxes)).float()


def compute_recall(model, images, gt_boxes):
    boxes, scores = optimize_for_inference(model).detect(images)
    best = boxes[torch.arange(len(boxes)), scores[..., 0].argmax(1)]
    return (box_iou(best, gt_boxes).diagonal() > 0.5).float().mean().item()


@pytest.mark.parametrize("name", NARROW)
def test_the_best_box_converges_to_the_drone(name, build):
    options = {f"model.{part}.{key}": value for part, keys in NARROW[name].items() for key, value in keys.items()}
    model = build(name, **options, **{"model.num_queries": 10, "model.train_cfg.denoising.budget": 4})
    images, boxes = make_scenes(0, STEP_COUNT * BATCH_SIZE // 2)
    unseen = make_scenes(1, 60)
    before = compute_recall(model, *unseen)
    optimizer = MuonAdamW(model.parameters())
    optimizer.assign_roles(model)
    for step in range(STEP_COUNT):
        indices = torch.arange(step * BATCH_SIZE, (step + 1) * BATCH_SIZE) % len(images)
        objects = [InstanceData(bboxes=box[None], labels=torch.tensor([0])) for box in boxes[indices]]
        batch = {
            "inputs": images[indices],
            "data_samples": [DetDataSample(gt_instances=instances) for instances in objects],
        }
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 * (1 - step / STEP_COUNT))
        optimizer.zero_grad()
        sum(model(**model.data_preprocessor(batch, True), mode="loss").values()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
    after = compute_recall(model, *unseen)
    assert before < 0.2 and after > 0.6
