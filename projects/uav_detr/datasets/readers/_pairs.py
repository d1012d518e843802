"""Formats with one label file per image: find both kinds of file, and pair them by stem."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ...media import IMAGE_SUFFIXES
from ...utils import group_by, track_progress
from ..discovery.file_index import FileIndex
from ..discovery.path_matching import get_common_directory, get_stem, match_path_suffix
from ..discovery.split_lists import ListAssignment, assign_splits
from ..discovery.split_names import CLASS_FILE_PATTERN, match_split_name
from ..findings import NO_LABELS, UNLABELED_DIRECTORY, Findings
from ._text import is_blank, read_head
from ._types import Entry, FilePair, Layout, RawSplit

LABEL_DIRECTORY_PATTERN = re.compile(r"(.*[-_ ])?(annotations?|anns?|labels?|labeltxt.*|xmls?)", re.IGNORECASE)
IMAGE_DIRECTORY_PATTERN = re.compile(r"(.*[-_ ])?(jpegimages|images?|imgs?)", re.IGNORECASE)
BACKGROUND_DIRECTORY_PATTERN = re.compile(
    r"(.*[-_ ])?(backgrounds?|bg|negatives?|neg|empty)([-_ \d].*)?|non?[-_ ].+", re.IGNORECASE
)
RESERVED_NAME_PATTERN = re.compile(
    rf"{CLASS_FILE_PATTERN.pattern}|(readme.*|licen[cs]e|notes?|requirements)\.txt", re.IGNORECASE
)
SAMPLES_PER_DIRECTORY = 50
# The pairs of one image root, by (directories, stem).
PairTable = dict[tuple[tuple[str, ...], str], FilePair]


@dataclass(frozen=True)
class PairedFormat:
    """The definition of a format with one label file per image.

    Attributes:
        folder: A pattern for the default name of its label directory.
        content: A pattern that matches the start of its label files, and of no other format's.
        parse: Fills an entry from its label file.
        get_classes: Returns `RawSplit.classes` for the entries of a split.
        declares_all_classes: As in `Layout`.
        is_label_optional: Whether an image without a label file, next to images with one, is a background.
    """

    suffix: str
    folder: str
    content: str
    parse: Callable[[Path, Entry, Findings], None]
    get_classes: Callable[[list[Entry]], Sequence[tuple[str, int]]] = lambda _: ()
    declares_all_classes: bool = False
    is_label_optional: bool = False

    def find(self, index: FileIndex) -> Layout | None:
        """Return the layout, split by the dataset's lists or else by its directories."""
        pairs = [] if index.file else self.find_pairs(index)
        if not pairs:
            return None
        roots = self.find_label_roots(index)
        if roots:
            evidence = max(roots, key=roots.__getitem__)
        else:
            evidence = next(pair.labels[0].parent for pair in pairs if pair.labels)
        assignment = assign_splits(index, pairs, strict=self.suffix == ".xml")
        return Layout(
            evidence,
            {split: partial(self._load_assigned_split, index, assignment, split) for split in assignment.splits},
            is_confirmed=any(roots.values()),
            declares_all_classes=self.declares_all_classes,
            uses_split_lists=True,
        )

    def _list_label_names(self, index: FileIndex, directory: Path) -> list[str]:
        return [name for name in index.list_names(directory, [self.suffix]) if self._is_label(index, directory, name)]

    def _is_label(self, index: FileIndex, directory: Path, name: str) -> bool:
        """Return False for split lists and class lists. `test.txt` is a label file only if there is a `test.jpg`."""
        if self.suffix != ".txt":
            return True
        stem = get_stem(name)
        is_reserved = RESERVED_NAME_PATTERN.fullmatch(name)
        split_match = match_split_name(stem)
        if not (is_reserved or split_match):
            return True
        has_image = stem in index.images_by_stem
        if is_reserved or (split_match and split_match.is_unambiguous):
            return has_image and (self._has_content(directory, [name]) or is_blank(directory / name))
        return has_image or self._has_content(directory, [name]) or is_blank(directory / name)

    def _has_content(self, directory: Path, names: Sequence[str]) -> bool:
        """Return whether any of the first few files matches the `content` pattern."""
        heads = (read_head(directory / name) for name in names[:SAMPLES_PER_DIRECTORY])
        return any(re.search(self.content, head, re.MULTILINE) for head in heads)

    def find_label_roots(self, index: FileIndex) -> dict[Path, bool]:
        """Return the directories with labels in a standard layout, each with whether file content confirms it."""
        roots: dict[Path, bool] = {}
        blank_roots = []
        for directory in index.directories:
            if not (names := self._list_label_names(index, directory)):
                continue
            named_root = _find_label_ancestor(index, directory)
            if named_root is None and index.get_images(directory).keys().isdisjoint(map(get_stem, names)):
                continue
            root = named_root or directory
            is_confirmed = roots.get(root) or self._has_content(directory, names)
            if is_confirmed or (named_root and re.fullmatch(self.folder, root.name, re.IGNORECASE)):
                roots[root] = is_confirmed
            elif not index.is_format_1 and all(is_blank(directory / name) for name in names[:SAMPLES_PER_DIRECTORY]):
                blank_roots.append(root)
        # Empty files fit any format, so they belong to the format that other directories confirm.
        for root in blank_roots if any(roots.values()) else ():
            roots.setdefault(root, False)
        return roots

    def find_pairs(self, index: FileIndex) -> list[FilePair]:
        """Return all label files, their images, and the images of splits that have no labels."""
        roots = self.find_label_roots(index)
        image_roots = {root: _find_image_root(index, root) for root in roots}
        common_directory = get_common_directory(image_roots.values())
        tables: dict[Path, PairTable] = {}

        def add_files(image_root: Path, root: Path, *, are_labels: bool, recursive: bool) -> None:
            table = tables.setdefault(image_root, {})
            prefix = _remove_generic_names(image_root.parts[len(common_directory.parts) :])
            for directory in index.list_subtree(root) if recursive else [root]:
                directories = (*prefix, *directory.relative_to(root).parts)
                split = index.get_split(directory)
                if are_labels:
                    names = self._list_label_names(index, directory)
                else:
                    names = index.list_names(directory, IMAGE_SUFFIXES)
                for name in names:
                    stem = get_stem(name)
                    pair = table.setdefault((directories, stem), FilePair(stem, directories, split))
                    (pair.labels if are_labels else pair.images).append(directory / name)

        for root, image_root in image_roots.items():
            recursive = bool(LABEL_DIRECTORY_PATTERN.fullmatch(root.name))
            if image_root not in tables:
                add_files(image_root, image_root, are_labels=False, recursive=recursive and image_root != root.parent)
            add_files(image_root, root, are_labels=True, recursive=recursive)
        pairs = [pair for table in tables.values() for pair in _merge_across_subdirectories(list(table.values()))]
        if not index.is_format_1:
            pairs = _pair_nonstandard_directories(index, pairs, self._find_nonstandard_labels(index, roots))
        if not pairs:
            return []

        labeled_splits = {None, *(pair.split for pair in pairs)}
        visited = set(tables)
        tables.clear()
        for directory in index.directories:
            is_new = visited.isdisjoint([directory, *directory.parents])
            is_image_root = IMAGE_DIRECTORY_PATTERN.fullmatch(directory.name)
            if is_new and is_image_root and index.get_split(directory) not in labeled_splits:
                add_files(directory, directory, are_labels=False, recursive=True)
                visited.add(directory)
        return pairs + [pair for table in tables.values() for pair in table.values()]

    def _find_nonstandard_labels(self, index: FileIndex, roots: Mapping[Path, bool]) -> list[list[FilePair]]:
        """Return the labels of each directory outside `roots` whose files are in this format."""
        groups = []
        for directory in index.directories:
            if not roots.keys().isdisjoint([directory, _find_label_ancestor(index, directory)]):
                continue
            names = self._list_label_names(index, directory)
            if self._has_content(directory, names):
                directories = _remove_generic_names(directory.relative_to(index.root).parts)
                split = index.get_split(directory)
                groups.append([FilePair(get_stem(name), directories, split, [directory / name]) for name in names])
        return groups

    def _load_assigned_split(
        self, index: FileIndex, assignment: ListAssignment, split: str, findings: Findings
    ) -> RawSplit:
        assignment.report_warnings(split, findings)
        return self.load_split(index, assignment.splits[split], split, findings)

    def load_split(self, index: FileIndex, pairs: list[FilePair], split: str, findings: Findings) -> RawSplit:
        """Parse the label files of `pairs`, and return them as the split named `split`."""
        is_labeled = any(pair.labels for pair in pairs)
        if pairs and not is_labeled:
            report = findings.warn if split.startswith("test") else findings.error
            report(NO_LABELS, f"{pairs[0].images[0].parent}: no {self.suffix} labels for these images")
        labeled_directories = {pair.images[0].parent for pair in pairs if pair.labels and pair.images}
        stem_counts = Counter(pair.stem for pair in pairs)
        common_directory = get_common_directory(pair.path.parent for pair in pairs if stem_counts[pair.stem] > 1)
        entries = []
        for pair in track_progress(pairs, f"Reading {split} labels", unit="file"):
            label_path = pair.labels[0] if pair.labels else None
            image = pair.images[0] if pair.images else pair.labels[0].with_name(f"{pair.stem}.jpg")
            if len(pair.labels) > 1 or len(pair.images) > 1:
                first, second = (pair.labels if len(pair.labels) > 1 else pair.images)[:2]
                findings.error("two files for one image", f"{first} and {second} have the same name; keep one")
                continue
            if is_labeled and not label_path:
                is_isolated = bool(labeled_directories) and image.parent not in labeled_directories
                if not self._should_keep_unlabeled(pair, is_isolated and not index.is_format_1, findings):
                    continue
            image_id = pair.stem
            if stem_counts[pair.stem] > 1:
                image_id = image.relative_to(common_directory).with_suffix("").as_posix()
            entry = Entry(image_id, label_path, image, bool(pair.images), index.get_scene(pair.directories, pair.stem))
            if label_path:
                with findings.catch_file_error():
                    self.parse(label_path, entry, findings)
            entries.append(entry)
        return RawSplit(entries, self.get_classes(entries), is_labeled or not pairs)

    def _should_keep_unlabeled(self, pair: FilePair, is_directory_unlabeled: bool, findings: Findings) -> bool:
        """Report an image without a label file, and return whether it stays in the split.

        A directory without any labels has not been labeled yet, unless its name marks it as backgrounds.
        """
        message = f"{pair.images[0]}: no {pair.stem}{self.suffix}"
        if is_directory_unlabeled and not any(map(BACKGROUND_DIRECTORY_PATTERN.fullmatch, pair.directories)):
            hint = "If the directory's images contain no objects, name it `backgrounds` or add empty label files"
            findings.warn(UNLABELED_DIRECTORY, f"{message}. {hint}")
            return False
        if is_directory_unlabeled or self.is_label_optional:
            findings.warn("missing label, read as background", message)
        else:
            findings.error("missing label", f"{message}; if it contains no objects, add a label file without any")
        return True


