"""Training and testing a config row, with the commands that a user would run."""

import sys

from ..engine import HISTORY_FILE, read_history
from .complexity import CPU_THREAD_COUNT
from .runs import COMMAND_LOG_FILE, RunStore, TableRun, TrainingCost
from .subprocesses import run_logged

PROGRAM = (sys.executable, "-m", __name__.rsplit(".", 3)[0])
RACE_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(CPU_THREAD_COUNT))


def train_and_test(run: TableRun, store: RunStore) -> None:
    config_path = run.directory / "row.py"
    log_path = run.directory / COMMAND_LOG_FILE
    run.cfg.dump(str(config_path))
    if not run.is_trained:
        command = [*PROGRAM, "train", config_path, "--work-dir", run.directory, "--data", store.spec.path]
        if store.spec.format:
            command += ["--format", store.spec.format]
        if (run.directory / "last.pth").exists():
            command.append("--resume")
        run_logged(command, log_path, RACE_ENVIRONMENT if run.is_race else None)
        history = read_history(run.directory / HISTORY_FILE)  # empty with MMEngine's LoggerHook
        run.mark_trained(TrainingCost(history[-1]["step"], history[-1]["seconds"] / 60) if history else None)
    run_logged([*PROGRAM, "test", config_path, run.directory / "best.pth", "--work-dir", run.test_directory], log_path)
