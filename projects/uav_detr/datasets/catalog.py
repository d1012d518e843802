"""Reading datasets in any supported format, as they were downloaded."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from ..errors import UserError
from ..structures import Record
from ..utils import map_in_threads, to_path_list
from .annotations.class_names import check_class_match, check_renames
from .annotations.index import DatasetIndex, sort_splits
from .concat import check_disjoint_paths, concat_datasets, merge_class_names, remap_classes
from .discovery.detect_format import BACKGROUNDS, DatasetReader
from .discovery.file_index import FileIndex
from .findings import Findings
from .splits.format_1 import Format1FileIndex
from .splits.holdout import HeldOut, draw_holdout, is_format_1_dataset, restore_holdout
from .splits.identical_files import find_leaked_images

T = TypeVar("T")
log = logging.getLogger(__name__)


def read_dataset(
    path: Path | str | Sequence[Path | str],
    format: str | None = None,
    classes: Sequence[str] | None = None,
    splits: Sequence[str] | None = None,
    *,
    images: bool = True,
    rename: Mapping[str, str] | None = None,
    held_out: HeldOut | None = None,
    frame_step: int | None = None,
) -> DatasetIndex:
    """Read the dataset at `path`: a directory, an annotation file or a glob pattern. Raise `UserError` for any error.

    Several paths are concatenated, each with its splits, and no image is left in two splits. A dataset without `val`
    gets one, held out of `train` by scene and the same on every call. The split `all` is `train` and `val` together.
    A directory of images without annotations is read as background images.

    Args:
        format: One of `FORMATS`. It is needed only if a directory matches several formats.
        classes: A model's classes, onto which labels are mapped by name. Boxes of other classes become background,
            unless such a class may be one of the model's under another name, which is an error.
        splits: Read only these splits, as far as they exist.
        images: If false, annotations may lack their images. An unknown image size is then 0 x 0.
        rename: New class names by old ones. The boxes of a class whose new name is empty become background.
        held_out: `notes["validation"]` of an earlier read. The datasets that it describes get the same `val` again.
        frame_step: Read every Nth frame of annotated video.
    """
    paths = to_path_list(path)
    if not paths:
        raise UserError("no dataset is given; set --data")
    rename = rename or {}
    readers = [
        DatasetReader(item, _index_files(item, held_out, frame_step), format, require_format=len(paths) == 1)
        for item in paths
    ]
    datasets = [_read_splits(reader, splits, images, rename) for reader in readers]
    check_disjoint_paths(datasets)
    check_renames(rename, [item.name for dataset in datasets for item in dataset.source_classes])
    if classes is None:
        classes = merge_class_names(datasets)
    else:
        for dataset in datasets:
            check_class_match(dataset.classes, dataset.source_classes, classes, rename)

    reads_train = splits is None or "train" in splits
    keeps_copies = bool(reads_train and held_out and held_out.get("keep_copies"))
    if reads_train or "val" in (splits or ()):
        is_training = reads_train and any(dataset.format != BACKGROUNDS for dataset in datasets)
        datasets = [
            _add_validation_split(dataset, reader, splits, held_out, is_training)
            for dataset, reader in zip(datasets, readers, strict=True)
        ]
        if len(datasets) > 1 and not keeps_copies:
            datasets = _exclude_leaked_images(datasets, readers)
    result = concat_datasets([remap_classes(_select_splits(dataset, splits), classes) for dataset in datasets])
    if keeps_copies and "validation" in result.notes:
        result.notes["validation"]["keep_copies"] = True
    return result


def scan_dataset(
    path: Path,
    format: str | None = None,
    splits: Sequence[str] | None = None,
    *,
    images: bool = True,
    rename: Mapping[str, str] | None = None,
    frame_step: int | None = None,
) -> DatasetIndex:
    """Return one dataset with the splits that it has on disk. Unlike `read_dataset`, leave errors in `findings`."""
    dataset = DatasetReader(Path(path), FileIndex(Path(path), frame_step), format).read(splits, images, rename or {})
    check_renames(rename or {}, [item.name for item in dataset.source_classes])
    return dataset


def _index_files(path: Path, held_out: HeldOut | None, frame_step: int | None) -> FileIndex:
    """Return the dataset's file index, with the split rules of format 1 if such a run was trained on it."""
    file_index = FileIndex(path, frame_step)
    is_format_1 = is_format_1_dataset(held_out, file_index.file or file_index.root, file_index.root)
    return Format1FileIndex(path) if is_format_1 else file_index


