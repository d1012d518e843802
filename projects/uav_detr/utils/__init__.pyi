from .atomic_io import atomic_write, get_temporary_path
from .concurrency import THREAD_COUNT, map_in_threads
from .device import (
    PRECISION_NAMES,
    PRECISIONS,
    choose_device,
    choose_precision,
    choose_training_device,
    count_cores_per_rank,
    describe_device,
    prepare_device,
)
from .device_names import parse_gpu_index
from .file_names import make_unique_names, natural_sort_key, normalize_file_name
from .garbage_collection import pause_garbage_collection
from .grouping import group_by
from .logs import suppress_log_warnings
from .manifest import MANIFEST_FILE, OutputManifest, compute_checksum
from .memory import get_free_bytes_per_rank, has_shared_memory, pause_malloc_trim
from .output_guard import Paths, check_output_directory, find_enclosing_dataset, to_path_list
from .progress import LOG_INTERVAL_SECONDS, Progress, track_progress
from .signals import exit_if_threads_blocked, get_hangup_signals, handle_signals, start_daemon_thread, stop_on_signal
from .staging import check_new_directory, stage_directory
from .text import format_metric, format_metric_table, format_table
from .work_dirs import WORK_DIRS, create_work_dir, list_work_dirs

__all__ = [
    "LOG_INTERVAL_SECONDS",
    "MANIFEST_FILE",
    "PRECISIONS",
    "PRECISION_NAMES",
    "THREAD_COUNT",
    "WORK_DIRS",
    "OutputManifest",
    "Paths",
    "Progress",
    "atomic_write",
    "check_new_directory",
    "check_output_directory",
    "choose_device",
    "choose_precision",
    "choose_training_device",
    "compute_checksum",
    "count_cores_per_rank",
    "create_work_dir",
    "describe_device",
    "exit_if_threads_blocked",
    "find_enclosing_dataset",
    "format_metric",
    "format_metric_table",
    "format_table",
    "get_free_bytes_per_rank",
    "get_hangup_signals",
    "get_temporary_path",
    "group_by",
    "handle_signals",
    "has_shared_memory",
    "list_work_dirs",
    "make_unique_names",
    "map_in_threads",
    "natural_sort_key",
    "normalize_file_name",
    "parse_gpu_index",
    "pause_garbage_collection",
    "pause_malloc_trim",
    "prepare_device",
    "stage_directory",
    "start_daemon_thread",
    "stop_on_signal",
    "suppress_log_warnings",
    "to_path_list",
    "track_progress",
]
