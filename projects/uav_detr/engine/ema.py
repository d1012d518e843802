"""The exponential moving average (EMA) of a model's weights."""

import math

import torch
from mmengine.dist import broadcast
from torch import Tensor, nn


class ModelEma:
    """Averages parameters and batch-norm statistics. The decay ramps up from 0 over about `ramp_steps`.

    With `decay` 0, the average equals the current weights.
    """

    def __init__(self, model: nn.Module, decay: float = 0.0, ramp_steps: float = 2000) -> None:
        self.decay = decay
        self.ramp_steps = ramp_steps
        state = model.state_dict()
        self.weights = {name: x.clone() if x.is_floating_point() else x for name, x in state.items()}
        self._sources = [x for x in state.values() if x.is_floating_point()]
        self._averages = [x for x in self.weights.values() if x.is_floating_point()]
        self._backup: list[Tensor] = []

    @torch.no_grad()
    def update(self, step: int, is_valid: Tensor | None = None) -> None:
        """Average in the weights after `step` steps, unless the bool tensor `is_valid` is false."""
        weight = (1 - self.decay * (1 - math.exp(-step / self.ramp_steps))) * (1 if is_valid is None else is_valid)
        if is_valid is None or is_valid.device.type == "cpu":  # reading the flag needs no sync, so one pass suffices
            torch._foreach_lerp_(self._averages, self._sources, float(weight))
        else:
            changes = torch._foreach_sub(self._sources, self._averages)
            torch._foreach_mul_(changes, weight)
            torch._foreach_add_(self._averages, changes)

    @torch.no_grad()
    def load(self, weights: dict[str, Tensor]) -> None:
        for name, average in self.weights.items():
            average.copy_(weights[name])

    def apply_ema(self) -> None:
        """Copy rank 0's average into the model. The ranks differ in their batch-norm statistics."""
        self._backup = [x.clone() for x in self._sources]
        flat = torch.cat([x.flatten() for x in self._averages])
        broadcast(flat)
        parts = flat.split([x.numel() for x in self._backup])
        torch._foreach_copy_(self._sources, [part.view(x.shape) for part, x in zip(parts, self._backup, strict=True)])

    def restore_weights(self) -> None:
        """Undo `apply_ema`."""
        if self._backup:
            torch._foreach_copy_(self._sources, self._backup)
        self._backup = []
