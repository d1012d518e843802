from .dataloaders import CACHE_FRACTIONS
from .distributed import create_shared_work_dir, init_process_group
from .history import HISTORY_FILE, read_history
from .interrupts import Interrupted
from .resume import compute_config_digest, load_resume_config
from .run_summary import evaluate_best_weights, summarize_run
from .runner import build_runner
from .runner_state import get_network
from .work_dir import find_latest_checkpoint, has_run

__all__ = [
    "CACHE_FRACTIONS",
    "HISTORY_FILE",
    "Interrupted",
    "build_runner",
    "compute_config_digest",
    "create_shared_work_dir",
    "evaluate_best_weights",
    "find_latest_checkpoint",
    "get_network",
    "has_run",
    "init_process_group",
    "load_resume_config",
    "read_history",
    "summarize_run",
]
