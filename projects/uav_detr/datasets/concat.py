"""Mapping datasets onto one class list, and concatenating them."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path

from ..errors import UserError
from ..structures import Record
from .annotations.class_names import (
    DROPPED,
    SourceClass,
    are_names_similar,
    assign_category_ids,
    match_classes,
    normalize_class_name,
    remap_labels,
)
from .annotations.index import DatasetIndex, sort_splits
from .findings import Findings

log = logging.getLogger(__name__)


def merge_class_names(datasets: Sequence[DatasetIndex]) -> tuple[str, ...]:
    """Return the union of the datasets' classes, each spelled as in the first dataset that has it."""
    class_maps = [{normalize_class_name(name): name for name in dataset.classes} for dataset in datasets]
    for first, second in combinations(class_maps, 2):
        for first_key, second_key in product(sorted(first.keys() - second), sorted(second.keys() - first)):
            name = first[first_key]
            other = second[second_key]
            if are_names_similar(name, other):
                log.warning("%r and %r are two classes. To merge them, add --rename %s=%s", name, other, other, name)
    names: dict[str, str] = {}
    for key, name in (item for class_map in class_maps for item in class_map.items()):
        names.setdefault(key, name)
    return tuple(names.values())


def remap_classes(dataset: DatasetIndex, classes: Sequence[str]) -> DatasetIndex:
    """Return `dataset` with its labels mapped onto `classes` by name. Boxes of other classes become background."""
    new_labels = match_classes(dataset.classes, classes)
    kept_labels = {old: new for old, new in enumerate(new_labels) if new != DROPPED}
    if DROPPED in new_labels:
        counts = Counter(label for record in set(dataset.get_records()) for label in record.labels.tolist())
        dropped = ", ".join(f"{dataset.classes[old]} ({counts[old]:,})" for old in sorted(counts.keys() - kept_labels))
        if dropped:
            log.warning("%s: boxes of classes that the model lacks are background: %s", dataset.name, dropped)
    source_classes = tuple(
        item if item.label is None else replace(item, label=kept_labels.get(item.label))
        for item in dataset.source_classes
    )
    return replace(
        dataset,
        classes=tuple(classes),
        category_ids=assign_category_ids(classes, source_classes),
        source_classes=source_classes,
        splits={name: remap_labels(records, new_labels) for name, records in dataset.splits.items()},
    )


def concat_datasets(datasets: Sequence[DatasetIndex]) -> DatasetIndex:
    """Return one dataset from several with the same `classes`. Image ids and scenes get their dataset's name first."""
    if len(datasets) == 1:
        return datasets[0]
    labeled_splits = {name for dataset in datasets for name in dataset.splits if name not in dataset.unlabeled_splits}
    split_names = sort_splits(name for dataset in datasets for name in dataset.splits)
    splits: dict[str, list[Record]] = {name: [] for name in split_names}
    for dataset, prefix in zip(datasets, _make_prefixes([dataset.path for dataset in datasets]), strict=True):
        for name, records in dataset.splits.items():
            if name in dataset.unlabeled_splits and name in labeled_splits:
                log.warning("%s: the split %s has no annotations and is skipped", dataset.path, name)
            else:
                splits[name] += [_add_prefix(record, prefix) for record in records]

    source_classes: dict[str, SourceClass] = {}
    for item in (item for dataset in datasets for item in dataset.source_classes):
        source_classes.setdefault(normalize_class_name(item.name), replace(item, id=len(source_classes) + 1))
    notes = {"splits": sort_splits(name for dataset in datasets for name in dataset.notes["splits"]), "unsplit": False}
    holdouts = [dataset.notes["validation"] for dataset in datasets if "validation" in dataset.notes]
    return DatasetIndex(
        path=datasets[0].path,
        format="+".join(dict.fromkeys(dataset.format for dataset in datasets)),
        classes=datasets[0].classes,
        category_ids=assign_category_ids(datasets[0].classes, list(source_classes.values())),
        splits=splits,
        notes=notes | ({"validation": {"sets": holdouts}} if holdouts else {}),
        findings=Findings(finding for dataset in datasets for finding in dataset.findings),
        source_classes=tuple(source_classes.values()),
        unlabeled_splits=tuple(name for name in splits if name not in labeled_splits),
        joined_paths=tuple(dataset.path for dataset in datasets[1:]),
    )


def check_disjoint_paths(datasets: Sequence[DatasetIndex]) -> None:
    """Raise `UserError` if two datasets list the same file, as when one path is inside another."""
    owners: dict[Path, DatasetIndex] = {}
    for dataset in datasets:
        for record in dataset.get_records():
            owner = owners.setdefault(record.path, dataset)
            if owner is not dataset and record.path.exists():
                raise UserError(f"{owner.path} and {dataset.path} both contain {record.path}; give each image once")


def _add_prefix(record: Record, prefix: str) -> Record:
    return replace(record, image_id=f"{prefix}/{record.image_id}", scene=record.scene and f"{prefix}/{record.scene}")


def _make_prefixes(paths: Sequence[Path]) -> list[str]:
    """Return the shortest suffix of each path that distinguishes it from the others."""
    all_parts = [Path(os.path.abspath(path)).parts[1:] for path in paths]  # noqa: PTH100 (keep a link's name)
    prefixes = []
    for path, parts in zip(paths, all_parts, strict=True):
        if all_parts.count(parts) > 1:
            raise UserError(f"--data {path} is given twice")
        others = [other for other in all_parts if other != parts]
        depths = (depth for depth in range(1, len(parts)) if all(other[-depth:] != parts[-depth:] for other in others))
        prefixes.append("/".join(parts[-next(depths, len(parts)) :]))
    return prefixes
