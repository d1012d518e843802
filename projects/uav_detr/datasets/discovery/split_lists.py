"""Splits defined by text files with one image per line: VOC's `ImageSets`, Darknet's and TIB's `train.txt`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import UserError
from ...media import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from ...utils import group_by
from ..findings import UNLISTED_IMAGE, Findings, format_location
from ..readers._text import read_head, read_lines
from ..readers._types import UNASSIGNED_SPLIT, FilePair
from .file_index import FileIndex
from .path_matching import match_path_suffix, split_path
from .split_names import infer_sibling_splits, match_split_name, parse_split_name

LIST_SUFFIXES = (".txt", ".list", ".lst")
LISTED_SUFFIXES = sorted({*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, ".xml", ".txt", ".json", ".mat"})
EXTENSION_PATTERN = re.compile(rf"(?i)({'|'.join(map(re.escape, LISTED_SUFFIXES))})(?=$|[\s,;\"])")
# An ordered set of pairs, keyed by `id(pair)`.
PairSet = dict[int, FilePair]


@dataclass
class ListAssignment:
    """The pairs of each split, and (kind, message) warnings about the lists."""

    splits: dict[str, list[FilePair]] = field(default_factory=dict)
    warnings: list[tuple[str, str]] = field(default_factory=list)

    def report_warnings(self, split: str, findings: Findings) -> None:
        """Add the warnings to `findings` if `split` is the training split, so that each is reported once."""
        if split == next(name for name in ("train", "trainval", UNASSIGNED_SPLIT, *self.splits) if name in self.splits):
            for kind, message in self.warnings:
                findings.warn(kind, message)


def assign_splits(index: FileIndex, pairs: list[FilePair], strict: bool = False) -> ListAssignment:
    """Assign `pairs` to splits by the dataset's lists, and by directory for splits without a list.

    With `strict`, a line in `ImageSets` that matches no file is an error. Other lists are often out of date.
    """
    assignment = ListAssignment()
    listed = _read_split_lists(index, PairIndex(pairs), strict, assignment.warnings)
    if trainval := listed.pop("trainval", None):
        listed.setdefault("train", {key: pair for key, pair in trainval.items() if key not in listed.get("val", ())})
    assignment.splits = {split: list(members.values()) for split, members in listed.items() if members}
    listed_splits = set(listed)
    if listed_splits & {"train", UNASSIGNED_SPLIT}:
        listed_splits |= {"train", UNASSIGNED_SPLIT}
    for pair in pairs:
        if any(id(pair) in members for members in listed.values()):
            continue
        split = pair.split or UNASSIGNED_SPLIT
        if split not in listed_splits and not (listed and index.is_format_1):
            assignment.splits.setdefault(split, []).append(pair)
        elif pair.labels:
            assignment.warnings.append((UNLISTED_IMAGE, str(pair.path)))
    return assignment


def _read_split_lists(
    index: FileIndex, pair_index: "PairIndex", strict: bool, warnings: list[tuple[str, str]]
) -> dict[str, PairSet]:
    """Return the listed pairs of each split. A directory's lists are skipped if they overlap with earlier ones."""
    listed: dict[str, PairSet] = {}
    for directory, lists in find_split_lists(index).items():
        is_strict = strict and _is_image_sets(directory)
        if index.is_format_1 and not is_strict:
            continue
        missing: list[str] = []
        matched = {split: pair_index.read_lists(paths, split, missing) for split, paths in lists.items()}
        if missing and is_strict:
            raise UserError(missing[0])
        if not any(matched.values()):
            warnings += [("list that names none of the set's images, not used", line) for line in missing[:1]]
        elif all(members.keys().isdisjoint(earlier) for members in matched.values() for earlier in listed.values()):
            for split, members in matched.items():
                listed.setdefault(split, {}).update(members)
            warnings += [("listed image that is not there", line) for line in missing]
        elif any(members.keys() != listed.get(split, {}).keys() for split, members in matched.items()):
            warnings.append(("lists that divide the same images in another way, not used", str(directory)))
    return {split: members for split, members in listed.items() if members}


