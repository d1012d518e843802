"""Helpers for the exports of annotation tools, which are detected by content and contain the paths of their images."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from ...media import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from ..discovery.file_index import FileIndex
from ..discovery.path_matching import get_common_directory, match_path_suffix, normalize_unicode
from ._pairs import IMAGE_DIRECTORY_PATTERN, LABEL_DIRECTORY_PATTERN
from ._text import LARGE_HEAD_BYTES, is_blank, read_head
from ._types import Entry

SAMPLES_PER_DIRECTORY = 20


def find_files_by_content(index: FileIndex, suffix: str, content_pattern: str) -> list[Path]:
    """Return the files whose start matches `content_pattern`. A directory is skipped if no sampled file matches.

    If any file matches, empty files and other files with its name are included, so that damaged ones are reported.
    """
    pattern = re.compile(content_pattern, re.DOTALL)

    def is_match(path: Path) -> bool:
        return path.suffix.lower() == suffix and pattern.match(read_head(path, LARGE_HEAD_BYTES)) is not None

    if index.file:
        return [index.file] if is_match(index.file) else []
    matching_names: set[str] = set()
    for directory in index.directories:
        names = index.list_names(directory, [suffix])
        if any(is_match(directory / name) for name in names[:: max(1, len(names) // SAMPLES_PER_DIRECTORY)]):
            matching_names.update(name for name in names if is_match(directory / name))
    if not matching_names:
        return []
    return [path for path in index.iter_files(suffix) if path.name in matching_names or is_blank(path)]


def assign_ids_and_scenes(index: FileIndex, entries: Sequence[Entry]) -> None:
    """Set each entry's scene and id. The id is the image's stem or, if that is not unique, its relative path."""
    stems = [normalize_unicode(entry.image_path.stem) for entry in entries]
    stem_counts = Counter(stems)
    common_directory = get_common_directory(
        entry.image_path.parent for entry, stem in zip(entries, stems, strict=True) if stem_counts[stem] > 1
    )
    for entry, stem in zip(entries, stems, strict=True):
        image = entry.image_path
        entry.image_id = stem
        if stem_counts[stem] > 1:
            entry.image_id = normalize_unicode(image.relative_to(common_directory).with_suffix("").as_posix())
        directories = image.parent.relative_to(index.root).parts if image.is_relative_to(index.root) else ()
        entry.scene = index.get_scene(
            [name for name in directories if not IMAGE_DIRECTORY_PATTERN.fullmatch(name)], stem
        )


def has_model_score(annotation: dict) -> bool:
    """Return whether an annotation has a detector's confidence. Some tools write a score of 1 for manual boxes."""
    score = annotation.get("score")
    return isinstance(score, float) and 0 < score < 1


class MediaFinder:
    """Find the images and videos that label files refer to, often by a path on another machine."""

    def __init__(self, index: FileIndex) -> None:
        if index.file and LABEL_DIRECTORY_PATTERN.fullmatch(index.root.name):
            index = index.index_directory(index.root.parent)
        # By (directory name or "", sanitized file name or stem).
        self._paths: dict[tuple[str, str], list[Path]] = {}
        self._media_ancestors: set[Path] = set()
        for path in index.iter_files(*IMAGE_SUFFIXES, *VIDEO_SUFFIXES):
            for name in {_sanitize_name(path.name), _sanitize_name(path.stem)}:
                for directory in ("", normalize_unicode(path.parent.name)):
                    self._paths.setdefault((directory, name), []).append(path)
            if path.parent not in self._media_ancestors:
                self._media_ancestors.update(path.parents)

    def find(self, label_path: Path, directories: Sequence[str], name: str, suffixes: Collection[str]) -> Path | None:
        """Return the file with this name or stem. Raise ValueError if several match equally well.

        If there are media files under the directory of `label_path`, only those are considered.
        """
        for directory in (*directories[-1:], ""):
            candidates = self._paths.get((directory, _sanitize_name(name)), [])
            candidates = [path for path in candidates if path.suffix.lower() in suffixes]
            if label_path.parent in self._media_ancestors:
                candidates = [path for path in candidates if path.is_relative_to(label_path.parent)]
            exact = [path for path in candidates if name in map(normalize_unicode, (path.name, path.stem))]
            if candidates := exact or candidates:
                best, *ties = match_path_suffix(candidates, directories, label_path)
                if ties:
                    raise ValueError(f"{name!r:.80} may mean {candidates[best]} or {candidates[ties[0]]}")
                return candidates[best]
        return None


def _sanitize_name(name: str) -> str:
    """Return the part of a file name that survives an upload to a web server and a case-insensitive file system."""
    return re.sub(r"[^-\w.]", "", normalize_unicode(name).strip().replace(" ", "_")).lower()
