import json
from pathlib import Path

import cv2
import numpy as np
import pytest

BOX = [100, 60, 12, 10]
FAR = [20, 150, 12, 10]


@pytest.fixture
def run_compare(run_cli, tmp_path):
    """Of four images, `weak` misses the drone in c and has two false positives in b. Both models miss the one in d."""
    (tmp_path / "data" / "val").mkdir(parents=True)
    image = np.zeros((200, 300, 3), np.uint8)
    image[60:70, 100:112] = (0, 0, 255)
    corners = "<xmin>100</xmin><ymin>60</ymin><xmax>112</xmax><ymax>70</ymax>"
    for stem in "abcd":
        cv2.imwrite(str(tmp_path / "data" / "val" / f"{stem}.png"), image)
        annotation = f"<annotation><object><name>drone</name><bndbox>{corners}</bndbox></object></annotation>"
        (tmp_path / "data" / "val" / f"{stem}.xml").write_text(annotation)
    boxes = {"strong": [("a", BOX), ("b", BOX), ("c", BOX)], "weak": [("a", BOX), ("b", BOX), ("b", FAR), ("b", FAR)]}
    for name, rows in boxes.items():
        entries = [{"image_id": stem, "category_id": "drone", "bbox": box, "score": 0.9} for stem, box in rows]
        (tmp_path / f"{name}.json").write_text(json.dumps(entries))
    return lambda *arguments: run_cli("compare", *arguments, "--data=data", "--out=out")


def test_images_are_ranked_by_disagreement(run_compare):
    result = run_compare("strong.json", "weak.json", "--count=3", "--plot-format=svg")
    keys = "disagreement", "false_positives", "false_negatives"
    rows = [[Path(row["image"]).stem, *(row[key] for key in keys)] for row in result["images"]]
    assert rows == [["b", 2, [0, 2], [0, 0]], ["c", 1, [0, 0], [0, 1]], ["d", 0, [0, 0], [1, 1]]]
    assert [model["recall"] for model in result["models"]] == [0.75, 0.5]
    text = Path(result["figure"]).read_text()
    assert all(label in text for label in ("Ground truth", "strong.json", "weak.json", "drone 0.90"))
    assert text.count("<image") == 3 * 3 * 2


def test_labels_and_close_ups_can_be_turned_off_and_names_stay_text(run_compare):
    options = "--no-labels", "--no-close-ups", "--plot-format=svg", "--images", "d", "--names", "<b>$x", "$\\frac{$"
    text = Path(run_compare("strong.json", "weak.json", *options)["figure"]).read_text()
    assert "drone" not in text and text.count("<image") == 3 and "&lt;b&gt;$x" in text


def test_a_model_is_compared_with_a_results_file(run_compare):
    result = run_compare("fur-detr-nano", "weak.json", "--count=1", "--rename=drone=UAV", "--plot-format=pdf")
    assert [model["name"] for model in result["models"]] == ["fur-detr-nano (SecondLook)", "weak.json"]
    assert result["models"][1]["recall"] == 0.5 and Path(result["figure"]).read_bytes().startswith(b"%PDF")


def test_a_second_run_replaces_only_its_own_figures(run_compare):
    run_compare("strong.json", "weak.json", "--images", "a", "--plot-format=svg")
    Path("out/notes.svg").write_text("user file")
    run_compare("strong.json", "weak.json", "--images", "b.png", "--plot-format=svg")
    assert {path.name for path in Path("out").glob("*.svg")} == {"001-b.svg", "comparison.svg", "notes.svg"}
    Path("out/comparison.png").write_text("user file")
    assert "not written by this command" in run_compare("strong.json", "weak.json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("strong.json", "2 to 8 models"),
        ("strong.json missing.pth", "missing.pth: no such model"),
        ("strong.json weak.json --names one", "one name for each"),
        ("strong.json weak.json --count=999", "at most 200"),
        ("strong.json weak.json --images z", "--images z"),
    ],
)
def test_invalid_arguments_are_rejected(run_compare, arguments, message):
    assert message in run_compare(*arguments.split()) and not Path("out").exists()
