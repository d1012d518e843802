"""Setting up the process group of a distributed run."""

import logging
import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from mmengine.config import Config
from mmengine.dist import all_gather_object, broadcast_object_list, init_dist, is_distributed, is_main_process

from ..errors import UserError
from ..utils import choose_training_device, create_work_dir

# Each launcher's names for torchrun's RANK, WORLD_SIZE and LOCAL_RANK.
RANK_VARIABLES = {
    "pytorch": ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    "slurm": ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"),
    "mpi": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
}
DEFAULT_PORT = 29500


def init_process_group(cfg: Config) -> None:
    """Initialize the process group for `cfg.launcher`, unless it exists."""
    launcher = cfg.get("launcher", "none")
    if launcher == "none" or is_distributed():
        return
    options = dict((cfg.get("env_cfg") or {}).get("dist_cfg") or {})
    export_as_torchrun(launcher, options.pop("port", None))
    if choose_training_device(cfg.get("device", "auto")).type == "cpu":
        torch.distributed.init_process_group("gloo")  # MMEngine's launchers all select a GPU
    else:
        init_dist("pytorch", **options)
    os.environ["LOCAL_WORLD_SIZE"] = str(all_gather_object(socket.gethostname()).count(socket.gethostname()))
    if not is_main_process():  # the other ranks would repeat rank 0's messages
        logging.getLogger(__name__.partition(".")[0]).setLevel(logging.WARNING)


def export_as_torchrun(launcher: str, port: int | None = None) -> None:
    """Set torchrun's variables from the launcher's, before a device is chosen. MMDetection's scripts preset rank 0."""
    if launcher not in RANK_VARIABLES:
        raise UserError(f"--launcher {launcher}: expected none, {', '.join(RANK_VARIABLES)}")
    if missing := [name for name in RANK_VARIABLES[launcher] if name not in os.environ]:
        raise UserError(f"--launcher {launcher}: {missing[0]} is not set, so it did not start this process")
    for torchrun_name, name in zip(RANK_VARIABLES["pytorch"], RANK_VARIABLES[launcher], strict=True):
        os.environ[torchrun_name] = os.environ[name]
    if launcher == "slurm" and torch.cuda.device_count() == 1:  # with --gpus-per-task, each sees only its own
        os.environ["LOCAL_RANK"] = "0"
    os.environ["MASTER_PORT"] = str(port or os.environ.get("MASTER_PORT", DEFAULT_PORT))
    if "MASTER_ADDR" not in os.environ:
        os.environ["MASTER_ADDR"] = _get_master_address(launcher)


def _get_master_address(launcher: str) -> str:
    if launcher == "slurm":
        node_list = os.environ.get("SLURM_STEP_NODELIST") or os.environ["SLURM_NODELIST"]
        command = ["scontrol", "show", "hostnames", node_list]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[0]
    if os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE") == os.environ["WORLD_SIZE"]:
        return "127.0.0.1"
    raise UserError(f"--launcher {launcher}: set MASTER_ADDR to the name of the first machine")


def create_shared_work_dir(name: str) -> Path:
    """Create the next of work_dirs/NAME, NAME-2, ... on rank 0, and return it on all ranks."""
    directories = [create_work_dir(name) if is_main_process() else Path()]
    broadcast_object_list(directories)
    return directories[0]


@contextmanager
def broadcast_errors() -> Iterator[None]:
    """Raise on every rank a `UserError` that the block raises on rank 0."""
    errors: list[UserError | None] = [None]
    try:
        yield
    except UserError as error:
        errors = [error]
    broadcast_object_list(errors)
    if errors[0] is not None:
        raise errors[0]
