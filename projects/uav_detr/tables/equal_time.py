"""Equal conditions for the rows of a race: data, time, precision and threads."""

import torch
from mmengine.config import Config

from ..compat import DATALOADER_KEYS
from ..errors import UserError
from ..utils import count_cores_per_rank
from .complexity import CPU_THREAD_COUNT
from .definition import Race

# More epochs than any run has time for.
UNLIMITED_EPOCHS = 1_000_000


def apply_race_settings(cfg: Config, recipe: Config, race: Race) -> None:
    """Give `cfg` the recipe's crops, input size and batch size, a time limit alone, and one validation at the end."""
    for key in DATALOADER_KEYS:
        cfg[key] = recipe[key]
    cfg.train_cfg.update(
        minutes=race.minutes, max_epochs=UNLIMITED_EPOCHS, val_interval=UNLIMITED_EPOCHS, patience=None
    )
    cfg.optim_wrapper.update(precision=recipe.optim_wrapper.get("precision", "auto"))
    cfg.optim_wrapper.pop("accumulative_counts", None)


def check_race_threads(device: torch.device) -> None:
    """Raise `UserError` if Ultralytics would oversubscribe the CPU: it ignores the process's CPU affinity."""
    if device.type == "cpu" and (core_count := count_cores_per_rank()) < CPU_THREAD_COUNT:
        raise UserError(
            f"a race gives every row the {CPU_THREAD_COUNT} threads that Ultralytics uses on this machine, but this "
            f"process may use only {core_count} of its cores. Allow it {CPU_THREAD_COUNT}"
        )
