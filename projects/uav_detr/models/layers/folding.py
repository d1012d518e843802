"""Reparameterization of a trained model's blocks, which preserves its outputs.

A block opts in by defining either method below. Each returns the module that replaces the block, and is called
after those of the block's children.

- `fold()` merges batch norms and parallel branches. This is the form whose parameters the papers count.
- `deploy()` makes any further exact rewrite that is faster. `optimize_for_inference` calls it.
"""

import copy

from torch import nn


def rewrite_blocks(module: nn.Module, method: str) -> nn.Module:
    """Call `method` on every block that has it, in place."""
    for name, child in module.named_children():
        setattr(module, name, rewrite_blocks(child, method))
    rewrite = getattr(module, method, None)
    return rewrite() if callable(rewrite) and not isinstance(rewrite, nn.Module) else module


def fold_norms(model: nn.Module) -> nn.Module:
    """Return a copy of `model` with batch norms and parallel branches merged."""
    return rewrite_blocks(copy.deepcopy(model).eval(), "fold").eval()
