"""Finding and reading config files."""

import difflib
from pathlib import Path

from mmengine.config import Config

from ..compat import DATALOADER_KEYS, replace_classes_with_names, use_base_resolver
from ..errors import UserError
from .registry import register_parts

_PACKAGE = Path(__file__).parents[1]
# In a wheel the configs are inside the package; in a checkout they are next to `projects`.
CONFIG_DIRECTORY = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parents[1] / "configs"
SHIPPED_PREFIX = "uav_detr::"
STOCK_PREFIX = "mmdet::"
MMDET2_KEYS = ("data", "runner", "total_epochs", "optimizer_config", "lr_config")


def list_shipped_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(CONFIG_DIRECTORY.glob("[!_]*/*.py"))}


def _find_shipped_config(name: str) -> Path | None:
    """Return the shipped config with this name, or with this path in a checkout or under `configs`."""
    name = name.removeprefix(SHIPPED_PREFIX)
    path = CONFIG_DIRECTORY / name.removeprefix("configs/")
    return path if path.is_file() else list_shipped_configs().get(name.removesuffix(".py"))


def find_config(name: str | Path) -> Path:
    """Return the path of a config. `name` is a path, the stem of a shipped config, or `mmdet::DIRECTORY/FILE.py`."""
    if Path(name).is_file():
        return Path(name)
    if str(name).startswith(STOCK_PREFIX):
        import mmdet

        path = Path(mmdet.__file__).parent / ".mim" / "configs" / str(name).removeprefix(STOCK_PREFIX)
        if not path.is_file():
            raise UserError(f"{name}: the installed MMDetection has no such config")
        return path
    if (shipped := _find_shipped_config(Path(name).as_posix())) is None:
        similar = difflib.get_close_matches(Path(name).stem, list_shipped_configs(), n=4, cutoff=0.3)
        hint = f". Did you mean {', '.join(similar)}?" if similar else ""
        raise UserError(f"{name}: no such file or shipped config{hint}")
    return shipped


def _resolve_shipped_base(base: str, config_path: Path) -> Path | None:
    """Return the shipped config that a `_base_` names, unless it names a file relative to `config_path`."""
    if base.startswith(SHIPPED_PREFIX):
        return find_config(base)
    return None if (config_path.parent / base).is_file() else _find_shipped_config(base)


def read_config(name: str | Path) -> Config:
    """Return a text or pure-Python config without overrides. Registers our modules and its `custom_imports`."""
    register_parts()
    path = find_config(name)
    if path.suffix not in (".py", ".json", ".yaml", ".yml"):
        raise UserError(f"{path}: not a config file")
    try:
        with use_base_resolver(_resolve_shipped_base):
            cfg = Config.fromfile(str(path))
        replace_classes_with_names(cfg)
    except Exception as error:  # a config is a program, and may raise any exception
        raise UserError(f"{path}: {type(error).__name__}: {error}") from error
    if "model" not in cfg:
        raise UserError(f"{path}: has no `model`, so it is not a detector's config")
    mmdet2_keys = [key for key in MMDET2_KEYS if key in cfg]
    if mmdet2_keys and not any(key in cfg for key in DATALOADER_KEYS):
        raise UserError(
            f"{path}: is an MMDetection 2 config (it has {', '.join(mmdet2_keys)} and no train_dataloader). "
            "Convert it with MMDetection's migration guide for version 3"
        )
    return cfg
