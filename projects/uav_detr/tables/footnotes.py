"""The notes under a table, on how its rows were trained and scored."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ..evaluation import PROTOCOLS
from ..utils import PRECISION_NAMES, choose_precision
from .complexity import describe_device
from .definition import TableDefinition
from .equal_time import UNLIMITED_EPOCHS
from .jobs import TrainingJob
from .results import TableResults, describe_training


def list_conditions(
    results: TableResults, jobs: Sequence[TrainingJob], class_count: int, device: torch.device, has_fps: bool
) -> list[str]:
    table = results.table
    notes = [f"Costs are for {class_count} class{'es' * (class_count > 1)}. A multiply-add is two operations."]
    if has_fps:
        notes.append(f"FPS: the network alone, without final NMS, in fp32 at batch 1, on {describe_device(device)}.")
    if table.race and jobs:
        notes += _describe_race(table, jobs, device)
    for job in jobs:
        notes += _describe_job(job)
    if any(map(results.get_baseline, results.rows)):
        notes.append(f"In parentheses: the difference from {table.baseline}.")
    if table.published:
        notes.append(
            f"Published values are the authors', for the whole of {table.data or 'their data'}. Scores from other "
            "data, a subset or a shorter run cannot be compared with them."
        )
    if training := describe_training(table.published_recipe, table.published_compute):
        notes.append(f"Published rows. {training}")
    return list(dict.fromkeys(filter(None, [*notes, table.note])))


def describe_scoring(scores: Mapping[str, Any]) -> str:
    return (
        f"scored on {scores['split']} ({scores['images']:,} images), "
        f"protocol {PROTOCOLS[scores['protocol']].title}, maxDets {scores['max_dets'] or 'none'}"
    )


def _describe_job(job: TrainingJob) -> Iterator[str]:
    loop = job.cfg.train_cfg
    split = job.cfg.train_dataloader.dataset.split
    limits = []
    if loop.max_epochs != UNLIMITED_EPOCHS:
        limits.append(f"{loop.max_epochs} epoch{'s' * (loop.max_epochs != 1)}")
    if loop.get("minutes"):
        limits.append(f"{loop.minutes:g} minutes")
    for scores in job.result.scores.values():
        image_count = len(job.store.get_dataset(split).split(split))
        yield (
            f"Measured on {job.store.spec.path.name}: up to {' or '.join(limits)} on {image_count:,} images; "
            f"{describe_scoring(scores)}."
        )
    if len(job.trials) > 1 and job.trial_split == job.result.row.split:
        yield f"Learning rates are chosen on {job.trial_split}, which is also scored. That favors rows with several."


def _describe_race(table: TableDefinition, jobs: Sequence[TrainingJob], device: torch.device) -> Iterator[str]:
    yield (
        f"Every row trains on {describe_device(device)}, with the crops, input size and batch of "
        f"{Path(table.recipe).stem} and no gradient accumulation. Its last weights are scored."
    )
    for job in jobs:
        row = job.result.row
        if not row.yolo:
            precision = PRECISION_NAMES[choose_precision(job.cfg.optim_wrapper.precision, device)]
            yield f"Configs train in {precision}. Their minutes include start-up, validation and generating crops."
            continue
        yield "Ultralytics trains in fp32. Its minutes exclude start-up, validation and generating crops."
        if row.pretrained_weights is None:
            yield "YOLO rows start from random weights unless a note names a file, whereas most users fine-tune."
        else:
            yield f"{row.name} starts from {row.pretrained_weights.name}."
