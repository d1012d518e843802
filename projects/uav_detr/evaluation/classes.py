"""Matching a detector's classes to a dataset's by name."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..datasets import DROPPED, DatasetIndex, assign_category_ids, check_class_match, match_classes, remap_labels
from ..errors import UserError
from ..structures import Detections, Record

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClassMap:
    """The dataset's classes with their ids, followed by the classes that only the detector has.

    `scored` is the subset of `names` that is evaluated. Objects of the other classes are distractors.
    """

    names: tuple[str, ...]
    ids: tuple[int, ...]
    scored: tuple[str, ...]

    @staticmethod
    def build(
        dataset: DatasetIndex,
        model_classes: Sequence[str],
        selected_classes: Sequence[str] | None,
        rename: Mapping[str, str] | None,
    ) -> "ClassMap":
        """Return the map that scores `selected_classes`, or `model_classes` if that is None."""
        labels = match_classes(model_classes, dataset.classes)
        extra_names = [name for name, label in zip(model_classes, labels, strict=True) if label == DROPPED]
        names = (*dataset.classes, *extra_names)
        if selected_classes is None:
            check_class_match(dataset.classes, dataset.source_classes, model_classes, rename or {})
        scored = resolve_class_names(model_classes if selected_classes is None else selected_classes, names)
        if distractors := [name for name in names if name not in scored]:
            log.info("Not scored, so a detection on one is a false positive: %s", ", ".join(distractors))
        return ClassMap(names, assign_category_ids(names, dataset.source_classes), scored)


def resolve_class_names(selected_classes: Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    """Return `selected_classes` in the spelling of `names`."""
    labels = match_classes(selected_classes, names)
    if DROPPED in labels:
        unknown_name = selected_classes[labels.index(DROPPED)]
        raise UserError(f"classes: {unknown_name!r} is not one of {', '.join(names)}")
    return tuple(names[label] for label in labels)


def remap_detections(detections: Detections, new_labels: Sequence[int]) -> Detections:
    """Return `detections` with label i replaced by `new_labels[i]`, without the boxes that map to DROPPED."""
    labels = np.array(new_labels, np.int64)[detections.labels]
    return Detections(detections.boxes, detections.scores, labels).select(labels != DROPPED)


def select_classes(
    records: Sequence[Record], detections: Sequence[Detections], labels: Sequence[int], class_count: int
) -> tuple[list[Record], list[Detections]]:
    """Return only the boxes with one of `labels`, renumbered from 0 in that order."""
    new_labels = [labels.index(label) if label in labels else DROPPED for label in range(class_count)]
    return remap_labels(records, new_labels), [remap_detections(item, new_labels) for item in detections]
