"""Samplers that give fixed-size batches and a reproducible seed for each sample's augmentation."""

import random
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from mmdet.registry import DATA_SAMPLERS
from mmengine.dataset import DefaultSampler
from torch.utils.data import BatchSampler, Dataset, Sampler


def seed_generators(seed: int) -> None:
    """Seed the global generators of the host, which MMDetection's transforms use."""
    np.random.seed(seed)
    random.seed(seed)
    torch.default_generator.manual_seed(seed)


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed the global generators inside the context, and restore their states afterward."""
    numpy_state = np.random.get_state()
    python_state = random.getstate()
    torch_state = torch.get_rng_state()
    seed_generators(seed)
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
        torch.set_rng_state(torch_state)


def _shuffle_epoch(size: int, seed: int, epoch: int) -> tuple[np.ndarray, np.random.Generator]:
    """Return an epoch's permutation, and the generator for its other random values."""
    generator = np.random.default_rng([seed, epoch])
    return generator.permutation(size), generator


@DATA_SAMPLERS.register_module()
class EpochSampler(DefaultSampler):
    """MMEngine's sampler, except that no two runs share an order: there, epoch 1 of seed 0 is epoch 0 of seed 1."""

    def __iter__(self) -> Iterator[int]:
        size = len(self.dataset)
        order = _shuffle_epoch(size, self.seed, self.epoch)[0] if self.shuffle else np.arange(size)
        return iter(np.resize(order, self.total_size)[self.rank :: self.world_size].tolist())


@DATA_SAMPLERS.register_module()
class FullBatchSampler(BatchSampler):
    """Fills the last batch with the epoch's first images, so all steps have one shape and no image is dropped."""

    def __init__(self, sampler: Sampler[int] | Iterable[int], batch_size: int) -> None:
        super().__init__(sampler, batch_size, drop_last=False)

    def __iter__(self) -> Iterator[list[int]]:
        first: list[int] = []
        for batch in super().__iter__():
            first = first or batch
            yield batch + list(islice(cycle(first), self.batch_size - len(batch)))


class SeededBatches:
    """The batches of any batch sampler over `size` samples, from a given step on, with a seed beside each index.

    The seeds depend only on the run's seed, the epoch and the position in it. Ranks are interleaved within a step,
    as in the samplers, so N ranks see what one rank sees at N times the batch.
    """

    def __init__(self, batches: BatchSampler, size: int, seed: int, rank: int = 0, world_size: int = 1) -> None:
        self.batches = batches
        self.sampler = getattr(batches, "sampler", None)
        self.batch_size = getattr(batches, "batch_size", None)
        self.size = size
        self.seed = seed
        self.rank = rank
        self.world_size = world_size
        self._epoch = 0
        self._step = 0

    def seek(self, epoch: int, step: int) -> None:
        """Make the next iteration start at this `step` of this `epoch`."""
        self._epoch = epoch
        self._step = step
        if self.sampler is not None and hasattr(self.sampler, "set_epoch"):
            self.sampler.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[list[tuple[int, int]]]:
        # Requesting one extra batch exhausts a finite sampler, and still terminates an infinite one.
        batches = list(islice(self.batches, len(self) + 1))[: len(self)]
        _, generator = _shuffle_epoch(self.size, self.seed, self._epoch)
        seeds = generator.integers(2**32, size=(len(batches), max(map(len, batches)), self.world_size))
        for step in range(self._step, len(batches)):
            yield list(zip(batches[step], seeds[step, :, self.rank].tolist(), strict=False))


class SeededDataset(Dataset):
    """Wraps a dataset to take the (index, seed) pairs of `SeededBatches`, and forwards attribute access to it."""

    wrapped: Any

    def __init__(self, dataset: Sized) -> None:
        vars(self)["wrapped"] = dataset

    def __len__(self) -> int:
        return len(self.wrapped)

    def __getitem__(self, key: int | tuple[int, int]) -> Any:
        if not isinstance(key, tuple):
            return self.wrapped[key]
        index, seed = key
        with use_seed(seed):
            return self.wrapped[index]

    def __getattr__(self, name: str) -> Any:
        if name == "wrapped" or name.startswith("__"):  # pickle looks these up before `wrapped` is set
            raise AttributeError(name)
        return getattr(self.wrapped, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.wrapped, name, value)
