import base64
import json
from html.parser import HTMLParser

import cv2
import numpy as np
import pytest

from uav_detr.api.report import write_outputs, write_report
from uav_detr.api.run_outputs import RunInfo, write_run_info
from uav_detr.cli import main
from uav_detr.errors import UserError
from uav_detr.evaluation.scoring import evaluate
from uav_detr.structures.detections import Detections
from uav_detr.structures.record import Record
from uav_detr.utils.manifest import MANIFEST_FILE

CLASSES = ("<script>alert(1)</script>", "_$\\frac{$ & {{ 7*7 }} 无人机")
FILE = "é &amp; {x}.png"


class ReportPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def get_images(self, kind):
        return {a["alt"]: a["src"].split(",")[1] for tag, a in self.tags if tag == "img" and kind in a["src"][:20]}


@pytest.fixture
def evaluation(tmp_path):
    """One true positive, one false negative on a green patch, and one false positive partly outside the image."""
    image = np.zeros((200, 300, 3), np.uint8)
    image[100:140, 150:190, 1] = 255
    cv2.imencode(".png", image)[1].tofile(tmp_path / FILE)
    boxes = np.array([[10.0, 10, 30, 30], [150, 100, 190, 140]])
    record = Record("only", tmp_path / FILE, 300, 200, boxes, np.array([0, 1]), np.zeros(2, bool))
    detected = Detections(np.array([[10.0, 10, 30, 30], [280, -20, 330, 20]]), np.array([0.5, 0.75]), np.array([0, 0]))
    return evaluate([record], [detected], CLASSES, split="val", input_size=(64, 64), category_ids=(9, 4))


def write_history(directory, entries, tail=""):
    lines = [json.dumps({"step": step, "epoch": 1, "seconds": 61.0, **values}) + "\n" for step, values in entries]
    (directory / "history.jsonl").write_text("".join(lines) + tail)


def test_the_page_is_self_contained_and_names_stay_text(tmp_path, evaluation):
    write_history(tmp_path, [(1, {"lr": 0.1, "loss": 3, "loss_<b>": 1}), (1, {"AP": 0.2, "AP50": 0.4})])
    write_run_info(tmp_path, RunInfo("train", "<i>Net", "own.py", ["<set>", "birds"], 0))
    page = ReportPage(write_outputs(tmp_path, evaluation))
    assert "Model<i>Net Configown.py Data<set> + birds Seed0" in " ".join(page.text.split())
    assert not {tag for tag, _ in page.tags} & {"script", "link", "iframe", "a"}
    assert all(attributes["src"].startswith("data:") for _, attributes in page.tags if "src" in attributes)
    for text in (
        *CLASSES,
        FILE,
        "loss_<b>",
        "Confusion matrix",
        "AP by object size",
        "Recall by object size",
        "background (1)",
        "input size 64x64",
    ):
        assert text in page.text
    assert {"Loss", "Validation AP", "Learning rate", "Precision and recall"} <= page.get_images("svg").keys()


def test_false_negative_crop_shows_its_box(tmp_path, evaluation):
    miss, _false_alarm = ReportPage(write_outputs(tmp_path, evaluation)).get_images("jpeg").values()
    crop = cv2.imdecode(np.frombuffer(base64.b64decode(miss), np.uint8), cv2.IMREAD_COLOR)
    # The box takes the middle two fifths: green inside, a red edge, black outside.
    assert [crop[128, 128].argmax(), crop[128, 76].argmax()] == [1, 2]
    assert crop[128, 40].max() < 10


def test_the_command_rebuilds_the_same_page_without_the_data(tmp_path, evaluation, capsys):
    path = write_outputs(tmp_path / "run", evaluation)
    first = path.read_bytes()
    path.unlink()
    (tmp_path / FILE).unlink()
    assert main(["report", str(tmp_path / "run")]) == 0
    assert capsys.readouterr().out.strip() == str(path)
    assert path.read_bytes() == first


def test_a_split_without_boxes_or_detections_still_gives_a_page(tmp_path):
    record = Record(1, tmp_path / FILE, 9, 9, np.zeros((0, 4)), np.zeros(0, np.int64), np.zeros(0, bool))
    assert (
        "0 scored boxes" in ReportPage(write_outputs(tmp_path, evaluate([record], [Detections.empty()], CLASSES))).text
    )


def test_a_killed_run_gives_its_curves(tmp_path, caplog):
    steps = [(step, {"loss": 1 / step if step % 99 else float("nan")}) for step in range(1, 5001)]
    write_history(tmp_path, [*steps, (5000, {"AP": 0.25})], tail='{"step": 5001, "ep')
    page = ReportPage(write_report(tmp_path))
    assert list(page.get_images("svg")) == ["Loss", "Validation AP"]
    assert "Best validation AP 0.2500 at step 5,000" in page.text
    assert "history.jsonl:5002: skipped" in caplog.text


