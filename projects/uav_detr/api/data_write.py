"""`data convert`, `data split` and `data tile`. Each writes a new dataset and leaves its input unchanged.

Each returns a summary with `out`, `format`, the counts of `splits`, and counts of what was `lost` in conversion.
"""

import importlib
import json
import math
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from ..datasets import (
    OTHERS_CLASS,
    OUTSIDE_IMAGE,
    UNLABELED_DIRECTORY,
    UNLABELED_MEDIA,
    UNLISTED_IMAGE,
    ZERO_AREA,
    DatasetIndex,
    DatasetSpec,
    get_glob_root,
    split_at_random,
    split_by_scene,
    write_tiles,
    writers,
)
from ..errors import UserError
from ..structures import Record
from ..utils import (
    check_new_directory,
    check_output_directory,
    make_unique_names,
    map_in_threads,
    normalize_file_name,
    stage_directory,
)

SPLIT_NAMES = ("train", "val", "test")
# The kinds of finding for which a reader drops a box or an image.
LOSSY_FINDINGS = (ZERO_AREA, OUTSIDE_IMAGE, OTHERS_CLASS, UNLISTED_IMAGE, UNLABELED_DIRECTORY, UNLABELED_MEDIA)


@dataclass(frozen=True)
class OutputOptions:
    """Where and how to write. With `link`, images are symbolic links to the originals instead of copies."""

    directory: Path
    format: str = "coco"
    link: bool = False


def convert_dataset(spec: DatasetSpec, output: OutputOptions) -> dict[str, Any]:
    """Write the dataset in another format."""
    with _open_conversion(spec, output) as (dataset, staged):
        return _write_dataset(dataset, staged, output)


def split_dataset(
    spec: DatasetSpec, output: OutputOptions, ratios: Sequence[float], at_random: bool = False, seed: int = 0
) -> dict[str, Any]:
    """Pool all annotated images and split them again. `ratios` are those of train, val and, optionally, test."""
    if len(ratios) not in (2, 3) or not all(0 < ratio < math.inf for ratio in ratios):
        raise UserError(f"--ratios must be two or three positive numbers (train, val, test), got {list(ratios)}")
    with _open_conversion(spec, output) as (dataset, staged):
        labeled_splits = [records for name, records in dataset.splits.items() if name not in dataset.unlabeled_splits]
        pool = list({record.path: record for records in labeled_splits for record in records}.values())
        if at_random:
            parts = split_at_random(pool, ratios, seed)
            method = "random draw"
        else:
            parts, method = split_by_scene(pool, ratios, seed)
        splits = dict(zip(SPLIT_NAMES, parts, strict=False))
        summary = _write_dataset(replace(dataset, splits=splits, unlabeled_splits=()), staged, output)
        if unlabeled_count := sum(len(dataset.splits[name]) for name in dataset.unlabeled_splits):
            summary["lost"]["images without labels left out"] = unlabeled_count
        summary |= {"source": str(spec.path.resolve()), "by": method, "seed": seed, "ratios": list(ratios)}
        (staged / "split.json").write_text(json.dumps(summary, indent=2), encoding="utf-8")
        return summary


def tile_dataset(spec: DatasetSpec, output: OutputOptions, size: int, overlap: int) -> dict[str, Any]:
    """Write the dataset as tiles of `size` pixels that overlap by `overlap` pixels."""
    with _open_conversion(spec, output) as (dataset, staged):
        directory = Path(mkdtemp(dir=staged.parent))
        splits = {name: write_tiles(items, size, overlap, directory / name) for name, items in dataset.splits.items()}
        return _write_dataset(replace(dataset, splits=splits), staged, output, directory)


@contextmanager
def _open_conversion(spec: DatasetSpec, output: OutputOptions) -> Iterator[tuple[DatasetIndex, Path]]:
    """Yield the input dataset, with its splits as they are on disk, and the staging directory of the output."""
    check_output_directory(output.directory, data=get_glob_root(spec.path))
    check_new_directory(output.directory)
    dataset = spec.scan()
    dataset.findings.raise_or_warn()
    if not dataset.classes:
        raise UserError(f"{spec.path}: the annotations contain no box")
    check_output_directory(output.directory, images=[record.path for record in dataset.get_records()])
    with stage_directory(output.directory) as staged:
        yield dataset, staged


def _write_dataset(
    dataset: DatasetIndex, staged: Path, output: OutputOptions, temporary_directory: Path | None = None
) -> dict[str, Any]:
    """Write `dataset` to `staged` and return the summary. Images in `temporary_directory` are moved, not copied."""
    writer = importlib.import_module(f".{output.format}", writers.__name__)
    names = iter(_make_file_names(dataset.get_records()))
    splits: dict[str, list[Record]] = {}
    for name, records in dataset.splits.items():
        image_directory = staged / writer.IMAGES.format(split=name)
        image_directory.mkdir(parents=True, exist_ok=True)
        splits[name] = [replace(record, path=image_directory / next(names)) for record in records]
    converted = replace(dataset, splits=splits)

    def copy_image(records: tuple[Record, Record]) -> None:
        source, destination = (record.path for record in records)
        if temporary_directory in source.parents:
            source.rename(destination)
        elif output.link:
            destination.symlink_to(source.resolve())
        else:
            shutil.copyfile(source, destination)

    pairs = list(zip(dataset.get_records(), converted.get_records(), strict=True))
    list(map_in_threads(copy_image, pairs, "Copying images"))
    lost = writer.write(staged, converted)
    lost |= {kind: len(items) for kind, items in dataset.findings.group_by_kind().items() if kind in LOSSY_FINDINGS}
    return {
        "out": str(output.directory),
        "format": output.format,
        "splits": {
            name: {"images": len(records), "boxes": sum(len(record.boxes) for record in records)}
            for name, records in splits.items()
        },
        "lost": {description: count for description, count in lost.items() if count},
    }


def _make_file_names(records: Sequence[Record]) -> list[str]:
    """Return a file name for each record, with stems that are unique in one flat directory.

    A repeated stem is prefixed with its scene. An index goes into the prefix too, since the end identifies the frame.
    """
    stem_counts = Counter(normalize_file_name(record.path.stem) for record in records)
    stems = []
    for record in records:
        prefix = re.sub(r"\W+", "-", record.scene).strip("-") or "set"
        is_repeated = stem_counts[normalize_file_name(record.path.stem)] > 1
        stems.append(f"{prefix}_{record.path.stem}" if is_repeated else record.path.stem)
    stems = make_unique_names(stems, lambda stem, index: stem.replace("_", f"{index - 1}_", 1))
    return [stem + record.path.suffix for stem, record in zip(stems, records, strict=True)]
