"""Structured pruning of a DETR from calibration images, without training.

It is the Optimal Brain Surgeon (Hassibi and Stork) on whole channels, with a Kronecker-factored Fisher matrix. The
channels that change the detections least for their cost are removed, and the layer that read them is refitted to the
others by least squares. Positions are weighted by their gradient, or the background would outweigh a tiny object.
"""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ..models import RTDETR, fold_norms
from .channel_groups import ChannelGroup, find_channel_groups

# Kernels process this many fp32 channels at once, so other counts are no faster than the next multiple.
CHANNEL_MULTIPLE = 16
# A change of a box by its own size counts as much as a change of its logit by this amount.
BOX_WEIGHT = 10.0
# Every position has at least this fraction of the mean weight, which keeps the background from becoming objects.
BACKGROUND_WEIGHT = 0.2
# Added to the diagonal of a covariance, as a fraction of its mean.
DAMPING = 1e-3


class GroupStatistics:
    """The moments of a group's channels, and of the gradients of its consumer's outputs, over all positions."""

    def __init__(self, group: ChannelGroup) -> None:
        self.group = group
        output_count, channel_count = group.consumer.weight.shape[:2]
        # The last row and column are those of a constant 1.
        self.channel_moments = torch.zeros(channel_count + 1, channel_count + 1, dtype=torch.float64)
        self.gradient_moments = torch.zeros(output_count, output_count, dtype=torch.float64)
        self.position_count = 0

    def record_forward(self, _layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        if output.requires_grad:
            output.register_hook(partial(self._record_backward, inputs[0].detach()))

    def _record_backward(self, inputs: Tensor, gradients: Tensor) -> None:
        axis = 1 if isinstance(self.group.consumer, nn.Conv2d) else -1
        inputs, gradients = (x.movedim(axis, -1).flatten(0, -2) for x in (inputs, gradients))
        weights = gradients.square().sum(1, keepdim=True)
        rows = nn.functional.pad(inputs, (0, 1), value=1.0) * (weights + BACKGROUND_WEIGHT * weights.mean()).sqrt()
        self.channel_moments += rows.T @ rows
        self.gradient_moments += gradients.T @ gradients
        self.position_count += len(rows)

    @property
    def has_gradient(self) -> bool:
        return bool(self.gradient_moments.trace() > 0)

    def compute_mean_and_covariance(self) -> tuple[Tensor, Tensor]:
        moments = self.channel_moments / self.channel_moments[-1, -1]
        mean = moments[-1, :-1]
        return mean, _add_damping(moments[:-1, :-1] - mean.outer(mean))

    def rank_channels(self) -> tuple[Tensor, Tensor]:
        """Return the channels in the order of greedy removal, and the squared change of the detections for each."""
        precision = self.compute_mean_and_covariance()[1].inverse()
        gradient_factor = torch.linalg.cholesky(_add_damping(self.gradient_moments))
        weight = gradient_factor.T @ self.group.consumer.weight.flatten(1).double()
        is_removed = torch.zeros(len(precision), dtype=torch.bool)
        order = []
        errors = []
        for _ in range(len(precision)):
            candidates = (weight.square().sum(0) / precision.diagonal()).masked_fill(is_removed, torch.inf)
            channel = int(candidates.argmin())
            order.append(channel)
            errors.append(candidates[channel])
            is_removed[channel] = True
            update = precision[channel] / precision[channel, channel]
            weight.addr_(weight[:, channel].clone(), update, alpha=-1)
            precision.addr_(precision[:, channel].clone(), update, alpha=-1)
        return torch.tensor(order), torch.stack(errors)

    def keep_channels(self, indices: Tensor) -> None:
        """Remove the group's other channels, and replace them by their linear regression on `indices`."""
        mean, covariance = self.compute_mean_and_covariance()
        coefficients = torch.linalg.solve(covariance[indices][:, indices], covariance[indices]).T
        self.group.keep_channels(indices, coefficients, mean - coefficients @ mean[indices])


def prune_channels(model: RTDETR, images: Iterable[np.ndarray], fraction: float) -> RTDETR:
    """Return a folded copy of `model` without `fraction` of the cost of its channel groups.

    `images` are (H, W, 3) inputs of the model, which should contain objects.
    """
    pruned = fold_norms(model).requires_grad_(False)
    assert isinstance(pruned, RTDETR)
    remove_channels(collect_statistics(pruned, images), fraction)
    return pruned.to(memory_format=torch.channels_last).requires_grad_(False)


def collect_statistics(model: RTDETR, images: Iterable[np.ndarray]) -> list[GroupStatistics]:
    """Return the statistics of the channel groups that the detections of a folded `model` depend on."""
    statistics = [GroupStatistics(group) for group in find_channel_groups(model)]
    handles = [each.group.consumer.register_forward_hook(each.record_forward) for each in statistics]
    generator = torch.Generator().manual_seed(0)
    for image in images:
        with torch.enable_grad():
            pixels = torch.tensor(image[None], dtype=torch.float32, requires_grad=True)
            _project_detections(model, pixels, generator).backward()
    for handle in handles:
        handle.remove()
    return [each for each in statistics if each.has_gradient]


def remove_channels(statistics: Sequence[GroupStatistics], fraction: float) -> None:
    """Remove the channels with the least error for their cost, until they make up `fraction` of the total cost."""
    orders = []
    group_ratios = []
    group_costs = []
    for each in statistics:
        order, errors = each.rank_channels()
        cost = each.group.channel_cost * each.position_count
        orders.append(order)
        group_ratios.append((errors / cost).cummax(0).values)  # a channel can go only after those before it
        group_costs.append(torch.full_like(errors, cost))
    ratios, indices = torch.cat(group_ratios).sort()
    costs = torch.cat(group_costs)[indices]
    max_ratio = ratios[(costs.cumsum(0) < fraction * costs.sum()).sum()]
    for each, order, ratios in zip(statistics, orders, group_ratios, strict=True):
        kept_count = CHANNEL_MULTIPLE * max(1, round(int((ratios > max_ratio).sum()) / CHANNEL_MULTIPLE))
        each.keep_channels(order[-kept_count:].sort().values)


def _project_detections(model: RTDETR, pixels: Tensor, generator: torch.Generator) -> Tensor:
    """Return a random projection of all layers' outputs. Its squared gradient estimates their Fisher information."""
    logits, boxes = model.forward_train(pixels, None).matching
    scores = logits.detach().sigmoid()
    box_sides = boxes.detach()[..., [2, 3, 2, 3]]
    logit_terms = logits * (scores * (1 - scores)).sqrt()
    box_terms = BOX_WEIGHT / 2 * boxes / box_sides * scores.amax(-1, keepdim=True)
    terms = torch.cat([logit_terms, box_terms], -1)
    return (terms * torch.randn(terms.shape, generator=generator)).sum()


def _add_damping(matrix: Tensor) -> Tensor:
    damping = (DAMPING * matrix.diagonal().mean()).clamp(min=torch.finfo(torch.float32).tiny)
    return matrix + damping * torch.eye(len(matrix), dtype=matrix.dtype)
