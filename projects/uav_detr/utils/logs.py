"""Silencing other libraries' loggers."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def suppress_log_warnings(*logger_names: str) -> Iterator[None]:
    """Raise the level of these loggers to ERROR within the block."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, logger_names):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield
