"""MMEngine's runner, for any config. It resolves the config, selects the device, and loads checkpoints safely."""

import logging
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config, ConfigDict
from mmengine.dist import is_main_process
from mmengine.hooks import EMAHook, Hook
from mmengine.logging import MMLogger
from mmengine.model import convert_sync_batchnorm, is_model_wrapper, revert_sync_batchnorm
from mmengine.optim import BaseOptimWrapper
from mmengine.registry import MODEL_WRAPPERS, RUNNERS  # not mmdet's, where its stock tools/train.py would not look
from mmengine.runner import BaseLoop, Runner, save_checkpoint
from mmengine.visualization import Visualizer
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from ..compat import (
    BaseRunner,
    Checkpoint,
    Content,
    find_drone_sections,
    find_hooks,
    get_type_name,
    read_held_out,
    write_content,
)
from ..config import DEFAULT_HOOKS, register_parts, skip_pretrained, uses_drone_runner, wrap_config_errors
from ..config.resolve import resolve
from ..datasets import DROPPED, ConfigDatasets, DroneDataset, are_classes_equal, find_alerting_labels
from ..errors import UserError
from ..evaluation import get_drone_metrics
from ..models import build_model, load_strict, read_weights
from ..utils import WORK_DIRS, check_output_directory, choose_training_device, pause_malloc_trim
from .checkpoints import create_snapshot, get_resumable_content, read_resumable, write_weights
from .dataloaders import build_loader
from .distributed import broadcast_errors, init_process_group
from .fine_tuning import find_drone_labels, load_for_fine_tuning, match_source_labels
from .runner_state import (
    ALERTING_CLASSES,
    NEW_CLASS_ROWS,
    STARTING_THRESHOLD,
    get_classes,
    get_hooks,
    get_network,
    is_training,
)
from .work_dir import LOG_FILE, attach_log_handlers, find_latest_checkpoint, initialize_work_directory, lock_directory

log = logging.getLogger(__name__)
AMP_PRECISIONS = {None: "bf16", "bfloat16": "bf16", "float16": "fp16", "float32": "fp32"}  # on a CPU
# The keys of `train_cfg` that our hooks read, and that a stock loop rejects.
HOOK_SETTINGS = ("patience", "compile", "minutes")


