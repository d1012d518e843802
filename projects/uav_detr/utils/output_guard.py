"""Checks that keep a command's outputs out of datasets and off its inputs."""

import os
from collections.abc import Iterable
from pathlib import Path

from ..errors import UserError
from .work_dirs import WORK_DIRS, check_creatable_directory

# A directory that contains one name of each list is a dataset, whether or not the command reads it.
IMAGE_DIRECTORY_NAMES = "images", "Images", "img", "JPEGImages"
LABEL_DIRECTORY_NAMES = "labels", "Labels", "annotations", "Annotations", "xml", "labelTxt"
SPLIT_DIRECTORY_NAMES = "train", "val", "valid", "test"

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None


def to_path_list(paths: Paths) -> list[Path]:
    """Return None, one path or several paths as a list."""
    if paths is None:
        return []
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]


def check_output_directory(
    directory: str | Path, *, option: str = "--out", data: Paths = None, images: Paths = None
) -> None:
    """Raise `UserError` if `directory` is inside a dataset or cannot be created. It need not exist.

    Args:
        option: The option that the error message tells the user to change.
        data: The datasets that the command reads, as `--data` names them: directories, or files such as `data.yaml`.
        images: The paths of their images, if known, since an annotation file may point anywhere.
    """
    _check_directories({Path(directory): Path(directory)}, option, _find_dataset_directories(data, images))


def check_output_files(
    paths: Paths, *, option: str = "--out", inputs: Paths = None, data: Paths = None, images: Paths = None
) -> None:
    """Raise `UserError` if a path is inside a dataset, is one of `inputs` under any name, or is no regular file."""
    files = to_path_list(paths)
    data = to_path_list(data)
    _check_directories({file.parent: file for file in files}, option, _find_dataset_directories(data, images))
    existing_files = [file for file in files if os.path.lexists(file)]
    if not existing_files:
        return
    input_ids = {_get_file_id(path) for path in to_path_list(inputs) + data if path.exists()}
    for file in existing_files:
        if not file.is_file():
            raise UserError(f"{file} exists and is not a regular file; choose another {option}")
        if _get_file_id(file) in input_ids:
            raise UserError(f"{file} is an input and would be overwritten; choose another {option}")


def find_enclosing_dataset(directory: Path, data: Paths = None) -> Path | None:
    """Return the directory of the dataset that contains `directory`, or None."""
    return _find_protected_parent(directory, _find_dataset_directories(data, None))


def _check_directories(reported_paths: dict[Path, Path], option: str, protected: set[Path]) -> None:
    """Check each key of `reported_paths`. Its value is the path that an error message names."""
    for directory, reported_path in reported_paths.items():
        check_creatable_directory(directory, option)
        if dataset := _find_protected_parent(directory, protected):
            raise UserError(f"{reported_path} is inside the dataset directory {dataset}; choose another {option}")


def _find_dataset_directories(data: Paths, images: Paths) -> set[Path]:
    image_directories = {directory.resolve() for directory in {path.parent for path in to_path_list(images)}}
    directories = set(image_directories)
    for path in map(Path.resolve, to_path_list(data)):
        if not path.is_file():
            directories.add(path)
            continue
        root = path.parent.parent if path.parent.name.lower() == "annotations" else path.parent
        # An annotation file may be in the user's project directory, and point to images elsewhere.
        contains_images = not image_directories or any(child.is_relative_to(root) for child in image_directories)
        if contains_images and not _contains_cwd(root):
            directories.add(root)
    return directories


def _find_protected_parent(directory: Path, protected: set[Path]) -> Path | None:
    directory = directory.resolve()
    work_dirs = Path(os.path.realpath(WORK_DIRS))  # Path.resolve raises for a symbolic link loop
    for parent in (directory, *directory.parents):
        if parent in protected or _has_dataset_layout(parent):
            return parent
        # `work_dirs` is allowed inside a dataset, for users who run commands there. The readers skip it.
        if parent == work_dirs:
            break
    return None


def _has_dataset_layout(directory: Path) -> bool:
    """Return whether the layout shows a dataset. In the current directory, only its images and labels count."""
    if directory.name in IMAGE_DIRECTORY_NAMES + LABEL_DIRECTORY_NAMES and _has_images_and_labels(directory.parent):
        return True
    split_count = sum(_has_images_and_labels(directory / name) for name in SPLIT_DIRECTORY_NAMES)
    return (split_count > 1 or _has_images_and_labels(directory)) and not _contains_cwd(directory)


def _has_images_and_labels(directory: Path) -> bool:
    def has_any(names: Iterable[str]) -> bool:
        # Unlike Path.is_dir, os.path.isdir does not raise PermissionError.
        return any(os.path.isdir(directory / name) for name in names)  # noqa: PTH112

    return has_any(IMAGE_DIRECTORY_NAMES) and has_any(LABEL_DIRECTORY_NAMES)


def _contains_cwd(directory: Path) -> bool:
    return Path.cwd().resolve().is_relative_to(directory)


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
