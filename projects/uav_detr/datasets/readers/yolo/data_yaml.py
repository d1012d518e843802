"""Read YOLO's `data.yaml`: the class names and the location of each split."""

import logging
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ....errors import UserError
from ...discovery.file_index import FileIndex
from ...discovery.path_matching import split_path
from ...discovery.split_names import match_split_name, parse_split_name
from ...findings import format_location
from .._text import LARGE_HEAD_BYTES, read_head, read_text
from .._types import UNASSIGNED_SPLIT

log = logging.getLogger(__name__)
YAML_SUFFIXES = (".yaml", ".yml")
NULL_VALUES = ("", "~", "null", "None")
SPLIT_KEY_PATTERN = re.compile("(?i)(train|val|test)[a-z]*(.dev|.challenge)?")
MAX_CLASSES = 100_000
# For each split, its declared directories or list files, each with its resolved path or None if it does not exist.
SplitSources = dict[str, dict[str, Path | None]]


@dataclass(frozen=True)
class DataYaml:
    """A parsed `data.yaml`.

    Attributes:
        base: The directory that its paths are relative to.
        names: The class names by id. It may be empty.
        class_count: The value of `nc`, if there is one.
    """

    path: Path
    base: Path
    names: dict[int, str]
    class_count: int | None
    sources: SplitSources
    has_keypoints: bool

    def get_sources(self, split: str) -> list[Path]:
        """Return the directories and list files of `split`. Raise UserError if one does not exist."""
        if missing := [declared for declared, resolved in self.sources[split].items() if resolved is None]:
            raise UserError(f"{self.path}: {split} names {missing[0]!r}, which is not in {self.base}")
        return list(dict.fromkeys(filter(None, self.sources[split].values())))


def find_data_yaml(index: FileIndex, has_labels: Callable[[], bool]) -> DataYaml | None:
    """Return the YAML file that the user passed, or else the shallowest one that declares classes.

    If `has_labels()`, a `data.yaml` without the expected keys is read too, so that it is reported.
    """
    if index.file:
        return _read_data_yaml(index.file, index) if index.file.suffix.lower() in YAML_SUFFIXES else None
    heads = {path: read_head(path, LARGE_HEAD_BYTES) for path in index.iter_files(*YAML_SUFFIXES)}
    paths = [path for path, head in heads.items() if _has_key(head, "names")]
    paths = paths or [path for path, head in heads.items() if _has_key(head, "nc") and _has_key(head, "train|val")]
    paths = paths or [path for path in heads if path.stem == "data" and has_labels()]
    paths = [path for path in paths if len(path.parts) == len(paths[0].parts)]
    if len(paths) > 1:
        raise UserError(f"{paths[0]} and {paths[1]} both describe a dataset; pass one of these files instead")
    return _read_data_yaml(paths[0], index) if paths else None


def _has_key(text: str, key: str) -> bool:
    return bool(re.search(rf"(^|[{{,])\s*[\"']?({key})[\"']?\s*:", text, re.MULTILINE))


def _read_data_yaml(path: Path, index: FileIndex) -> DataYaml:
    content = _read_mapping(path)
    declared = _parse_splits(path, content)
    names = _parse_names(path, content) if "names" in content or not declared else {}
    class_count = _parse_class_count(path, content, names)
    base = _resolve_path(path.parent, content["path"]) if isinstance(content.get("path"), str) else None
    base = base or path.parent
    sources = {split: {text: _resolve_path(base, text) for text in texts} for split, texts in declared.items()}
    if not index.is_format_1 and (local_sources := _find_local_copies(path, sources)):
        base = path.parent
        sources = local_sources
    # Roboflow declares a test directory whether or not it exports one.
    sources = {split: paths for split, paths in sources.items() if split != "test" or any(paths.values())}
    return DataYaml(path, base, names, class_count, sources, has_keypoints="kpt_shape" in content)


