"""Ultralytics in a race: configured for a short run, first on the recipe's mosaics and then on its full frames.

Given a time limit, it lowers the learning rate only between epochs, over as many as it expects to fit. One long epoch
would never lower it, and many short ones would repeat few images. So a few steps are timed first, and each phase gets
as many images as fit a few epochs.
"""

import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmdet.registry import DATASETS

from ...compat import get_type_name
from ...datasets import DroneDataset
from ...engine import CACHE_FRACTIONS
from ...errors import UserError
from ...utils import get_free_bytes_per_rank
from ..runs import COMMAND_LOG_FILE, RunStore, TableRun
from .command import YoloCommand
from .data import LabeledImage, write_data_yaml, write_generated_images
from .logs import read_epoch_seconds, read_training_cost

SHORT_RUN_ARGUMENTS: dict[str, Any] = {
    "optimizer": "AdamW",
    "lr0": 0.002,
    "momentum": 0.9,
    "warmup_bias_lr": 0.0,  # its default suits SGD
    "cache": "ram",
    "deterministic": False,
    "rect": True,  # no padding to a square. It still shuffles, since all images have one shape
    # The images are already shifted, scaled and composed. It flips and recolors them in each epoch.
    "mosaic": 0.0,
    "close_mosaic": 0,
    "translate": 0.0,
    "scale": 0.0,
    "val": False,
    "patience": 0,
}
WARMUP_STEPS = 50
WARMUP_FRACTION = 0.05
MAIN_EPOCHS = 6
FINAL_EPOCHS = 2
# The final phase starts at about the learning rate where the main phase ends.
FINAL_LR_FACTOR = 0.1
# Of the three timed epochs, the first includes the start-up and the last the validation.
TIMING_EPOCHS = 3
TIMING_STEPS = 8
RACE_WEIGHTS_FILE = "last.pt"


class RacePhase(NamedTuple):
    """`epochs` of `steps` batches of mosaics or of full frames. Without `minutes`, it has no time limit."""

    name: str
    uses_mosaics: bool
    epochs: int
    steps: int
    minutes: float | None = None

    @staticmethod
    def fit(name: str, uses_mosaics: bool, epochs: int, minutes: float, step_seconds: float) -> "RacePhase":
        """Return the phase whose steps take `minutes`."""
        return RacePhase(name, uses_mosaics, epochs, max(1, round(60 * minutes / step_seconds / epochs)), minutes)


class _PhaseTrainer:
    def __init__(self, command: YoloCommand, run: TableRun, store: RunStore) -> None:
        self._command = command
        self._run = run
        self._store = store
        self._batch_size: int = run.row.options.get("batch", run.cfg.train_dataloader.batch_size)
        self.dataset = _build_dataset(run, store)

    def train(self, phase: RacePhase, arguments: dict[str, Any]) -> Path:
        """Train one phase, and return its last weights."""
        directory = self._run.directory / phase.name
        self.dataset.mosaic_enabled = phase.uses_mosaics
        train_directory = self._write_images(directory / "data" / "train", phase.steps * self._batch_size)
        val_directory = self._write_images(directory / "data" / "val", 1)  # it always validates at the end
        warmup_epochs = min(WARMUP_STEPS / phase.steps, WARMUP_FRACTION * phase.epochs)
        arguments = {"nbs": self._batch_size, "warmup_epochs": warmup_epochs, **arguments}
        arguments |= {"epochs": phase.epochs, "imgsz": max(self._generate_image(0).image.shape)}
        if phase.minutes:
            arguments["time"] = phase.minutes / 60
        data = write_data_yaml(directory / "data.yaml", train_directory, val_directory, self._store.classes)
        return self._command.train(directory, data, arguments) / "last.pt"

    def measure_step_seconds(self, uses_mosaics: bool, arguments: dict[str, Any]) -> float:
        phase = RacePhase("timing", uses_mosaics, TIMING_EPOCHS, TIMING_STEPS)
        self.train(phase, arguments | {"save": False})
        directory = self._run.directory / phase.name
        if len(epoch_seconds := read_epoch_seconds(directory)) != TIMING_EPOCHS:
            raise UserError(f"Ultralytics did not report its epoch times (see {directory / COMMAND_LOG_FILE})")
        return epoch_seconds[1] / TIMING_STEPS

    def _generate_image(self, sample_index: int) -> LabeledImage:
        """Return one augmented sample. Each pass over the dataset has its own order."""
        pass_index, position = divmod(sample_index, len(self.dataset))
        index = np.random.default_rng([self._run.seed, pass_index]).permutation(len(self.dataset))[position]
        seed = np.random.default_rng([self._run.seed, pass_index, position]).integers(2**32)
        sample = self.dataset[int(index), int(seed)]
        objects = sample["data_samples"].gt_instances
        return LabeledImage(sample["inputs"].permute(1, 2, 0).numpy(), objects.bboxes.numpy(), objects.labels.numpy())

    def _write_images(self, directory: Path, count: int) -> Path:
        dataset = self._store.get_dataset(self.dataset.split)
        return write_generated_images(directory, dataset, self._generate_image, count, ".jpg")


def train_race(command: YoloCommand, run: TableRun, store: RunStore, base_arguments: dict[str, Any]) -> None:
    """Train until `RACE_WEIGHTS_FILE` exists. The row's options override `base_arguments` and the short-run ones."""
    trainer = _PhaseTrainer(command, run, store)
    minutes = run.cfg.train_cfg.minutes
    arguments = base_arguments | SHORT_RUN_ARGUMENTS | run.row.options
    mosaic = trainer.dataset.mosaic
    mosaic_fraction = min(mosaic.until, 1) if mosaic else 0
    step_seconds = trainer.measure_step_seconds(mosaic_fraction > 0, arguments)
    phases = [RacePhase.fit("main", mosaic_fraction > 0, MAIN_EPOCHS, minutes * (mosaic_fraction or 1), step_seconds)]
    weights = trainer.train(phases[0], arguments)
    if mosaic and 0 < mosaic_fraction < 1:
        frame_step_seconds = step_seconds / mosaic.pixel_fraction
        phases.append(RacePhase.fit("finish", False, FINAL_EPOCHS, minutes * (1 - mosaic_fraction), frame_step_seconds))
        arguments |= {"model": weights, "pretrained": True, "lr0": FINAL_LR_FACTOR * arguments["lr0"]}
        weights = trainer.train(phases[1], arguments)
    shutil.copyfile(weights, run.directory / RACE_WEIGHTS_FILE)
    run.mark_trained(read_training_cost([run.directory / phase.name for phase in phases]))
    for data_directory in run.directory.glob("*/data"):
        shutil.rmtree(data_directory)


def _build_dataset(run: TableRun, store: RunStore) -> DroneDataset:
    config = run.cfg.train_dataloader.dataset
    pipeline = [step for step in config.pipeline if get_type_name(step) != "JitterHSV"]  # Ultralytics has its own
    cache_bytes = int(CACHE_FRACTIONS["train"] * get_free_bytes_per_rank())
    return DATASETS.build(
        {"cache_bytes": cache_bytes, **config, "pipeline": pipeline, "data": lambda: store.get_dataset(config.split)}
    )
