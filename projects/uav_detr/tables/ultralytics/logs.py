"""Parsing the console output and the results file of Ultralytics."""

import csv
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from ..runs import COMMAND_LOG_FILE, TrainingCost
from ..subprocesses import ANSI_ESCAPE

DEFAULT_CONFIG = re.compile(r"'(.+)default\.yaml")
MODEL_SUMMARY = re.compile(r"summary.*: [\d,]+ layers, ([\d,]+) parameters, .* ([\d.]+) GFLOPs")
IMAGE_TIME = re.compile(r"^image \d+/\d+ .* ([\d.]+)ms$", re.MULTILINE)
TRAINING_ENDED = "epochs completed in"
RESUMED = re.compile(r"Resuming training .* from epoch (\d+) to")
# The epoch, the step within it, and the steps per epoch.
PROGRESS_BAR = re.compile(r"^ *(\d+)/\d+ +[\d.]+G .*% .*?(\d+)/(\d+) ", re.MULTILINE)


def parse_config_directory(output: str) -> Path | None:
    """Return the directory of `default.yaml`, from the output of `yolo cfg`."""
    match = DEFAULT_CONFIG.search(output)
    return Path(match[1]) if match else None


def parse_model_summary(output: str) -> tuple[int, float] | None:
    """Return the parameter count and the GFLOPs of the last model summary."""
    summaries = MODEL_SUMMARY.findall(output)
    return (int(summaries[-1][0].replace(",", "")), float(summaries[-1][1])) if summaries else None


def parse_image_times(output: str) -> list[float]:
    """Return the inference time of each image of `predict`, in milliseconds."""
    return list(map(float, IMAGE_TIME.findall(output)))


def is_training_finished(directory: Path) -> bool:
    return TRAINING_ENDED in _read_log(directory)


def read_epoch_seconds(directory: Path) -> list[float]:
    """Return the duration of each epoch of the run in `directory`. Its clock restarts when it resumes."""
    path = directory / "train" / "results.csv"
    rows = csv.DictReader(path.read_text(encoding="utf-8").splitlines() if path.exists() else [])
    times = [float(row["time"]) for row in rows if row.get("time")]
    resumed_epochs = set(map(int, RESUMED.findall(_read_log(directory))))
    return [
        end if epoch in resumed_epochs else end - start for epoch, (start, end) in enumerate(pairwise([0.0, *times]), 1)
    ]


def read_training_cost(directories: Sequence[Path]) -> TrainingCost | None:
    """Return the total of the runs in `directories`. Only the progress bar shows where in an epoch a run stopped."""
    step_count = 0
    seconds = 0.0
    for directory in directories:
        if bars := PROGRESS_BAR.findall(_read_log(directory)):
            epoch, step, steps_per_epoch = map(int, bars[-1])
            step_count += (epoch - 1) * steps_per_epoch + step
        seconds += sum(read_epoch_seconds(directory))
    return TrainingCost(step_count, seconds / 60) if step_count and seconds else None


def _read_log(directory: Path) -> str:
    path = directory / COMMAND_LOG_FILE
    return ANSI_ESCAPE.sub("", path.read_text(encoding="utf-8")) if path.exists() else ""
