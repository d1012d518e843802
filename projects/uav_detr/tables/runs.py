"""The dataset that a table is measured on, and the directories of its runs.

A run's directory is named after a hash of everything that determines its weights. So tables share their common rows,
and a call with other settings or annotations neither reuses nor overwrites an earlier run.
"""

import copy
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config

from ..api.run_outputs import SCORES_FILE, read_json
from ..compat import DATALOADER_KEYS, iter_sections, to_plain_data
from ..datasets import DatasetIndex, DatasetSpec, compute_records_digest
from ..utils import atomic_write
from .definition import TableRow

# Settings that do not affect the weights, or that the directory's path records in another way.
UNHASHED_KEYS = {"device", "log_level", "visualizer", "data_root", "format", "num_workers", "cache_bytes", "seed"}
TEST_SECTIONS = ("test_dataloader", "test_evaluator", "test_cfg")
COMMAND_LOG_FILE = "commands.log"


class TrainingCost(NamedTuple):
    """The length of a run, by its trainer's own step count and clock."""

    steps: float
    minutes: float


@dataclass(frozen=True)
class TableRun:
    """One row with one seed. `cfg` is the row's config or, for a YOLO row, the table's recipe."""

    row: TableRow
    seed: int
    cfg: Config
    directory: Path
    test_directory: Path
    is_race: bool = False

    @property
    def is_trained(self) -> bool:
        return self._marker_path.exists()

    @property
    def _marker_path(self) -> Path:
        """A file that exists once training has ended. It holds the `TrainingCost`, if that is known."""
        return self.directory / "trained"

    def mark_trained(self, cost: TrainingCost | None) -> None:
        with atomic_write(self._marker_path) as file:
            file.write(json.dumps(cost._asdict()).encode() if cost else b"")

    def read_training_cost(self) -> TrainingCost | None:
        content = self._marker_path.read_bytes() if self.is_trained else b""
        return TrainingCost(**json.loads(content)) if content else None

    def read_scores(self) -> dict[str, Any] | None:
        return read_json(self.test_directory / SCORES_FILE)


def hash_settings(settings: object) -> str:
    """Return eight hex digits that identify `settings`. Directory names depend on it, so it must not change."""
    settings = to_plain_data(settings)
    for section in iter_sections(settings):
        for key in UNHASHED_KEYS & section.keys():
            del section[key]
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]


def hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


class RunStore:
    """A dataset, and the runs on it under `work_dir`.

    For a race, `race_device` describes the device, since it determines how far a run gets.
    """

    def __init__(self, spec: DatasetSpec, work_dir: Path, race_device: str = "") -> None:
        self.spec = DatasetSpec(spec.path.absolute(), spec.format)
        self.work_dir = work_dir.absolute()
        self._race_device = race_device
        dataset = spec.read(["train", "val"])
        self.classes = dataset.classes
        self.splits = dataset.notes["splits"]
        self._datasets = dict.fromkeys(("train", "val"), dataset)
        self._digests: dict[str, str] = {}

    def get_dataset(self, split: str) -> DatasetIndex:
        """Return an index that contains `split`."""
        if split not in self._datasets:
            self._datasets[split] = self.spec.read([split], self.classes)
        return self._datasets[split]

    def can_score(self, split: str) -> bool:
        return split in self.splits and any(len(record.boxes) for record in self.get_dataset(split).split(split))

    def get_digest(self, split: str) -> str:
        if split not in self._digests:
            self._digests[split] = compute_records_digest(self.get_dataset(split).split(split), self.classes)
        return self._digests[split]

    def plan_run(self, row: TableRow, cfg: Config, seed: int) -> TableRun:
        """Return the run of these settings, which may have finished, started or not begun."""
        cfg = copy.deepcopy(cfg)
        cfg.merge_from_dict({"randomness.seed": seed, "test_dataloader.dataset.split": row.split})
        *training_digests, test_digest = (self.get_digest(cfg[key].dataset.split) for key in DATALOADER_KEYS)
        settings = cfg.to_dict()
        test_settings = [settings.pop(key) for key in TEST_SECTIONS]
        if row.yolo and self._race_device:  # it uses nothing else of the recipe, so its runs survive other changes
            settings = {"train_dataloader": settings["train_dataloader"], "minutes": cfg.train_cfg.minutes}
        if row.yolo and row.options:
            settings["yolo"] = dict(row.options)
        if row.pretrained_weights is not None:
            settings["yolo"]["pretrained"] = hash_file(row.pretrained_weights)
        if self._race_device:
            settings["race"] = self._race_device
        run_name = f"{row.model}-{hash_settings([settings, training_digests])}"
        directory = self.work_dir / "runs" / run_name / f"seed-{seed}"
        test_directory = directory / f"{row.split}-{hash_settings([test_settings, test_digest])}"
        return TableRun(row, seed, cfg, directory, test_directory, bool(self._race_device))
