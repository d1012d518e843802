"""Parameter groups in which no gain or gate decays."""

from typing import Any

from mmdet.registry import OPTIM_WRAPPER_CONSTRUCTORS
from mmengine.optim import DefaultOptimWrapperConstructor
from torch import nn


def merge_param_groups(groups: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Merge the groups that have equal settings. MMEngine makes one per parameter, and each costs a kernel launch."""
    merged: dict[str, dict[str, Any]] = {}
    for group in groups:
        settings = {key: value for key, value in group.items() if key != "params"}
        merged.setdefault(repr(sorted(settings.items())), settings | {"params": []})["params"] += group["params"]
    return list(merged.values())


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class GainsConstructor(DefaultOptimWrapperConstructor):
    """MMEngine's constructor, but `flat_decay_mult` applies to every vector of gains, gates or biases.

    MMEngine misses those with an extra dimension of 1, and all under `custom_keys`, such as a pretrained backbone's.
    A custom key with its own `decay_mult` takes precedence.
    """

    def add_params(self, params: list[dict[str, Any]], module: nn.Module, prefix: str = "", **options: Any) -> None:
        super().add_params(params, module, prefix, **options)
        decay_mult = self.paramwise_cfg.get("flat_decay_mult")
        if prefix or decay_mult is None or self.base_wd is None:  # MMEngine calls this again for each submodule
            return
        vectors = {
            parameter
            for name, parameter in module.named_parameters()
            if (parameter if name.endswith(".weight") else parameter.squeeze()).ndim <= 1
        }
        for group in params:
            if group["params"][0] in vectors and "decay_mult" not in group:
                decay: Any = group.get("weight_decay", self.base_wd)
                group["weight_decay"] = min(decay, decay_mult * self.base_wd)
        params[:] = merge_param_groups(params)
