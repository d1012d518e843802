"""A run's work directory: its files, and the lock that excludes a second run."""

import json
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock
from mmengine.config import Config

from ..config import uses_drone_runner
from ..datasets import DatasetIndex
from ..errors import UserError
from ..utils import OutputManifest
from .history import HISTORY_FILE

BEST_FILE = "best.pth"
LAST_FILE = "last.pth"
POINTER_FILE = "last_checkpoint"  # MMEngine's: one line with the path of the latest checkpoint
LOG_FILE = "train.log"
DATA_NOTES_FILE = "data.json"
# The workers of a killed run keep its lock until they notice, which takes 5 s.
LOCK_TIMEOUT = 6


def has_run(directory: Path) -> bool:
    return any((directory / name).exists() for name in (LAST_FILE, BEST_FILE, POINTER_FILE))


def find_latest_checkpoint(directory: Path) -> Path:
    """Return the checkpoint to resume from, even if the directory has been moved."""
    if (directory / LAST_FILE).is_file():
        return directory / LAST_FILE
    if (directory / POINTER_FILE).is_file():
        path = Path((directory / POINTER_FILE).read_text(errors="surrogateescape").strip())
        return directory / path.name if (directory / path.name).is_file() else path
    advice = f". Start a new run from its {BEST_FILE} with --load-from" if (directory / BEST_FILE).exists() else ""
    raise UserError(f"{directory}: holds no {LAST_FILE}, so there is nothing to resume{advice}")


def check_no_earlier_run(directory: Path) -> None:
    if has_run(directory):
        resumable = (directory / LAST_FILE).exists() or (directory / POINTER_FILE).exists()
        advice = "Continue it with --resume, or choose" if resumable else "Choose"
        raise UserError(f"{directory}: holds an earlier run. {advice} another --work-dir")


def initialize_work_directory(directory: Path, cfg: Config, datasets: Iterable[DatasetIndex]) -> None:
    """Write the config and the dataset notes of a new run. Raise `UserError` for an earlier run or a user's file."""
    check_no_earlier_run(directory)
    config_path = directory / ("config.py" if uses_drone_runner(cfg) else f"{Path(cfg.filename or 'config').stem}.py")
    manifest = OutputManifest(directory, "run", option="--work-dir")
    manifest.check([config_path, directory / HISTORY_FILE, directory / DATA_NOTES_FILE], inputs=cfg.filename)
    manifest.claim([directory / name for name in (HISTORY_FILE, BEST_FILE, LAST_FILE, POINTER_FILE)])
    if cfg.get("resume"):
        cfg = Config(cfg.to_dict() | {"resume": False, "load_from": None})
    manifest.write(config_path, cfg.pretty_text)
    if notes := {str(dataset.path): dataset.notes for dataset in datasets}:
        manifest.write(directory / DATA_NOTES_FILE, json.dumps(notes, indent=1))


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    lock = filelock.FileLock(directory / ".lock")
    try:
        lock.acquire(timeout=LOCK_TIMEOUT)
    except filelock.Timeout:
        raise UserError(f"{directory}: another run is using this directory") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def attach_log_handlers(file: Path | None = None) -> Iterator[None]:
    """Copy the package's log into `file`. Unless the program has set up logging, also show it on standard error."""
    package_log = logging.getLogger(__name__.rsplit(".", 2)[0])
    handlers: list[logging.Handler] = [] if package_log.hasHandlers() else [logging.StreamHandler(sys.stderr)]
    if file is not None:
        handlers.append(logging.FileHandler(file, encoding="utf-8", errors="replace"))
        handlers[-1].setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    with ExitStack() as stack:
        if package_log.level == logging.NOTSET:
            package_log.setLevel(logging.INFO)
            stack.callback(package_log.setLevel, logging.NOTSET)
        for handler in handlers:
            package_log.addHandler(handler)
            stack.callback(handler.close)
            stack.callback(package_log.removeHandler, handler)
        yield
