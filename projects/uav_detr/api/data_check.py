"""`data check`: compute a dataset's statistics, and list its errors and warnings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..datasets import (
    DatasetSpec,
    Findings,
    compute_box_sizes,
    compute_split_statistics,
    get_glob_root,
    get_report_directory,
    validate_dataset,
)
from ..utils import OutputManifest, format_table
from ..visualization import plot_dataset_statistics

MAX_PRINTED_WARNINGS = 5


@dataclass(frozen=True)
class CheckReport:
    """`splits` has each split's statistics and `problems` as plain data, and `text` the same for a terminal."""

    splits: dict[str, dict[str, Any]]
    text: str
    error_count: int


def check_dataset(spec: DatasetSpec, out: Path | None = None, plot_format: str = "png") -> CheckReport:
    """Check the splits as they are on disk. Write a plot and the full list of findings to the directory `out`."""
    dataset = spec.scan(images=False)
    image_exists = [record.path.is_file() for record in dataset.get_records()]
    if any(image_exists) and not all(image_exists):
        dataset = spec.scan()  # reports each missing image
    root = get_glob_root(spec.path)
    manifest = OutputManifest(out or get_report_directory(root, "check"), "data check")
    plot_path = manifest.directory / f"balance.{plot_format}"
    findings_path = manifest.directory / "findings.txt"
    manifest.check([plot_path, findings_path], data=root, images=[record.path for record in dataset.get_records()])
    validate_dataset(dataset)

    splits = {name: compute_split_statistics(records, dataset.classes) for name, records in dataset.splits.items()}
    lines = [f"{spec.path}: {dataset.format} format", "", _format_statistics(splits), ""]
    if image_exists and not any(image_exists):
        lines.append("No images were found: these annotations can be used for scoring, but not for training.")
    elif dataset.format == "backgrounds":
        lines.append("There are no annotations: these images can be used as backgrounds.")
    elif any(image_exists) and "train" in splits and "val" not in splits:
        lines.append("There is no validation split: training will hold out a tenth of train, by scene.")
    error_count = sum(finding.is_error for finding in dataset.findings)
    lines += _format_findings(dataset.findings, MAX_PRINTED_WARNINGS)
    lines.append(f"{error_count} error(s) must be fixed." if error_count else "No errors.")
    lines.append(f"Plot: {plot_path}\nAll findings: {findings_path}")

    sizes = {name: compute_box_sizes(records) for name, records in dataset.splits.items()}
    with manifest.write_files(plot_path):
        plot_dataset_statistics(sizes, {name: split["classes"] for name, split in splits.items()}, plot_path)
    text = "".join(f"{line}\n" for line in _format_findings(dataset.findings))
    manifest.write(findings_path, text.encode(errors="backslashreplace"))
    for name, split in splits.items():
        split["problems"] = [
            {"kind": finding.kind, "error": finding.is_error, "message": finding.message}
            for finding in dataset.findings
            if finding.split == name
        ]
    return CheckReport(splits, "\n".join(lines), error_count)


def _format_statistics(splits: dict[str, dict[str, Any]]) -> str:
    """Return a table with one column for each split."""
    rows = [["", *splits]]
    columns = list(splits.values())
    for key, value in columns[0].items():
        if isinstance(value, dict):
            rows += [[""], ["boxes by class" if key == "classes" else "boxes by size (px)"]]
            rows += [[f"  {name}", *(f"{column[key][name]:,}" for column in columns)] for name in value]
        else:
            rows.append([key.replace("_", " "), *(f"{column[key]:,}" for column in columns)])
    return format_table(rows)


def _format_findings(findings: Findings, max_warnings: int | None = None) -> list[str]:
    """Return lines for every error, and for the first `max_warnings` warnings of each kind."""
    lines = []
    for kind, items in findings.group_by_kind().items():
        printed = items if items[0].is_error else items[:max_warnings]
        lines.append(f"{'Error' if items[0].is_error else 'Note'}: {kind} ({len(items):,})")
        lines += [f"  {finding.message}" for finding in printed]
        if len(printed) < len(items):
            lines.append(f"  and {len(items) - len(printed):,} more")
    return lines
