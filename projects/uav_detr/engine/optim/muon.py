"""Muon for the hidden matrices and convolutions, and AdamW for all other parameters."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import OPTIMIZERS
from torch import Tensor, nn

from ...errors import UserError
from ...utils import choose_precision
from .muon_layout import StackLayout

# Jordan's quintic, which drives every singular value to about 1 in five iterations.
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATION_COUNT = 5
# Smaller entries of a matrix of norm 1 are set to zero. The velocity of a dead unit decays into subnormal numbers,
# which a CPU multiplies several times slower.
MIN_MAGNITUDE = 1e-10
# The typical RMS of AdamW's update, which Muon's is scaled to.
UPDATE_SIZE = 0.2
# Narrower weights are depthwise filters, or those that read pixels and boxes or give boxes.
MIN_WIDTH = 12
# The layers that give class scores, or boxes for each class or anchor, by our names and MMDetection's.
OUTPUT_LAYER = re.compile(r"(class_heads?|cls_branches|[a-z]+_cls|[a-z]+_reg)(\.\d+)?$")


def find_hidden_weights(model: nn.Module) -> list[Tensor]:
    """Return the weights that map features to features: no embeddings, gains, input layers or output layers."""
    weights: list[Tensor] = []
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear | nn.Conv2d) and not OUTPUT_LAYER.search(name):
            weights.append(module.weight)
        elif isinstance(module, nn.MultiheadAttention) and module.in_proj_weight is not None:
            weights.append(module.in_proj_weight)
    return [weight for weight in weights if min(weight.shape[:2]) >= MIN_WIDTH]


def orthogonalize(matrices: Tensor) -> Tensor:
    """Approximate U V^T for each U S V^T of (n, rows, columns), with rows <= columns. Zero padding stays zero."""
    a, b, c = NEWTON_SCHULZ
    x = F.hardshrink(matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12), MIN_MAGNITUDE)
    if choose_precision("auto", x.device) == torch.bfloat16:
        x = x.bfloat16()
    elif x.device.type == "cpu" and x.shape[2] > 2 * x.shape[1]:
        return _orthogonalize_wide(x)
    for _ in range(ITERATION_COUNT):
        gram = torch.bmm(x, x.mT)
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.to(matrices.dtype)


def _orthogonalize_wide(x: Tensor) -> Tensor:
    """Run the same iterations on the small Gram matrix. That squares the rounding errors, so it needs fp32."""
    a, b, c = NEWTON_SCHULZ
    gram = torch.bmm(x, x.mT)
    product = torch.eye(x.shape[1]).expand(len(x), -1, -1)
    for remaining_count in reversed(range(ITERATION_COUNT)):
        # This iteration multiplies by a + terms, and so the Gram matrix by its square.
        terms = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        product = torch.baddbmm(product, terms, product, beta=a)
        for _ in range(2 if remaining_count else 0):
            gram = torch.baddbmm(gram, terms, gram, beta=a)
    return torch.bmm(product, x)


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.AdamW):
    """Muon's update is scaled to the size of AdamW's, so one learning rate and one weight decay serve both.

    Unlike `torch.optim.Muon`, it takes convolutions, and its number of operators does not grow with the network.
    It needs `assign_roles` before its first step, which `GuardedOptimWrapper` and our hooks call.
    """

    def __init__(self, params: Iterable[Any], momentum: float = 0.95, **options: Any) -> None:
        super().__init__(params, **options)
        self.momentum = momentum
        self._hidden: set[Tensor] | None = None
        self._layout: StackLayout | None = None

    def assign_roles(self, model: nn.Module) -> None:
        self._hidden = set(find_hidden_weights(model))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._layout = None
        for group in self.param_groups:
            self._unstack_velocities(group["params"])

    def _unstack_velocities(self, parameters: list[Tensor]) -> None:
        """Split the state of checkpoint format 1, which stacked the velocities of all weights of one shape."""
        for first in parameters:
            stacked = self.state.get(first, {}).get("stacked_velocity")
            if stacked is not None:
                same_shape = (parameter for parameter in parameters if parameter.shape == first.shape)
                for parameter, velocity in zip(same_shape, stacked, strict=False):
                    self.state[parameter] = {"step": velocity.new_zeros(()), "velocity": velocity}

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        if self._hidden is None:
            raise UserError(
                "MuonAdamW selects weights by their roles: set optim_wrapper.type='GuardedOptimWrapper' or, "
                "in a custom loop, call optimizer.assign_roles(model)"
            )
        trained = [parameter for group in self.param_groups for parameter in group["params"]]
        gradients = {weight: weight.grad for weight in trained if weight in self._hidden and weight.grad is not None}
        if self._layout is None or list(map(id, gradients)) != list(map(id, self._layout.weights)):
            self._build_layout(list(gradients))
        if gradients:
            self._apply_muon_update(list(gradients.values()))
        for weight in gradients:
            weight.grad = None  # so that AdamW skips it
        super().step()
        for weight, gradient in gradients.items():
            weight.grad = gradient

    def _build_layout(self, weights: list[Tensor]) -> None:
        """Allocate the flat buffers. Each weight's state is a view of them, so `state_dict` has the standard layout."""
        assert self._hidden is not None
        for parameter in [parameter for parameter, state in self.state.items() if "velocity" in state]:
            if parameter not in self._hidden:
                del self.state[parameter]
        if not weights:
            return
        self._layout = StackLayout(weights)
        self._velocity, velocities = self._layout.allocate_buffer()
        self._steps, self._step_views = self._layout.allocate_buffer()
        self._scale, scales = self._layout.allocate_buffer()
        for weight, velocity, scale in zip(weights, velocities, scales, strict=True):
            if "velocity" in self.state[weight]:
                velocity.copy_(self.state[weight]["velocity"])
            # AdamW looks for a step count when it loads a state.
            self.state[weight] = {"step": velocity.new_zeros(()), "velocity": velocity}
            scale.fill_(UPDATE_SIZE * max(len(weight), weight[0].numel()) ** 0.5)

    def _apply_muon_update(self, gradients: list[Tensor]) -> None:
        layout = self._layout
        steps = self._steps
        assert layout is not None
        torch._foreach_copy_(self._step_views, gradients)
        steps.nan_to_num_(0.0, 0.0, 0.0)
        # As the fused AdamW does, skip on a flag that stays on the device.
        is_valid = 1 - getattr(self, "found_inf", steps.new_zeros(()))
        self._velocity.lerp_(steps, is_valid * (1 - self.momentum))
        steps.lerp_(self._velocity, self.momentum)
        layout.from_stacks([orthogonalize(stack) for stack in layout.to_stacks(steps)], steps)
        steps.mul_(self._scale)

        step_by_weight = dict(zip(layout.weights, self._step_views, strict=True))
        weights_by_settings = defaultdict(list)
        for group in self.param_groups:
            for weight in filter(step_by_weight.__contains__, group["params"]):
                weights_by_settings[group["lr"], group["weight_decay"]].append(weight)
        for (_, decay), weights in weights_by_settings.items():
            torch._foreach_add_([step_by_weight[weight] for weight in weights], weights, alpha=decay)
        steps.mul_(is_valid)
        for (rate, _), weights in weights_by_settings.items():
            torch._foreach_add_(weights, [step_by_weight[weight] for weight in weights], alpha=-rate)
