"""Unlabeled images that contain no objects, for training against false positives and for counting them."""

import re
from collections import Counter
from functools import partial
from pathlib import Path

from ...media import IMAGE_SUFFIXES
from ..discovery.file_index import FileIndex
from ..discovery.path_matching import normalize_unicode
from ..findings import Findings
from ._pairs import IMAGE_DIRECTORY_PATTERN, LABEL_DIRECTORY_PATTERN
from ._types import Entry, Layout, RawSplit

# Any other file may hold labels in an unsupported format, so its directory is read only with `--format backgrounds`.
NON_LABEL_FILE_PATTERN = re.compile(
    r"(readme|licen[cs]e|copying|credits?|sources?|attribution).*|thumbs\.db|desktop\.ini"
    r"|.*(\.(md|pdf|html?|gif|heic|dng|xmp|aae|srt|mp4|mov|avi|mkv)|zone\.identifier)",
    re.IGNORECASE,
)


def find(index: FileIndex) -> Layout | None:
    """Return a layout of all images. It is confirmed if the directory has no file that could hold labels."""
    if index.file or not index.images:
        return None
    splits = index.group_by_split(index.images, by_directory=True)
    return Layout(
        index.root,
        {split: partial(_load_split, index, images) for split, images in splits.items()},
        is_confirmed=find_possible_label_file(index) is None,
        declares_all_classes=True,
    )


def find_possible_label_file(index: FileIndex) -> Path | None:
    """Return the first file under the root that could hold labels, whether or not a glob pattern matches it."""
    image_suffixes = tuple(IMAGE_SUFFIXES)
    for directory, names in (FileIndex(index.root) if index.glob_matches else index).directories.items():
        for name in names:
            if not name.lower().endswith(image_suffixes) and not NON_LABEL_FILE_PATTERN.fullmatch(name):
                return directory / name
    return None


def _load_split(index: FileIndex, images: list[Path], findings: Findings) -> RawSplit:
    stem_counts = Counter(normalize_unicode(image.stem) for image in images)
    entries = []
    for image in images:
        relative_path = image.relative_to(index.root)
        stem = normalize_unicode(image.stem)
        directories = [name for name in relative_path.parts[:-1] if not IMAGE_DIRECTORY_PATTERN.fullmatch(name)]
        image_id = stem if stem_counts[stem] == 1 else relative_path.as_posix()
        entries.append(Entry(image_id, None, image, True, index.get_scene(directories, stem)))
    if label_directory := _find_sibling_labels(index.root):
        findings.warn("labels that are not used, as only the images were named", label_directory)
    return RawSplit(entries)


def _find_sibling_labels(directory: Path) -> Path | None:
    """Return the label directory of the dataset whose image directory, or a split of it, is `directory`."""
    for image_root in (directory, directory.parent):
        if IMAGE_DIRECTORY_PATTERN.fullmatch(image_root.name):
            siblings = sorted(image_root.parent.glob("*/"))
            return next((path for path in siblings if LABEL_DIRECTORY_PATTERN.fullmatch(path.name)), None)
    return None
