"""Dispatch to the faster CPU kernels."""

import torch
from torch import Tensor


def is_eager_on_cpu(x: Tensor) -> bool:
    """Return whether the CPU kernels apply. A GPU, and a compiled or exported graph, use the plain operators."""
    return x.device.type == "cpu" and not torch.compiler.is_compiling() and not torch.jit.is_tracing()
