"""The split rules of checkpoint format 1. Its checkpoints do not list their validation images, so these are frozen.

They let such a run resume on the same images, and be scored on those that it was not trained on.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ...structures import Record
from ...utils import group_by
from ..discovery.file_index import FileIndex
from .near_duplicates import iter_similarity_blocks, load_fingerprints, merge_linked_groups
from .stratify import compute_sort_key, compute_split_sizes

SPLIT_PATTERN = (
    r"(?<![a-z])(train[-_ ]?val|train(?:ing)?|val(?:id(?:ation)?)?|test[-_ ]?(?:dev|challenge)|test(?:ing)?)"
)
SPLIT_ALIASES = {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "testing": "test",
    "testdev": "test-dev",
    "testchallenge": "test-challenge",
}
# A split may be smaller than its target by this factor.
MAX_SHORTFALL = 2.5


class Format1FileIndex(FileIndex):
    """A path that contains a split's name is in that split, and only `ImageSets` and `data.yaml` list images."""

    is_format_1 = True

    def get_split(self, path: Path) -> str | None:
        names = (_parse_split_name(part, "(?![a-z])") for part in reversed(path.relative_to(self.root).parts))
        return next(filter(None, names), None) or _parse_split_name(self.root.name, r"(?:\d{4})?$")

    def get_scene(self, directories: Iterable[str], stem: str) -> str:
        if visdrone := re.match(r"(\d{7})_\d{5}_d_", stem):
            return visdrone[1]
        clip = re.sub(r"[-_. ]*\(?\d+\)?$", "", _get_original_stem(stem))
        return "/".join(part for part in (*directories, clip) if part and not _parse_split_name(part, r"\d*$"))


def _parse_split_name(text: str, suffix_pattern: str) -> str | None:
    if not (match := re.search(SPLIT_PATTERN + suffix_pattern, text.lower())):
        return None
    name = re.sub("[-_ ]", "", match[1])
    return SPLIT_ALIASES.get(name, name)


def _get_original_stem(stem: str) -> str:
    return re.sub(r"(_[a-zA-Z]+)?\.rf\.\w+$|__[\d._]+$", "", stem)


def select_holdout_indices(records: Sequence[Record]) -> set[int]:
    """Return the held-out tenth: whole groups of the first grouping that gives enough, or else the last frames."""
    train_size, val_size = compute_split_sizes(len(records), [0.9, 0.1]).tolist()
    fingerprints = load_fingerprints([record.path for record in records])
    originals = [f"{record.scene}/{_get_original_stem(record.path.stem)}" for record in records]
    scenes = [record.scene or original for record, original in zip(records, originals, strict=True)]
    for names, threshold in [(scenes, 0.6), (scenes, 0.9), (originals, 0.6), (originals, 0.9)]:
        group_ids = np.unique(names, return_inverse=True)[1]
        for start, block in iter_similarity_blocks(fingerprints, fingerprints):
            is_other_group = group_ids[start : start + len(block), None] != group_ids
            rows, columns = np.nonzero((block >= threshold) & is_other_group)
            group_ids = merge_linked_groups(group_ids, start + rows, columns)
        selected = _select_groups(records, group_ids, val_size)
        if len(selected) * MAX_SHORTFALL >= val_size and (len(records) - len(selected)) * MAX_SHORTFALL >= train_size:
            return selected
    keys = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(record.path)) for record in records]
    return set(sorted(range(len(records)), key=keys.__getitem__)[train_size:])


def _select_groups(records: Sequence[Record], group_ids: np.ndarray, target_size: int) -> set[int]:
    members = group_by(range(len(records)), group_ids.tolist().__getitem__)
    groups = sorted(members.values(), key=lambda group: compute_sort_key(0, records[group[0]]))
    group_labels = {group[0]: {label for i in group for label in records[i].labels.tolist()} for group in groups}
    training_group_counts = Counter(label for labels in group_labels.values() for label in labels)
    selected: set[int] = set()

    def try_select(group: list[int]) -> bool:
        if group[0] in selected or any(training_group_counts[label] == 1 for label in group_labels[group[0]]):
            return False
        selected.update(group)
        training_group_counts.subtract(group_labels[group[0]])
        return True

    for group in groups:
        if len(group) < 2 * (target_size - len(selected)):
            try_select(group)
    shortfall = target_size / MAX_SHORTFALL - len(selected)
    for group in sorted(groups, key=len):
        if len(group) >= shortfall > 0 and try_select(group):
            break
    return selected
