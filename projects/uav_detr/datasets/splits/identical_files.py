"""Finding identical image files, and keeping them out of two splits of concatenated datasets."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import chain
from pathlib import Path

from ...structures import Record
from ...utils import compute_checksum, group_by

log = logging.getLogger(__name__)
Splits = Mapping[str, Sequence[Record]]


def find_identical_files(paths: Sequence[Path]) -> list[list[int]]:
    """Return the indices of each group of two or more existing files with the same bytes.

    A file is read only if another has its size, and read whole only if their ends agree too.
    """
    key_functions: list[Callable[[int], Hashable]] = [
        lambda index: paths[index].stat().st_size,
        lambda index: compute_checksum(paths[index].resolve()),
        lambda index: hashlib.sha256(paths[index].read_bytes()).digest(),
    ]
    groups = [[index for index, path in enumerate(paths) if path.is_file()]]
    for compute_key in key_functions:
        groups = [group for group in group_by(chain(*groups), compute_key).values() if len(group) > 1]
    return groups


def find_leaked_images(datasets: Sequence[Splits], is_val_drawn: Sequence[bool]) -> list[set[tuple[str, Path]]]:
    """Return, for each dataset, the (split, path) pairs to leave out so that no image is in two splits.

    Where two datasets have identical images in different splits, a test split keeps its copy first, then `val`, then
    `train`. A `val` that was drawn from `train` ranks last, since an earlier model may have been trained on the other
    copy, unless that would leave no validation image.
    """
    items = [
        (dataset_index, split, record.path)
        for dataset_index, splits in enumerate(datasets)
        for split, records in splits.items()
        if split in ("train", "val") or split.startswith("test")
        for record in records
    ]
    groups = [[items[index] for index in group] for group in find_identical_files([path for _, _, path in items])]
    groups = [group for group in groups if len({dataset_index for dataset_index, _, _ in group}) > 1]

    def list_leaked(drawn_val_rank: int) -> list[tuple[int, str, Path]]:
        def get_rank(item: tuple[int, str, Path]) -> tuple[int, str]:
            dataset_index, split, _ = item
            val_rank = drawn_val_rank if is_val_drawn[dataset_index] else 1
            return {"val": val_rank, "train": 2}.get(split, 0), split

        kept_splits = [min(map(get_rank, group))[1] for group in groups]
        return [item for group, kept in zip(groups, kept_splits, strict=True) for item in group if item[1] != kept]

    leaked = list_leaked(drawn_val_rank=3)
    if sum(split == "val" for _, split, _ in leaked) == sum(split == "val" for _, split, _ in items):
        leaked = list_leaked(drawn_val_rank=1)
    for split, count in Counter(split for _, split, _ in leaked).items():
        example = next(path for _, name, path in leaked if name == split)
        log.warning("Excluded %d image(s) from %s that are also in another split (first: %s)", count, split, example)
    return [{(split, path) for owner, split, path in leaked if owner == index} for index in range(len(datasets))]
