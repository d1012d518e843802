"""Pausing Python's garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable collection while importing PyTorch or tracing a model. Scanning their new objects takes seconds."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # objects that the caller has frozen must stay frozen
            # This moves all objects to the oldest generation. Otherwise the next two collections would scan them.
            gc.freeze()
            gc.unfreeze()
        gc.enable()
