"""Read JSON label files."""

import json
from pathlib import Path
from typing import TypeVar

import msgspec

from ...errors import UserError
from ..findings import format_location, wrap_value_errors
from ._text import MAX_LABEL_BYTES, read_text

T = TypeVar("T")


def read_json(path: Path, schema: type[T], max_bytes: int = MAX_LABEL_BYTES) -> T:
    """Return the content of a file as `schema`."""
    try:
        # msgspec's decoder rejects the NaN that Python tools write into members that we do not use.
        content = json.loads(read_text(path, max_bytes))
    except json.JSONDecodeError as error:
        location = format_location(path, error.lineno)
        raise UserError(f"{location}: not valid JSON: {error.msg} at column {error.colno}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: not valid JSON: {error}") from None
    with wrap_value_errors(path):
        return convert_json(content, schema)


def convert_json(value: object, schema: type[T]) -> T:
    """Return a decoded JSON value as `schema`, or raise a ValueError that names the mismatching member."""
    try:
        return msgspec.convert(value, schema)
    except msgspec.ValidationError as error:
        raise ValueError(error) from None
