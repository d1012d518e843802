"""Loading the stored config of a run that is resumed."""

import hashlib
import logging
from dataclasses import replace
from pathlib import Path

from mmengine.config import Config

from ..compat import find_drone_sections, to_plain_data
from ..config import Overrides, sanitize_config
from ..errors import UserError
from .checkpoints import read_resumable

log = logging.getLogger(__name__)
PER_INVOCATION_KEYS = ("launcher", "device")


def compute_config_digest(file_config: Config) -> str:
    """Return the digest that the run stores, to detect later edits of its config file."""
    return hashlib.sha256(ascii(to_plain_data(file_config.to_dict())).encode()).hexdigest()[:16]


def load_resume_config(path: Path, file_config: Config | None, overrides: Overrides) -> Config | None:
    """Return the stored config with `overrides`, or None for a checkpoint that MMEngine's runner wrote.

    `file_config` is the config file, if the user gave one. `SameRunHook` rejects overrides that change the recipe.
    """
    checkpoint = read_resumable(path)
    if not checkpoint.config:
        if file_config is None:
            raise UserError(f"{path}: not written by uav-detr, so give its config too")
        return None
    stored = {key: value for key, value in checkpoint.config.items() if key not in PER_INVOCATION_KEYS}
    cfg = sanitize_config(stored, str(path), file_config)
    if file_config is not None:
        cfg.update({key: file_config[key] for key in PER_INVOCATION_KEYS if key in file_config})
        is_dumped_config = Path(file_config.filename).resolve().parent == path.resolve().parent
        if cfg.get("file_digest") not in (None, compute_config_digest(file_config)) and not is_dumped_config:
            log.warning(
                "%s has changed since the run began. The run keeps its stored settings; change them with options",
                file_config.filename,
            )
    for dataset in find_drone_sections(cfg.get("train_dataloader"))[:1]:
        cfg.classes = checkpoint.classes
        if overrides.data is not None:  # a moved dataset keeps its reader options
            format = overrides.format or dataset.get("format")
            rename = overrides.rename or dataset.get("rename")
            overrides = replace(overrides, format=format, rename=rename)
    replace(overrides, pretrained=None).apply(cfg)  # pretrained weights apply only to a new run
    return cfg
