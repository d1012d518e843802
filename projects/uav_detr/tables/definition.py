"""A table as data: its rows, the source of each row's scores, and the published values."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
import yaml
from msgspec.structs import replace

from ..errors import UserError
from ..evaluation import check_options
from ..utils import natural_sort_key
from ..weights import SHIPPED_NAMES, resolve_weights_path

PAPERS_DIRECTORY = Path(__file__).with_name("papers")
COST_KEYS = ("params", "GFLOPs", "size", "FPS")
SCORE_KEYS = ("AP", "AP50", "AP75", "APs", "APm", "APl")
TINY_SCORE_KEYS = ("APvt", "APt")
# The columns that may have published values, in display order.
COLUMN_KEYS = (*COST_KEYS, *SCORE_KEYS[:3], *TINY_SCORE_KEYS, *SCORE_KEYS[3:])
MAX_BYTES = 1_000_000
# The table sets these arguments of Ultralytics, so that it finds the run again and treats all rows alike.
RESERVED_YOLO_ARGUMENTS = {
    "model",
    "data",
    "project",
    "name",
    "save_dir",
    "exist_ok",
    "resume",
    "device",
    "seed",
    "time",
}
# The `options` of a row with `weights` or `results`: keywords of `evaluate` and of `score`.
WEIGHTS_OPTIONS = ("img_size", "tile", "tta", "tta_scales", "precision", "rename", "classes")
RESULTS_OPTIONS = ("img_size", "numbering", "image_ids", "rename", "classes")
PositiveFloat = Annotated[float, msgspec.Meta(gt=0, le=1e9)]


class _RowFields(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The attributes of a `TableRow` that have the same type in its YAML file."""

    name: str
    split: str = ""
    config: str = ""
    yolo: str = ""
    multiply_adds: bool = False
    note: str = ""
    options: dict[str, Any] = {}
    learning_rates: tuple[PositiveFloat, ...] = ()
    modules: tuple[str, ...] = ()
    recipe: str = ""
    compute: str = ""


class TableRow(_RowFields, frozen=True):
    """One model. Its scores come from `results`, from `weights`, or from training its `config` or `yolo` model.

    A row with none of these only quotes published values.

    Attributes:
        published: The published values as printed, by column.
        multiply_adds: The published GFLOPs count a multiply-add as one operation, where we count two.
        options: Dotted config settings, arguments of Ultralytics, or options for testing `weights` or `results`.
        learning_rates: Each is tried, and the row uses the best on the validation split.
        weights: A checkpoint or an exported model.
        results: A results file of any tool that `score` reads.
        modules: Those of the table's `modules` that the model has.
        recipe, compute: Descriptions of how `weights` or `results` were trained, and on what.
    """

    published: dict[str, str] = {}
    weights: Path | None = None
    results: Path | None = None

    @property
    def source_file(self) -> Path | None:
        """The file that replaces a training run, if there is one."""
        return self.weights or self.results

    @property
    def pretrained_weights(self) -> Path | None:
        """The file that a YOLO row starts from."""
        return Path(self.options["pretrained"]) if self.yolo and self.options.get("pretrained") else None

    @property
    def model(self) -> str:
        """The name of the row's config, YOLO model or file; empty for a quoted row."""
        file_stem = self.source_file.stem if self.source_file else ""
        return self.yolo or Path(self.config).name.removesuffix(".py") or file_stem


