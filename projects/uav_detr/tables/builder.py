"""Building a table: the costs of every row and, given a dataset, its scores."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import filelock
import torch
from mmengine.config import Config
from msgspec.structs import replace

from ..api.flops import load_checkpoint_config
from ..compat import CHECKPOINT_SUFFIXES, get_resize_rule, get_type_name, set_class_count
from ..config import Overrides
from ..datasets import DatasetSpec
from ..engine import Interrupted
from ..errors import UserError
from ..evaluation import OPTION_NAMES
from ..utils import check_output_directory, choose_device
from ..visualization import get_architecture_note
from .complexity import describe_device, measure_costs
from .definition import TableDefinition, TableRow
from .equal_time import check_race_threads
from .finished_models import format_input_size, read_recorded_scores, score_finished_row
from .footnotes import describe_scoring, list_conditions
from .jobs import TrainingJob
from .output import check_table_files, write_table_files
from .results import RowResult, TableResults
from .runs import RunStore, TableRun
from .settings import build_row_config
from .training import train_and_test
from .ultralytics.command import YoloCommand
from .ultralytics.runs import train_and_test_yolo

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TableRequest:
    """What to do for a table.

    Attributes:
        overrides: For every row. With their `data`, the scores of finished runs, weights and results are filled in.
        train: Train and test the unfinished runs.
        split: Replaces the table's split.
        metric_options: Any of `protocol`, `max_dets`, `backend` and `size_bins`. They override the table's.
        yolo: Ultralytics' `yolo` command. Defaults to the one on the PATH, if there is one.
        trial_minutes: Compare learning rates on runs of this length instead of full runs.
    """

    work_dir: Path
    overrides: Overrides = field(default_factory=Overrides)
    train: bool = False
    seeds: Sequence[int] = (0,)
    split: str | None = None
    metric_options: dict[str, Any] = field(default_factory=dict)
    measure_fps: bool = True
    yolo: str | None = None
    trial_minutes: float | None = None
    plot_format: str = "png"


class TableBuilder:
    """The constructor validates the request, so that no error surfaces only after hours. `build` does the work."""

    def __init__(self, table: TableDefinition, request: TableRequest) -> None:
        data = request.overrides.data
        if request.train and data is None:
            raise UserError("--train needs --data PATH")
        if not all(0 <= seed < 2**32 for seed in request.seeds):
            raise UserError(f"--seeds must be from 0 to {2**32 - 1}, got {list(request.seeds)}")
        self._request = request
        self._device = choose_device(request.overrides.device or "auto")
        program = shutil.which(request.yolo or "yolo")
        if request.yolo and not program:
            raise UserError(f"--yolo {request.yolo}: no such program")
        self._yolo = YoloCommand(program, request.work_dir / "ultralytics", self._device) if program else None
        if table.race and request.train:
            check_race_threads(self._device)

        self._store = None
        if data is not None:
            check_output_directory(request.work_dir, option="--work-dir", data=data)
            spec = DatasetSpec(Path(str(data)), request.overrides.format)
            self._store = RunStore(spec, request.work_dir, describe_device(self._device) if table.race else "")
        self._class_count = len(self._store.classes) if self._store else table.classes
        self._seeds = list(dict.fromkeys(request.seeds))
        self.results = TableResults(table, [RowResult(self._apply_request(table, row)) for row in table.rows], [])
        self._configs = [
            (result, self._build_config(result.row))
            for result in self.results.rows
            if result.row.config or result.row.yolo
        ]
        self._scorable_splits = self._find_scorable_splits(self._store) if self._store else set()
        self._jobs = [
            TrainingJob(result, cfg, self._store, self._seeds, request.trial_minutes)
            for result, cfg in self._configs
            if self._store and not result.row.source_file and result.row.split in self._scorable_splits
        ]
        self.files: list[Path] = []
        self._file_stem = table.name + ("" if self._store else "-costs")
        check_table_files(request.work_dir, self._file_stem, request.plot_format)

    def build(self) -> None:
        """Measure, train and write. `results` and `files` stay current, also if a signal raises `Interrupted`."""
        self._measure_all_costs()
        # A model that cannot be built would fail again in training, after loading the dataset.
        trainable_jobs = [
            job for job in self._jobs if not job.result.errors and (self._yolo or not job.result.row.yolo)
        ]
        for result in self.results.rows:
            if result.row.source_file and not result.errors:
                with self._record_errors(result, "Testing"):
                    self._score_finished_row(result)
        self._write_files()
        if not self._request.train:
            return
        run_count = sum(len(job.trials) + len(self._seeds) for job in trainable_jobs)
        for index, (job, title, run) in enumerate(self._iter_runs(trainable_jobs), 1):
            if run and run.read_scores() is None:
                log.info("Run %d of %d: %s, %s, in %s", index, run_count, run.row.name, title.lower(), run.directory)
                with self._record_errors(job.result, title):
                    self._finish_run(run, job.store)
                self._write_files()

    def _apply_request(self, table: TableDefinition, row: TableRow) -> TableRow:
        if self._request.split and row.split == table.split:
            row = replace(row, split=self._request.split)
        if self._request.overrides.img_size and row.weights:
            row = replace(row, options=row.options | {"img_size": self._request.overrides.img_size})
        return row

    def _build_config(self, row: TableRow) -> Config:
        table = self.results.table
        cfg = build_row_config(table, row, self._request.overrides)
        if not row.source_file:
            cfg.test_evaluator.update(table.metric_options | self._request.metric_options)
        set_class_count(cfg.model, self._class_count)
        return cfg

    def _find_scorable_splits(self, store: RunStore) -> set[str]:
        results = [result for result in self.results.rows if result.row.model]
        splits = {result.row.split for result in results}
        scorable_splits = set(filter(store.can_score, splits))
        if splits and not scorable_splits:
            choices = ", ".join(split for split in store.splits if split not in splits)
            raise UserError(
                f"{store.spec.path}: has no labeled split {min(splits)!r}. Choose among {choices} with --split"
            )
        for result in results:
            if result.row.split not in scorable_splits:
                result.remarks.append(f"The dataset has no labeled split {result.row.split}.")
        return scorable_splits

    def _iter_runs(self, jobs: Sequence[TrainingJob]) -> Iterator[tuple[TrainingJob, str, TableRun | None]]:
        """Yield runs seed by seed, so that a complete table exists early. A row's trials determine its later runs."""
        for seed in self._seeds:
            for job in jobs:
                if seed == self._seeds[0]:
                    yield from ((job, f"Learning rate {rate:g}", trial) for rate, trial in job.trials.items())
                yield job, f"Seed {seed}", job.plan_run(seed)

    @contextmanager
    def _record_errors(self, result: RowResult, title: str) -> Iterator[None]:
        """Record an exception of the block in `result`, and continue."""
        try:
            yield
        except Interrupted:
            raise
        except Exception as error:  # a row can be any config, and may raise any exception
            cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
            log.error("%s: %s failed: %s", result.row.name, title.lower(), cause)
            result.errors.append(f"{title} failed: {cause}")

    def _measure_all_costs(self) -> None:
        configs = {id(result): cfg for result, cfg in self._configs}
        cache: dict[str, dict[str, float]] = {}
        for result in self.results.rows:
            row = result.row
            with self._record_errors(result, "Building"):
                cfg = configs.get(id(result))
                if cfg is None and row.weights and row.weights.suffix in CHECKPOINT_SUFFIXES:
                    cfg = load_checkpoint_config(row.weights)
                    Overrides(img_size=row.options.get("img_size")).apply(cfg)
                if cfg is not None:
                    self._measure_costs(result, cfg, cache)
        if self._device.type == "cuda":
            torch.cuda.empty_cache()  # for the runs

    def _measure_costs(self, result: RowResult, cfg: Config, cache: dict[str, dict[str, float]]) -> None:
        row = result.row
        measure_fps = self._request.measure_fps
        rule = get_resize_rule(cfg)
        size = (rule.height, rule.width)
        if row.yolo and not self.results.table.race:
            size = (max(size), max(size))
        result.input_size = format_input_size(size)
        if row.yolo and not self._yolo:
            result.remarks.append("Needs the yolo command of Ultralytics, on the PATH or given with --yolo.")
            return
        if not row.yolo:
            result.architecture = get_type_name(cfg.model)
            result.remarks.append(get_architecture_note([result.architecture]))
        key = repr([row.config, row.yolo, row.weights, row.options])
        if key not in cache:
            log.info("%s %s", "Counting and timing" if measure_fps else "Counting", row.name)
            if row.yolo and self._yolo:
                cache[key] = self._yolo.measure_costs(row.yolo, *size, self._class_count, measure_fps)
            else:
                cache[key] = measure_costs(cfg, self._device, measure_fps)
        result.costs = cache[key]

    def _score_finished_row(self, result: RowResult) -> None:
        row = result.row
        table = self.results.table
        options = {
            key: table.options[name] for key in OPTION_NAMES if (name := f"test_evaluator.{key}") in table.options
        }
        options |= table.metric_options | self._request.metric_options
        if self._store is None:
            if (scores := read_recorded_scores(row, options)) is None:
                return
            result.remarks.append(f"Its scores were recorded by uav-detr test: {describe_scoring(scores)}.")
        elif row.split in self._scorable_splits:
            scores = score_finished_row(row, self._store, options, self._request.overrides.device)
            source = "weights" if row.weights else "results"
            result.remarks.append(f"Finished {source}, on {self._store.spec.path.name}: {describe_scoring(scores)}.")
        else:
            return
        if row.options.keys() & {"tile", "tta", "tta_scales"}:
            result.remarks.append("Its costs are those of one forward pass, without tiles or test-time augmentation.")
        result.scores[None] = scores
        result.input_size = format_input_size(scores["input_size"]) or result.input_size

    def _finish_run(self, run: TableRun, store: RunStore) -> None:
        run.directory.mkdir(parents=True, exist_ok=True)
        try:
            with filelock.FileLock(run.directory / ".table.lock", timeout=0):
                if run.row.yolo and self._yolo:
                    train_and_test_yolo(self._yolo, run, store)
                else:
                    train_and_test(run, store)
        except filelock.Timeout:
            log.info("Another process is working on this run, so it is skipped")

    def _write_files(self) -> None:
        request = self._request
        for job in self._jobs:
            job.collect_results()
        self.results.conditions[:] = list_conditions(
            self.results, self._jobs, self._class_count, self._device, request.measure_fps
        )
        self.files = write_table_files(self.results, request.work_dir, self._file_stem, request.plot_format)
