import pytest

from uav_detr.config.loader import find_config
from uav_detr.config.resolve import load_config
from uav_detr.errors import UserError
from uav_detr.evaluation.complexity import count_paper_complexity
from uav_detr.models.loading import build_model
from uav_detr.tables.definition import list_shipped_tables, load_table

TABLES = [load_table(name) for name in list_shipped_tables()]
ROWS = {row.config: row for table in TABLES for row in table.rows if "params" in row.published}
VARIANTS = [name for name in ROWS if name.startswith("rtdetr-") and not name.startswith("rtdetr-r18_")]
COUNTED_ONCE = {"rtdetr-mobilenetv4_detfly": 27.1}  # see docs/papers.md


def test_every_table_is_there_and_names_shipped_configs():
    assert list(list_shipped_tables()) == [f"fur-{n}" for n in range(3, 13)] + [f"zy-{n}" for n in (2, 3, 4)]
    for table in TABLES:
        assert all(find_config(name).exists() for name in [table.recipe, *filter(None, (r.config for r in table.rows))])


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_costs_match_the_published_ones(name):
    cfg = load_config(name)
    if cfg.model.backbone.type == "TimmBackbone":
        pytest.importorskip("timm")
    params, gflops = count_paper_complexity(build_model(cfg.model), 640, 640)
    assert params / 1e6 == pytest.approx(float(ROWS[name].published["params"]), rel=0.02)
    assert gflops == pytest.approx(COUNTED_ONCE.get(name) or float(ROWS[name].published["GFLOPs"]), rel=0.03)


@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if row.multiply_adds])
def test_a_baseline_has_the_published_parameters(name):
    params = sum(parameter.numel() for parameter in build_model(load_config(name).model).parameters())
    assert params / 1e6 == pytest.approx(float(ROWS[name].published["params"]), rel=0.02)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_published_values_keep_their_digits(tmp_path, encoding):
    text = 'published: [AP, AP50]\r\nrows:\r\n  - {name: Größe, published: [0.740, ""]}\r\n'
    (tmp_path / "mine.yaml").write_text(text, encoding)
    (row,) = load_table(str(tmp_path / "mine.yaml")).rows
    assert (row.name, row.published) == ("Größe", {"AP": "0.740"})


def test_options_have_their_types(tmp_path):
    (tmp_path / "mine.yaml").write_text("options: {a: 1e-3, b: {c: [0, 1, true, null, giou]}}\nrows: [{name: a}]")
    assert (
        repr(load_table(str(tmp_path / "mine.yaml")).options) == "{'a': 0.001, 'b': {'c': [0, 1, True, None, 'giou']}}"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "missing required field `rows`"),
        ("rows: []", "no rows"),
        ("rows: [{name: a", "line 1"),
        ("rows: [{name: a, confg: b}]", r"unknown field `confg` - at `\$.rows\[0\]`"),
        ("rows: [{name: [a]}]", "Expected `str`, got `array`.*name"),
        ("rows: [{name: a, yolo: 'https://x/y.pt'}]", "must be a model's name"),
        ("published: [mAP]\nrows: [{name: a}]", "may name each of"),
        ("published: [AP]\nrows: [{name: a, published: [0,5]}]", "2 published values for 1 columns"),
        ("published: [AP]\nrows: [{name: a, published: [nan]}]", "not a number"),
        ("race: {minutes: 0}\nrows: [{name: a}]", "> 0.*race.minutes"),
        ("rows: [{name: a, config: b, learning_rates: [nan]}]", "learning_rates"),
        ("rows: [{name: a, learning_rates: [0.1]}]", "only quoted"),
        ("rows: [{name: a, yolo: yolo11n, options: {time: 9}}]", "sets Ultralytics' time itself"),
        ("rows: [{name: a, yolo: yolo11n, options: {pretrained: yolo11n.pt}}]", "pretrained must be a file"),
        ("rows: [{name: a, weights: missing.pth}]", "weights must be a file"),
        ("rows: [{name: a, results: mine.yaml, options: {tta: true}}]", "is not trained"),
        ("rows: [{name: a, results: mine.yaml, weights: mine.yaml}]", "cannot be combined"),
        ("modules: [A]\nrows: [{name: a, modules: [B]}]", "'B' is not one of the table's modules"),
        ("baseline: b\nrows: [{name: a}]", "has no row 'b'"),
        ("size_bins: [16, 8]\nrows: [{name: a}]", "strictly increasing"),
        ("rows: [{name: a, yolo: yolo11n, options: {optimizer: auto}, learning_rates: [1]}]", "ignores learning_rates"),
    ],
)
def test_invalid_definition_is_rejected(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=f"(?s)mine.yaml: .*{message}"):
        load_table(str(tmp_path / "mine.yaml"))
