"""Detect the format and the splits of one dataset on disk, and read it."""

import importlib
import logging
import pkgutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...errors import UserError
from .. import readers
from ..annotations.class_names import DROPPED, assign_category_ids, collect_classes, remap_labels, rename_classes
from ..annotations.index import DatasetIndex, sort_splits
from ..annotations.model_labels import report_model_labels
from ..annotations.records import build_records
from ..findings import Findings
from ..readers import backgrounds
from ..readers._types import UNASSIGNED_SPLIT, FilePair, Layout, RawSplit, SplitLoader
from .file_index import FileIndex
from .path_matching import normalize_unicode
from .split_lists import assign_splits, find_split_lists
from .unsupported import describe_missing_labels, describe_unsupported_file, sample_non_image_files

log = logging.getLogger(__name__)
BACKGROUNDS = "backgrounds"
FORMATS = tuple(info.name for info in pkgutil.iter_modules(readers.__path__) if not info.name.startswith("_"))
LABEL_FORMATS = tuple(name for name in FORMATS if name != BACKGROUNDS)


class DatasetReader:
    """A dataset whose format and split names are known. Its label files are parsed by `read`.

    Args:
        require_format: If false, `format` only selects among several formats that the dataset could be in.
    """

    def __init__(self, path: Path, file_index: FileIndex, format: str | None, require_format: bool = True) -> None:
        self.path = path
        self.file_index = file_index
        self.format, self._layout = _detect_format(file_index, format, require_format)
        loaders = dict(self._layout.splits)
        can_use_lists = not (self._layout.uses_split_lists or file_index.is_format_1 or file_index.file)
        if list(loaders) == [UNASSIGNED_SPLIT] and can_use_lists:
            loaders = _split_by_lists(file_index, loaders[UNASSIGNED_SPLIT])
        self.is_unsplit = list(loaders) == [UNASSIGNED_SPLIT]
        if "trainval" in loaders and not {"train", "val"} & {*loaders}:
            loaders["train"] = loaders.pop("trainval")
        if UNASSIGNED_SPLIT in loaders and "train" not in loaders:
            loaders["train"] = loaders.pop(UNASSIGNED_SPLIT)
        self._loaders = loaders
        self.split_names = sort_splits(loaders)

    def read(self, splits: Sequence[str] | None, images: bool, rename: Mapping[str, str]) -> DatasetIndex:
        """Return the requested `splits`, or all. Errors in label files are collected in `findings`, not raised."""
        findings = Findings()
        names = [name for name in self.split_names if splits is None or name in splits]
        requested = {name: self._loaders[name](findings.for_split(name)) for name in names}
        loaded = requested | self._load_other_splits(requested)
        if self._drop_empty_val(loaded):
            return self.read([*splits, "train"] if splits and "val" in splits else splits, images, rename)
        # Category ids are used to read and write detections. Where files disagree, the evaluated splits win.
        ordered_names = sort_splits(loaded)
        id_priority = sorted(ordered_names, key=lambda name: (name == "train", name not in requested))
        declared = collect_classes([loaded[name] for name in ordered_names], [loaded[name] for name in id_priority])
        if "train" in requested and not self.file_index.is_format_1:
            _remove_leaked_images(loaded, findings.for_split("train"))

        declared_names = [item.name for item in declared]
        classes, source_classes = rename_classes(declared, rename)
        new_labels = [DROPPED if item.label is None else item.label for item in source_classes]
        records = {}
        for name, raw_split in requested.items():
            split_records = build_records(raw_split, declared_names, images, findings.for_split(name))
            if raw_split.is_labeled:
                report_model_labels(self.file_index, split_records, declared_names, findings)
            records[name] = remap_labels(split_records, new_labels)
            if name in ("train", "val") and not split_records and not any(item.split == name for item in findings):
                findings.error("empty split", f"{self.path}: the split {name} has no images")
        train_images = {record.path for record in records.get("train", ())}
        for image in sorted(train_images.intersection(record.path for record in records.get("val", ()))):
            findings.for_split("val").warn("image in both train and val, which inflates scores", image)
        unused = {name: len(raw.entries) for name, raw in loaded.items() if name not in requested and raw.is_labeled}
        return DatasetIndex(
            path=self.path,
            format=self.format,
            classes=classes,
            category_ids=assign_category_ids(classes, source_classes),
            splits=records,
            notes={
                "splits": self.split_names,
                "unsplit": self.is_unsplit,
                "unused": unused if "train" in names else {},
            },
            findings=findings,
            source_classes=source_classes,
            unlabeled_splits=tuple(name for name, raw_split in requested.items() if not raw_split.is_labeled),
        )

    def _load_other_splits(self, requested: Mapping[str, RawSplit]) -> dict[str, RawSplit]:
        """Return the splits that were not requested, if they are needed, and discard their findings.

        A class must have the same index and id for any request, and `train` must exclude the other splits' images.
        """
        if requested and "train" not in requested and self._layout.declares_all_classes:
            return {}
        others = {}
        for name in self.split_names:
            if name not in requested:
                with suppress(UserError):
                    others[name] = self._loaders[name](Findings())
        return others

    def _drop_empty_val(self, loaded: Mapping[str, RawSplit]) -> bool:
        """Remove an empty `val`, which exporters create by default, and return whether there was one."""
        if "val" not in loaded or loaded["val"].entries or "train" not in self._loaders:
            return False
        findings = Findings()
        self._loaders["val"](findings)
        if findings.has_errors:
            return False
        log.warning("%s: its split val has no images", self.path)
        del self._loaders["val"]
        self.split_names.remove("val")
        return True