class PairIndex:
    """Look up the pairs that list files name. A line is a stem or a path, optionally followed by other columns."""

    def __init__(self, pairs: Sequence[FilePair]) -> None:
        self._by_stem = group_by(pairs, lambda pair: pair.stem)
        # Frames of many sequences share their stems, so these are looked up by directory first.
        repeated = [pair for pair in pairs if len(self._by_stem[pair.stem]) > 1]
        self._by_directory = group_by(repeated, lambda pair: (pair.path.parent.name, pair.stem))

    def read_lists(self, paths: Sequence[Path], split: str, missing: list[str]) -> PairSet:
        """Return the pairs that the files `paths` list. Append a message to `missing` for each unmatched line."""
        members = {}
        for path in paths:
            for line_number, line in read_lines(path):
                if line.startswith("#"):
                    continue
                parses = list(_iter_line_parses(line))
                *directories, stem = next((parts for parts in parses if parts[-1] in self._by_stem), parses[0])
                location = format_location(path, line_number)
                if stem not in self._by_stem:
                    missing.append(f"{location}: there is no image or label named {stem!r:.80}")
                    continue
                pair, *ties = self._match(directories, stem, path, split)
                if ties:
                    raise UserError(f"{location}: several images are named {stem!r:.80}; list it with its directory")
                members[id(pair)] = pair
        return members

    def _match(self, directories: list[str], stem: str, list_path: Path, split: str) -> list[FilePair]:
        candidates = self._by_directory.get(("".join(directories[-1:]), stem)) or self._by_stem[stem]
        indices = match_path_suffix([pair.path for pair in candidates], directories, list_path)
        best = [candidates[index] for index in indices]
        return [pair for pair in best if pair.split == split] or best


def _iter_line_parses(line: str) -> Iterator[list[str]]:
    """Yield the possible [*directories, stem] of a line, most likely first."""
    line = line.strip("\"',")
    for extension in EXTENSION_PATTERN.finditer(line):
        yield split_path(line[: extension.start()])
    yield split_path(line)
    yield split_path(re.split(r"[\s,;]", line)[0])


def find_split_lists(index: FileIndex) -> dict[Path, dict[str, list[Path]]]:
    """Return the list files by directory and split. `ImageSets` comes first, then the shallowest directory."""
    darknet_splits = {
        path: split for key, path in find_darknet_files(index).items() if (split := parse_split_name(key))
    }
    lists = {}
    for directory in sorted(index.directories, key=lambda path: (not _is_image_sets(path), len(path.parts))):
        if directory.parent.name.lower() == "imagesets" and not _is_image_sets(directory):
            continue  # lists for segmentation and other tasks
        declared = {path: split for path, split in darknet_splits.items() if path.parent == directory}
        inferred = _infer_list_splits(index, directory)
        splits = {path: split for path, split in inferred.items() if split not in declared.values()} | declared
        if splits:
            lists[directory] = group_by(splits, splits.__getitem__)
    return lists


def _infer_list_splits(index: FileIndex, directory: Path) -> dict[Path, str]:
    """Return the split that the name of each list file in `directory` implies."""
    names = {name.rpartition(".")[0]: name for name in index.list_names(directory, LIST_SUFFIXES)}
    stems = [stem for stem in names if match_split_name(stem) and _can_be_list(index, directory / names[stem])]
    splits = infer_sibling_splits(stems, are_files=True)
    unambiguous = {stem: split for stem, split in splits.items() if parse_split_name(stem)}
    if _is_image_sets(directory):
        # `car_train.txt` is a classification list for one class. CVAT calls a single subset `default`.
        unassigned = {stem: UNASSIGNED_SPLIT for stem in names if stem in ("default", UNASSIGNED_SPLIT)}
        splits = (unambiguous | unassigned) or splits
    else:
        splits = {
            stem: split for stem, split in splits.items() if stem in unambiguous or split not in unambiguous.values()
        }
    return {directory / names[stem]: split for stem, split in splits.items()}


def _is_image_sets(directory: Path) -> bool:
    names = [part.lower() for part in directory.parts[-2:]]
    return names[-1] == "imagesets" or names == ["imagesets", "main"]


def _can_be_list(index: FileIndex, path: Path) -> bool:
    """Return False for a file with rows of numbers, and for the label file of an image with the same stem."""
    has_numeric_rows = re.match(r"\s*(-?[\d.e+-]+[ \t,]+){4}", read_head(path))
    return not has_numeric_rows and (path.stem not in index.images_by_stem or bool(parse_split_name(path.stem)))


def find_darknet_files(index: FileIndex) -> dict[str, Path]:
    """Return the existing files that Darknet's `obj.data` names under `train`, `valid`, `test` and `names`."""
    data_files = list(index.iter_files(".data"))
    paths_by_name = group_by(index.iter_files("") if data_files else (), lambda path: path.name)
    results = []
    for data_file in data_files:
        files = {}
        for key, value in re.findall(r"(?m)^\s*(train|valid|test|names)\s*=\s*([^#\n]*)", read_head(data_file)):
            *directories, name = split_path(value.strip())
            if candidates := paths_by_name.get(name):
                files[key] = candidates[match_path_suffix(candidates, directories, data_file)[0]]
        # Darknet requires `valid`, so datasets without one repeat the training list.
        if "valid" in files and files["valid"] == files.get("train"):
            del files["valid"]
        results.append(files)
    return max(results, key=len, default={})
