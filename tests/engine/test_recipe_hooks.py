"""Feature distillation and hard example mining."""

import os
import signal

import pytest
import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import nn

from uav_detr.compat.configs import find_hooks
from uav_detr.config.resolve import Overrides, load_config
from uav_detr.engine.hooks import hard_examples
from uav_detr.engine.interrupts import Interrupted

DISTILLATION = {"type": "DistillationHook", "teacher": {"type": "PoolingTeacher"}, "weight": 20.0}
STUDENT = {"model.backbone.type": "ThreeLevelBackbone"}
MINING = {"train_dataloader.dataset.mosaic": {"hard": 0.5, "side": 64, "until": 1, "grid": (2, 2)}}


@MODELS.register_module(force=True)
class PoolingTeacher(BaseModule):
    """Its features are each cell's brightest pixel, which a student has to learn."""

    def forward(self, images):
        assert images.min() >= -1e-6 and images.max() <= 1 + 1e-6
        return [F.max_pool2d(images, stride) for stride in (2, 4, 8)]


@MODELS.register_module(force=True)
class ThreeLevelBackbone(nn.ModuleList):
    def __init__(self, pretrained=False):
        super().__init__(nn.Sequential(nn.Conv2d(width, 16, 2, 2), nn.ReLU()) for width in (3, 16, 16))
        self.pretrained = pretrained

    def forward(self, images):
        maps = [images]
        for stage in self:
            maps.append(stage(maps[-1]))
        return maps[1:]


@pytest.fixture(autouse=True)
def mine_every_second_step(monkeypatch):
    monkeypatch.setattr(hard_examples, "INTERVAL_STEPS", 2)


def read_last(directory):
    return torch.load(directory / "last.pth", weights_only=True)


def run_with_distillation(run, directory, options=None, **keywords):
    """Return the distillation loss of each step that has one."""
    losses = []

    def record_losses(runner):
        runner.network.register_forward_hook(lambda _, __, out: losses.append(out) if isinstance(out, dict) else None)

    options = STUDENT | {"default_hooks.distillation": DISTILLATION} | (options or {})
    run(directory, {"before_train": record_losses}, options=options, **keywords)
    return [step["loss_distillation"].item() for step in losses if "loss_distillation" in step]


def test_the_backbone_learns_the_teachers_features_and_gains_no_weights(run, tmp_path):
    options = {"train_cfg.val_interval": 100}
    losses = run_with_distillation(run, tmp_path / "distilled", options, epochs=12)
    unweighted = DISTILLATION | {"weight": 1e-6}
    control = run_with_distillation(
        run, tmp_path / "control", options | {"default_hooks.distillation": unweighted}, epochs=12
    )
    assert len(losses) == 36 and sum(losses[-6:]) / 20 < 0.7 * sum(control[-6:]) / 1e-6
    run(tmp_path / "plain", options=STUDENT, epochs=1)
    assert read_last(tmp_path / "distilled")["state_dict"].keys() == read_last(tmp_path / "plain")["state_dict"].keys()


def test_fine_tuning_and_a_pretrained_backbone_are_not_distilled(run, tmp_path):
    assert not run_with_distillation(run, tmp_path / "first", {"model.backbone.pretrained": True}, epochs=1)
    assert not run_with_distillation(run, tmp_path / "second", load_from=tmp_path / "first" / "best.pth", epochs=1)
    assert not run_with_distillation(run, tmp_path / "second", resume=True, epochs=2)


def test_the_pretrained_options_apply_to_the_teacher(tmp_path):
    (tmp_path / "weights.bin").touch()
    options = {"default_hooks.distillation": DISTILLATION}
    cfg = load_config("fur-detr_dut", Overrides(options=options, pretrained=tmp_path / "weights.bin"))
    assert cfg.default_hooks.distillation.teacher.pretrained == str(tmp_path / "weights.bin")
    assert "custom_keys" not in cfg.optim_wrapper.paramwise_cfg
    cfg = load_config("fur-detr_dut", Overrides(options=options, pretrained=False))
    assert not find_hooks(cfg, "DistillationHook") and find_hooks(cfg, "MosaicHook")


def test_mined_errors_change_the_run(run, tmp_path):
    run(tmp_path / "mined", options=MINING)
    (rows,) = read_last(tmp_path / "mined")["hooks"]["hard_examples"]["rows"]
    boxes = rows[rows[:, 0] >= 0, 1:]
    assert len(boxes) >= 4 and (boxes[:, 2:] > boxes[:, :2]).all() and (boxes <= torch.tensor([96, 72] * 2)).all()
    hard_examples.INTERVAL_STEPS = 100
    run(tmp_path / "unmined", options=MINING)
    weights = [read_last(tmp_path / name)["state_dict"]["class_head.weight"] for name in ("mined", "unmined")]
    assert not torch.equal(*weights)


def test_a_run_with_both_resumes_bit_for_bit_with_any_workers(run, tmp_path):
    options = STUDENT | MINING | {"default_hooks.distillation": DISTILLATION}
    run(tmp_path / "whole", options=options)
    hooks = {"after_train_iter": lambda runner: runner.iter == 4 and os.kill(os.getpid(), signal.SIGTERM)}
    with pytest.raises(Interrupted):
        run(tmp_path / "broken", hooks, options=options | {"train_dataloader.num_workers": 2})
    run(tmp_path / "broken", resume=True)
    weights = [read_last(tmp_path / name)["state_dict"] for name in ("whole", "broken")]
    torch.testing.assert_close(*weights, atol=0, rtol=0)
