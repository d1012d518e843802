"""Conversion of config errors to `UserError`."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import UserError


@contextmanager
def wrap_config_errors(key: str) -> Iterator[None]:
    """Raise `UserError` if building the config section `key` fails, as it does for a misspelled type or argument."""
    try:
        yield
    except (TypeError, KeyError, ValueError, AssertionError) as error:
        cause = str(error.args[0] if error.args else type(error).__name__).partition(". Please check whether")[0]
        raise UserError(f"the config's {key} cannot be built: {cause}") from error
