"""Resolve the `file_name` of COCO images."""

from functools import cache
from pathlib import Path

from ....media import IMAGE_SUFFIXES
from ....utils import group_by
from ...discovery.file_index import FileIndex
from ...discovery.path_matching import match_path_suffix, normalize_unicode
from .._types import Entry


def group_images_by_name(index: FileIndex) -> dict[str, list[Path]]:
    """Return all images by lower-case file name."""
    return group_by(index.iter_files(*IMAGE_SUFFIXES), lambda path: normalize_unicode(path.name).lower())


class CocoImageFinder:
    """Find the images of one label file. `file_name` has no defined base directory, and splits often reuse names."""

    def __init__(self, label_path: Path, index: FileIndex, images_by_name: dict[str, list[Path]]) -> None:
        self._label_path = label_path
        self._images_by_name = images_by_name
        self._split = index.get_split(label_path)
        self._get_split = cache(index.get_split)
        self._cross_split_matches: set[Path] = set()

    def find(self, directories: list[str], name: str) -> Path | None:
        """Return the image, preferring the same case, directory and split. Raise ValueError on a tie."""
        candidates = self._images_by_name.get(name.lower(), [])
        candidates = [path for path in candidates if normalize_unicode(path.name) == name] or candidates
        in_directory = [path for path in candidates if [normalize_unicode(path.parent.name)] == directories[-1:]]
        candidates = in_directory or candidates
        in_split = [path for path in candidates if self._get_split(path.parent) == self._split]
        candidates = in_split or candidates
        if not candidates:
            return None
        best, *ties = match_path_suffix(candidates, directories, self._label_path)
        if ties:
            raise ValueError(f"file_name may mean {candidates[best]} or {candidates[ties[0]]}; include its directory")
        if not in_split and not in_directory:
            self._cross_split_matches.add(candidates[best])
        return candidates[best]

    def discard_cross_split_matches(self, entries: list[Entry]) -> None:
        """Mark images that matched only in another split's directory as missing, if this split has its own."""
        if not any(entry.has_image and entry.image_path not in self._cross_split_matches for entry in entries):
            return
        for entry in entries:
            if entry.image_path in self._cross_split_matches and self._get_split(entry.image_path.parent):
                entry.image_path = self._label_path.parent / entry.image_path.name
                entry.has_image = False
