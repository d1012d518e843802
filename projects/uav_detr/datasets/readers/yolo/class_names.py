"""Resolve the class names of YOLO labels, from `data.yaml` or from files with one name per line."""

import re
from pathlib import Path

from ....errors import UserError
from ...annotations.class_names import normalize_class_name
from ...discovery.file_index import FileIndex
from ...discovery.path_matching import match_path_suffix
from ...discovery.split_lists import find_darknet_files
from ...discovery.split_names import CLASS_FILE_PATTERN
from .._text import is_blank, read_head, read_lines
from .data_yaml import DataYaml


class ClassNameResolver:
    """labelImg writes a `classes.txt` with its own order into every directory, so the nearest class file applies."""

    def __init__(self, index: FileIndex, data_yaml: DataYaml | None) -> None:
        self._data_yaml = data_yaml
        self._check_conflicts = not index.is_format_1
        self._names_by_directory: dict[Path, dict[int, str]] = {}
        has_yaml_names = bool(data_yaml and data_yaml.names)
        self._class_files = [] if has_yaml_names else _find_class_files(index)
        self.has_names = has_yaml_names or bool(self._class_files)

    def get_names(self, directory: Path) -> dict[int, str]:
        """Return the names by id for the label files in `directory`, or {} if the dataset declares no classes."""
        if directory not in self._names_by_directory:
            self._names_by_directory[directory] = self._resolve_names(directory)
        return self._names_by_directory[directory]

    def _resolve_names(self, directory: Path) -> dict[int, str]:
        data_yaml = self._data_yaml
        if data_yaml and data_yaml.names:
            for parent in (directory, *directory.parents[:2], data_yaml.path.parent) if self._check_conflicts else ():
                if (parent / "classes.txt").is_file() and parent.is_relative_to(data_yaml.base):
                    _check_class_order(parent / "classes.txt", data_yaml)
            return data_yaml.names
        class_count = data_yaml.class_count if data_yaml else None
        if not self._class_files:
            return {class_id: str(class_id) for class_id in range(class_count or 0)}
        indices = match_path_suffix(self._class_files, (), directory / "label.txt")
        nearest, *ties = (self._class_files[position] for position in indices)
        names = _read_names(nearest)
        for other in ties if self._check_conflicts else ():
            if len(other.parts) == len(nearest.parts) and _read_names(other) != names:
                raise UserError(f"{nearest} and {other} name different classes; remove the wrong one")
        if data_yaml and class_count not in (None, len(names)):
            raise UserError(f"{data_yaml.path}: `nc` is {class_count}, but {nearest} names {len(names)} classes")
        return names


def _find_class_files(index: FileIndex) -> list[Path]:
    if darknet_names := find_darknet_files(index).get("names"):
        paths = [darknet_names]
    else:
        paths = list(filter(_is_class_file, index.iter_files(".txt", ".names", ".labels", ".name")))
    if index.is_format_1:
        return [path for path in paths if re.fullmatch(r"classes\.txt|.*\.names", path.name.lower())]
    return paths


def _is_class_file(path: Path) -> bool:
    """Return whether a file lists class names. `labels.txt` may instead hold the boxes of `labels.jpg`."""
    return bool(CLASS_FILE_PATTERN.fullmatch(path.name)) and not re.search(r"([ ,]+-?[\d.]+){4}", read_head(path))


def _read_names(path: Path) -> dict[int, str]:
    """Return the names by id of a file whose lines are `name`, or `id name` with ids from 0."""
    lines = [line for _, line in read_lines(path)]
    if not lines:
        raise UserError(f"{path}: the file is empty; expected one class name per line")
    numbered = [match for line in lines if (match := re.fullmatch(r"(\d{1,6})\s*[:,\s]\s*(\S.*)", line))]
    if [int(match[1]) for match in numbered] == list(range(len(lines))):
        return {int(match[1]): match[2] for match in numbered}
    return dict(enumerate(lines))


def _check_class_order(path: Path, data_yaml: DataYaml) -> None:
    """Raise if a class file gives a name of `data_yaml` another id. A different name for an id is just a renaming."""
    yaml_ids = {normalize_class_name(name): class_id for class_id, name in data_yaml.names.items()}
    for class_id, name in () if is_blank(path) else _read_names(path).items():
        yaml_id = yaml_ids.get(normalize_class_name(name), class_id)
        if yaml_id != class_id and data_yaml.names.get(class_id) != name:
            raise UserError(
                f"{data_yaml.path} and {path} disagree on the order of the classes: {name!r} is "
                f"{yaml_id} in one and {class_id} in the other. Correct or remove the wrong one"
            )