@RUNNERS.register_module()
class DroneRunner(BaseRunner):
    """Builds stock modules as MMEngine does, so a stock config trains to the same weights. Use `from_cfg`.

    Attributes:
        started: The value of `time.monotonic` from which a time budget counts.
        prints_scores: False if the caller prints the test metrics itself.
    """

    sources: ConfigDatasets
    started: float
    prints_scores = True

    @classmethod
    def from_cfg(cls, cfg: Config | dict[str, Any]) -> "DroneRunner":
        start_time = time.monotonic()
        cfg = cfg if isinstance(cfg, Config) else Config(cfg)
        resolve(cfg)  # report config errors before reading any data
        sources = ConfigDatasets(cfg, cfg.get("classes"))
        cfg = resolve(cfg, sources)
        if cfg.get("train_dataloader") and cfg.get("work_dir"):
            datasets = sources.datasets.values()
            images = [record.path for data in datasets for record in data.get_records()]
            paths = [path for data in datasets for path in data.paths]
            check_output_directory(cfg.work_dir, option="--work-dir", data=paths, images=images)
        runner = super().from_cfg(cfg)
        runner.sources = sources
        runner.started = start_time
        return runner

    def __init__(self, *args: Any, experiment_name: str | None = None, cfg: Config, **kwargs: Any) -> None:
        # MMEngine keeps loggers and message hubs by name, process-wide, and its names change only once a second.
        name = f"{experiment_name or Path(cfg.filename or 'run').stem}_{uuid.uuid4().hex[:6]}"
        super().__init__(*args, experiment_name=name, cfg=cfg, **kwargs)

    @property
    def network(self) -> nn.Module:
        return get_network(self)

    @property
    def _logs_as_mmengine(self) -> bool:
        return not find_hooks(self.cfg, "HistoryHook") or bool(find_hooks(self.cfg, "LoggerHook"))

    # The environment and the logs.

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        init_process_group(self.cfg)
        self.device = choose_training_device(self.cfg.get("device", "auto"))
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        super().setup_env(env_cfg)

    def build_logger(self, log_level: int | str = "INFO", *args: Any, **kwargs: Any) -> MMLogger:
        default_level = "INFO" if self._logs_as_mmengine else "WARNING"
        return super().build_logger(self.cfg.get("log_level", default_level), *args, **kwargs)

    @property
    def logs_environment(self) -> bool:
        return self.logger.isEnabledFor(logging.INFO) and self._logs_as_mmengine  # collecting it takes a second

    def build_visualizer(self, visualizer: dict[str, Any] | None = None) -> Visualizer:
        if isinstance(visualizer, dict):
            # Not in the config, because DetInferencer builds the visualizer without a directory and would warn.
            is_used = {"TensorboardVisBackend": uses_drone_runner(self.cfg), "LocalVisBackend": self._logs_as_mmengine}
            backends = [{"type": name} for name in is_used if is_used[name] and self.lazy_train_loop]
            visualizer = {"vis_backends": backends, **visualizer, "name": self.experiment_name}
        with wrap_config_errors("visualizer"):
            return super().build_visualizer(visualizer)

    def dump_config(self) -> None:
        """Do nothing: the directory may hold another run. `train` writes the config once it has the lock."""

    # The components.

    def build_model(self, model: ConfigDict | nn.Module) -> nn.Module:
        if isinstance(model, nn.Module):
            return model
        # A stock config may take its backbone from one file and fine-tune the rest from another.
        if self.resuming or (self.load_from and (uses_drone_runner(self.cfg) or not self.lazy_train_loop)):
            skip_pretrained(model)
        return build_model(model)

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        """Wrap the model as MMEngine does, but on `self.device`, which may be the CPU."""
        if is_model_wrapper(model):
            return model
        model = model.to(self.device)
        if not self.distributed or self.device.type == "cpu":
            model = revert_sync_batchnorm(model)
        elif self.cfg.get("sync_bn"):
            model = convert_sync_batchnorm(model, self.cfg.sync_bn)
        if not self.distributed or self.lazy_train_loop is None:
            return model
        defaults = {"broadcast_buffers": False, "find_unused_parameters": self.cfg.get("find_unused_parameters", False)}
        section = {"type": "MMDistributedDataParallel", **(model_wrapper_cfg or defaults), "module": model}
        with wrap_config_errors("model_wrapper_cfg"):
            if issubclass(MODEL_WRAPPERS.get(section["type"]), DistributedDataParallel):
                section["device_ids"] = [self.device.index] if self.device.type == "cuda" else None
            return MODEL_WRAPPERS.build(section)

    def build_dataloader(self, dataloader: ConfigDict | DataLoader, *args: Any, **kwargs: Any) -> DataLoader:
        for stage in ("train", "val", "test"):
            if dataloader is self.get_dataloader_config(stage) and isinstance(dataloader, dict):
                return build_loader(self, dataloader, stage, self.sources)
        return super().build_dataloader(dataloader, *args, **kwargs)

    def build_train_loop(self, loop: BaseLoop | dict[str, Any]) -> BaseLoop:
        if isinstance(loop, dict) and get_type_name(loop) != "TrainLoop":
            loop = {key: value for key, value in loop.items() if key not in HOOK_SETTINGS}
        with wrap_config_errors("train_cfg"):
            return super().build_train_loop(loop)

    def build_val_loop(self, loop: BaseLoop | dict[str, Any]) -> BaseLoop:
        with wrap_config_errors("val_cfg or val_evaluator"):
            return loop if isinstance(loop, BaseLoop) else _attach_stock_dataset(super().build_val_loop(loop))

    def _restore_held_out_split(self) -> None:
        """Test on the checkpoint's held-out images. A new split of a grown dataset may have training images."""
        loader = self.get_dataloader_config("test")
        sections = [section for section in find_drone_sections(loader) if not section.get("held_out")]
        is_new_split = any(self.sources.get_dataset(section).notes.get("validation") for section in sections)
        if is_new_split and not is_training(self) and (held_out := read_held_out(self.load_from)):
            for section in sections:
                section["held_out"] = held_out
            self.sources.datasets |= ConfigDatasets({"test_dataloader": loader}, self.sources.classes).datasets

    def build_test_loop(self, loop: BaseLoop | dict[str, Any]) -> BaseLoop:
        if not isinstance(loop, BaseLoop):
            self._restore_held_out_split()
        with wrap_config_errors("test_cfg or test_evaluator"):
            return loop if isinstance(loop, BaseLoop) else _attach_stock_dataset(super().build_test_loop(loop))

    def build_optim_wrapper(self, optim_wrapper: BaseOptimWrapper | dict[str, Any]) -> BaseOptimWrapper:
        is_amp = isinstance(optim_wrapper, dict) and get_type_name(optim_wrapper) == "AmpOptimWrapper"
        with wrap_config_errors("optim_wrapper"):
            if is_amp and self.device.type == "cpu":
                log.warning("AmpOptimWrapper needs a GPU, so GuardedOptimWrapper replaces it on the CPU")
                optim_wrapper.pop("loss_scale", None)
                precision = AMP_PRECISIONS[optim_wrapper.pop("dtype", None)]
                optim_wrapper.update(type="GuardedOptimWrapper", precision=precision)
            return super().build_optim_wrapper(optim_wrapper)

    def build_param_scheduler(self, scheduler: Any) -> Any:
        with wrap_config_errors("param_scheduler or schedule"):
            return super().build_param_scheduler(scheduler)

    def register_hooks(
        self, default_hooks: dict[str, Any] | None = None, custom_hooks: list[Hook | dict[str, Any]] | None = None
    ) -> None:
        """Register the hooks. None disables any default hook, which MMEngine allows only for its own."""
        added_names = DEFAULT_HOOKS.keys() - {"runtime_info", "logger", "checkpoint"}
        hooks = {name: hook for name, hook in (default_hooks or {}).items() if hook or name not in added_names}
        with wrap_config_errors("default_hooks or custom_hooks"):
            super().register_hooks(hooks, custom_hooks)

    # Checkpoints.

    def save_checkpoint(
        self,
        out_dir: str,
        filename: str,
        file_client_args: dict[str, Any] | None = None,
        save_optimizer: bool = True,
        save_param_scheduler: bool = True,
        meta: Mapping[str, Any] | None = None,
        by_epoch: bool = True,
        backend_args: dict[str, Any] | None = None,
    ) -> None:
        """Write one of CheckpointHook's files, atomically, with MMEngine's keys but only plain data."""
        if not is_main_process():
            return
        position = {"epoch": self.epoch + by_epoch, "iter": self.iter + (not by_epoch)}
        resumable = save_optimizer or save_param_scheduler
        content = create_snapshot(self, position | dict(meta or {}), resumable)
        for key, is_saved in (("optimizer", save_optimizer), ("param_schedulers", save_param_scheduler)):
            if not is_saved:
                content.pop(key, None)
        if file_client_args or backend_args or "://" in str(out_dir):
            save_checkpoint(content, f"{out_dir}/{filename}", file_client_args, backend_args)
        else:
            (write_content if resumable else write_weights)(content, Path(out_dir, filename))

    def load_checkpoint(self, filename: str, *_: object, **__: object) -> Content:
        """Load a checkpoint without executing code. Only fine-tuning accepts weights that do not all match."""
        checkpoint = read_resumable(filename) if self.resuming else read_weights(filename)
        content = get_resumable_content(checkpoint) if self.resuming else dict(checkpoint.content)
        content["state_dict"] = checkpoint.state_dict
        self.call_hook("after_load_checkpoint", checkpoint=content)
        state = self.network.state_dict()
        # Some published checkpoints hold the preprocessor's mean and std, which now come from the config.
        weights = {
            name: x for name, x in content["state_dict"].items() if name in state or "data_preprocessor." not in name
        }
        checkpoint = replace(checkpoint, state_dict=weights)
        if self.resuming:
            load_strict(self.network, checkpoint)
            # SameRunHook has compared the classes. MMEngine would warn of any other difference.
            content["meta"]["dataset_meta"] = getattr(self.train_dataloader.dataset, "metainfo", None)
        else:
            (self._load_for_training if is_training(self) else self._load_for_testing)(checkpoint)
            for hook in get_hooks(self, EMAHook):  # it has loaded the weights without the class mapping
                if hasattr(hook, "ema_model"):
                    hook.ema_model.module.load_state_dict(self.network.state_dict())
        self.has_loaded = True
        return content

    def _load_for_training(self, checkpoint: Checkpoint) -> None:
        classes = get_classes(self.train_dataloader)
        new_rows = load_for_fine_tuning(self.network, self.cfg.model, classes, checkpoint)
        self.message_hub.update_info(NEW_CLASS_ROWS, new_rows)
        if set(match_source_labels(classes, checkpoint.classes)) == {DROPPED}:
            return
        self.message_hub.update_info(STARTING_THRESHOLD, checkpoint.threshold)
        alerting_classes = [classes[label] for label in find_alerting_labels(classes)]
        if find_drone_labels(checkpoint.classes) and len(alerting_classes) < len(classes):
            log.info("Validation scores only the classes that raise alerts: %s", ", ".join(alerting_classes))
            self.message_hub.update_info(ALERTING_CLASSES, alerting_classes)

    def _load_for_testing(self, checkpoint: Checkpoint) -> None:
        loop = self.lazy_val_loop if isinstance(self.lazy_val_loop, BaseLoop) else self.test_loop
        classes = () if loop is None else get_classes(loop.dataloader)
        if checkpoint.classes and classes and not are_classes_equal(checkpoint.classes, classes):
            raise UserError(f"{checkpoint.source}: is for the classes {checkpoint.classes}, not {classes}")
        load_strict(self.network, checkpoint)

    # The entry points.

    def train(self) -> nn.Module:
        work_dir = Path(self.work_dir)
        with ExitStack() as stack:
            if self.resuming:
                self.load_from = self.load_from or str(find_latest_checkpoint(work_dir))
            resumes_from_work_dir = self.resuming and Path(str(self.load_from)).resolve().parent == work_dir.resolve()
            with broadcast_errors():
                if is_main_process():
                    stack.enter_context(lock_directory(work_dir))
                    if not resumes_from_work_dir:
                        initialize_work_directory(work_dir, self.cfg, self.sources.datasets.values())
            stack.enter_context(self._enter_run(work_dir / LOG_FILE))
            stack.callback(self.visualizer.close)
            return super().train()

    def test(self) -> dict[str, float]:
        self.resuming = False
        with self._enter_run():
            return super().test()

    @contextmanager
    def _enter_run(self, log_file: Path | None = None) -> Iterator[None]:
        with ExitStack() as stack:
            if is_main_process():
                stack.enter_context(attach_log_handlers(log_file))
            if self.device.type == "cpu":
                stack.enter_context(pause_malloc_trim())
            yield


def _attach_stock_dataset(loop: BaseLoop) -> BaseLoop:
    if not isinstance(loop.dataloader.dataset, DroneDataset):
        for metric in get_drone_metrics(loop.evaluator):
            metric.set_dataset(loop.dataloader.dataset)
    return loop


def build_runner(cfg: Config) -> Runner:
    """Return a `DroneRunner`, unless the config names a custom `runner_type`."""
    register_parts()
    try:
        if cfg.get("runner_type", "Runner") in ("Runner", "DroneRunner"):
            return DroneRunner.from_cfg(cfg)
        return RUNNERS.build(cfg)
    except UserError:
        if Path(cfg.work_dir).parent == WORK_DIRS:  # remove the empty directory that was created for this run
            with suppress(OSError):
                Path(cfg.work_dir).rmdir()
                WORK_DIRS.rmdir()
        raise
