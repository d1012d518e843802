"""Match paths that were written on another machine to local files, by their longest common suffix."""

import os
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple


class SuffixMatch(NamedTuple):
    """The `indices` of the paths that share the last `depth` components with a query. Several indices are a tie."""

    depth: int
    indices: list[int]


class PathSuffixIndex:
    """An index of `paths` by their trailing components.

    File extensions, the kind of separator and the Unicode normalization form are ignored.
    """

    def __init__(self, paths: Iterable[Path | str]) -> None:
        self._indices: dict[tuple[str, ...], list[int]] = {}
        for index, path in enumerate(paths):
            for suffix in _list_suffixes(path):
                self._indices.setdefault(suffix, []).append(index)

    def match(self, path: Path | str) -> SuffixMatch:
        """Return the longest match of `path`, or `(0, [])` if no indexed path has its stem."""
        for suffix in _list_suffixes(path):
            if suffix in self._indices:
                return SuffixMatch(len(suffix), self._indices[suffix])
        return SuffixMatch(0, [])


def _list_suffixes(path: Path | str) -> list[tuple[str, ...]]:
    """Return the suffixes of a path's components, longest first. The last component is the stem."""
    *directories, name = split_path(str(path))
    parts = (*directories, get_stem(name) or name)
    return [parts[start:] for start in range(len(parts))]


def match_path_suffix(candidates: Sequence[Path], directories: Sequence[str], referrer: Path) -> list[int]:
    """Return the indices of the `candidates` whose parents best match `directories`, as given in the file `referrer`.

    Among equal matches, those nearest to `referrer` win. The candidates' own names are not compared.
    """
    if len(candidates) == 1:
        return [0]
    indices = PathSuffixIndex(path.parent / "_" for path in candidates).match("/".join([*directories, "_"])).indices
    common_depths = {index: len({*candidates[index].parents} & {*referrer.parents}) for index in indices}
    max_depth = max(common_depths.values())
    return [index for index, depth in common_depths.items() if depth == max_depth]


def normalize_unicode(name: str) -> str:
    """Return `name` in NFC. macOS writes accents in file names as combining marks."""
    return unicodedata.normalize("NFC", name)


def get_stem(name: str) -> str:
    """Return a file name without its extension, in NFC."""
    return normalize_unicode(name.rpartition(".")[0])


def split_path(text: str) -> list[str]:
    """Return the components of a POSIX or Windows path, in NFC."""
    return normalize_unicode(text).replace("\\", "/").split("/")


def get_common_directory(directories: Iterable[Path]) -> Path:
    """Return the deepest directory that contains all of `directories`, or `.` if there are none."""
    return Path(os.path.commonpath({*directories} or {Path()}))
