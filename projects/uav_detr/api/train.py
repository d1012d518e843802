"""Training, from a config's name to checkpoints and a report."""

import copy
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import is_main_process, master_only
from mmengine.runner import Runner

from ..config import Overrides, find_config, read_config
from ..engine import (
    HISTORY_FILE,
    Interrupted,
    build_runner,
    compute_config_digest,
    create_shared_work_dir,
    evaluate_best_weights,
    find_latest_checkpoint,
    has_run,
    init_process_group,
    load_resume_config,
    summarize_run,
)
from ..errors import UserError
from ..evaluation import Evaluation
from ..utils import Paths, list_work_dirs
from .report import write_outputs, write_report
from .run_outputs import RunInfo, check_run_outputs, read_run_info, write_run_info


def train(
    config: str | Path | None = None,
    *,
    data: Paths = None,
    format: str | None = None,
    rename: Mapping[str, str] | None = None,
    frame_step: int | None = None,
    work_dir: str | Path | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    img_size: int | Sequence[int] | None = None,
    seed: int | None = None,
    load_from: str | Path | None = None,
    pretrained: bool | str | Path | None = None,
    resume: bool | str | Path = False,
    device: str | None = None,
    precision: str | None = None,
    amp: bool = False,
    auto_scale_lr: bool = False,
    compile: bool = False,
    launcher: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    started: float | None = None,
) -> dict[str, Any] | None:
    """Train to the end, as `uav-detr train` does. The keywords are its options. Raises `Interrupted` after a signal.

    Args:
        config: A config file or a shipped config's name. A resumed run needs it only for custom modules.
        resume: True for the work directory's latest checkpoint, or such a file.
        started: The value of `time.monotonic` from which `minutes` count; by default, now.

    Returns:
        What `--json` prints: the validation scores of `weights`, which is the best checkpoint; `work_dir`, `steps`,
        `skipped` and `seconds`; and after fine-tuning `before`, the scores of the starting weights. None on ranks
        other than 0.
    """
    started = started or time.monotonic()
    for name, value in {"epochs": epochs, "minutes": minutes, "batch_size": batch_size}.items():
        if value is not None and not value > 0:
            raise UserError(f"{name}: must be > 0, got {value}")
    flags = {"load_from": load_from and str(load_from), "launcher": launcher, "auto_scale_lr.enable": auto_scale_lr}
    flags |= {"train_cfg.compile": compile and "auto"}
    options = {key: value for key, value in flags.items() if value} | dict(cfg_options or {})
    overrides = Overrides(
        data=data,
        format=format,
        rename=rename,
        frame_step=frame_step,
        epochs=epochs,
        minutes=minutes,
        batch_size=batch_size,
        img_size=img_size,
        seed=seed,
        pretrained=pretrained,
        device=device,
        precision=precision,
        amp=amp,
        options=options,
    )
    cfg = _load_run_config(config, overrides, work_dir, resume)

    directory = Path(cfg.work_dir)
    if not cfg.get("train_dataloader"):
        raise UserError(f"{config}: has no train_dataloader, so it cannot be trained")
    runner = build_runner(cfg)
    runner.started = started
    check_run_outputs(directory, "train")
    try:
        runner.train()
    except Interrupted:
        _write_results(runner, directory, config, None)
        raise
    evaluation = evaluate_best_weights(runner)
    _write_results(runner, directory, config, evaluation)
    if not is_main_process():
        return None
    return summarize_run(runner, directory, evaluation) | {"seconds": time.monotonic() - started}


def _load_run_config(
    config: str | Path | None, overrides: Overrides, work_dir: str | Path | None, resume: bool | str | Path
) -> Config:
    """Return the config of a new or resumed run, with its `work_dir`. Initializes the process group."""
    if config is None and not (resume and (work_dir or resume not in (True, "auto"))):
        raise UserError("give a config; or, to continue a run, --resume with its --work-dir or its last.pth")
    file_config = None if config is None else read_config(config)
    new_config = Config(dict(overrides.options)) if file_config is None else _create_run_config(file_config, overrides)
    resume = resume or (new_config.get("resume") and (new_config.get("load_from") or True)) or False
    directory = work_dir or new_config.get("work_dir")
    if not resume:
        init_process_group(new_config)
        new_config.work_dir = str(directory or create_shared_work_dir(_get_config_name(config)))
        return new_config
    if resume in (True, "auto"):
        *existing, next_directory = list_work_dirs(_get_config_name(config)) if directory is None else [Path(directory)]
        resume = find_latest_checkpoint(next(filter(has_run, reversed(existing)), next_directory))
        directory = directory or resume.parent
    cfg = load_resume_config(Path(str(resume)), file_config, overrides) or new_config
    cfg.update(resume=True, load_from=str(resume), work_dir=str(directory or Path(str(resume)).parent))
    return cfg


def _get_config_name(config: str | Path | None) -> str:
    return find_config(config or "").stem


def _create_run_config(file_config: Config, overrides: Overrides) -> Config:
    cfg = copy.deepcopy(file_config)
    cfg.file_digest = compute_config_digest(file_config)
    overrides.apply(cfg)
    return cfg


@master_only
def _write_results(runner: Runner, directory: Path, config: str | Path | None, evaluation: Evaluation | None) -> None:
    if config is not None or read_run_info(directory) is None:
        name = None if config is None else str(config)
        write_run_info(directory, RunInfo.from_config("train", runner.cfg.to_dict(), name, runner.seed))
    if evaluation is not None:
        write_outputs(directory, evaluation, results=False)
    elif (directory / HISTORY_FILE).is_file() and (directory / HISTORY_FILE).stat().st_size:
        write_report(directory)
