"""Sorting and deduplicating file names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

DIGITS = re.compile(r"(\d+)")


def natural_sort_key(path: Path | str) -> tuple[list[int | str], list[int | str], str]:
    """Return a case-insensitive sort key that orders by directory and then by name, with frame2 before frame10."""
    path = path if isinstance(path, Path) else Path(path)
    return _split_integers(str(path.parent)), _split_integers(path.name), str(path)


def _split_integers(text: str) -> list[int | str]:
    return [int(token) if index % 2 else token for index, token in enumerate(DIGITS.split(text.casefold()))]


def normalize_file_name(name: str) -> str:
    """Return the form in which case-insensitive, Unicode-normalizing file systems compare `name`."""
    return unicodedata.normalize("NFC", name).casefold()


def make_unique_names(names: Iterable[str], add_index: Callable[[str, int], str] = "{}-{}".format) -> list[str]:
    """Return `names`, in order, changed so that no two collide on any file system.

    The first use of a name is unchanged. Later uses become `add_index(name, 2)`, `add_index(name, 3)` and so on,
    skipping any result that is in use. `["a", "A", "a-2"]` gives `["a", "A-3", "a-2"]`.
    """
    names = list(names)
    used_keys = set(map(normalize_file_name, names))
    last_indices: Counter[str] = Counter()
    unique_names = []
    for name in names:
        key = normalize_file_name(name)
        last_indices[key] += 1
        if last_indices[key] > 1:
            while normalize_file_name(add_index(name, last_indices[key])) in used_keys:
                last_indices[key] += 1
            name = add_index(name, last_indices[key])
            used_keys.add(normalize_file_name(name))
        unique_names.append(name)
    return unique_names
