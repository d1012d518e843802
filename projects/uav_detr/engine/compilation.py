"""Compiling the training step and, on a GPU, capturing it in CUDA graphs. Opt-in: it has not run on a GPU."""

import logging
from typing import Any

import torch
from torch import nn

from ..errors import UserError
from ..models import RTDETR

log = logging.getLogger(__name__)
# Compiling takes minutes, so a run that is shorter than either of these does not amortize it.
MIN_STEPS = 10_000
MIN_MINUTES = 15


def should_compile(steps: int, minutes: float | None) -> bool:
    return steps >= MIN_STEPS and (minutes is None or minutes >= MIN_MINUTES)


def compile_step(model: nn.Module, cuda_graphs: bool, backend: str = "inductor") -> None:
    """Compile, in place, all of the loss but the assignment. Validation stays eager.

    The network compiles once. The three small parts see the number of objects, and soon compile for any.
    """
    if not isinstance(model, RTDETR):
        raise UserError(f"--compile is for RT-DETR, FUR-DETR and ZY-DETR, not for {type(model).__name__}")
    options: dict[str, Any] = {"fullgraph": True, "backend": backend}
    if cuda_graphs:
        options["mode"] = "reduce-overhead"
        model.register_forward_pre_hook(lambda *_: torch.compiler.cudagraph_mark_step_begin())
    torch._dynamo.config.optimize_ddp = False  # it would cut the graph at each of DDP's buckets
    model.forward_train = torch.compile(model.forward_train, dynamic=False, **options)  # type: ignore[method-assign]
    model.bbox_head.compile_losses(**options)
    log.info("Compiling the step; the first ones will take minutes")
