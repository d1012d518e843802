"""Training and testing a YOLO row. Our evaluator scores its detections."""

import shutil
from pathlib import Path
from typing import Any

from ...api.report import write_outputs
from ...compat import get_resize_rule
from ...datasets import get_input_records
from ...evaluation import OPTION_NAMES, evaluate
from ...structures import Record
from ..runs import COMMAND_LOG_FILE, RunStore, TableRun, hash_settings
from .command import YoloCommand
from .data import read_detections, write_data_yaml, write_resized_split, write_split
from .equal_time import RACE_WEIGHTS_FILE, train_race
from .logs import read_training_cost

# As in the papers. A race's rows may have more queries, and a crowded image more objects.
MAX_DETECTIONS = 300
MAX_RACE_DETECTIONS = 1000
# The options of a row that also apply to its test.
TEST_ARGUMENTS = {"conf", "iou", "max_det", "nms", "agnostic_nms", "augment"}


def train_and_test_yolo(command: YoloCommand, run: TableRun, store: RunStore) -> None:
    if not run.is_trained:
        base_arguments = {
            "model": f"{run.row.yolo}.yaml",
            "pretrained": False,
            "batch": run.cfg.train_dataloader.batch_size,
            "seed": run.seed,
            "amp": False,  # its check for mixed precision downloads a model
            "plots": False,
        }
        train = train_race if run.is_race else _train_with_default_recipe
        train(command, run, store, base_arguments)
    _test(command, run, store)


def _get_longer_side(run: TableRun) -> int:
    """Return `imgsz`: Ultralytics scales an image by its longer side."""
    rule = get_resize_rule(run.cfg)
    return max(rule.height, rule.width)


def _prepare_split(command: YoloCommand, run: TableRun, store: RunStore, stage: str) -> tuple[list[Record], Path]:
    """Write the images or tiles that our models get, and return their records and their directory.

    Its validation does not support ignored regions, so they are masked in that split too.
    """
    config = run.cfg[f"{stage}_dataloader"].dataset
    dataset = store.get_dataset(config.split)
    tile = config.get("tile", "auto")
    records = get_input_records(dataset, config.split, tile)
    cache_key = [store.get_digest(config.split), tile]
    if run.is_race:
        rule = get_resize_rule(run.cfg)
        directory = command.directory / "data" / hash_settings([*cache_key, rule])
        return records, write_resized_split(directory, dataset, records, rule)
    mask_ignored = stage != "test"
    directory = command.directory / "data" / hash_settings([*cache_key, mask_ignored])
    return records, write_split(directory, dataset, records, mask_ignored)


def _train_with_default_recipe(
    command: YoloCommand, run: TableRun, store: RunStore, base_arguments: dict[str, Any]
) -> None:
    _, train_directory = _prepare_split(command, run, store, "train")
    _, val_directory = _prepare_split(command, run, store, "val")
    loop = run.cfg.train_cfg
    arguments = {"epochs": loop.max_epochs, "patience": loop.get("patience") or 0, "imgsz": _get_longer_side(run)}
    if minutes := loop.get("minutes"):
        arguments["time"] = minutes / 60
    if loop.get("val_interval", 1) >= loop.max_epochs:
        arguments["val"] = False  # as for our rows, only the last weights are validated
    data = write_data_yaml(run.directory / "data.yaml", train_directory, val_directory, store.classes)
    command.train(run.directory, data, base_arguments | arguments | run.row.options)
    run.mark_trained(read_training_cost([run.directory]))


def _test(command: YoloCommand, run: TableRun, store: RunStore) -> None:
    records, image_directory = _prepare_split(command, run, store, "test")
    output_directory = run.test_directory / "detections"
    shutil.rmtree(output_directory, ignore_errors=True)  # it appends to the files of an earlier attempt
    output_directory.mkdir(parents=True)
    arguments = {"conf": 0.001, "max_det": MAX_RACE_DETECTIONS if run.is_race else MAX_DETECTIONS}
    arguments |= {key: value for key, value in run.row.options.items() if key in TEST_ARGUMENTS}
    command.run(
        "val",
        run.directory / COMMAND_LOG_FILE,
        model=run.directory / (RACE_WEIGHTS_FILE if run.is_race else "train/weights/best.pt"),
        data=write_data_yaml(output_directory / "data.yaml", image_directory, image_directory, store.classes),
        imgsz=_get_longer_side(run),
        batch=1,  # if NMS times out, it skips the rest of a batch
        project=run.test_directory,
        name=output_directory.name,
        save_txt=True,
        save_conf=True,
        plots=False,
        **arguments,
    )
    rule = get_resize_rule(run.cfg) if run.is_race else None
    evaluation = evaluate(
        records,
        read_detections(output_directory / "labels", records, rule),
        store.classes,
        split=run.row.split,
        input_size=(rule.height, rule.width) if rule else (_get_longer_side(run),) * 2,
        category_ids=store.get_dataset(run.row.split).category_ids,
        **{key: value for key, value in run.cfg.test_evaluator.items() if key in OPTION_NAMES},
    )
    write_outputs(run.test_directory, evaluation)
