"""Writing a table's files."""

from pathlib import Path

import filelock

from ..utils import OutputManifest
from ..visualization import CostPoint, plot_cost
from .renderers import CSV_TEXT_COLUMNS, render_csv, render_latex, render_markdown
from .results import TableResults

RENDERERS = {"md": render_markdown, "csv": render_csv, "tex": render_latex}
PLOT_FORMATS = ("png", "pdf", "svg")


def check_table_files(directory: Path, stem: str, plot_format: str = "png") -> OutputManifest:
    """Return the directory's manifest, or raise `UserError` if the table would replace a file that we did not write."""
    manifest = OutputManifest(directory, "table", option="--work-dir")
    csv_path = directory / f"{stem}.csv"
    is_unrecorded = csv_path.is_file() and csv_path not in manifest.list_files()
    if is_unrecorded and csv_path.read_bytes().startswith(",".join([*CSV_TEXT_COLUMNS, "seeds"]).encode()):
        manifest.adopt(directory / f"{stem}.{suffix}" for suffix in (*RENDERERS, "png"))  # from before manifests
    manifest.check(directory / f"{stem}.{suffix}" for suffix in (*RENDERERS, plot_format))
    return manifest


def write_table_files(results: TableResults, directory: Path, stem: str, plot_format: str = "png") -> list[Path]:
    """Write Markdown, CSV, LaTeX and, if any row has both AP and GFLOPs, the plot. Return their paths."""
    contents: dict[str, str | bytes] = {suffix: render(results) for suffix, render in RENDERERS.items()}
    if panels := _collect_cost_points(results):
        contents[plot_format] = plot_cost(results.table.title, panels, plot_format)
    with filelock.FileLock(directory / ".lock"):  # calls on several GPUs write the same table
        manifest = check_table_files(directory, stem, plot_format)
        # An earlier plot would not show these results.
        manifest.remove(directory / f"{stem}.{suffix}" for suffix in PLOT_FORMATS if suffix not in contents)
        for suffix, content in contents.items():
            manifest.write(directory / f"{stem}.{suffix}", content)
    return [directory / f"{stem}.{suffix}" for suffix in contents]


def _collect_cost_points(results: TableResults) -> dict[str, list[CostPoint]]:
    panels: dict[str, list[CostPoint]] = {"Measured": [], "Published": []}
    for row_number, result in enumerate(results.rows, 1):
        for panel, values in (("Measured", result.measured), ("Published", result.published)):
            if "GFLOPs" in values and "AP" in values:
                ap_std = result.deviations.get("AP", 0.0) if panel == "Measured" else 0.0
                point = CostPoint(row_number, result.row.name, float(values["GFLOPs"]), float(values["AP"]), ap_std)
                panels[panel].append(point)
    return {name: points for name, points in panels.items() if points}
