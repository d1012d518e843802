import copy

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from uav_detr.config.resolve import load_config
from uav_detr.engine.optim import muon_layout
from uav_detr.engine.optim.muon import MuonAdamW, find_hidden_weights, orthogonalize
from uav_detr.models.loading import build_model

OPTIONS = {"lr": 0.01, "weight_decay": 0.1}


@pytest.fixture(autouse=True)
def use_gpu_stack_count(monkeypatch):
    """Small models then have padded stacks too."""
    monkeypatch.setattr(muon_layout, "MAX_CPU_STACKS", muon_layout.MAX_GPU_STACKS)


def build_layers():
    """More shapes than stacks, wide and tall, and a convolution whose channels come last in memory."""
    torch.manual_seed(0)
    shapes = [(16, 32), (16, 32), (32, 16), (40, 12), (13, 13), (20, 50), (64, 64), (14, 90)]
    model = nn.ModuleList([*(nn.Linear(*shape) for shape in shapes), nn.Conv2d(12, 24, 3)])
    return model.to(memory_format=torch.channels_last)


def build_muon(model, **options):
    optimizer = MuonAdamW(model.parameters(), **OPTIONS, **options)
    optimizer.assign_roles(model)
    return optimizer


def take_step(model, optimizer, seed):
    torch.manual_seed(seed)
    for parameter in model.parameters():
        parameter.grad = torch.empty_like(parameter).copy_(torch.randn(parameter.shape))
    optimizer.step()


@pytest.mark.parametrize("shape", [(16, 40), (16, 16)])
def test_singular_values_come_near_one_and_directions_stay(shape):
    torch.manual_seed(0)
    matrices = 1e-3 * torch.randn(3, *shape)
    u, _, vh = torch.linalg.svd(matrices, full_matrices=False)
    inner = u.mT @ orthogonalize(matrices) @ vh.mT
    assert (inner - torch.eye(16)).abs().max() < 0.35


def test_a_wide_matrix_of_low_rank_gets_no_large_values_from_rounding():
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalize(torch.randn(4, 64, 2) @ torch.randn(4, 2, 900)))
    assert values[:, :2].min() > 0.65
    assert values.max() < 1.25


@pytest.mark.parametrize("shape", [(16, 40), (16, 16)])
def test_rows_of_dead_units_become_zero_instead_of_subnormal(shape):
    torch.manual_seed(0)
    matrices = 1e-3 * torch.randn(1, *shape)
    matrices[:, :4] *= 1e-36
    result = orthogonalize(matrices)
    assert not result[:, :4].any()
    assert torch.linalg.svdvals(result[:, 4:]).min() > 0.65


def test_matrices_move_as_under_torch_s_muon_and_vectors_as_under_adamw():
    model = build_layers()
    start = [parameter.detach().reshape(len(parameter), -1).squeeze(1) for parameter in build_layers().parameters()]
    theirs = [nn.Parameter(x.clone()) for x in start]
    ours = build_muon(model)
    references = [
        torch.optim.Muon(theirs[::2], adjust_lr_fn="match_rms_adamw", **OPTIONS),
        torch.optim.AdamW(theirs[1::2], **OPTIONS),
    ]
    for seed in range(3):
        take_step(model, ours, seed)
        for a, b in zip(model.parameters(), theirs, strict=True):
            b.grad = a.grad.reshape(b.shape)
        for optimizer in references:
            optimizer.step()
    for a, b, x in zip(model.parameters(), theirs, start, strict=True):
        assert (a.reshape(b.shape) - b).norm() < 0.06 * (b - x).norm()


def test_a_skipped_step_changes_neither_weights_nor_velocity():
    model, unbroken = build_layers(), build_layers()
    optimizer, reference = build_muon(model, fused=True), build_muon(unbroken, fused=True)
    optimizer.found_inf = torch.ones(())
    take_step(model, optimizer, 5)
    optimizer.found_inf = torch.zeros(())
    take_step(model, optimizer, 0)
    take_step(unbroken, reference, 0)
    torch.testing.assert_close(model.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("stacked", [False, True], ids=["present", "format 1"])
def test_a_loaded_state_goes_on_as_if_unbroken(stacked):
    model = build_layers()
    optimizer = build_muon(model)
    take_step(model, optimizer, 0)
    resumed_model, saved = copy.deepcopy(model), copy.deepcopy(optimizer.state_dict())
    if stacked:  # the weights numbered 0 and 2 have one shape
        for state in saved["state"].values():
            if "velocity" in state:
                state["stacked_velocity"] = state.pop("velocity")[None]
        pair = saved["state"][0], saved["state"].pop(2)
        pair[0]["stacked_velocity"] = torch.cat([state["stacked_velocity"] for state in pair])
    resumed = build_muon(resumed_model)
    resumed.load_state_dict(saved)
    take_step(model, optimizer, 1)
    take_step(resumed_model, resumed, 1)
    torch.testing.assert_close(resumed_model.state_dict(), model.state_dict(), rtol=0, atol=0)


class OperatorCounter(TorchDispatchMode):
    operators = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.operators += 1
        return func(*args, **kwargs or {})


def test_class_layers_stay_with_adamw_and_the_update_takes_few_operators():
    config = load_config("fur-detr-plus_dut").model
    config.bbox_head.num_classes = 80
    model = build_model(config)
    hidden = set(find_hidden_weights(model))
    names = {name for name, parameter in model.named_parameters() if parameter in hidden}
    assert "decoder.layers.0.self_attn.q_proj.weight" in names
    assert not [name for name in names if "class_head" in name or "embedding" in name]

    optimizer = build_muon(model, fused=True)
    take_step(model, optimizer, 0)
    with OperatorCounter() as counter:
        optimizer.step()
    assert 100 < counter.operators < 200
