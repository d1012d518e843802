"""Testing a model on a split of a dataset."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...compat import get_held_out
from ...config import register_parts
from ...errors import UserError
from ...evaluation import DEFAULT_SCALES, FORMATTERS, PICKLE_SUFFIXES, TestTimeAugmentation, get_submission_directory
from ...geometry import to_height_width
from ...inference import find_export, open_runtime
from ...utils import Paths, check_output_directory, create_work_dir
from ...visualization import check_prediction_images, write_prediction_images
from ...weights import DEFAULT_CHECKPOINT, resolve_weights_path
from ..report import write_outputs
from ..run_outputs import (
    RESULTS_FILE,
    RunInfo,
    check_run_outputs,
    choose_output_directory,
    read_run_info,
    write_run_info,
)
from .corruptions import score_corruptions
from .options import DataPaths, ScoringOptions, open_results_manifest
from .runtime import RuntimeTest, is_deployable

if TYPE_CHECKING:
    from ...compat import Checkpoint
    from . import runner

log = logging.getLogger(__name__)
DEFAULT_ARCHITECTURE = "SecondLook"


def evaluate(
    model: str | Path,
    data: DataPaths | None = None,
    *,
    config: str | Path | None = None,
    format: str | None = None,
    split: str | None = None,
    rename: Mapping[str, str] | Sequence[str] | None = None,
    frame_step: int | None = None,
    classes: str | Sequence[str] | None = None,
    protocol: str | None = None,
    max_dets: int | None = None,
    coco_backend: str | None = None,
    threshold: float | None = None,
    hit: str | None = None,
    size_bins: Sequence[float] | None = None,
    tile: bool | int = False,
    corruptions: bool = False,
    img_size: int | Sequence[int] | None = None,
    batch_size: int | None = None,
    device: str | None = None,
    precision: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    launcher: str = "none",
    tta: bool = False,
    tta_scales: Sequence[float] | None = None,
    work_dir: str | Path | None = None,
    out: str | Path | None = None,
    show_dir: str | Path | None = None,
    no_labels: bool = False,
    show: bool = False,
    wait_time: float = 2.0,
    take_over_process: bool = False,
) -> dict[str, Any]:
    """Run `uav-detr test` with its options as keywords. Return what `--json` prints, or an empty dict off rank 0.

    An exported file, or a checkpoint of one of our detectors, runs as in `predict`. A `config` or one of MMDetection's
    options selects MMEngine's runner instead. docs/python.md describes the options.

    Args:
        data: One dataset or several. Defaults to the config's, or to the one that the checkpoint was trained on.
        tile: True for tiles of the input's size, or their longer side in pixels.
        tta_scales: The scales of test-time augmentation. Implies `tta`.
        take_over_process: Allows faster settings that affect the whole process, as the command does.
    """
    options = ScoringOptions.from_arguments(
        data,
        format=format,
        split=split,
        rename=rename,
        frame_step=frame_step,
        classes=classes,
        protocol=protocol,
        max_dets=max_dets,
        coco_backend=coco_backend,
        threshold=threshold,
        hit=hit,
        size_bins=size_bins,
        tile=tile,
    )
    if tta or tta_scales is not None:
        options = replace(options, tta=TestTimeAugmentation(DEFAULT_SCALES if tta_scales is None else tta_scales))
    model = Path(model)
    out = Path(out) if out else None
    size = None if img_size is None else to_height_width(img_size)
    writes_pickle = out is not None and out.suffix.lower() in PICKLE_SUFFIXES
    if out is not None and work_dir is not None and out.resolve() == Path(work_dir, RESULTS_FILE).resolve():
        out = None if choose_output_directory("test", Path(work_dir)) == Path(work_dir) else out
    if out is not None:
        open_results_manifest(out).check(out, inputs=[resolve_weights_path(model), *filter(None, [config])], data=data)

    runner_flags = {
        "--cfg-options": cfg_options,
        "--launcher": launcher != "none",
        "--show": show,
        "--out FILE.pkl": writes_pickle,
    }
    runner_flag = next((flag for flag, value in runner_flags.items() if value), None)
    is_export = find_export(model) is not None
    if is_export and runner_flag:
        raise UserError(f"{model}: {runner_flag} is for checkpoints, not for exported models")
    needs_runner = not is_export and bool(config or runner_flag)
    # The default model's checkpoint is not needed here, so it can be tested where PyTorch is not installed.
    is_default = resolve_weights_path(model) == DEFAULT_CHECKPOINT and data is not None and not needs_runner
    checkpoint = None if is_export or is_default else _read_checkpoint(model)
    stored_config = checkpoint.config if checkpoint else {}

    test: RuntimeTest | runner.RunnerTest
    architecture = None
    if is_export or is_default or (not needs_runner and is_deployable(stored_config)):
        options = options.replace_dataset(held_out=get_held_out(stored_config))
        options = options.fill_defaults(_read_config_dict(config) if config else stored_config)
        if not options.dataset.paths:
            raise UserError(f"{model}: does not name a dataset that can be read here; pass --data")
        output_directory = _check_work_dir(work_dir, options.dataset.paths)
        runtime = open_runtime(model, device or "auto", precision, size)
        if take_over_process:
            runtime.take_over_process()
        test = RuntimeTest(runtime, options, batch_size)
        architecture = runtime.info.architecture
    else:
        from ...config import Overrides
        from .runner import RunnerTest

        if precision is not None:
            raise UserError("--precision is for a model tested alone; with a config, set test_cfg.fp16=True")
        overrides = Overrides(
            data=options.dataset.data_root or None,
            format=format,
            rename=options.dataset.rename,
            frame_step=frame_step,
            device=device,
            img_size=size,
            batch_size=batch_size,
            options={"launcher": launcher, **(cfg_options or {})},
        )
        test = RunnerTest(model, config, overrides, options)
        test.pickle_path = out if writes_pickle else None
        if corruptions:
            test.enable_corruptions()
        if show:
            test.enable_display(wait_time)
        output_directory = _check_work_dir(work_dir or test.cfg.get("work_dir"), test.protected_paths)
        output_directory = test.load(output_directory, checkpoint.threshold if checkpoint else None)

    # The locations of the dataset and its images are known only now.
    if output_directory is not None:
        check_output_directory(
            output_directory, option="--work-dir", data=test.protected_paths, images=test.image_paths
        )
    if out is not None:
        check_output_directory(out.parent, data=test.protected_paths, images=test.image_paths)
    if show_dir:
        check_prediction_images(Path(show_dir), test.image_paths, test.protected_paths)

    evaluation, metrics = test.run()
    extras: dict[str, Any] = {"metrics": metrics} if metrics else {}
    if options.tta is not None:
        extras["tta"] = True
    if evaluation is not None:
        output_directory = output_directory or create_work_dir("test")
        write_run_info(output_directory, _describe_run(model, architecture, config, stored_config, test.data_paths))
        report_path = write_outputs(output_directory, evaluation, held_out=test.held_out, extras=extras)
        conditions = evaluation.scores.conditions
        submission = get_submission_directory(output_directory, conditions.protocol, conditions.split)
        if conditions.protocol in FORMATTERS and submission.is_dir():
            extras["submission"] = str(submission)
        if out is not None and not writes_pickle:
            with (output_directory / RESULTS_FILE).open("rb") as source, open_results_manifest(out).open(out) as file:
                shutil.copyfileobj(source, file)
        if show_dir:
            write_prediction_images(Path(show_dir), evaluation, show_gt=True, show_labels=not no_labels)
        log.info("Report: %s", report_path)
    if corruptions:
        extras["corruptions"] = score_corruptions(lambda name: test.run(name)[0], output_directory)
    return {} if evaluation is None else evaluation.scores.as_dict() | extras


def _read_checkpoint(model: Path) -> "Checkpoint | None":
    """Return the checkpoint, or None for a `transformers` model, which is a directory or a name on the hub."""
    register_parts()
    from ...compat import CHECKPOINT_SUFFIXES, read_checkpoint

    is_checkpoint = resolve_weights_path(model).is_file() or model.suffix in CHECKPOINT_SUFFIXES
    return read_checkpoint(model) if is_checkpoint else None


def _read_config_dict(config: str | Path) -> dict[str, Any]:
    from ...config import load_config

    return load_config(config).to_dict()


def _check_work_dir(work_dir: str | Path | None, data: Paths) -> Path | None:
    """Return the directory that the outputs go to, after checking that they may be written there."""
    if work_dir is None:
        return None
    directory = choose_output_directory("test", Path(work_dir))
    check_run_outputs(directory, "test", data=data)
    return directory


def _describe_run(
    model: Path,
    architecture: str | None,
    config: str | Path | None,
    stored_config: Mapping[str, Any],
    data_paths: Sequence[Path],
) -> RunInfo:
    training_info = read_run_info(model.parent) if stored_config else None
    config_name = config or (training_info.config if training_info and training_info.command == "train" else None)
    info = RunInfo.from_config("test", stored_config, config_name and str(config_name))
    if resolve_weights_path(model) == DEFAULT_CHECKPOINT:
        architecture = DEFAULT_ARCHITECTURE
    architecture = info.model or architecture
    description = f"{model}: {architecture}" if architecture else str(model)
    log.info("Model: %s", description)
    return RunInfo("test", description, info.config, [str(path) for path in data_paths], info.seed)
