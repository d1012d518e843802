"""Parameters that must stay within bounds."""

import torch
from torch import nn


class ConstrainedModule(nn.Module):
    """Calls `constrain` before each training pass, so that the bounds hold under any optimizer and runner.

    A compiled pass must not change its parameters. There, the training loop calls it after each update.
    """

    def __init__(self) -> None:
        super().__init__()
        self.register_forward_pre_hook(_constrain_in_training)

    def constrain(self) -> None:
        """Project the parameters back, in place."""
        raise NotImplementedError


def _constrain_in_training(module: nn.Module, _inputs: object) -> None:
    assert isinstance(module, ConstrainedModule)
    if module.training and not torch.compiler.is_compiling():
        module.constrain()
