"""The files under a dataset's root, and the splits and scenes that their paths imply."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ...errors import UserError
from ...media import IMAGE_SUFFIXES
from ...utils import group_by
from ..findings import wrap_value_errors
from ..readers._types import UNASSIGNED_SPLIT
from .path_matching import get_stem
from .split_names import CLASS_FILE_PATTERN, infer_scene, infer_sibling_splits, match_split_name, parse_split_name

MAX_FILES = 5_000_000
DATA_SUFFIXES = (*IMAGE_SUFFIXES, ".xml", ".txt", ".json", ".mat")
SKIPPED_DIRECTORIES = ("__MACOSX", "__pycache__", "@eaDir", "work_dirs")
# Files that define classes and splits. They are indexed even if a glob pattern does not match them.
METADATA_FILE_PATTERN = re.compile(
    rf"{CLASS_FILE_PATTERN.pattern}|.*\.(data|ya?ml)|(train|val|valid|test|trainval)\.txt", re.IGNORECASE
)
WILDCARD_PATTERN = re.compile(r"[*?[]")


class FileIndex:
    """One recursive listing of `path`, shared by all readers.

    Attributes:
        root: `path` itself, the directory of a file, or the directory before the first wildcard of a glob pattern.
        file: `path`, if it is a file.
        glob_matches: The paths that a glob pattern matches. Only these are indexed.
        frame_step: Every `frame_step`th frame of labeled video is read. None selects the reader's default.
        is_format_1: Whether readers apply the discovery rules of checkpoint format 1.
    """

    is_format_1 = False

    def __init__(self, path: Path, frame_step: int | None = None) -> None:
        if frame_step is not None and frame_step < 1:
            raise UserError(f"--frame-step {frame_step}: expected 1 or more")
        self.frame_step = frame_step
        self._images: dict[Path, dict[str, list[Path]]] = {}
        self._sibling_splits: dict[tuple[Path, str | None], dict[str, str]] = {}
        self.glob_matches: set[Path] | None = None
        absolute_path = Path(os.path.abspath(path))  # noqa: PTH100  (resolve() would lose a symlink's name)
        base = get_glob_root(absolute_path)
        if base != absolute_path:
            with wrap_value_errors(path):
                self.glob_matches = set(base.glob(str(absolute_path.relative_to(base))))
            if not self.glob_matches:
                raise UserError(f"{path}: no such file or directory, and nothing matches it as a pattern")
        elif not absolute_path.exists():
            raise UserError(f"{path}: no such file or directory")
        self.file = base if base.is_file() else None
        self.root = base.parent if self.file else base

    def index_directory(self, directory: Path) -> "FileIndex":
        """Return an index of another directory, with the same settings."""
        index = type(self)(directory, self.frame_step)
        index.glob_matches = self.glob_matches
        return index

    @cached_property
    def directories(self) -> dict[Path, list[str]]:
        """The sorted file names of each directory, without hidden files, archive metadata and detectors' outputs."""
        listing = {}
        file_count = 0
        for top, subdirectories, names in os.walk(self.root, followlinks=True, onerror=_raise_walk_error):
            directory = Path(top)
            if directory.is_symlink() and any(directory.samefile(parent) for parent in directory.parents):
                subdirectories.clear()
                continue
            if directory.name == "runs" and {"detect", "segment", "obb"} & {*subdirectories}:  # Ultralytics' outputs
                subdirectories.clear()
            skipped = (*SKIPPED_DIRECTORIES, "drawn") if "detections.jsonl" in names else SKIPPED_DIRECTORIES
            subdirectories[:] = sorted(name for name in subdirectories if name[0] != "." and name not in skipped)
            file_count += len(names)
            if file_count > MAX_FILES:
                raise UserError(f"{self.root}: more than {MAX_FILES:,} files; pass the dataset's root directory")
            listing[directory] = sorted(name for name in self._filter_by_glob(directory, names) if name[0] != ".")
        return listing

    def _filter_by_glob(self, directory: Path, names: list[str]) -> list[str]:
        matches = self.glob_matches
        if matches is None or not matches.isdisjoint([directory, *directory.parents]):
            return names
        return [name for name in names if directory / name in matches or METADATA_FILE_PATTERN.fullmatch(name)]

    @cached_property
    def subdirectories(self) -> dict[Path, list[Path]]:
        return group_by(list(self.directories)[1:], lambda directory: directory.parent)

    @cached_property
    def image_directories(self) -> list[Path]:
        return [directory for directory in self.directories if self.list_names(directory, IMAGE_SUFFIXES)]

    @cached_property
    def images(self) -> list[Path]:
        return [
            directory / name for directory in self.directories for name in self.list_names(directory, IMAGE_SUFFIXES)
        ]

    @cached_property
    def images_by_stem(self) -> dict[str, list[Path]]:
        return group_by(self.images, lambda path: get_stem(path.name))

    def list_names(self, directory: Path, suffixes: Collection[str]) -> list[str]:
        """Return the file names in `directory` that end in one of the lower-case `suffixes`, ignoring case."""
        endings = tuple(suffixes)
        return [name for name in self.directories.get(directory, ()) if name.lower().endswith(endings)]

    def get_images(self, directory: Path) -> dict[str, list[Path]]:
        """Return the images in `directory` by stem."""
        if directory not in self._images:
            paths = [directory / name for name in self.list_names(directory, IMAGE_SUFFIXES)]
            self._images[directory] = group_by(paths, lambda path: get_stem(path.name))
        return self._images[directory]

    def iter_files(self, *suffixes: str) -> Iterator[Path]:
        """Yield all files that end in one of `suffixes`, shallowest first."""
        for directory in sorted(self.directories, key=lambda directory: len(directory.parts)):
            yield from (directory / name for name in self.list_names(directory, suffixes))

    def list_subtree(self, directory: Path) -> list[Path]:
        """Return `directory` and all directories below it."""
        children = self.subdirectories.get(directory, ())
        return [directory, *(path for child in children for path in self.list_subtree(child))]

    def get_split(self, path: Path) -> str | None:
        """Return the split that the deepest component of `path` names, or else the split that contains the root."""
        for ancestor in (path, *path.parents):
            if split := self._get_component_split(ancestor):
                return split
            if ancestor == self.root:
                break
        return self._enclosing_split

    def group_by_split(self, paths: Iterable[Path], by_directory: bool = False) -> dict[str, list[Path]]:
        """Return `paths` by their split. With `by_directory`, their file names do not count."""
        return group_by(paths, lambda path: self.get_split(path.parent if by_directory else path) or UNASSIGNED_SPLIT)

    def get_scene(self, directories: Iterable[str], stem: str) -> str:
        """Return `infer_scene` of the directory names that are not splits."""
        return infer_scene([name for name in directories if name not in self._split_directory_names], stem)

    def _get_component_split(self, path: Path) -> str | None:
        """Return the split that the last component of `path` names, judged among its siblings."""
        suffix = None if path == self.root or path in self.directories else path.suffix.lower()
        name = path.name if suffix is None else path.stem
        if suffix in IMAGE_SUFFIXES or not match_split_name(name):
            return None
        if (path.parent, suffix) not in self._sibling_splits:
            self._sibling_splits[path.parent, suffix] = self._infer_sibling_splits(path, suffix)
        return self._sibling_splits[path.parent, suffix].get(name)

    def _infer_sibling_splits(self, path: Path, suffix: str | None) -> dict[str, str]:
        if path == self.root:
            # The root's siblings may show that it is a split. They are outside the dataset and may be anything, so
            # a scene name is added to disable the rule for siblings that all name splits.
            with suppress(OSError):
                return infer_sibling_splits([*(sibling.name for sibling in path.parent.iterdir()), "scene"])
            return infer_sibling_splits([path.name])
        if suffix is None:
            siblings = filter(self._has_data, self.subdirectories[path.parent])
            return infer_sibling_splits([sibling.name for sibling in siblings])
        stems = [name[: -len(suffix)] for name in self.list_names(path.parent, [suffix])] if suffix else []
        # Videos are named after scenes, as directories are. Label files and lists of a whole split are not.
        return infer_sibling_splits({path.stem, *stems}, are_files=suffix in (".json", ".xml", ".txt"))

    @cached_property
    def _enclosing_split(self) -> str | None:
        """The split of a root such as `set/val/coast`. Any directory may be `test`, so train and val must exist."""
        for directory in self.root.parents[:2]:
            if split := parse_split_name(directory.name):
                sibling_splits = {parse_split_name(sibling.name) for sibling in directory.parent.glob("*/")}
                return split if {"train", "val"} <= sibling_splits else None
        return None

    def _has_data(self, directory: Path) -> bool:
        if match_split_name(directory.name):
            return True
        return any(self.list_names(path, DATA_SUFFIXES) for path in self.list_subtree(directory))

    @cached_property
    def _split_directory_names(self) -> set[str]:
        return {directory.name for directory in self.directories if self._get_component_split(directory)}


def get_glob_root(path: Path) -> Path:
    """Return the deepest existing directory of a glob pattern such as `clips/*/V_*`, or else `path` itself."""
    if not WILDCARD_PATTERN.search(str(path)) or path.exists():
        return path
    root = next(parent for parent in path.parents if parent.exists())
    return root if WILDCARD_PATTERN.search(str(path.relative_to(root))) else path


def _raise_walk_error(error: OSError) -> None:
    if not str(error.filename).endswith("lost+found"):
        raise UserError(f"{error.filename}: {error.strerror}")
