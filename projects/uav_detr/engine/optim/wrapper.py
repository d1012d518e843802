"""The optimizer step: mixed precision, clipping, and skipping non-finite steps, without a device sync."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmdet.registry import OPTIM_WRAPPERS
from mmengine.optim import BaseOptimWrapper, OptimWrapper
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from ...utils import choose_precision
from .muon import MuonAdamW
from .param_groups import merge_param_groups


def _enable_fused_kernel(optimizer: Optimizer) -> None:
    """Select the fused kernel, which can skip a step without a host sync, unless the config selects a kernel."""
    defaults = optimizer.defaults
    is_unset = defaults.get("fused", False) is None and not defaults.get("foreach") and not defaults.get("dampening")
    if is_unset and isinstance(optimizer, Adam | AdamW | SGD):
        for settings in (defaults, *optimizer.param_groups):
            settings["fused"] = True
    if isinstance(optimizer, SGD) and defaults.get("fused"):
        # Its first step would write the momentum into uninitialized memory, which a skipped step leaves unchanged.
        for group in optimizer.param_groups:
            for parameter in group["params"] if group["momentum"] else ():
                optimizer.state[parameter].setdefault("momentum_buffer", torch.zeros_like(parameter))


def attach_to_model(optimizer: Optimizer, model: nn.Module) -> None:
    """Tell Muon the roles of the weights, and call `constrain` after each step on the modules that define it."""
    if isinstance(optimizer, MuonAdamW):
        optimizer.assign_roles(model)
    modules: list[Any] = [module for module in model.modules() if hasattr(module, "constrain")]

    @torch.no_grad()
    def constrain(*_: object) -> None:
        for module in modules:
            module.constrain()

    if modules:
        optimizer.register_step_post_hook(constrain)


def get_compute_dtype(wrapper: BaseOptimWrapper) -> torch.dtype:
    """Return the autocast dtype of `wrapper`, ours or a stock one."""
    if hasattr(wrapper, "cast_dtype"):
        return wrapper.cast_dtype or torch.float16
    return getattr(wrapper, "dtype", torch.float32)


@OPTIM_WRAPPERS.register_module()
class GuardedOptimWrapper(OptimWrapper):
    """A step whose loss, gradients or batch-norm statistics are not finite changes nothing, on any rank.

    `precision` is "auto", "fp32", "bf16" or "fp16". The other keywords are `OptimWrapper`'s.

    Attributes:
        finite: After each `update_params`, a bool tensor on the device that says whether the step was applied.
        healthy: Likewise, whether this rank's loss and statistics were finite. In fp16, a healthy step that was
            skipped had too high a loss scale.
    """

    def __init__(self, optimizer: Optimizer, precision: str = "auto", **options: Any) -> None:
        optimizer.param_groups = merge_param_groups(optimizer.param_groups)
        _enable_fused_kernel(optimizer)
        super().__init__(optimizer, **options)
        self.parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self.device = self.parameters[0].device
        self.dtype = choose_precision(precision, self.device)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        self.finite = torch.ones((), dtype=torch.bool, device=self.device)
        self.healthy = self.finite
        self._statistics: list[Tensor] = []
        self._is_attached = False
        self._statistics_backup: Tensor | None = None

    def _flatten_statistics(self) -> Tensor:
        return torch.cat(self._statistics) if self._statistics else torch.zeros(0, device=self.device)

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        if not self._is_attached:
            self._is_attached = True
            attach_to_model(self.optimizer, model)
            self._statistics = [
                x for name, x in model.named_buffers() if name.endswith(("running_mean", "running_var"))
            ]
        if self._statistics_backup is None:
            self._statistics_backup = self._flatten_statistics()
        with super().optim_context(model), torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32):
            yield

    def backward(self, loss: Tensor, **kwargs: Any) -> None:
        # A non-finite value on one rank becomes NaN in the averaged gradients, so all ranks skip together.
        self.healthy = loss.isfinite() & self._flatten_statistics().isfinite().all()
        super().backward(self.scaler.scale(loss * torch.where(self.healthy, 1.0, torch.nan)), **kwargs)

    @torch.no_grad()
    def step(self, **kwargs: Any) -> None:
        self.scaler.unscale_(self.optimizer)
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        clipping = self.clip_grad_kwargs or {}
        norm = nn.utils.get_total_norm(gradients, clipping.get("norm_type", 2), foreach=True)
        self.finite = norm.isfinite()
        if "max_norm" in clipping:
            nn.utils.clip_grads_with_norm_(self.parameters, clipping["max_norm"], norm, foreach=True)
        elif clipping:
            self.clip_func(self.parameters, **clipping)
        if self.optimizer.defaults.get("fused"):
            self.optimizer.found_inf = (~self.finite).float()  # how a GradScaler tells a fused optimizer to skip
            self.optimizer.step(**kwargs)
        elif self.finite:
            self.optimizer.step(**kwargs)
        self.scaler.update()
        if self._statistics and self._statistics_backup is not None:
            kept = torch.where(self.finite, self._flatten_statistics(), self._statistics_backup)
            torch._foreach_copy_(self._statistics, kept.split([len(x) for x in self._statistics]))
        self._statistics_backup = None

    def state_dict(self) -> dict[str, Any]:
        """Return the state in the layout of `AmpOptimWrapper`."""
        return super().state_dict() | {"loss_scaler": self.scaler.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if scaler := state_dict.pop("loss_scaler", None):
            self.scaler.load_state_dict(scaler)
        super().load_state_dict(state_dict)
        _enable_fused_kernel(self.optimizer)
