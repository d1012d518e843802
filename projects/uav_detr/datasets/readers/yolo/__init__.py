"""YOLO: `labels/` next to `images/`, with rows of normalized `class cx cy w h`, and optionally a `data.yaml`.

A polygon or an oriented box is read as its bounding box. An image without a label file is a background.
"""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from ....errors import UserError
from ....media import IMAGE_SUFFIXES
from ...discovery.file_index import FileIndex
from ...discovery.split_lists import PairIndex
from ...findings import UNLISTED_IMAGE, Findings, format_location
from .._pairs import IMAGE_DIRECTORY_PATTERN, PairedFormat
from .._text import numbers, read_lines
from .._types import Entry, FilePair, Layout, RawSplit, Row
from .class_names import ClassNameResolver
from .data_yaml import DataYaml, find_data_yaml
from .keypoints import infer_keypoint_format
from .rows import parse_box

log = logging.getLogger(__name__)
COORDINATE = r"-?([01]?\.\d+|[01]|[\d.]+[eE][-+]\d+)"
CONTENT_PATTERN = rf"^[ \t]*\d+(\.0*(e\+00)?)?([ \t]+{COORDINATE}){{4}}([ \t]+[-\d.eE+]+)*[ \t,]*$"
# Sufficient to find label files. `_create_format` adds the parser, which needs the class names.
BASE_FORMAT = PairedFormat(".txt", "labels", CONTENT_PATTERN, lambda *_: None, is_label_optional=True)


def find(index: FileIndex) -> Layout | None:
    data_yaml = find_data_yaml(index, lambda: bool(BASE_FORMAT.find_label_roots(index)))
    if data_yaml is None:
        return None if index.file else _create_format(index, None).find(index)
    if not data_yaml.sources:
        return _create_format(index, data_yaml).find(index.index_directory(index.root))
    splits = _YamlSplits(index, data_yaml)
    return Layout(
        data_yaml.path,
        {split: partial(splits.load, split) for split in data_yaml.sources},
        declares_all_classes=bool(data_yaml.names),
        uses_split_lists=True,
    )


def _create_format(index: FileIndex, data_yaml: DataYaml | None) -> PairedFormat:
    """Return the format with this dataset's class names."""
    resolver = ClassNameResolver(index, data_yaml)
    max_field_count = 5 if data_yaml and data_yaml.has_keypoints else None
    get_keypoint_format = cache(infer_keypoint_format)

    def parse(path: Path, entry: Entry, findings: Findings) -> None:
        names = resolver.get_names(path.parent)
        rows = []
        for line_number, line in read_lines(path):
            try:
                class_id, *values = numbers(line.split()[:max_field_count])
                box, skipped = parse_box(values, get_keypoint_format(path.parent) if len(values) > 5 else None)
                rows.append(Row(box, _get_class_name(class_id, names), line_number))
                if skipped:
                    kind = f"row with more columns, taken for {skipped} and passed over"
                    findings.warn(kind, format_location(path, line_number))
            except ValueError as error:
                findings.bad_row(path, line_number, line, error)
        entry.fill(rows)
        entry.is_normalized = True

    @cache
    def warn_unnamed_classes_once() -> None:
        log.warning("%s: no data.yaml or classes.txt names the classes, so they are named by their numbers", index.root)

    def get_classes(entries: list[Entry]) -> list[tuple[str, int]]:
        directories = dict.fromkeys(entry.label_path.parent for entry in entries if entry.label_path)
        tables = [resolver.get_names(directory) for directory in directories] or [data_yaml.names if data_yaml else {}]
        if not resolver.has_names:
            warn_unnamed_classes_once()
            tables.append({int(name): name for entry in entries for name in entry.names})
        return list(dict.fromkeys((name, class_id) for names in tables for class_id, name in sorted(names.items())))

    return replace(BASE_FORMAT, parse=parse, get_classes=get_classes)


def _get_class_name(class_id: float, names: dict[int, str]) -> str:
    """Return the name of a class, or its id as a string if `names` is empty."""
    if class_id < 0 or class_id % 1 or (names and class_id not in names):
        raise ValueError(f"class {class_id:g} is not one of {sorted(names) if names else '0, 1, 2...'}")
    return names[int(class_id)] if names else str(int(class_id))


