"""Every shipped config builds, takes a training step and predicts. Of those with the same network, one is run."""

import copy

import numpy as np
import pytest
import torch
from mmdet.models import ResNet
from mmdet.registry import TRANSFORMS
from mmengine.dataset import pseudo_collate
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DefaultScope

from uav_detr.compat.configs import get_resize_rule, iter_sections, set_class_count, to_plain_data
from uav_detr.config.checkpoint_config import sanitize_model_config
from uav_detr.config.loader import list_shipped_configs
from uav_detr.config.resolve import load_config
from uav_detr.deploy.optimize import optimize_for_inference
from uav_detr.models.detectors.base import DroneDetector
from uav_detr.models.loading import build_model

SIDE = 64
MIN_SSD_SIDE = 288
CLASSES = 3


def make_batch(side, objects=True):
    boxes = np.array([[4, 6, 28, 34], [20, 12, 60, 56]], np.float32)[: 2 * objects] * side / SIDE
    sample = {"gt_bboxes": boxes, "gt_bboxes_labels": np.array([0, 2])[: len(boxes)]}
    sample |= {"img_shape": (side, side), "ori_shape": (2 * side, 2 * side), "scale_factor": (0.5, 0.5)}
    images = np.random.default_rng(0).integers(256, size=(2 if side == SIDE else 1, side, side, 3), dtype=np.uint8)
    return pseudo_collate([TRANSFORMS.get("PackSample")().transform(sample | {"img": image}) for image in images])


def reduce_sizes(model):
    """Reduce the numbers of regions and queries, which determine the step time but only an embedding's shape."""
    for section in iter_sections(model):
        if section.get("type") == "RandomSampler":
            section["num"] = 8
        for key in {"max_per_img", "num_queries", "max_num"} & section.keys():
            section[key] = 8
        if "score_thr" in section:
            section["score_thr"] = 0  # after one step, nothing may reach the real one
    set_class_count(model, CLASSES)


def train_and_predict(cfg):
    side = MIN_SSD_SIDE if cfg.model.backbone.type == "SSDVGG" else SIDE
    torch.manual_seed(0)
    model = build_model(
        sanitize_model_config(cfg.model, "the config")
    )  # as when a checkpoint is tested without its config
    model.init_weights()
    with DefaultScope.overwrite_default_scope("mmdet"):
        optimizer = build_optim_wrapper(model, copy.deepcopy(cfg.optim_wrapper))
    optimizer.zero_grad = lambda: None
    before = [parameter.detach().flatten()[:64].clone() for parameter in model.parameters()]

    losses = model.train().train_step(make_batch(side), optimizer)

    assert optimizer.finite and losses["loss"] > 0
    assert [name for name, parameter in model.named_parameters() if parameter.grad is None] == []
    assert any((new.flatten()[:64] != old).any() for new, old in zip(model.parameters(), before, strict=True))
    with torch.no_grad():
        if not isinstance(model, DroneDetector):
            assert all(module.training for module in model.modules()), "a section is frozen"
        if not isinstance(model, DroneDetector) and side == SIDE:
            empty = model(**model.data_preprocessor(make_batch(side, objects=False), True), mode="loss")
            assert model.parse_losses(empty)[1].keys() == losses.keys()
        for sample in model.eval().test_step(make_batch(side)):
            detections = sample.pred_instances
            assert 0 < len(detections) <= 8 and detections.bboxes.isfinite().all() and detections.labels.max() < CLASSES
    return model


def load_reduced_config(name):
    cfg = load_config(name)
    reduce_sizes(cfg.model)
    return cfg


CONFIGS = {name: load_reduced_config(name) for name in list_shipped_configs()}
# One name for each distinct pair of network and optimizer.
NETWORKS = list({repr(to_plain_data([cfg.model, cfg.optim_wrapper])): name for name, cfg in CONFIGS.items()}.values())


@pytest.mark.parametrize("name", CONFIGS)
def test_all_stages_resize_alike(name):
    cfg = CONFIGS[name]
    for stage in ("train", "val", "test"):
        steps = [TRANSFORMS.build(step) for step in cfg[f"{stage}_dataloader"].dataset.pipeline]
        assert steps[1].rule == get_resize_rule(cfg)


def test_the_papers_configs_start_from_random_weights():
    for name, cfg in CONFIGS.items():
        if cfg.optim_wrapper.optimizer.type != "MuonAdamW":  # which only the -plus recipes use
            assert not any(
                section.get("type") == "Pretrained" or section.get("pretrained") for section in iter_sections(cfg.model)
            ), name


@pytest.mark.parametrize("name", NETWORKS)
def test_builds_trains_and_predicts(name, monkeypatch):
    # Further blocks of a stock ResNet's stage only repeat its second one.
    monkeypatch.setitem(ResNet.arch_settings, 50, (ResNet.arch_settings[50][0], (2, 2, 2, 2)))
    model = train_and_predict(CONFIGS[name])
    if name.startswith("rtdetr-") and not name.startswith("rtdetr-r18_"):
        image = torch.randint(256, (1, SIDE, 96, 3), dtype=torch.uint8)
        torch.testing.assert_close(
            optimize_for_inference(model).pre_transformer(image), model.pre_transformer(image), atol=2e-5, rtol=0
        )
