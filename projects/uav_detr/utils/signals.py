"""Graceful shutdown: on SIGINT, SIGTERM or SIGHUP, and with threads that block in native code."""

import atexit
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from weakref import WeakSet

# In seconds; longer than FFmpeg's network timeout.
JOIN_TIMEOUT = 25.0
_threads: WeakSet[threading.Thread] = WeakSet()


@contextmanager
def handle_signals(handler: Callable[[int, FrameType | None], None], *extra_signals: int) -> Iterator[ExitStack]:
    """Install `handler` for SIGINT, SIGTERM and `extra_signals`. Yield a stack whose `close` restores the old ones.

    Outside the main thread, where Python allows no handlers, do nothing.
    """
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for signum in (signal.SIGINT, signal.SIGTERM, *extra_signals):
                stack.callback(signal.signal, signum, signal.signal(signum, handler))
        yield stack


def get_hangup_signals() -> list[int]:
    """Return `[SIGHUP]`, or `[]` on Windows, which lacks it, and under nohup, where it must stay ignored."""
    return [signal.SIGHUP] if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN else []


@contextmanager
def stop_on_signal(stop: threading.Event) -> Iterator[None]:
    """Set `stop` on SIGINT, SIGTERM or SIGHUP. A second SIGINT or SIGTERM goes to the previous handler."""
    hangup_signals = get_hangup_signals()

    def request_stop(signum: int, _: FrameType | None) -> None:
        stop.set()
        if signum not in hangup_signals:  # SIGHUP arrives twice: from the terminal and from the shell
            handlers.close()

    with handle_signals(request_stop, *hangup_signals) as handlers:
        yield


def start_daemon_thread(target: Callable[[], None]) -> threading.Thread:
    """Start and return a thread that may be abandoned while it blocks in native code.

    It is joined at exit, since FFmpeg would otherwise call back into a finalized interpreter.
    """
    thread = threading.Thread(target=target, daemon=True)
    _threads.add(thread)
    thread.start()
    return thread


def exit_if_threads_blocked(status: int) -> None:
    """Exit with `status` immediately if a thread of `start_daemon_thread` is alive. Files must be closed already."""
    if any(thread.is_alive() for thread in list(_threads)):
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()
        os._exit(status)


@atexit.register
def _wait_for_threads() -> None:
    deadline = time.monotonic() + JOIN_TIMEOUT
    try:
        for thread in list(_threads):
            thread.join(max(0.0, deadline - time.monotonic()))
    except KeyboardInterrupt:
        os._exit(128 + signal.SIGINT)
