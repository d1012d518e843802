import copy
import logging

import pytest
import torch
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DefaultScope
from torch import nn

from uav_detr.compat.checkpoint import read_checkpoint
from uav_detr.config.resolve import Overrides, load_config
from uav_detr.engine.ema import ModelEma
from uav_detr.engine.optim.muon import MuonAdamW
from uav_detr.engine.optim.wrapper import GuardedOptimWrapper
from uav_detr.errors import UserError
from uav_detr.models.loading import build_model


@pytest.mark.parametrize("kind", [torch.optim.AdamW, MuonAdamW])
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("non_finite", [torch.nan, torch.inf])
def test_a_non_finite_step_changes_nothing(non_finite, precision, fused, kind, device):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16), nn.Linear(16, 1)).to(device)
    optimizer = kind(model.parameters(), lr=0.1, fused=fused)
    wrapper, average = (
        GuardedOptimWrapper(optimizer, precision, clip_grad={"max_norm": 0.1}),
        ModelEma(model, 0.9, 1),
    )

    def step(extra):
        with wrapper.optim_context(model):
            loss = 0.01 * model(torch.randn(8, 16, device=device) + extra).float().square().mean()
        wrapper.update_params(loss)
        average.update(5, wrapper.finite)
        tensors = [{k: v for k, v in x.items() if v.is_floating_point()} for x in (model.state_dict(), average.weights)]
        return bool(wrapper.finite), copy.deepcopy([*tensors, optimizer.state_dict()["state"]])

    (first, before), (second, after), (third, moved) = step(0), step(non_finite), step(0)
    assert (first, second, third) == (True, False, True)
    torch.testing.assert_close(after, before, atol=0, rtol=0)
    assert not any(torch.equal(moved[part]["0.weight"], before[part]["0.weight"]) for part in (0, 1))


def test_sgd_survives_a_skipped_first_step_as_if_it_had_not_been(device):
    def train(extras):
        torch.manual_seed(0)
        model, inputs = nn.Linear(64, 64).to(device), torch.randn(4, 64, device=device)
        wrapper = GuardedOptimWrapper(torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9), "fp32")
        assert wrapper.optimizer.defaults["fused"]
        for extra in extras:
            garbage = [torch.full_like(model.weight, torch.nan) for _ in range(4)]  # what fresh memory may hold
            del garbage
            with wrapper.optim_context(model):
                wrapper.update_params(model(inputs + extra).square().mean())
        return model.weight

    torch.testing.assert_close(train([torch.inf, 0, 0]), train([0, 0]), atol=0, rtol=0)


def test_the_search_for_a_loss_scale_blames_no_image(run, tmp_path, caplog):
    counted = []
    hooks = {
        "before_train": lambda runner: setattr(runner.optim_wrapper, "scaler", torch.amp.GradScaler("cpu", 2.0**127)),
        "after_train_iter": lambda runner: counted.append(bool(runner.optim_wrapper.finite)),
    }
    assert run(tmp_path, hooks, epochs=1, precision="fp32")["skipped"] == 0
    assert not counted[0] and "non-finite" not in caplog.text


@pytest.mark.parametrize("custom_keys", [{}, {"backbone": {"lr_mult": 0.1}}])
def test_gains_and_gates_do_not_decay(custom_keys):
    cfg = load_config(
        "fur-detr-demo_scenes", Overrides(options={"optim_wrapper.paramwise_cfg.custom_keys": custom_keys})
    )
    model = build_model(cfg.model)
    with DefaultScope.overwrite_default_scope("mmdet"):
        groups = build_optim_wrapper(model, cfg.optim_wrapper).optimizer.param_groups
    decay = {parameter: group["weight_decay"] for group in groups for parameter in group["params"]}
    decayed = {name for name, parameter in model.named_parameters() if decay[parameter]}
    assert decayed == {name for name, x in model.named_parameters() if name.endswith("weight") and x.ndim > 1}


def test_the_average_follows_its_formula_and_can_be_swapped_into_the_model(device):
    model = nn.Linear(1, 1, bias=False).to(device)
    nn.init.zeros_(model.weight)
    average = ModelEma(model, decay=0.5, ramp_steps=1e-3)
    nn.init.constant_(model.weight, 8)
    for step in (1, 2):
        average.update(step, torch.tensor(True, device=device))
    average.apply_ema()
    assert model.weight.item() == 6
    average.restore_weights()
    assert model.weight.item() == 8


def inject_inf(steps):
    """Return hooks that make the first batch norm's input infinite in those steps."""

    def install(runner):
        conv = runner.network.backbone[0]
        conv.register_forward_hook(lambda m, _, y: y * torch.inf if m.training and runner.iter in steps else y)

    return {"before_train": install}


def test_a_run_skips_counts_and_goes_on(run, tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        assert run(tmp_path, hooks=inject_inf({1, 5}))["skipped"] == 2
    assert caplog.text.count("Skipped a non-finite step") == 2 and ".jpg" in caplog.text
    last = read_checkpoint(tmp_path / "last.pth")
    raw = last.content["hooks"]["ema"]["raw_weights"]
    assert all(x.isfinite().all() for x in (*last.state_dict.values(), *raw.values()))


@pytest.mark.parametrize(("epochs", "steps"), [(30, range(3, 1000)), (1, range(3))])
def test_persistent_non_finite_steps_stop_the_run_and_name_the_images(epochs, steps, run, tmp_path):
    with pytest.raises(UserError, match=r"steps were not finite.*0000\d\.jpg"):
        run(tmp_path, hooks=inject_inf(steps), epochs=epochs, options={"train_cfg.val_interval": 100})


@pytest.mark.cuda
@pytest.mark.parametrize("options", [{}, {"model.train_cfg.matcher.solver": "triton"}])
def test_a_run_on_the_gpu(options, run, tmp_path):
    result = run(tmp_path, config="fur-detr-demo_scenes", device="cuda", options=options)
    assert (result["steps"], result["skipped"]) == (9, 0)
