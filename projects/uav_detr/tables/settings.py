"""The config that a row runs with."""

import copy

from mmengine.config import Config

from ..config import Overrides, load_config, uses_drone_runner
from ..errors import UserError
from .definition import TableDefinition, TableRow
from .equal_time import apply_race_settings


def build_row_config(table: TableDefinition, row: TableRow, overrides: Overrides) -> Config:
    """Return the row's config, or the recipe for a YOLO row. The precedence is: table, then row, then command."""
    if row.source_file:  # the config only provides the costs
        size = None if isinstance(row.options.get("img_size"), str) else row.options.get("img_size")
        return load_config(row.config or table.recipe, Overrides(img_size=size))
    cfg = _load_trainable_config(row.config or table.recipe)
    if table.race:
        apply_race_settings(cfg, _load_trainable_config(table.recipe), table.race)
    for options in (table.options, {} if row.yolo else row.options):
        Overrides(options=copy.deepcopy(options)).apply(cfg)
    overrides.apply(cfg)
    return cfg


def _load_trainable_config(name: str) -> Config:
    cfg = load_config(name)
    if not uses_drone_runner(cfg):
        raise UserError(f"{name}: a row must inherit _base_/default_runtime.py, as configs/baselines do")
    return cfg
