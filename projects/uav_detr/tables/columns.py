"""The layout of a table: the columns and cells that Markdown and LaTeX both show."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from .definition import COLUMN_KEYS, COST_KEYS, TINY_SCORE_KEYS
from .results import CLASS_PREFIX, SIZE_BIN_PREFIX, RowResult, TableResults, is_score
from .runs import TrainingCost

CHECK_MARK = "✓"
HEADINGS = {"params": "Params (M)", "size": "Size (MiB)", "steps": "Steps", "minutes": "Minutes"}
DECIMALS = {"params": 2, "GFLOPs": 1, "size": 1, "FPS": 1, "steps": 0, "minutes": 1}
SCORE_DECIMALS = 3
# These columns are omitted unless a row has a value.
OPTIONAL_KEYS = ("FPS", *TrainingCost._fields, *TINY_SCORE_KEYS)
MINIMIZED_KEYS = ("params", "GFLOPs", "size")


@dataclass(frozen=True)
class TableCell:
    """A number with its displayed digits, or else `text`. `difference` is from the baseline."""

    value: Decimal | None = None
    deviation: Decimal | None = None
    difference: Decimal | None = None
    is_best: bool = False
    text: str = ""

    def format_value(self, exponent: int = 0) -> str:
        """Return the value and its deviation, multiplied by 10 ** `exponent`."""
        numbers = [f"{number.scaleb(exponent):f}" for number in (self.value, self.deviation) if number is not None]
        return " ± ".join(numbers) or self.text

    def format_difference(self, exponent: int = 0) -> str:
        return "" if self.difference is None else f" ({self.difference.scaleb(exponent):+f})"


@dataclass(frozen=True)
class TableColumn:
    """`group` is "Measured", "Published", or empty for the columns that identify the model."""

    heading: str
    cells: Sequence[TableCell]
    group: str = ""
    is_score: bool = False


def build_columns(results: TableResults) -> list[TableColumn]:
    table = results.table
    rows = results.rows
    columns = [TableColumn("Model", [TableCell(text=result.row.name) for result in rows])]
    for name in table.modules:
        columns.append(
            TableColumn(name, [TableCell(text=CHECK_MARK * (name in result.row.modules)) for result in rows])
        )

    columns.append(TableColumn("Input", [TableCell(text=result.input_size) for result in rows], "Measured"))
    score_keys = [key for key in COLUMN_KEYS if is_score(key)]
    if table.published:
        score_keys = [key for key in score_keys if key in ("AP", "AP50", *TINY_SCORE_KEYS, *table.published)]
    for key in (*COST_KEYS, *TrainingCost._fields, *score_keys, *results.list_extra_score_keys()):
        cells = [_build_measured_cell(result, key) for result in rows]
        if key not in OPTIONAL_KEYS or any(cell.value is not None for cell in cells):
            columns.append(_build_numeric_column(results, key, cells, "Measured"))
    if any(result.seeds for result in rows):
        cells = [TableCell(text=str(len(result.seeds) or "")) for result in rows]
        columns.append(TableColumn("Seeds", cells, "Measured"))

    for key in filter(table.published.__contains__, COLUMN_KEYS):
        cells = [TableCell(Decimal(result.published[key]) if key in result.published else None) for result in rows]
        columns.append(_build_numeric_column(results, key, cells, "Published"))
    return columns


def _build_measured_cell(result: RowResult, key: str) -> TableCell:
    decimals = DECIMALS.get(key, SCORE_DECIMALS)
    value, deviation = (
        Decimal(f"{values[key]:.{decimals}f}") if key in values else None
        for values in (result.measured, result.deviations)
    )
    return TableCell(value, deviation)


def _build_numeric_column(results: TableResults, key: str, cells: Sequence[TableCell], group: str) -> TableColumn:
    """Return the column with its best values and differences. Rows are compared only within a split, as displayed."""
    values = {id(result): cell.value for result, cell in zip(results.rows, cells, strict=True)}
    select_best = min if key in MINIMIZED_KEYS else max
    annotated_cells = []
    for result, cell in zip(results.rows, cells, strict=True):
        peers = [values[id(item)] for item in results.rows if item.row.split == result.row.split]
        peer_values = [value for value in peers if value is not None]
        is_ranked = results.table.mark_best and key not in TrainingCost._fields and len(peer_values) > 1
        reference = values.get(id(results.get_baseline(result))) if is_score(key) else None
        annotated_cells.append(
            replace(
                cell,
                is_best=is_ranked and cell.value == select_best(peer_values),
                difference=None if cell.value is None or reference is None else cell.value - reference,
            )
        )
    return TableColumn(_get_heading(key), annotated_cells, group, is_score(key))


def _get_heading(key: str) -> str:
    if key.startswith(CLASS_PREFIX):
        return f"AP {key.removeprefix(CLASS_PREFIX)}"
    if key.startswith(SIZE_BIN_PREFIX):
        return f"AP {key.removeprefix(SIZE_BIN_PREFIX)} px"
    return HEADINGS.get(key, key)
