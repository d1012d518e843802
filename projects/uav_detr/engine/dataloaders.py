"""Building dataloaders with MMEngine, with defaults for the device and the available memory."""

import copy
import logging
import multiprocessing
import pickle
from collections.abc import Callable, Sequence
from multiprocessing.context import SpawnContext, SpawnProcess
from typing import Any

import torch
from mmengine.config import ConfigDict
from mmengine.dist import get_dist_info
from mmengine.runner import Runner
from torch.utils.data import DataLoader

from ..compat import find_drone_sections, find_fit_transforms, has_seed_per_rank
from ..config import wrap_config_errors
from ..datasets import ConfigDatasets, DatasetIndex, SeededBatches, SeededDataset, collate_padded, find_drone_datasets
from ..geometry import ResizeRule, choose_batch_size
from ..models import Uint8Preprocessor
from ..utils import count_cores_per_rank, get_free_bytes_per_rank, has_shared_memory
from .runner_state import get_device, get_network

log = logging.getLogger(__name__)
# The fraction of the free memory that each stage may use for decoded images.
CACHE_FRACTIONS = {"train": 0.4, "val": 0.1, "test": 0.0}
MAX_WORKERS = 8
# The assumed image size without a FitImage: MMDetection's default scale, in fp32.
DEFAULT_IMAGE_BYTES = 800 * 1333 * 3 * 4


def build_loader(runner: Runner, section: ConfigDict, stage: str, sources: ConfigDatasets | None = None) -> DataLoader:
    """Return the loader of `stage`: "train", "val" or "test". Without `sources`, each DroneDataset reads its files."""
    network = get_network(runner)
    section = _fill_defaults(copy.deepcopy(section), stage, get_device(runner), sources)
    if stage == "train" and isinstance(getattr(network, "data_preprocessor", None), Uint8Preprocessor):
        section.setdefault("collate_fn", collate_padded)
    with wrap_config_errors(f"{stage}_dataloader"):
        loader = Runner.build_dataloader(section, runner.seed, has_seed_per_rank(runner))
    datasets = list(find_drone_datasets(loader.dataset))
    for dataset in datasets if stage != "test" else ():
        dataset.preload()
    if datasets and stage == "train":
        object_counts = [len(record.labels) for dataset in datasets for record in dataset.records]
        message = "Training on %d images (%d without objects) and %d objects of: %s"
        class_names = ", ".join(datasets[0].metainfo["classes"])
        log.info(message, len(object_counts), object_counts.count(0), sum(object_counts), class_names)
    if loader.num_workers:
        _prepare_workers(loader, section)
    return loader


def _get_resize_rule(section: ConfigDict) -> ResizeRule | None:
    return next((ResizeRule(step["height"], step["width"]) for step in find_fit_transforms(section)), None)


def _make_getter(data: DatasetIndex) -> Callable[[], DatasetIndex]:
    return lambda: data


def _fill_defaults(section: ConfigDict, stage: str, device: torch.device, sources: ConfigDatasets | None) -> ConfigDict:
    """Resolve the "auto" settings, which are the default for a DroneDataset. A stock dataset keeps PyTorch's."""
    datasets = find_drone_sections(section)
    rule = _get_resize_rule(section)
    on_gpu = device.type == "cuda"
    for dataset in datasets:
        dataset.setdefault("cache_bytes", int(CACHE_FRACTIONS[stage] * get_free_bytes_per_rank() / len(datasets)))
        if sources is not None:  # a function, because MMEngine deep-copies the section
            dataset["data"] = _make_getter(sources.get_dataset(dataset))
    if datasets:
        section = ConfigDict(
            {"num_workers": "auto", "pin_memory": on_gpu, "persistent_workers": stage != "test"} | section
        )
        if stage != "train":
            section.setdefault("batch_size", "auto")
    if section.get("num_workers") == "auto":  # on a CPU, the model needs every core
        section.num_workers = min(MAX_WORKERS, count_cores_per_rank() - 1) if on_gpu else 0
    if section.get("batch_size") == "auto":
        section.batch_size = 1 if rule is None else choose_batch_size(rule, device.type)
    if not section.get("num_workers"):
        section.persistent_workers = False
    return section


class _WorkerProcess(SpawnProcess):
    """A spawned process unpickles its own class first. That imports our package, which lets mmdet be imported."""


class _WorkerContext(SpawnContext):
    Process = _WorkerProcess


class _PickledBatch:
    """Unpickles as `batch`. It is sent through the worker's pipe, whereas plain tensors use /dev/shm."""

    def __init__(self, batch: object) -> None:
        self.content = pickle.dumps(batch, pickle.HIGHEST_PROTOCOL)

    def __reduce__(self) -> tuple[Callable[[bytes], object], tuple[bytes]]:
        return pickle.loads, (self.content,)


class _CollateAndPickle:
    def __init__(self, collate: Callable[[Any], object]) -> None:
        self.collate = collate

    def __call__(self, items: Sequence[object]) -> _PickledBatch:
        return _PickledBatch(self.collate(items))


def _prepare_workers(loader: DataLoader, section: ConfigDict) -> None:
    if loader.multiprocessing_context is None and multiprocessing.get_start_method() != "fork":
        loader.multiprocessing_context = _WorkerContext()
    rule = _get_resize_rule(section)
    batch_size = section.get("batch_size") or 1
    image_bytes = DEFAULT_IMAGE_BYTES if rule is None else 3 * rule.height * rule.width
    batch_count = loader.num_workers * (loader.prefetch_factor or 0) + 2
    if not has_shared_memory(2 * batch_count * batch_size * image_bytes):  # training and validation loaders
        log.info("/dev/shm is small, so batches are sent through pipes. In Docker, --shm-size=2g is faster")
        loader.collate_fn = _CollateAndPickle(loader.collate_fn)


def make_seeded_loader(loader: DataLoader, seed: int) -> DataLoader:
    """Return `loader` with `SeededBatches`: it can start at any step, and its samples do not depend on the worker."""
    option_names = (
        *("num_workers", "collate_fn", "pin_memory", "timeout", "worker_init_fn"),
        *("multiprocessing_context", "prefetch_factor", "persistent_workers"),
    )
    dataset = SeededDataset(loader.dataset)  # type: ignore[arg-type]
    batches = SeededBatches(loader.batch_sampler, len(dataset), seed, *get_dist_info())  # type: ignore[arg-type]
    return DataLoader(dataset, batch_sampler=batches, **{name: getattr(loader, name) for name in option_names})