@pytest.mark.parametrize(
    ("scores", "message"), [(None, "nothing to report"), ("{", "not a JSON file"), ('{"mAP": 1}', "not as uav-detr")]
)
def test_unrelated_directory_is_rejected(tmp_path, scores, message):
    if scores:
        (tmp_path / "scores.json").write_text(scores)
    with pytest.raises(UserError, match=message):
        write_report(tmp_path)


def test_runs_are_compared_on_one_page(tmp_path, evaluation, capsys):
    ended, going, out = tmp_path / "a" / "run", tmp_path / "<b>" / "run", tmp_path / "both.html"
    write_outputs(ended, evaluation)
    config = {"model": {"type": "Net", "backbone": {"type": "Body"}}, "randomness": {"seed": 3}}
    for directory, data in ((ended, "day"), (going, "night")):
        loader = {"train_dataloader": {"dataset": {"dataset": {"data_root": data}}}}
        write_run_info(directory, RunInfo.from_config("train", config | loader, "net.py"))
    write_history(going, [(1, {"loss": 3}), (1, {"coco/bbox_mAP": 0.4}), (2, {"loss": 2}), (2, {"val/AP": 0.3})])
    assert main(["report", str(ended), str(going), f"--out={out}", "--json"]) == 0
    printed, warnings = capsys.readouterr()
    rows = [[row[key] for key in ("run", "model", "seed", "AP", "steps")] for row in json.loads(printed)["runs"]]
    assert rows == [["a/run", "Net (Body)", 3, 0.25, None], ["<b>/run", "Net (Body)", 3, 0.4, 2]]
    page = ReportPage(out)
    assert "<b>/run" in page.text and CLASSES[0] in page.text and "script" not in {tag for tag, _ in page.tags}
    assert "differ in their data," in page.text and "differ in their data," in warnings
    assert {"Validation AP", "Loss", "Precision and recall, mean of the classes"} <= page.get_images("svg").keys()


def test_format_1_scores_give_a_page(tmp_path, evaluation):
    later = ("hit", "boxes_beyond", "best_threshold", "false_alarms", "negative", "distractor", "boxes_by", "recall_by")
    scores = {key: value for key, value in evaluation.scores.as_dict().items() if not key.startswith(later)}
    (tmp_path / "scores.json").write_text(json.dumps(scores))
    assert "maxDets 100" in ReportPage(write_report(tmp_path)).text


def test_out_replaces_only_a_report(tmp_path, evaluation):
    page, notes = write_outputs(tmp_path, evaluation), tmp_path / "notes.html"
    notes.write_text("<!doctype html><title>mine</title>")
    targets = [page, tmp_path / "new.html", tmp_path / "new.html", notes, tmp_path / "scores.json"]
    assert [main(["report", str(tmp_path), f"--out={out}"]) for out in targets] == [0, 0, 0, 1, 1]
    assert "mine" in notes.read_text()


def test_a_directory_without_a_manifest_is_rebuilt_only_if_it_holds_a_run(tmp_path, evaluation):
    path = write_outputs(tmp_path / "run", evaluation)
    (tmp_path / "run" / MANIFEST_FILE).unlink()
    assert write_outputs(tmp_path / "run", evaluation) == path
    (tmp_path / "scores.json").write_text('{"AP": 1}')
    with pytest.raises(UserError, match="not written by this command"):
        write_outputs(tmp_path, evaluation)


@pytest.mark.parametrize(("plot_format", "signature"), [("pdf", b"%PDF"), ("svg", b"<?xml"), ("png", b"\x89PNG")])
def test_charts_are_written_as_files(tmp_path, plot_format, signature):
    write_history(tmp_path, [(1, {"loss": 3})])
    assert main(["report", str(tmp_path), f"--plot-format={plot_format}"]) == 0
    assert (tmp_path / "report-plots" / f"loss.{plot_format}").read_bytes().startswith(signature)


@pytest.mark.parametrize("model_type", ["SecondLook", "FURDETR"])
def test_second_look_is_distinguished_from_fur_detr(tmp_path, model_type):
    write_history(tmp_path, [(1, {})])
    write_run_info(tmp_path, RunInfo.from_config("train", {"model": {"type": model_type}}, "fur-detr-nano_dut"))
    assert ("not the FUR-DETR of the paper" in ReportPage(write_report(tmp_path)).text) == (model_type == "SecondLook")
