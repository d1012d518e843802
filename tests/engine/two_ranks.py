"""Run by test_distributed.py as each of two ranks that Slurm has started: DATA OUT."""

import copy
import json
import os
import sys
from pathlib import Path
from unittest import mock

import torch
from mmdet.registry import HOOKS
from mmengine.dist import barrier, get_rank
from mmengine.hooks import Hook

from uav_detr.api.evaluate import runner as evaluate_runner
from uav_detr.api.train import train
from uav_detr.config.resolve import Overrides

CONFIG = "fur-detr-demo_scenes"
DEFAULTS = {"img_size": 64, "device": "cpu"}


@HOOKS.register_module(force=True)
class FirstGradients(Hook):
    """Freezes the batch norms, and writes the gradients of the first step."""

    def __init__(self, path):
        self.path = path

    def before_train_iter(self, runner, **_):
        runner.network.eval().decoder.train()
        runner.network.query_selection.train()
        runner.network.decoder.projections.eval()

    def before_train(self, runner):
        def write(*_):
            if runner.iter == 0 and get_rank() == 0:
                torch.save({name: p.grad for name, p in runner.network.named_parameters()}, self.path)

        runner.optim_wrapper.optimizer.register_step_pre_hook(write)


@HOOKS.register_module(force=True)
class EmptyRank(Hook):
    """Takes all objects from rank 1, corrupts its third step, and writes each rank's final parameters."""

    def __init__(self, directory):
        self.directory = directory

    def before_train(self, runner):
        is_corrupt = get_rank() == 1
        conv = runner.network.backbone.stem.enter.conv
        conv.register_forward_hook(
            lambda m, _, y: y * torch.inf if is_corrupt and m.training and runner.iter == 2 else y
        )

    def before_train_iter(self, runner, batch_idx, data_batch):
        if get_rank() == 1:
            data_batch["data_samples"].counts.zero_()
        if runner.iter == 0:
            self.start = copy.deepcopy(dict(runner.network.named_parameters()))

    def after_train(self, runner):
        skipped = sum(getattr(hook, "skipped", 0) for hook in runner.hooks)
        content = self.start, dict(runner.network.named_parameters()), skipped, os.environ["LOCAL_WORLD_SIZE"]
        torch.save(content, Path(self.directory, f"rank{get_rank()}.pt"))


def train_for_gradients(data, directory, batch_size, launcher):
    hook = {"type": "FirstGradients", "path": str(directory / f"{launcher}.pt")}
    options = {"custom_hooks": [hook], "model.train_cfg.denoising": None, "optim_wrapper.clip_grad": None}
    options |= {"val_dataloader": None, "val_cfg": None, "val_evaluator": None, "default_hooks.checkpoint": None}
    settings = {"batch_size": batch_size, "epochs": 1, "precision": "fp32", "launcher": launcher}
    train(CONFIG, data=data, work_dir=directory / launcher, cfg_options=options, **settings, **DEFAULTS)


def train_and_test(config, launcher):
    """Return the metrics of training and of the test, on rank 0. Both also write their detections."""
    directory = config.with_name(f"{config.stem}-{launcher}")
    options = {f"{stage}_evaluator.outfile_prefix": str(directory / stage) for stage in ("val", "test")}
    trained = train(config, work_dir=directory, epochs=1, device="cpu", launcher=launcher, cfg_options=options)
    barrier()
    weights = directory / "epoch_1.pth"
    cfg = evaluate_runner.build_test_config(
        weights,
        config,
        Overrides(
            device="cpu", options={"launcher": launcher, "test_evaluator.outfile_prefix": str(directory / "test")}
        ),
    )
    return trained, evaluate_runner.build_test_runner(cfg, weights, directory / "test").test()


if __name__ == "__main__":
    mock.patch("yapf.yapflib.yapf_api.FormatCode", lambda text, **_: (text, False)).start()  # as in conftest.py
    mock.patch("uav_detr.api.train.write_outputs").start()
    mock.patch("uav_detr.api.train.write_report").start()
    data, out = map(Path, sys.argv[1:])
    train_for_gradients(data, out, 2, "slurm")
    hooks = {"custom_hooks": [{"type": "EmptyRank", "directory": str(out)}], "train_cfg.val_interval": 2}
    train(
        CONFIG,
        data=data,
        work_dir=out / "empty",
        epochs=2,
        batch_size=2,
        launcher="slurm",
        cfg_options=hooks,
        **DEFAULTS,
    )
    for config in sorted(out.glob("*-detr.py")):
        scores = train_and_test(config, "slurm")
        if get_rank() == 0:
            config.with_suffix(".json").write_text(json.dumps(scores))
