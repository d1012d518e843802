"""Stopping on Ctrl-C, SIGTERM or a closed terminal between two steps, on all ranks together."""

import os
import signal
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist

from ..utils import get_hangup_signals, handle_signals


class Interrupted(Exception):
    """A signal stopped the run between two steps. Under our hooks, `last.pth` holds its state."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(signal_number).name}; continue with --resume")
        self.signal_number = signal_number


class StopRequest:
    """`signal_number` is 0 until a signal asks this process to stop."""

    def __init__(self) -> None:
        self.signal_number = 0
        # A CPU process group, so that `synchronize` never waits for a GPU.
        self._group: Any = dist.new_group(backend="gloo") if dist.is_initialized() else None

    def synchronize(self, *values: float) -> list[float]:
        """Return the maximum of each value over the ranks. Raise `Interrupted` on all ranks if any got a signal."""
        buffer = torch.tensor([self.signal_number, *values], dtype=torch.float64)
        if self._group is not None:
            dist.all_reduce(buffer, dist.ReduceOp.MAX, self._group)
        signal_number, *maxima = buffer.tolist()
        if signal_number:
            raise Interrupted(int(signal_number))
        return maxima

    def _handle_signal(self, signal_number: int, _frame: FrameType | None) -> None:
        self.signal_number = signal_number
        if hasattr(signal, "SIGCHLD"):
            # The signal may also terminate the loader's workers, and PyTorch would then raise in the middle of a step.
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def listen(self) -> AbstractContextManager[object]:
        return handle_signals(self._handle_signal, *get_hangup_signals())


def _is_listening() -> bool:
    return isinstance(getattr(signal.getsignal(signal.SIGTERM), "__self__", None), StopRequest)


def _block_sigterm() -> None:
    if _is_listening():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _unblock_sigterm(in_child: bool) -> None:
    if _is_listening():
        if in_child:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


# A forked child would inherit our handler and survive SIGTERM, so its parent, such as VOCMetric's pool, would hang.
# The signal is blocked across the fork, because it may arrive before the child has reset the handler.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_block_sigterm,
        after_in_parent=lambda: _unblock_sigterm(in_child=False),
        after_in_child=lambda: _unblock_sigterm(in_child=True),
    )
