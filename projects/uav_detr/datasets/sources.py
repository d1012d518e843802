"""Reading the datasets that a config names, each once."""

import glob
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..compat import find_loader_sections, to_plain_data
from ..errors import UserError
from ..utils import group_by
from .annotations.index import DatasetIndex
from .spec import DatasetSpec
from .tiling import get_input_records

Section = Mapping[str, Any]


def read_config_dataset(spec: DatasetSpec, classes: Sequence[str] | None, splits: Sequence[str]) -> DatasetIndex:
    """Return `spec.read(splits, classes)`, with advice for a config whose default `data_root` does not exist."""
    root = spec.data_root
    if root and isinstance(root, str) and not glob.has_magic(root) and not Path(root).exists():
        raise UserError(f"data_root {root} does not exist; set --data to the dataset's path")
    return DatasetSpec(**to_plain_data(vars(spec))).read(splits, classes)


class ConfigDatasets:
    """The datasets of a config's `DroneDataset` sections. Without `classes`, the first one's classes apply to all."""

    def __init__(self, cfg: Section, classes: Sequence[str] | None = None) -> None:
        sections_by_key = group_by(find_loader_sections(cfg), _get_dataset_key)
        self.datasets: dict[str, DatasetIndex] = {}
        for key, sections in sections_by_key.items():
            splits = [section.get("split", "val") for section in sections]
            classes = classes or (sections[0].get("metainfo") or {}).get("classes")
            self.datasets[key] = read_config_dataset(DatasetSpec.from_config(sections[0]), classes, splits)
            classes = self.datasets[key].classes
            if not classes:
                raise UserError(f"{self.datasets[key].name} has no annotated objects, so there is no class to learn")
        self.classes = tuple(classes or ()) if self.datasets else ()

    def get_dataset(self, section: Section) -> DatasetIndex:
        return self.datasets[_get_dataset_key(section)]

    def count_objects(self, section: Section) -> list[int]:
        """Return the number of objects in each image, or tile, that the network sees."""
        records = get_input_records(self.get_dataset(section), section.get("split", "val"), section.get("tile", "auto"))
        return [len(record.labels) for record in records]


def _get_dataset_key(section: Section) -> str:
    """Return a key that is equal for the sections that read the same files in the same way."""
    return repr(to_plain_data(vars(replace(DatasetSpec.from_config(section), held_out=None))))
