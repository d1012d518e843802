"""The result of reading a dataset."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...errors import UserError
from ...structures import Record
from ..findings import Findings
from .class_names import SourceClass


@dataclass(frozen=True)
class DatasetIndex:
    """The labeled images of a dataset, by split.

    Attributes:
        path: The dataset's directory or file. For concatenated datasets, that of the first.
        format: The reader's name. For concatenated datasets, their formats joined by `+`.
        category_ids: The dataset's id of each class, in the order of `classes`.
        notes: Plain data about automatic choices. `splits` lists all splits that can be requested. If a validation
            split was held out, `validation` records the method and its images.
        findings: Errors and warnings, by file and line.
        source_classes: The classes as the label files declare them, before renaming.
        unlabeled_splits: The splits without labels. Their images have no boxes, but are not backgrounds.
        joined_paths: The paths of the other concatenated datasets.
    """

    path: Path
    format: str
    classes: tuple[str, ...]
    category_ids: tuple[int, ...]
    splits: dict[str, list[Record]]
    notes: dict[str, Any] = field(default_factory=dict)
    findings: Findings = field(default_factory=Findings)
    source_classes: tuple[SourceClass, ...] = ()
    unlabeled_splits: tuple[str, ...] = ()
    joined_paths: tuple[Path, ...] = ()

    @property
    def paths(self) -> tuple[Path, ...]:
        return (self.path, *self.joined_paths)

    @property
    def name(self) -> str:
        """The paths, formatted for messages."""
        return " + ".join(map(str, self.paths))

    def get_records(self) -> list[Record]:
        """Return the records of all splits, in order."""
        return [record for records in self.splits.values() for record in records]

    def split(self, name: str) -> list[Record]:
        if name not in self.splits:
            available = self.notes.get("splits", self.splits)
            raise UserError(f"{self.name}: no split {name!r}; it has {', '.join(available)}")
        return self.splits[name]

    def require_split(self, name: str) -> list[Record]:
        """Return `split(name)`, or raise `UserError` if it is empty."""
        if not (records := self.split(name)):
            raise UserError(f"{self.name}: the split {name!r} has no images")
        return records


def sort_splits(names: Iterable[str]) -> list[str]:
    """Return the unique names in the order `train`, `val`, the others alphabetically, `all`."""
    ranks = {"train": 0, "val": 1, "all": 3}
    return sorted(set(names), key=lambda name: (ranks.get(name, 2), name))
