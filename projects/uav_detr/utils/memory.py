"""The memory available to this process, including cgroup limits, and glibc's allocator settings."""

import ctypes
import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

CGROUPS = Path("/sys/fs/cgroup")
PROCESS_CGROUPS = Path("/proc/self/cgroup")
SHARED_MEMORY = Path("/dev/shm")
# From glibc's malloc.h, with their defaults.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4
MALLOC_DEFAULTS = {M_TRIM_THRESHOLD: 128 * 1024, M_MMAP_MAX: 65536}


class CgroupFiles(NamedTuple):
    """The file names of one cgroup version. `reclaimable` has the keys of memory.stat that count the page cache."""

    directory: str
    limit: str
    usage: str
    reclaimable: tuple[str, str]


VERSION_1 = CgroupFiles(
    "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_inactive_file", "total_active_file")
)
VERSION_2 = CgroupFiles("", "memory.max", "memory.current", ("inactive_file", "active_file"))


def count_local_ranks() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def get_free_bytes_per_rank() -> int:
    """Return the minimum of the machine's free memory and that of each enclosing cgroup, per local rank."""
    return min([psutil.virtual_memory().available, *_iter_cgroup_free_bytes()]) // count_local_ranks()


def _iter_cgroup_free_bytes() -> Iterator[int]:
    for line in PROCESS_CGROUPS.read_text().splitlines() if PROCESS_CGROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        files = VERSION_1 if controllers else VERSION_2
        group = Path(name.lstrip("/"))
        for directory in (CGROUPS / files.directory / part for part in (group, *group.parents)):
            limit_path = directory / files.limit
            if limit_path.exists() and (limit := limit_path.read_text().strip()).isdigit():
                yield max(0, int(limit) - _read_used_bytes(directory, files))


def _read_used_bytes(directory: Path, files: CgroupFiles) -> int:
    usage = directory / files.usage
    statistics = directory / "memory.stat"
    counts = dict(line.split() for line in statistics.read_text().splitlines()) if statistics.exists() else {}
    cached = sum(int(counts.get(name, 0)) for name in files.reclaimable)
    return max(0, int(usage.read_text()) - cached) if usage.exists() else 0


def has_shared_memory(size: int) -> bool:
    """Return whether /dev/shm, which Docker limits to 64 MB, has `size` free bytes for each local rank."""
    return not SHARED_MEMORY.is_dir() or shutil.disk_usage(SHARED_MEMORY).free >= size * count_local_ranks()


def _set_malloc(options: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)


def disable_malloc_trim() -> None:
    """Make glibc reuse freed memory. By default it maps each large tensor anew, and the kernel zeroes its pages."""
    _set_malloc({M_MMAP_MAX: 0, M_TRIM_THRESHOLD: -1})


@contextmanager
def pause_malloc_trim() -> Iterator[None]:
    """Apply `disable_malloc_trim` within the block, then restore the defaults and release the freed memory."""
    disable_malloc_trim()
    try:
        yield
    finally:
        _set_malloc(MALLOC_DEFAULTS)
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)