class Race(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """An equal-time comparison: every row trains for `minutes`, with the recipe's crops, input size and batch size."""

    minutes: PositiveFloat


class _TableFields(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The attributes of a `TableDefinition` that have the same type in its YAML file."""

    data: str = ""
    classes: Annotated[int, msgspec.Meta(gt=0, le=100_000)] = 1
    split: str = "val"
    recipe: str = "rtdetr-r18_detfly"
    published: tuple[str, ...] = ()
    note: str = ""
    options: dict[str, Any] = {}
    race: Race | None = None
    published_recipe: str = ""
    published_compute: str = ""
    modules: tuple[str, ...] = ()
    baseline: str = ""
    mark_best: bool = False
    per_class: bool = False


class TableDefinition(_TableFields, frozen=True):
    """Rows to compare. They are scored on `split`, unless they name their own.

    Attributes:
        data: The dataset of the published values.
        classes: The class count for costs, if no dataset is given.
        recipe: The config whose input size, epochs, minutes, batch size and patience the YOLO rows use.
        published: The columns of the published values.
        options: Dotted settings for the recipe and for every row's config.
        metric_options: Any of `protocol`, `max_dets` and `size_bins`, for every row.
        published_recipe, published_compute: Descriptions of how the published rows were trained, and on what.
        modules: The headings of the check-mark columns.
        baseline: The name of the row from which differences are shown.
        mark_best, per_class: Whether to set each column's best value in bold, and to add the AP of each class.
    """

    name: str
    title: str
    rows: tuple[TableRow, ...]
    metric_options: dict[str, Any] = {}

    def find_rows(self, name: str) -> list[TableRow]:
        """Return the rows with this name, followed by those with this model. Case is ignored."""
        rows = [row for row in self.rows if row.name.casefold() == name.casefold()]
        rows += [row for row in self.rows if name and row.model.casefold() == name.casefold() and row not in rows]
        if not rows:
            choices = ", ".join(dict.fromkeys(row.model or repr(row.name) for row in self.rows))
            raise UserError(f"{self.name} has no row {name!r}; it has {choices}")
        return rows

    def select_rows(self, names: Sequence[str]) -> "TableDefinition":
        selected = [row for name in names for row in self.find_rows(name)]
        return replace(self, rows=tuple(row for row in self.rows if row in selected))


class _RowSchema(_RowFields, frozen=True):
    weights: str = ""
    results: str = ""
    published: list[str] | None = None


class _TableSchema(_TableFields, frozen=True):
    rows: list[_RowSchema]
    title: str = ""
    protocol: str | None = None
    max_dets: int | None = None
    size_bins: list[float] | None = None


def list_shipped_tables() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PAPERS_DIRECTORY.glob("*.yaml"), key=natural_sort_key)}


def load_table(name: str) -> TableDefinition:
    """Load a shipped table by name, or a YAML file."""
    path = list_shipped_tables().get(name, Path(name))
    if not path.is_file():
        raise UserError(f"{name}: no such file or table; the tables are {', '.join(list_shipped_tables())}")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path}: a table definition may have {MAX_BYTES:,} bytes at most")
    try:
        # This loader leaves every value a string, so 0.740 keeps its last digit.
        content = yaml.load(path.read_bytes(), yaml.BaseLoader)
        return _build_table(path, msgspec.convert(content or {}, _TableSchema, strict=False))
    except (yaml.YAMLError, msgspec.ValidationError, ValueError, RecursionError, UserError) as error:
        raise UserError(f"{path}: {error}") from None


def _build_table(path: Path, schema: _TableSchema) -> TableDefinition:
    if len(set(schema.published) & set(COLUMN_KEYS)) < len(schema.published):
        raise ValueError(f"published may name each of {', '.join(COLUMN_KEYS)} once")
    if not schema.rows:
        raise ValueError("the table has no rows")
    values = msgspec.structs.asdict(schema)
    metric_options = {key: values.pop(key) for key in ("protocol", "max_dets", "size_bins")}
    metric_options = {key: value for key, value in metric_options.items() if value is not None}
    check_options(**metric_options)
    values.update(
        title=schema.title or path.stem,
        rows=tuple(_build_row(row, f"row {index}", schema, path.parent) for index, row in enumerate(schema.rows, 1)),
        recipe=_resolve_config(path.parent, schema.recipe),
        options=_parse_scalars(schema.options),
        modules=tuple(dict.fromkeys(schema.modules)),
    )
    table = TableDefinition(name=path.stem, metric_options=metric_options, **values)
    return replace(table, baseline=table.find_rows(table.baseline)[0].name) if table.baseline else table


def _build_row(schema: _RowSchema, location: str, table: _TableSchema, directory: Path) -> TableRow:
    if not schema.name or (schema.config and schema.yolo):
        raise ValueError(f"{location} needs a name, and at most one of config and yolo")
    if schema.weights and (schema.results or schema.yolo):
        raise ValueError(f"{location}: weights cannot be combined with results or yolo")
    if not re.fullmatch(r"(yolo[\w-]+)?", schema.yolo):
        raise ValueError(f"{location}: yolo must be a model's name such as yolov8m, got {schema.yolo!r}")
    if unknown_modules := [name for name in schema.modules if name not in table.modules]:
        raise ValueError(f"{location}: {unknown_modules[0]!r} is not one of the table's modules")
    values = msgspec.structs.asdict(schema)
    values.update(
        split=schema.split or table.split,
        config=_resolve_config(directory, schema.config),
        published=_parse_published(schema.published, table.published, location),
        options=_parse_row_options(schema, location, directory),
    )
    for key in ("weights", "results"):
        values[key] = _resolve_file(directory, values[key], f"{location}: {key}") if values[key] else None
    return TableRow(**values)


def _parse_published(values: list[str] | None, columns: Sequence[str], location: str) -> dict[str, str]:
    if values is None:
        return {}
    if len(values) != len(columns):
        raise ValueError(f"{location} has {len(values)} published values for {len(columns)} columns")
    for value in filter(None, values):
        if not re.fullmatch(r"[0-9]*\.?[0-9]+", value) or not math.isfinite(float(value)):
            raise ValueError(f'{location}: {value!r} is not a number such as 0.662, or "" for none')
    return {column: value for column, value in zip(columns, values, strict=True) if value}


def _parse_row_options(schema: _RowSchema, location: str, directory: Path) -> dict[str, Any]:
    options = _parse_scalars(schema.options)
    if schema.weights or schema.results:
        allowed_keys = WEIGHTS_OPTIONS if schema.weights else RESULTS_OPTIONS
        if schema.learning_rates or options.keys() - set(allowed_keys):
            raise ValueError(
                f"{location} is not trained, so it has no learning_rates, and its options are {', '.join(allowed_keys)}"
            )
        return options | {key: schema.options[key] for key in ("rename", "classes", "numbering") if key in options}
    if (options or schema.learning_rates) and not (schema.config or schema.yolo):
        raise ValueError(f"{location} is only quoted, so it cannot have options or learning_rates")
    if schema.yolo and (reserved_keys := RESERVED_YOLO_ARGUMENTS & options.keys()):
        raise ValueError(f"{location}: the table sets Ultralytics' {min(reserved_keys)} itself")
    if schema.yolo and schema.learning_rates and options.get("optimizer") == "auto":
        raise ValueError(f"{location}: with optimizer auto, Ultralytics ignores learning_rates")
    if schema.yolo and options.get("pretrained"):
        options["pretrained"] = str(_resolve_file(directory, str(options["pretrained"]), f"{location}: pretrained"))
    return options


def _parse_scalars(value: Any) -> Any:
    """Return `value` with the strings of numbers, true, false and null converted, at any depth."""
    if isinstance(value, dict):
        return {key: _parse_scalars(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_parse_scalars, value))
    try:
        return msgspec.convert(value, int | float | bool | None, strict=False)
    except msgspec.ValidationError:
        return value


def _resolve_config(directory: Path, config: str) -> str:
    return str(directory / config) if config.endswith(".py") else config


def _resolve_file(directory: Path, name: str, location: str) -> Path:
    """Return the absolute path of shipped weights, or of a path relative to the table's `directory`."""
    path = directory / Path(name).expanduser()
    if path.exists():
        return path.absolute()
    if name in SHIPPED_NAMES:
        return resolve_weights_path(name)
    raise ValueError(f"{location} must be a file, and there is none at {path}")
