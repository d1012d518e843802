"""Rendering a table as Markdown, CSV and LaTeX. A value that has not been measured is an empty cell."""

import csv
import io
import re
from itertools import groupby

from tabulate import tabulate

from ..utils import group_by
from .columns import CHECK_MARK, TableCell, build_columns
from .definition import COLUMN_KEYS, COST_KEYS, SCORE_KEYS, TINY_SCORE_KEYS
from .results import TableResults
from .runs import TrainingCost

CSV_TEXT_COLUMNS = ("name", "model", "input_size", "split", "note")
LATEX_ESCAPES = {
    **{character: rf"\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"},
    CHECK_MARK: r"$\surd$",
}
PERCENT_EXPONENT = 2


def render_markdown(results: TableResults) -> str:
    def format_cell(cell: TableCell) -> str:
        text = _escape_markdown(cell.format_value())
        return (f"**{text}**" if cell.is_best else text) + cell.format_difference()

    columns = build_columns(results)
    grid = tabulate(
        zip(*(map(format_cell, column.cells) for column in columns), strict=True),
        [_escape_markdown("Published " * (column.group == "Published") + column.heading) for column in columns],
        tablefmt="pipe",
        colalign=["left", *("right" if column.group else "center" for column in columns[1:])],
        disable_numparse=True,
    )
    notes = [f"- {_escape_markdown(note)}" for note in _list_notes(results, with_errors=True)]
    return "\n".join([f"**{_escape_markdown(results.table.title)}**", "", grid, "", *notes, ""])


def render_latex(results: TableResults) -> str:
    """Return a `table*` for the packages booktabs and graphicx, with scores in percent and without empty columns."""

    def format_cell(cell: TableCell, exponent: int) -> str:
        text = _escape_latex(cell.format_value(exponent))
        return (rf"\textbf{{{text}}}" if cell.is_best else text) + cell.format_difference(exponent).replace("-", "$-$")

    columns = [
        column
        for column in build_columns(results)
        if not column.group or any(cell.format_value() for cell in column.cells)
    ]
    text_columns = [
        [
            _escape_latex(column.heading + " (%)" * column.is_score),
            *(format_cell(cell, PERCENT_EXPONENT * column.is_score) for cell in column.cells),
        ]
        for column in columns
    ]
    heading, *rows = (" & ".join(cells) + r" \\" for cells in zip(*text_columns, strict=True))
    group_cells = []
    rules = ""
    for group, members in groupby(enumerate(columns, 1), key=lambda item: item[1].group):
        indices = [index for index, _ in members]
        group_cells.append(rf"\multicolumn{{{len(indices)}}}{{c}}{{{group}}}")
        if group:
            rules += rf"\cmidrule(lr){{{indices[0]}-{indices[-1]}}}"
    alignments = "l" + "".join("r" if column.group else "c" for column in columns[1:])
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table*}",
        rf"\caption{{{_escape_latex(results.table.title)}}}",
        rf"\resizebox{{\linewidth}}{{!}}{{\begin{{tabular}}{{{alignments}}}",
        *(r"\toprule", " & ".join(group_cells) + r" \\", rules, heading, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        *(rf"\par{{\footnotesize {_escape_latex(note)}}}" for note in _list_notes(results, with_errors=False)),
        r"\end{table*}",
    ]
    return "\n".join([*filter(None, lines), ""])


def render_csv(results: TableResults) -> str:
    """Return every measured value at full precision. Columns that depend on the table's options come last."""
    table = results.table
    tiny_keys = [key for key in TINY_SCORE_KEYS if any(key in result.measured for result in results.rows)]
    extra_keys = [*tiny_keys, *results.list_extra_score_keys()]
    header = [
        *(*CSV_TEXT_COLUMNS, "seeds", *COST_KEYS, *SCORE_KEYS),
        *(f"{key}_sd" for key in SCORE_KEYS),
        *(f"published_{key}" for key in COLUMN_KEYS if key in table.published),
        *(*TrainingCost._fields, "lr", *extra_keys),
        *(f"sd_{key}" for key in extra_keys),
        *(f"delta_{key}" for key in (*SCORE_KEYS, *extra_keys) if table.baseline),
        *(f"has_{name}" for name in table.modules),
    ]
    file = io.StringIO()
    writer = csv.DictWriter(file, header, extrasaction="ignore")
    writer.writeheader()
    for result in results.rows:
        texts = [result.row.name, result.row.model, result.input_size, result.row.split, result.format_note()]
        values: dict[str, object] = dict(zip(CSV_TEXT_COLUMNS, map(_escape_formula, texts), strict=True))
        values |= {"seeds": len(result.seeds), "lr": result.learning_rate, **result.measured}
        values |= {f"{key}_sd" if key in SCORE_KEYS else f"sd_{key}": value for key, value in result.deviations.items()}
        values |= {f"published_{key}": value for key, value in result.published.items()}
        values |= {f"delta_{key}": value for key, value in results.compute_differences(result).items()}
        values |= {f"has_{name}": int(name in result.row.modules) for name in table.modules}
        writer.writerow(values)
    return file.getvalue()


def _list_notes(results: TableResults, with_errors: bool) -> list[str]:
    """Return the conditions, then each distinct note of the rows with the names of the rows that have it."""
    rows_by_note = group_by(results.rows, lambda result: result.format_note(with_errors))
    notes = [f"{'; '.join(item.row.name for item in rows)}: {note}" for note, rows in rows_by_note.items() if note]
    return [*results.conditions, *notes]


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))


def _escape_latex(text: str) -> str:
    return "".join(LATEX_ESCAPES.get(character, character) for character in " ".join(text.split()))


def _escape_formula(text: str) -> str:
    """Return `text` in a form that a spreadsheet does not evaluate."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
