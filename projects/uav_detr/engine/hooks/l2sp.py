"""L2-SP regularization: keeping a fine-tuned model near its initial weights."""

from typing import Any

import torch
from mmdet.registry import HOOKS
from mmengine.runner import Runner
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from ...errors import UserError
from ..runner_state import NEW_CLASS_ROWS, get_network, is_fine_tuning
from .base import StatefulHook


@HOOKS.register_module()
class AnchorHook(StatefulHook):
    """When fine-tuning, decays the weights toward their initial values and freezes the batch-norm statistics.

    A run of any length then ends about as far from the initial weights as `steps` steps at the full learning rate would
    take it. The classifier rows of new classes are not decayed. The hook has no effect on a run from scratch.
    """

    name = "anchor"
    priority = "ABOVE_NORMAL"  # before the EMA update

    def __init__(self, steps: float = 100) -> None:
        if steps < 1:
            raise UserError(f"AnchorHook: steps must be >= 1, got {steps}")
        self.steps = steps
        self.initial_weights: dict[str, Tensor] = {}

    def state_dict(self) -> dict[str, Any]:
        return self.initial_weights

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.initial_weights = state

    def before_train(self, runner: Runner) -> None:
        network = get_network(runner)
        parameters = dict(network.named_parameters())
        if is_fine_tuning(runner):
            self.initial_weights = {name: parameter.detach().clone() for name, parameter in parameters.items()}
        anchors = {name: x.to(parameters[name].device, copy=True) for name, x in self.initial_weights.items()}
        self._weights: list[Tensor] = [parameters[name] for name in anchors]
        self._anchors = list(anchors.values())
        self._norms = [module for module in network.modules() if anchors and isinstance(module, _BatchNorm)]
        self._new_rows = [
            (anchors[name][row], parameters[name].detach()[row])
            for name, rows in runner.message_hub.get_info(NEW_CLASS_ROWS, {}).items()
            for row in rows
            if name in anchors
        ]

    def before_train_iter(self, runner: Runner, *_: object, **__: object) -> None:
        for norm in self._norms:
            norm.eval()

    @torch.no_grad()
    def after_train_iter(self, runner: Runner, *_: object, **__: object) -> None:
        if self._anchors and runner.optim_wrapper.should_update():
            for anchor_row, weight_row in self._new_rows:
                anchor_row.copy_(weight_row)
            group = runner.optim_wrapper.param_groups[0]
            lr_factor = group["lr"] / group.get("initial_lr", group["lr"])
            torch._foreach_lerp_(self._weights, self._anchors, lr_factor / self.steps)
