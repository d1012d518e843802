"""`DatasetSpec`: where a dataset is and how to read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..utils import to_path_list
from .annotations.index import DatasetIndex
from .catalog import read_dataset, scan_dataset


@dataclass(frozen=True)
class DatasetSpec:
    """The arguments of `read_dataset` that identify a dataset. None means "not set".

    Attributes:
        data_root: A dataset, or several to concatenate. All attribute names are the keys of a `DroneDataset` config.
        format, rename, frame_step, held_out: As for `read_dataset`.
    """

    data_root: str | Path | Sequence[str | Path] | None = None
    format: str | None = None
    rename: Mapping[str, str] | None = None
    frame_step: int | None = None
    held_out: Mapping[str, Any] | None = None

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "DatasetSpec":
        """Return the spec of a `DroneDataset` config."""
        return cls(**{field.name: config.get(field.name) for field in fields(cls)})

    @property
    def paths(self) -> list[Path]:
        return to_path_list(self.data_root or None)

    @property
    def path(self) -> Path:
        """The only path, for commands that take one dataset."""
        if len(self.paths) != 1:
            raise UserError(f"expected one dataset, got {len(self.paths)}")
        return self.paths[0]

    def fill_defaults(self, defaults: "DatasetSpec") -> "DatasetSpec":
        """Return this spec with each unset or empty attribute taken from `defaults`."""
        return replace(defaults, **{name: value for name, value in vars(self).items() if value})

    def read(
        self, splits: Sequence[str] | None = None, classes: Sequence[str] | None = None, *, images: bool = True
    ) -> DatasetIndex:
        """Return the result of `read_dataset`."""
        return read_dataset(
            self.paths,
            self.format,
            classes,
            splits,
            images=images,
            rename=self.rename,
            held_out=self.held_out,
            frame_step=self.frame_step,
        )

    def scan(self, *, images: bool = True) -> DatasetIndex:
        """Return the result of `scan_dataset`: the splits as they are on disk, with errors left in `findings`."""
        return scan_dataset(self.path, self.format, images=images, rename=self.rename, frame_step=self.frame_step)