def _read_splits(
    reader: DatasetReader, splits: Sequence[str] | None, images: bool, rename: Mapping[str, str]
) -> DatasetIndex:
    """Read the splits on disk from which `splits` are made."""
    required = None if splits is None else list(splits)
    if required is not None and "all" in required:
        required += ["train", "val"]
    elif required is not None and "val" in required and "val" not in reader.split_names:
        required += ["train"]
    dataset = reader.read(required, images, rename)
    dataset.findings.raise_or_warn()
    if splits is not None and "train" in splits and "val" in splits:
        for name, count in dataset.notes["unused"].items():
            log.warning("%s: the %d labeled image(s) of the split %s are not used", reader.path, count, name)
    if reader.format == BACKGROUNDS:
        log.warning("%s has no annotations, so its images are read as backgrounds", reader.path)
    available = set(reader.split_names)
    if {"train", "val"} & available:
        available |= {"val", "all"}
    return replace(dataset, notes=dataset.notes | {"splits": sort_splits(available)})


def _add_validation_split(
    dataset: DatasetIndex,
    reader: DatasetReader,
    splits: Sequence[str] | None,
    held_out: HeldOut | None,
    is_training: bool,
) -> DatasetIndex:
    """Return `dataset` with a `val` taken from `train`, if it has none."""
    if "train" not in dataset.splits or "val" in reader.split_names:
        return dataset
    records = dataset.splits["train"]
    holdout = restore_holdout(dataset.path, records, held_out)
    if holdout is None:
        # No model was trained on these backgrounds, or on annotations without images, so all of them can be scored.
        all_as_val = replace(dataset, splits={**dataset.splits, "train": [], "val": records})
        if dataset.format == BACKGROUNDS and not is_training:
            return all_as_val
        if not all(record.path.is_file() for record in records):
            if reader.is_unsplit and splits and "val" in splits:
                return all_as_val
            return replace(dataset, notes=dataset.notes | {"splits": reader.split_names})
        if dataset.format == BACKGROUNDS and len(records) == 1:
            return dataset
        holdout = draw_holdout(dataset.path, records, reader.file_index.is_format_1)
    summary = f"{len(holdout.val)} of {len(records)} images are held out by {holdout.description['by']}"
    log.warning("%s has no validation split: %s. The split `all` has every image.", dataset.path, summary)
    new_splits = {**dataset.splits, "train": holdout.train, "val": holdout.val, "all": records}
    return replace(dataset, splits=new_splits, notes=dataset.notes | {"validation": holdout.description})


def _exclude_leaked_images(datasets: list[DatasetIndex], readers: list[DatasetReader]) -> list[DatasetIndex]:
    """Return `datasets` without the images that another of them has in a different split, whether read or not."""
    all_splits = [dict(dataset.splits) for dataset in datasets]
    for splits, reader in zip(all_splits, readers, strict=True):
        if unread := [name for name in reader.split_names if name not in splits]:
            with suppress(UserError):  # an error in a split that was not requested stops nothing
                splits.update(reader.read(unread, False, {}).splits)
    leaked = find_leaked_images(all_splits, ["val" not in reader.split_names for reader in readers])
    results = []
    for dataset, excluded in zip(datasets, leaked, strict=True):
        splits = {
            name: [record for record in records if (name, record.path) not in excluded]
            for name, records in dataset.splits.items()
        }
        results.append(replace(dataset, splits=splits))
    return results


def _select_splits(dataset: DatasetIndex, names: Sequence[str] | None) -> DatasetIndex:
    """Return `dataset` with only the splits `names`, or with all but `all`."""
    splits = dict(dataset.splits)
    if names is None:
        names = [name for name in splits if name != "all"]
    elif "all" in names and "all" not in splits and {"train", "val"} & {*splits}:
        splits["all"] = _merge_train_and_val(splits)
    return replace(dataset, splits={name: splits[name] for name in sort_splits(splits) if name in names})


def _merge_train_and_val(splits: Mapping[str, list[Record]]) -> list[Record]:
    """Return each image once. If the splits have ids in common, every id is prefixed with its split's name."""
    items = {record.path: (name, record) for name in ("train", "val") for record in splits.get(name, ())}.values()
    if len({record.image_id for _, record in items}) == len(items):
        return [record for _, record in items]
    return [replace(record, image_id=f"{name}/{record.image_id}") for name, record in items]


def load_all_images(load: Callable[[T], object], items: Sequence[T], title: str) -> None:
    """Call `load` on every item in threads, then raise one `UserError` that lists all the unreadable images."""

    def try_load(item: T) -> UserError | None:
        try:
            load(item)
        except UserError as error:
            return error
        return None

    findings = Findings()
    for error in filter(None, map_in_threads(try_load, items, title)):
        findings.error("unreadable image", error)
    findings.raise_or_warn()
