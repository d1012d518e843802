"""Errors and warnings about a dataset, with their file and line."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..errors import UserError
from ..utils import group_by

log = logging.getLogger(__name__)
MAX_LISTED_ERRORS = 10
# Kinds of finding that several modules use. `data check --json` prints kinds, so their text is stable.
ZERO_AREA = "box without area, dropped"
OUTSIDE_IMAGE = "box outside its image, dropped"
OTHERS_CLASS = 'box of class "others", left out'
UNLISTED_IMAGE = "labelled image in no split's list, left out"
UNLABELED_DIRECTORY = "image in a folder without labels, left out"
UNLABELED_MEDIA = "image or video without labels, left out"
NO_LABELS = "split without labels"
MODEL_LABELED = "model-labelled image that nobody has corrected"


@dataclass(frozen=True)
class Finding:
    """An error, which stops every command, or a warning. `message` starts with the file and line."""

    kind: str
    message: str
    is_error: bool
    split: str


class Findings(list[Finding]):
    """Collect findings instead of raising them, so that one run reports all of them."""

    split = ""

    def for_split(self, split: str) -> "Findings":
        """Attribute subsequent findings to `split`, and return self."""
        self.split = split
        return self

    @property
    def has_errors(self) -> bool:
        return any(finding.is_error for finding in self)

    def error(self, kind: str, message: object) -> None:
        self.append(Finding(kind, str(message), True, self.split))

    def warn(self, kind: str, message: object) -> None:
        self.append(Finding(kind, str(message), False, self.split))

    def bad_row(self, path: Path, line_number: int, line: str, cause: Exception) -> None:
        """Record an error that quotes a line of a text file."""
        self.error("bad row", f"{format_location(path, line_number)}: {cause} (the row is {line!r:.80})")

    @contextmanager
    def catch_file_error(self, kind: str = "unreadable label file") -> Iterator[None]:
        """Record a UserError that is raised in the block, and continue after it."""
        try:
            yield
        except UserError as error:
            self.error(kind, error)

    @contextmanager
    def catch_row_error(self, path: Path, location: int | str, kind: str = "bad row") -> Iterator[None]:
        """Record a ValueError that is raised in the block as an error at `location`, and continue after it."""
        try:
            yield
        except ValueError as error:
            self.error(kind, f"{format_location(path, location)}: {error}")

    def group_by_kind(self) -> dict[str, list[Finding]]:
        """Return the findings by kind, errors first."""
        return group_by(sorted(self, key=lambda finding: not finding.is_error), lambda finding: finding.kind)

    def raise_or_warn(self) -> None:
        """Raise a UserError that lists the errors. Without errors, log the count of each kind of warning."""
        errors = list(dict.fromkeys(finding.message for finding in self if finding.is_error))
        if (excess := len(errors) - MAX_LISTED_ERRORS) > 0:
            errors[MAX_LISTED_ERRORS:] = [f"and {excess:,} more; `uav-detr data check` lists them all"]
        if errors:
            raise UserError("\n".join(errors))
        for kind, warnings in self.group_by_kind().items():
            log.warning("%s: %d (first: %s)", kind, len(warnings), warnings[0].message)


def format_location(path: Path, location: int | str) -> str:
    """Return `file:line` for a line number, or `file: annotations[3]` for a JSON path."""
    return f"{path}: {location}" if isinstance(location, str) else f"{path}:{location}"


@contextmanager
def wrap_value_errors(location: Path | str) -> Iterator[None]:
    """Raise a ValueError from the block as a UserError whose message starts with `location`."""
    try:
        yield
    except ValueError as error:
        raise UserError(f"{location}: {error}") from None