def _read_mapping(path: Path) -> dict[str, Any]:
    try:
        # BaseLoader leaves every scalar a string, so that classes named `no` or `007` keep their names.
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        location = format_location(path, mark.line + 1) if mark else path
        raise UserError(f"{location}: not valid YAML: {getattr(error, 'problem', error)}") from None
    return content if isinstance(content, dict) else {}


def _parse_splits(path: Path, content: dict[str, Any]) -> dict[str, list[str]]:
    """Return the declared paths of each split."""
    splits = {}
    for key, value in content.items():
        split = key if key == UNASSIGNED_SPLIT else SPLIT_KEY_PATTERN.fullmatch(key) and parse_split_name(key)
        if split and value not in NULL_VALUES:
            splits[split] = value if isinstance(value, list) else [value]
            if not all(isinstance(text, str) for text in splits[split]):
                raise UserError(f"{path}: {key} must be a path or a list of paths")
    return splits


def _find_local_copies(path: Path, sources: SplitSources) -> SplitSources | None:
    """Return the splits next to the YAML file, if it points to another dataset and all its splits were copied here."""
    local_sources = {
        split: {text: _find_path_suffix(path.parent, text) for text in paths} for split, paths in sources.items()
    }
    originals = []
    for split, paths in sources.items():
        for text, original in paths.items():
            if original is None:
                continue
            copy = local_sources[split][text]
            is_copy = copy is not None and path.parent not in original.parents and not copy.samefile(original)
            if not (copy and is_copy and (copy.is_file() or any(copy.iterdir()))):
                return None
            originals.append(original)
    if not originals:
        return None
    log.warning("%s points to %s, but the same directories are next to it; these are read", path, min(originals))
    return local_sources


def _parse_names(path: Path, content: dict[str, Any]) -> dict[int, str]:
    names = content.get("names")
    if isinstance(names, list):
        names = {str(class_id): name for class_id, name in enumerate(names)}
    if not (isinstance(names, dict) and names and all(map(str.isdecimal, names))):
        raise UserError(f"{path}: `names` must be a list of class names, or a mapping from ids to names")
    if not all(isinstance(name, str) and name.strip() for name in names.values()):
        raise UserError(f"{path}: each entry of `names` must be one class name")
    return {int(class_id): name.strip() for class_id, name in names.items()}


def _parse_class_count(path: Path, content: dict[str, Any], names: dict[int, str]) -> int | None:
    if (count := content.get("nc", "")) == "":
        return None
    if names and count != str(len(names)):
        raise UserError(f"{path}: `nc` is {count!s:.40}, but `names` has {len(names)} classes")
    if not (isinstance(count, str) and count.isdecimal() and len(count) < 10 and 0 < int(count) <= MAX_CLASSES):
        raise UserError(f"{path}: `nc` must be an integer from 1 to {MAX_CLASSES:,}, got {count!s:.40}")
    return int(count)


def _resolve_path(base: Path, text: str) -> Path | None:
    """Return the existing path for `text`, which may be from another machine or have Roboflow's spurious `../`."""
    parts = split_path(text)
    candidates = [base / "/".join(parts)]
    if parts[0] == ".." and parts[-1] not in ("..", ""):
        candidates.insert(0, base.joinpath(*parts[1:]))
    if existing := next(filter(Path.exists, candidates), None):
        return Path(os.path.normpath(existing))
    return _find_path_suffix(base, text)


def _find_path_suffix(base: Path, text: str) -> Path | None:
    """Return the longest suffix of the path `text` that exists under `base`."""
    parts = [part for part in split_path(text) if part not in ("", ".", "..")]
    suffixes = [parts[start:] for start in range(len(parts))]
    # Without the component that names the split, all splits would resolve to the same directory.
    if any(map(match_split_name, parts[-3:])):
        suffixes = [suffix for suffix in suffixes if any(map(match_split_name, suffix))]
    return next(filter(Path.exists, (base.joinpath(*suffix) for suffix in suffixes)), None)