def _merge_across_subdirectories(pairs: list[FilePair]) -> list[FilePair]:
    """Return `pairs` with a label and an image from different subdirectories merged, if no other file has their stem.

    DOTA's images are in `part1`, `part2` and so on, and its labels are not.
    """
    stem_counts = Counter(pair.stem for pair in pairs)
    unpaired_labels = {pair.stem: pair for pair in pairs if not pair.images and stem_counts[pair.stem] == 2}
    for pair in pairs:
        other = unpaired_labels.get(pair.stem)
        if other and not pair.labels and _are_splits_compatible(other.split, pair.split):
            pair.labels = other.labels
            pair.split = pair.split or other.split
            other.labels = []
    return [pair for pair in pairs if pair.labels or pair.images]


def _pair_nonstandard_directories(
    index: FileIndex, pairs: list[FilePair], extra_groups: list[list[FilePair]]
) -> list[FilePair]:
    """Return `pairs`, where label directories without any paired image take images from directories of any name.

    A group of `extra_groups` is added if it matches images without other labels, or if there is nothing else.
    """
    groups = group_by((pair for pair in pairs if pair.labels), lambda pair: pair.labels[0].parent)
    unpaired_groups = [group for group in groups.values() if not any(pair.images for pair in group)]
    if not (unpaired_groups or extra_groups):
        return pairs
    if not index.image_directories:
        return pairs or [pair for group in extra_groups for pair in group]

    # A second set of labels for the same images is a backup or another version.
    labeled = {(pair.split, pair.stem) for pair in pairs if pair.labels and pair.images}
    labeled |= {(None, stem) for _, stem in labeled}
    extra_groups = [group for group in extra_groups if not any((pair.split, pair.stem) in labeled for pair in group)]
    paired_images = {image for pair in pairs if pair.labels for image in pair.images}
    new_pairs: list[FilePair] = []
    for group in unpaired_groups + extra_groups:
        directories = _find_image_directories(index, group, paired_images)
        for pair in group:
            images = [image for directory in directories for image in index.get_images(directory).get(pair.stem, ())]
            pair.images = [image for image in images if image not in paired_images]
            paired_images.update(pair.images)
        new_pairs += [pair for pair in group if pair.images]
    result = [pair for pair in pairs if pair.labels or paired_images.isdisjoint(pair.images)]
    result += [pair for group in extra_groups if any(pair.images for pair in group) for pair in group]

    # The image directories determine the scenes, and contribute their unlabeled images too.
    label_splits = {pair.images[0].parent: pair.split for pair in new_pairs}
    common_directory = get_common_directory(label_splits)
    names = {path: _remove_generic_names(path.relative_to(common_directory).parts) for path in label_splits}
    for pair in new_pairs:
        pair.directories = names[pair.images[0].parent]
        pair.split = pair.split or index.get_split(pair.images[0].parent)
    known_images = paired_images | {image for pair in result for image in pair.images}
    for directory, split in label_splits.items():
        for stem, images in index.get_images(directory).items():
            if known_images.isdisjoint(images):
                result.append(FilePair(stem, names[directory], index.get_split(directory) or split, images=[*images]))
    return result