def _split_by_lists(index: FileIndex, load: SplitLoader) -> dict[str, SplitLoader]:
    """Return the loaders of a dataset with one label file for all images, split by lists such as `train.txt`."""
    if not find_split_lists(index):
        return {UNASSIGNED_SPLIT: load}
    load_findings = Findings()
    unsplit = load(load_findings)
    if unsplit.prepare_images or load_findings.has_errors:
        return {UNASSIGNED_SPLIT: load}
    pairs = []
    entries_by_pair = {}
    for entry in unsplit.entries:
        labels = [entry.label_path] if entry.label_path else []
        pairs.append(FilePair(normalize_unicode(entry.image_path.stem), (), None, labels, [entry.image_path]))
        entries_by_pair[id(pairs[-1])] = entry
    assignment = assign_splits(index, pairs)
    assignment.warnings += [(finding.kind, finding.message) for finding in load_findings]

    def load_split(split: str, findings: Findings) -> RawSplit:
        assignment.report_warnings(split, findings)
        entries = [entries_by_pair[id(pair)] for pair in assignment.splits[split]]
        return RawSplit(entries, unsplit.classes, unsplit.is_labeled)

    return {split: partial(load_split, split) for split in assignment.splits} or {UNASSIGNED_SPLIT: load}


def _remove_leaked_images(splits: Mapping[str, RawSplit], findings: Findings) -> None:
    """Remove from `train` the images that are also in `val` or a test split.

    A split that contains all of `train` is ignored: datasets without a real one are described that way to other tools.
    """
    train = splits["train"]
    for name, split in splits.items():
        if name != "val" and not name.startswith("test"):
            continue
        evaluated = {entry.image_path for entry in split.entries if entry.has_image}
        leaked = [entry for entry in train.entries if entry.image_path in evaluated]
        if len(leaked) < len(train.entries):
            train.entries[:] = [entry for entry in train.entries if entry.image_path not in evaluated]
            for entry in leaked:
                findings.warn(f"image that is in {name} too, left out of train", entry.image_path)


def _detect_format(index: FileIndex, format: str | None, require_format: bool) -> tuple[str, Layout]:
    if format is not None and format not in FORMATS:
        raise UserError(f"--format {format}: expected one of {', '.join(FORMATS)}")
    layouts = _find_layouts(index, [format]) if format else {}
    if not layouts and not (format and require_format):
        layouts = _find_layouts(index, LABEL_FORMATS)
        if not layouts and (layout := backgrounds.find(index)) and layout.is_confirmed:
            return BACKGROUNDS, layout
    if not layouts:
        raise UserError(describe_missing_labels(index, format, LABEL_FORMATS))
    for layout in layouts.values():
        if not layout.is_confirmed:
            _check_supported(index, layout.evidence)
    if len(layouts) > 1:
        options = " or as ".join(f"{name} ({layout.evidence})" for name, layout in layouts.items())
        raise UserError(f"{index.file or index.root} can be read as {options}; choose with --format")
    return layouts.popitem()


def _check_supported(index: FileIndex, directory: Path) -> None:
    """Raise if a directory that matched only by its name holds text files of a known, unsupported format."""
    for path in sample_non_image_files(index, directory):
        if path.suffix.lower() == ".txt" and (message := describe_unsupported_file(path)):
            raise UserError(message)


def _find_layouts(index: FileIndex, formats: Sequence[str]) -> dict[str, Layout]:
    """Return the layouts that file content confirms or, if there are none, those that match by name."""
    layouts: dict[str, Layout] = {}
    for name in formats:
        if layout := importlib.import_module(f".{name}", readers.__name__).find(index):
            layouts[name] = layout
    return {name: layout for name, layout in layouts.items() if layout.is_confirmed} or layouts
