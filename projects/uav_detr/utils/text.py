"""Formatting metrics and tables as plain text."""

from collections.abc import Mapping, Sequence


def format_metric(value: float | None) -> str:
    """Return an integer with thousands separators, a float with four decimals, or "-" for None."""
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:.4f}"


def format_table(rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """Return `rows` as text. The first `text_columns` columns are left-aligned, the others right-aligned."""
    from tabulate import tabulate  # not at module level, which `uav-detr --help` would wait for

    return tabulate(
        rows,
        tablefmt="plain",
        colalign=["left"] * text_columns,
        colglobalalign="right",
        disable_numparse=True,
        preserve_whitespace=True,
    )


def format_metric_table(row_header: str, rows: Mapping[str, Mapping[str, float | None]]) -> str:
    """Return a table with one row for each item of `rows`, and one column for each key of its first value."""
    keys = list(next(iter(rows.values())))
    lines = [[name, *(format_metric(row[key]) for key in keys)] for name, row in rows.items()]
    return format_table([[row_header, *keys], *lines])