def _find_image_directories(index: FileIndex, group: list[FilePair], paired_images: set[Path]) -> list[Path]:
    """Return the directories with unpaired images for the labels of one directory, chosen by path similarity."""
    label_path = group[0].labels[0]
    directories: dict[Path, None] = {}
    for pair in group:
        if any(pair.stem in index.get_images(directory) for directory in directories):
            continue
        candidates = [
            image
            for image in index.images_by_stem.get(pair.stem, ())
            if image not in paired_images and _are_splits_compatible(group[0].split, index.get_split(image.parent))
        ]
        preferred = [image for image in candidates if IMAGE_DIRECTORY_PATTERN.fullmatch(image.parent.name)]
        if candidates := preferred or candidates:
            best = match_path_suffix(candidates, label_path.parts[:-1], label_path)
            directories |= dict.fromkeys(candidates[position].parent for position in best)
    return list(directories)


def _are_splits_compatible(first: str | None, second: str | None) -> bool:
    return first == second or None in (first, second)


def _remove_generic_names(names: Iterable[str]) -> tuple[str, ...]:
    """Return the directory names other than those like `images` and `labels`."""
    patterns = IMAGE_DIRECTORY_PATTERN, LABEL_DIRECTORY_PATTERN
    return tuple(name for name in names if not any(pattern.fullmatch(name) for pattern in patterns))


def _find_label_ancestor(index: FileIndex, directory: Path) -> Path | None:
    """Return the nearest directory with a name like `labels`, from `directory` up to the root."""
    ancestors = (path for path in (directory, *directory.parents) if path in index.directories)
    return next((path for path in ancestors if LABEL_DIRECTORY_PATTERN.fullmatch(path.name)), None)


def _find_image_root(index: FileIndex, label_root: Path) -> Path:
    """Return the image directory of `label_root`: itself, a sibling with a name like `images`, or its parent."""
    if index.list_names(label_root, IMAGE_SUFFIXES):
        return label_root
    siblings = [
        path
        for path in index.subdirectories.get(label_root.parent, [])
        if IMAGE_DIRECTORY_PATTERN.fullmatch(path.name) and index.get_split(path) == index.get_split(label_root)
    ]
    if siblings:
        # `day_labels` belongs to `day_images`, not to the shorter `images`.
        prefix = _strip_last_word(label_root.name)
        return min(siblings, key=lambda path: (_strip_last_word(path.name) != prefix, len(path.name)))
    return label_root.parent if index.list_names(label_root.parent, IMAGE_SUFFIXES) else label_root


def _strip_last_word(name: str) -> str:
    return re.sub(r"[^-_ ]*$", "", name)
