import numpy as np
import pytest
import torch
from torch import nn

from uav_detr.datasets.spec import DatasetSpec
from uav_detr.deploy.channel_groups import find_channel_groups
from uav_detr.deploy.pruning import GroupStatistics, remove_channels
from uav_detr.errors import UserError
from uav_detr.inference.exporter import Exporter
from uav_detr.inference.runtimes.pytorch import TorchRuntime
from uav_detr.models.layers.basic import MLP, Residual
from uav_detr.models.layers.conv import Conv
from uav_detr.models.layers.folding import fold_norms
from uav_detr.models.necks.amfpn import MSFEUnit


def prune_blocks(network, inputs, fraction, position_weights=1.0):
    """Prune a folded `network` in place, for the sum of its outputs times random numbers and `position_weights`."""
    statistics = [GroupStatistics(group) for group in find_channel_groups(network)]
    for each in statistics:
        each.group.consumer.register_forward_hook(each.record_forward)
    outputs = network(inputs)
    (outputs * torch.randn_like(outputs) * position_weights).sum().backward()
    with torch.no_grad():
        remove_channels(statistics, fraction)
    return [each.group.consumer.weight.shape[1] for each in statistics]


def test_only_channels_with_one_pointwise_reader_form_a_group():
    network = nn.Sequential(
        *(Conv(4, 5, 3), nn.Sequential(Conv(5, 6)), Conv(6, 7, 3), Residual(Conv(7, 7)), Conv(7, 8)),
        *(nn.Softmax(1), Conv(8, 9), Conv(9, 10, stride=2), MSFEUnit(10, (1, 3))),
    )
    groups = find_channel_groups(fold_norms(network))
    assert [(len(group.producers), group.consumer.in_channels) for group in groups] == [(1, 5), (3, 20)]


def test_channels_that_others_determine_are_removed_without_loss():
    """The second half of the hidden channels repeats the first, but is read with other weights."""
    torch.manual_seed(0)
    unit = fold_norms(MSFEUnit(16, (1, 3, 5)))
    with torch.no_grad():
        for block in (unit.expand, *unit.branches):
            block.conv.weight[16:] = block.conv.weight[:16]
            block.conv.bias.normal_()[16:] = block.conv.bias[:16]
    inputs, unseen = 3 * torch.randn(2, 4, 16, 12, 12)
    expected = unit(unseen)
    assert prune_blocks(unit, inputs, 0.5) == [16]
    assert (unit(unseen) - expected).norm() < 0.02 * (expected - unseen).norm()


def test_a_channel_that_fires_only_where_the_gradient_is_stays():
    """Channel 0 is weak and fires at 1% of the positions, as on a tiny object."""
    torch.manual_seed(0)
    network = MLP(32, 32, 4)
    with torch.no_grad():
        network[0].weight.copy_(torch.eye(32))
        network[0].bias.zero_()
        network[2].weight.normal_().sign_()
    inputs = torch.rand(5000, 32) * (torch.arange(32) > 0)
    inputs[:50] = torch.rand(50, 1) * (torch.arange(32) == 0)
    expected = network(inputs[:50])
    prune_blocks(network, inputs, 0.5, (torch.arange(5000) < 50)[:, None])
    assert len(network[0].weight) == 16 and network[0].weight[:, 0].any()
    assert (network(inputs[:50]) - expected).abs().mean() < 0.5 * expected.std(0).mean()


def test_the_less_important_group_loses_more():
    torch.manual_seed(0)
    network = nn.Sequential(Residual(MLP(64, 64, 64)), Residual(MLP(64, 64, 64)))
    with torch.no_grad():
        network[1][0][2].weight *= 0.01
    assert prune_blocks(network, torch.randn(2000, 64), 0.4) == [64, 16]


def test_a_pruned_detector_is_smaller_and_close(exporter, small_scenes):
    pruned = Exporter(exporter.source, dataset=DatasetSpec(small_scenes), prune=0.1)
    sizes = []
    scores = []
    images = np.stack([exporter.info.resize.apply(image) for image in exporter._iter_images(4)])
    for each in (exporter, pruned):
        runtime = TorchRuntime(each.network, each.info, "cpu")
        sizes.append(sum(parameter.numel() for parameter in runtime.model.parameters()))
        scores.append(np.sort(runtime(images)[1].reshape(len(images), -1)))
    assert sizes[1] < 0.99 * sizes[0]
    assert np.abs(scores[1] - scores[0]).mean() < 0.2 * scores[0].std()


def test_pruning_needs_data_a_detr_and_a_valid_fraction(run_cli, checkpoint, small_scenes):
    assert "give --data" in run_cli("export", checkpoint, "--out", "a.onnx", "--prune", 0.3)
    assert "from 0 to 0.9" in run_cli("export", checkpoint, "--out", "a.onnx", "--prune", 30, "--data", small_scenes)
    with pytest.raises(UserError, match="is a SecondLook"):
        Exporter("fur-detr-nano", dataset=DatasetSpec(small_scenes), prune=0.3)