class _YamlSplits:
    """Load the splits that a `data.yaml` defines."""

    def __init__(self, index: FileIndex, data_yaml: DataYaml) -> None:
        self._index = index
        self._data_yaml = data_yaml
        self._format = _create_format(index, data_yaml)
        self._pairs_by_directory: dict[Path, list[FilePair]] = {}

    def load(self, split: str, findings: Findings) -> RawSplit:
        if split == "val" and self._is_val_absent():
            return RawSplit([])
        pairs = self._find_split_pairs(split, findings)
        if split == "train":
            self._report_unlisted_images(findings)
        return self._format.load_split(self._index, pairs, split, findings)

    def _get_pairs(self, directory: Path) -> list[FilePair]:
        if directory not in self._pairs_by_directory:
            index = self._index if directory == self._index.root else self._index.index_directory(directory)
            self._pairs_by_directory[directory] = self._format.find_pairs(index)
        return self._pairs_by_directory[directory]

    def _find_split_pairs(self, split: str, findings: Findings) -> list[FilePair]:
        pairs_by_path: dict[Path, FilePair] = {}
        for source in self._data_yaml.get_sources(split):
            if source.is_file():
                missing: list[str] = []
                pair_index = PairIndex(self._get_pairs(self._data_yaml.base))
                pairs = list(pair_index.read_lists([source], split, missing).values())
                for message in missing:
                    findings.error("missing image", message)
            else:
                pairs = self._find_directory_pairs(source)
            if not pairs and not (split.startswith("test") or self._index.glob_matches):
                raise UserError(f"{self._data_yaml.path}: {split} names {source}, where no images were found")
            pairs_by_path |= {pair.path: pair for pair in pairs}
        return list(pairs_by_path.values())

    def _find_directory_pairs(self, directory: Path) -> list[FilePair]:
        """Return the pairs of the images in `directory`, without labels if it has none."""
        if pairs := _filter_pairs(directory, self._get_pairs):
            return pairs
        images = self._index.index_directory(directory).iter_files(*IMAGE_SUFFIXES)
        depth = len(directory.parents) - 1
        return [FilePair(image.stem, image.parent.parts[depth:], None, images=[image]) for image in images]

    def _is_val_absent(self) -> bool:
        """Return whether `val` is defined but has no images, as in exports without one.

        If validation images exist under another path, the definition is a mistake and not absent.
        """
        sources = list(self._data_yaml.sources["val"].values())
        if None in sources:
            index = self._index.index_directory(self._data_yaml.base)
            return not any(sources) and all(index.get_split(path) != "val" for path in index.image_directories)
        for source in filter(None, sources):
            if next(read_lines(source), None) if source.is_file() else self._find_directory_pairs(source):
                return False
        return True

    def _report_unlisted_images(self, findings: Findings) -> None:
        listed: set[Path] = set()
        for split in self._data_yaml.sources:
            with suppress(UserError):  # It is reported if that split is read.
                listed.update(pair.path for pair in self._find_split_pairs(split, Findings()))
        if not self._index.file:
            self._get_pairs(self._index.root)
        all_pairs = [pair for pairs in self._pairs_by_directory.values() for pair in pairs]
        for image in sorted({pair.path for pair in all_pairs if pair.labels and pair.images} - listed):
            findings.warn(UNLISTED_IMAGE, image)


def _filter_pairs(directory: Path, get_pairs: Callable[[Path], list[FilePair]]) -> list[FilePair]:
    """Return the pairs of the images in `directory`, whose labels mirror them under `labels` or are next to them."""
    ancestors = (directory, *directory.parents[:2])
    image_root = next((path for path in ancestors if IMAGE_DIRECTORY_PATTERN.fullmatch(path.name)), None)
    if image_root is None:
        return get_pairs(directory) or [pair for pair in get_pairs(directory.parent) if directory in pair.path.parents]
    label_directory = image_root.with_name("labels") / directory.relative_to(image_root)
    prefixes = f"{directory}{os.sep}", f"{label_directory}{os.sep}"
    return [pair for pair in get_pairs(image_root.parent) if str(pair.path).startswith(prefixes)]
