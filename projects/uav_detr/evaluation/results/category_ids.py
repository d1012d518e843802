"""Resolving the class numbers of a results file. Tools count classes from 0, from 1, or use the dataset's ids."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ...datasets import DROPPED, DatasetIndex, SourceClass
from ...errors import UserError

log = logging.getLogger(__name__)
NUMBERINGS = {"dataset": "the dataset's ids", "from-0": "counted from 0", "from-1": "counted from 1"}
# Other formats assign no class ids, so a tool's class order may differ from ours.
NUMBERED_FORMATS = ("coco", "yolo", "visdrone")
# An id is taken to mean another class if this fraction of its matches, and of that class's, agree.
MIN_AGREEMENT = 2 / 3
MIN_MATCH_COUNT = 20
# A key of NUMBERINGS, or class names by id.
Numbering = str | Mapping[int, str]


def parse_numbering(text: str) -> Numbering:
    """Parse `--numbering`: a key of `NUMBERINGS`, or pairs such as `1=drone,2=bird`."""
    if text in NUMBERINGS:
        return text
    pairs = [[token.strip() for token in pair.split("=", 1)] for pair in text.split(",")]
    if not all(len(pair) == 2 and pair[0].isdecimal() and pair[1] for pair in pairs):
        raise UserError(f"--numbering {text}: expected {', '.join(NUMBERINGS)}, or pairs such as 1=drone,2=bird")
    return {int(category_id): name for category_id, name in pairs}


def index_classes(dataset: DatasetIndex, numbering: str) -> dict[float, SourceClass]:
    """Return the dataset's classes by their id under `numbering`."""
    if numbering == "dataset":
        return {item.id: item for item in dataset.source_classes}
    start = int(numbering == "from-1")
    # YOLO's ids are already indices, even where a dataset without names skips some.
    return {
        start + (item.id if dataset.format == "yolo" else index): item
        for index, item in enumerate(dataset.source_classes)
    }


def get_label(source_class: SourceClass) -> int:
    return DROPPED if source_class.label is None else source_class.label


def infer_numbering(
    path: Path, dataset: DatasetIndex, ids: Sequence[float], match_counts: np.ndarray, default_numbering: str
) -> str:
    """Return the numbering of a file, or raise `UserError` if it is ambiguous.

    The boxes can rule out a numbering. They never select an unexpected one, which would inflate a wrong detector's AP.

    Args:
        ids: The category ids in the file.
        match_counts: (ids, classes): how many detections with each id match a ground-truth box of each class.
        default_numbering: The numbering of the tool that appears to have written the file.
    """
    candidates: dict[str, list[int]] = {}
    for numbering in dict.fromkeys([default_numbering, *NUMBERINGS]):
        classes = index_classes(dataset, numbering)
        if all(category_id in classes for category_id in ids):
            labels = [get_label(classes[category_id]) for category_id in ids]
            if labels not in candidates.values():
                candidates[numbering] = labels
    if not candidates:
        return "dataset"  # its error message names the first unknown id
    true_positives = {
        numbering: sum(int(row[label]) for row, label in zip(match_counts, labels, strict=True) if label != DROPPED)
        for numbering, labels in candidates.items()
    }
    expected = [name for name in candidates if name in (default_numbering, "dataset") or len(candidates) == 1]
    selected = max(expected, key=true_positives.__getitem__, default=None)
    if selected is None or max(true_positives.values()) > true_positives[selected]:
        alternatives = " or ".join(
            f"{NUMBERINGS[name]} (--numbering {name}: {ids[0]:g} is {index_classes(dataset, name)[ids[0]].name!r}, "
            f"and {true_positives[name]:,} boxes then match an object of their class)"
            for name in sorted(candidates, key=lambda name: -true_positives[name])
        )
        raise UserError(f"{path}: its category ids are ambiguous, so it is not scored. They may be {alternatives}")
    _check_class_order(path, dataset, ids, candidates[selected], match_counts)
    dataset_classes = index_classes(dataset, "dataset")
    selected_classes = index_classes(dataset, selected)
    if any(dataset_classes.get(category_id) != selected_classes[category_id] for category_id in ids):
        log.warning("%s: its category ids are read as %s, in the dataset's order", path, NUMBERINGS[selected])
    return selected


def _check_class_order(
    path: Path, dataset: DatasetIndex, ids: Sequence[float], labels: Sequence[int], match_counts: np.ndarray
) -> None:
    """Reject the results of a model that was trained on a dataset with another class order."""
    # If the dataset defines the ids itself, a few confusions are no evidence against them.
    min_count = MIN_MATCH_COUNT
    if dataset.format not in NUMBERED_FORMATS:
        min_count = min(MIN_MATCH_COUNT, max(1, match_counts.sum() / 10))
    for category_id, label, row in zip(ids, labels, match_counts, strict=True):
        best_label = int(row.argmax())
        if label in (DROPPED, best_label):
            continue
        if row[best_label] >= max(min_count, MIN_AGREEMENT * max(row.sum(), match_counts[:, best_label].sum())):
            best_name = dataset.classes[best_label]
            raise UserError(
                f"{path}: its category ids are ambiguous, so it is not scored. Here {category_id:g} would be "
                f"{dataset.classes[label]!r}, but {row[best_label]:,} of its {row.sum():,} matched boxes are on "
                f"{best_name!r}, as if the model had its classes in another order. Give that order, as in "
                f"--numbering {category_id:g}={best_name},... or confirm one of --numbering {'|'.join(NUMBERINGS)}"
            )
