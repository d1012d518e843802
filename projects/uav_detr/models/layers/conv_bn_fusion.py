"""Conv-BN fusion for other libraries' networks, whose blocks have no `fold` method."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves


class _DataflowTracer(TorchFunctionMode):
    """Records, by `id`, how often each tensor is read, which weight produced it, and which tensor each norm read."""

    def __init__(self) -> None:
        super().__init__()
        self.read_counts: Counter[int] = Counter()
        self.weight_ids: dict[int, int] = {}
        self.input_ids: dict[int, int] = {}
        self._references: list[Any] = []  # prevents the reuse of an id

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if result is None or any(isinstance(leaf, Tensor) for leaf in tree_leaves(result)):
            self._references.append((args, kwargs, result))
            self.read_counts.update(map(id, tree_leaves((args, kwargs))))
            if func is torch.conv2d:
                self.weight_ids[id(result)] = id(args[1])
            elif func is F.batch_norm:
                self.input_ids[id(args[1])] = id(args[0])
        return result


@torch.no_grad()
def fuse_traced_conv_bn(model: nn.Module, run: Callable[[], Any]) -> None:
    """Fuse, in place, each batch norm that is a convolution's only consumer when `run` calls `model` in eval mode.

    Layers that are called more than once are not fused. A norm that has an `act`, as in timm, is replaced by it.
    """
    with _DataflowTracer() as trace:
        outputs = run()
    trace.read_counts.update(map(id, tree_leaves(outputs)))
    convolutions = {id(layer.weight): layer for layer in model.modules() if isinstance(layer, nn.Conv2d)}
    for name, norm in list(model.named_modules()):
        if not isinstance(norm, nn.BatchNorm2d | nn.SyncBatchNorm) or norm.running_mean is None:
            continue
        input_id = trace.input_ids.get(id(norm.running_mean), 0)
        conv = convolutions.get(trace.weight_ids.get(input_id, 0))
        if conv is None:
            continue
        if all(trace.read_counts[key] == 1 for key in (input_id, id(conv.weight), id(norm.running_mean))):
            statistics: Any = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
            parent, _, child = name.rpartition(".")
            setattr(model.get_submodule(parent), child, getattr(norm, "act", nn.Identity()))
