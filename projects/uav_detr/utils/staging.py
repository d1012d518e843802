"""Filling a new output directory all at once, so that a failed or killed command leaves nothing half-written."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from ..errors import UserError
from .manifest import MANIFEST_FILE, OutputManifest
from .output_guard import check_output_directory

STAGING_NAME = ".staging"
# The manifest's setting that names the staging directory from its creation until its content is in place.
STAGING_SETTING = "staging"
LOCK_FILE = ".lock"


def check_new_directory(directory: Path) -> None:
    """Raise `UserError` unless `directory` is missing or empty, apart from what a killed command has staged."""
    check_output_directory(directory)
    allowed_names = {MANIFEST_FILE}
    if OutputManifest(directory, "data").get_setting(STAGING_SETTING) == STAGING_NAME:
        allowed_names.add(STAGING_NAME)
    if directory.exists() and (name := min({path.name for path in directory.iterdir()} - allowed_names, default="")):
        raise UserError(f"--out {directory} must be a new or empty directory, but it contains {name}")


@contextmanager
def stage_directory(directory: Path) -> Iterator[Path]:
    """Yield a hidden directory with the name of `directory`, whose content moves to `directory` when the block ends.

    `directory` must pass `check_new_directory`. Only the staged files are deleted on failure, and a file that the user
    creates meanwhile is never replaced. The parent of the yielded directory may be used for temporary files.
    """
    check_new_directory(directory)
    manifest = OutputManifest(directory, "data")
    manifest.set_setting(STAGING_SETTING, STAGING_NAME)
    staging_root = directory / STAGING_NAME
    staging_root.mkdir(exist_ok=True)
    lock = filelock.FileLock(staging_root / LOCK_FILE)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise UserError(f"--out {directory} is in use by another process") from None
    try:
        content = staging_root / "content"
        shutil.rmtree(content, ignore_errors=True)  # left by a killed process
        staged = content / directory.resolve().name
        staged.mkdir(parents=True)
        yield staged
        _publish(staged, manifest)
    finally:
        lock.release()
        shutil.rmtree(staging_root, ignore_errors=True)
        with suppress(OSError):
            if manifest.is_empty:
                (directory / MANIFEST_FILE).unlink()
            else:
                manifest.set_setting(STAGING_SETTING, None)


def _publish(staged: Path, manifest: OutputManifest) -> None:
    """Move the content of `staged` into the manifest's directory, and record it."""
    destinations = {path: manifest.directory / path.name for path in staged.iterdir()}
    for destination in destinations.values():
        if os.path.lexists(destination):
            raise UserError(f"{destination} was created while the command ran, so it is not replaced")
    files = [manifest.directory / path.relative_to(staged) for path in staged.rglob("*") if not path.is_dir()]
    with manifest.write_files(files):
        for path, destination in destinations.items():
            path.rename(destination)
