import csv
from dataclasses import replace

import pytest
from msgspec import structs

from uav_detr.errors import UserError
from uav_detr.tables.definition import SCORE_KEYS, TableDefinition, TableRow
from uav_detr.tables.output import write_table_files
from uav_detr.tables.renderers import render_csv, render_latex, render_markdown
from uav_detr.tables.results import RowResult, TableResults
from uav_detr.tables.runs import TrainingCost
from uav_detr.utils.manifest import MANIFEST_FILE

NAME = r"=a|<b> $\input{c}_&"


@pytest.fixture
def results():
    trained = TableRow(NAME, "val", config="x", published={"GFLOPs": "208", "AP": "0.740"}, multiply_adds=True)
    quoted = TableRow("Quoted", "val", published={"AP": "0.5"})
    scores = {seed: dict.fromkeys(SCORE_KEYS) | {"AP": ap} for seed, ap in enumerate([0.1, 0.2, 0.3])}
    table = TableDefinition("mine", "Title", (trained, quoted), published=("GFLOPs", "AP"))
    return TableResults(table, [RowResult(trained, "64x64", {"GFLOPs": 415.0}, scores), RowResult(quoted)], [])


@pytest.fixture
def ablation():
    """A baseline, a better and cheaper row, a worse row, and the best AP on another split."""
    rows = []
    for name, split, modules, ap, gflops in [
        ("Base", "val", (), 0.5, 20.0),
        ("Better", "val", ("A",), 0.512, 10.0),
        ("Worse", "val", ("A", "B"), 0.49, 30.0),
        ("Other", "test", (), 0.9, 5.0),
    ]:
        scores = {"AP": ap, "APvt": ap / 2, "AP_by_size": {"0-8": ap / 2}, "classes": {"c_&r": {"AP": ap}}}
        rows.append(
            RowResult(TableRow(name, split, config="x", modules=modules), "64x64", {"GFLOPs": gflops}, {0: scores})
        )
    options = {"modules": ("A", "B"), "baseline": "Base", "mark_best": True, "per_class": True}
    return TableResults(TableDefinition("mine", "Title", tuple(result.row for result in rows), **options), rows, [])


def parse_markdown(results):
    lines = [line for line in render_markdown(results).splitlines() if line.startswith("| ")]
    heading, *rows = ([cell.strip() for cell in line[2:-2].split(" | ")] for line in lines)
    return [dict(zip(heading, row, strict=True)) for row in rows]


def test_markdown_keeps_measured_and_published_apart(results):
    trained, quoted = parse_markdown(results)
    assert [trained[key] for key in ("AP", "Seeds", "Published GFLOPs", "AP50")] == ["0.200 ± 0.100", "3", "416", ""]
    assert quoted["AP"] == quoted["GFLOPs"] == "" and quoted["Published AP"] == "0.5"
    assert trained["Model"] == r"=a\|\<b\> \$\\input{c}\_\&" and trained["Published AP"] == "0.740"


def test_markdown_has_optional_columns_only_if_a_row_has_a_value(results):
    assert not {"FPS", "Steps", "Minutes", "APvt"} & parse_markdown(results)[0].keys()
    results.rows[0].costs |= {"FPS": 12.0, "size": 1.0}
    results.rows[0].training_costs = {0: TrainingCost(100, 2), 1: TrainingCost(200, 3)}
    row = parse_markdown(results)[0]
    assert [row[key] for key in ("FPS", "Steps", "Minutes", "Size (MiB)")] == ["12.0", "150", "2.5", "1.0"]


def test_csv_has_numbers_and_no_formula(results):
    trained, quoted = csv.DictReader(render_csv(results).splitlines())
    assert (trained["name"], trained["AP"], trained["published_AP"]) == (f"'{NAME}", "0.2", "0.740")
    assert float(trained["AP_sd"]) == pytest.approx(0.1)
    assert (quoted["AP"], quoted["published_AP"], quoted["note"]) == ("", "0.5", "Only quoted.")


def test_latex_escapes_names_and_has_equal_row_lengths(results):
    text = render_latex(results)
    assert r"\input" not in text and r"\multicolumn{2}{c}{Published}" in text
    rows = text.partition("cmidrule")[2].splitlines()
    assert {row.count(" & ") for row in rows if row.endswith(r"\\")} == {6}
    assert r"20.0 $\pm$ 10.0 & 3 & 416 & 74.0" in text and r"AP (\%)" in text and "FPS" not in text


def test_latex_omits_error_messages(results):
    results.rows[0].errors.append("Seed 0 failed: out of memory (see /tmp/run/commands.log)")
    assert "/tmp" not in render_latex(results) and "A measurement failed" in render_latex(results)
    assert "out of memory" in render_markdown(results)


def test_markdown_has_best_values_check_marks_and_differences(ablation):
    rows = parse_markdown(ablation)
    assert [row["AP"] for row in rows] == ["0.500", "**0.512** (+0.012)", "0.490 (-0.010)", "0.900"]
    assert [row["GFLOPs"] for row in rows] == ["20.0", "**10.0**", "30.0", "5.0"]
    assert [row["A"] + row["B"] for row in rows] == ["", "✓", "✓✓", ""]
    assert rows[1]["APvt"] == rows[1]["AP 0-8 px"] == "**0.256** (+0.006)" and rows[0][r"AP c\_\&r"] == "0.500"


def test_latex_and_csv_have_them_too(ablation):
    text = render_latex(ablation)
    assert r"Better & $\surd$ &  & 64x64 & \textbf{10.0} & \textbf{51.2} (+1.2)" in text
    assert "49.0 ($-$1.0)" in text and r"AP c\_\&r (\%)" in text and r"\cmidrule(lr){4-" in text
    row = list(csv.DictReader(render_csv(ablation).splitlines()))[1]
    values = [float(row[key]) for key in ("delta_AP", "has_A", "has_B", "AP/c_&r", "AP_0-8")]
    assert values == pytest.approx([0.012, 1, 0, 0.512, 0.256])


def test_class_columns_are_off_by_default(ablation):
    results = replace(ablation, table=structs.replace(ablation.table, per_class=False))
    assert all("AP/" not in text for text in (render_csv(results), str(results.as_dict())))


@pytest.mark.parametrize(("plot_format", "signature"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")])
def test_plot_takes_any_name_and_is_removed_without_points(results, tmp_path, plot_format, signature):
    assert write_table_files(results, tmp_path, "mine", plot_format)[-1].read_bytes().startswith(signature)
    del results.rows[0]
    write_table_files(results, tmp_path, "mine")
    assert not (tmp_path / f"mine.{plot_format}").exists()


@pytest.mark.parametrize("suffix", ["md", "csv", "tex", "png"])
def test_user_file_is_not_replaced(ablation, suffix, tmp_path):
    (tmp_path / f"mine.{suffix}").write_text("my own notes")
    with pytest.raises(UserError, match="not written by this command"):
        write_table_files(ablation, tmp_path, "mine", "png")
    assert [path.read_text() for path in tmp_path.glob("mine.*")] == ["my own notes"]


def test_table_from_before_manifests_is_replaced(results, tmp_path):
    del results.rows[0]
    paths = write_table_files(results, tmp_path, "mine")
    (tmp_path / MANIFEST_FILE).unlink()
    assert write_table_files(results, tmp_path, "mine") == paths
