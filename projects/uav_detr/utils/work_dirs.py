"""Default output directories: `work_dirs/NAME`, `work_dirs/NAME-2`, and so on."""

import itertools
import os
import re
from contextlib import suppress
from pathlib import Path

from ..errors import UserError

WORK_DIRS = Path("work_dirs")


def list_work_dirs(name: str) -> list[Path]:
    """Return the existing directories `work_dirs/NAME`, `NAME-2`, ... in order, followed by the next unused path."""
    pattern = re.compile(re.escape(name) + r"(?:-([2-9]|[1-9][0-9]+))?")
    matches = [pattern.fullmatch(path.name) for path in WORK_DIRS.glob("*")]
    indices = sorted(int(match[1] or 1) for match in matches if match)
    indices.append(max(indices, default=0) + 1)
    return [WORK_DIRS / (name if index == 1 else f"{name}-{index}") for index in indices]


def create_work_dir(name: str) -> Path:
    """Create and return the next unused directory of `list_work_dirs`. Concurrent processes get different ones."""
    check_creatable_directory(WORK_DIRS, "output directory")
    WORK_DIRS.mkdir(exist_ok=True)
    first_path = list_work_dirs(name)[-1]
    first_index = int(first_path.name[len(name) + 1 :] or 1)
    # The index advances on every attempt: on a case-insensitive file system, a path may exist without being listed.
    for index in itertools.count(first_index):
        directory = WORK_DIRS / (name if index == 1 else f"{name}-{index}")
        with suppress(FileExistsError):
            directory.mkdir()
            break
    return directory


def check_creatable_directory(directory: Path, option: str) -> None:
    """Raise `UserError` if `directory` or one of its parents is a file or a broken symbolic link."""
    existing = next(path for path in (directory, *directory.absolute().parents) if os.path.lexists(path))
    if not existing.exists():
        raise UserError(f"{existing} is a broken symbolic link to {existing.readlink()}; choose another {option}")
    if not existing.is_dir():
        raise UserError(f"{existing} is not a directory; choose another {option}")
