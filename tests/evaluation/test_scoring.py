import json
import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from uav_detr.datasets.annotations.index import DatasetIndex
from uav_detr.datasets.catalog import read_dataset
from uav_detr.datasets.readers import dota
from uav_detr.datasets.tiling import get_default_tiling, load_cached_tiles, tile_record
from uav_detr.errors import UserError
from uav_detr.evaluation.protocols import matching
from uav_detr.evaluation.scores import HIT_CRITERIA, Scores
from uav_detr.evaluation.scoring import evaluate, score
from uav_detr.structures.detections import Detections

CONFIGS = Path(__file__).parents[2] / "configs"
BOX = [0, 0, 10, 10]
FAR = [300, 300, 310, 310]
MAX_DETS = {"visdrone": 1000}
for_each_protocol = pytest.mark.parametrize("protocol", ["coco", "aitod", "visdrone", "dota"])


def to_perfect_detections(records):
    return [Detections(record.boxes, np.ones(len(record.boxes)), record.labels) for record in records]


def read_all_records(path):
    data = read_dataset(path)
    return [record for records in data.splits.values() for record in records], data.classes


@for_each_protocol
@pytest.mark.parametrize("name", ["dut-anti-uav", "visdrone", "dota"])
def test_real_ground_truth_scores_1(real_data, name, protocol):
    records, classes = read_all_records(real_data / "originals" / name)
    summary = score(records, to_perfect_detections(records), classes, protocol=protocol, max_dets=1000).summary
    assert [summary[key] for key in ("AP", "AP50", "precision", "recall")] == pytest.approx([1] * 4, abs=1e-12)


@for_each_protocol
def test_real_ground_truth_scores_1_after_tiling_and_merging(real_data, protocol, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "tile-cache"))
    records, classes = read_all_records(real_data / "originals" / "dota")
    tiles = load_cached_tiles(records, 1024, 200)
    scores = score(tiles, to_perfect_detections(tiles), classes, protocol=protocol, max_dets=MAX_DETS.get(protocol))
    assert len(tiles) > scores.conditions.images == 5
    assert scores.summary["AP"] == pytest.approx(1, abs=1e-12)


def test_ground_truth_scores_1_under_the_defaults_of_every_config(make_record):
    """Through each config's own tiles and rules: DOTA's harbors, and elsewhere as many of a class as COCO counts."""
    from mmengine.config import Config

    from uav_detr.compat.configs import iter_sections

    # Loading them all is slow, and the others inherit these settings.
    paths = [path for path in CONFIGS.rglob("*.py") if re.search(r"_evaluator|\btile\b", path.read_text("utf-8"))]
    defaults = set()
    for config in (Config.fromfile(str(path), import_custom_modules=False).to_dict() for path in paths):
        for stage in ("val", "test"):
            dataset = config.get(f"{stage}_dataloader", {}).get("dataset", {})
            for metric in list(iter_sections(config.get(f"{stage}_evaluator"))) or [{}]:
                rules = {key: metric[key] for key in ("protocol", "max_dets") if key in metric}
                defaults.add(json.dumps([rules, dataset.get("tile", "auto")]))
    assert defaults
    scenes = [("dota", dota.CLASSES, 700), ("coco", dota.CLASSES, 700), ("visdrone", ["car", "van"], 100)]
    for default, (format, classes, count), seed in product(sorted(defaults), scenes, range(3)):
        rng, (rules, tile) = np.random.default_rng(seed), json.loads(default)
        corners = rng.uniform(0, [2900, 1900], (count, 2))
        boxes = np.hstack([corners, corners + rng.uniform(8, 100, (count, 2))])
        boxes[1::10] = boxes[::10] + 2  # adjacent ships
        records = [make_record(boxes, rng.random(count) < 0.1, size=(3000, 2000))]
        if tile == "auto":
            tile = get_default_tiling(DatasetIndex(Path(), format, tuple(classes), (), {}), records)
        assert tile or format == "visdrone"
        inputs = tile_record(records[0], tile["size"], tile["overlap"], Path()) if tile else records
        summary = score(inputs, to_perfect_detections(inputs), classes, format=format, **rules).summary
        assert [summary["AP"], summary["precision"], summary["recall"]] == pytest.approx([1, 1, 1])


@pytest.mark.parametrize(
    "options", [{"backend": "hotcoco"}, {"backend": "pycocotools"}, {"protocol": "visdrone"}, {"protocol": "dota"}]
)
def test_no_detections_score_0(make_record, options):
    summary = score([make_record([BOX])], [Detections.empty()], ["a"], **options).summary
    assert [summary[key] for key in ("AP", "AP50", "AP75", "APs", "precision", "recall", "F1")] == [0] * 7
    assert summary["best_threshold"] is summary["APl"] is None


@for_each_protocol
def test_a_split_without_boxes_has_no_ap(make_record, make_detections, protocol):
    scores = score([make_record([])], [make_detections([BOX])], ["a"], protocol=protocol)
    assert json.loads(json.dumps(scores.as_dict(), allow_nan=False))["AP"] is None


@for_each_protocol
def test_mean_excludes_classes_without_ground_truth_but_not_undetected_ones(make_record, make_detections, protocol):
    scores = score(
        [make_record([BOX, FAR], [2, 0])], [make_detections([BOX, BOX], labels=[2, 1])], "zab", protocol=protocol
    )
    assert {name: row["AP"] for name, row in scores.classes.items()} == pytest.approx({"z": 0, "a": None, "b": 1})
    assert scores.summary["AP"] == pytest.approx(0.5)


@for_each_protocol
def test_false_positive_on_a_background_image_counts(make_record, make_detections, protocol):
    records = [make_record([BOX], id=1), make_record([], id=2)]
    assert score(records, [make_detections([BOX], [0.5]), make_detections([BOX])], "a", protocol=protocol).summary[
        "AP"
    ] == pytest.approx(0.5)


@for_each_protocol
def test_default_threshold_maximizes_f1(make_record, make_detections, protocol):
    # Of three boxes: TP, TP, FP, FP, FP, TP. F1 goes 2/4, 4/5, 4/6, 4/7, 4/8, 6/9.
    boxes = [BOX, [50, 0, 60, 10], [100, 0, 110, 10]]
    detections = make_detections(
        [*boxes[:2], FAR, FAR, FAR, boxes[2]], [0.9, 0.8, 0.7, 0.6, 0.5, 0.4], [0, 0, 0, 0, 0, 1]
    )
    scores = score([make_record(boxes, [0, 0, 1])], [detections], "ab", protocol=protocol)
    assert [scores.summary[key] for key in ("threshold", "precision", "recall", "F1")] == [0.75, 1, 2 / 3, 0.8]
    by_class = [row[key] for row in scores.classes.values() for key in ("recall", "best_threshold")]
    assert by_class == pytest.approx([1, 0.75, 0, 0.392])


@pytest.mark.parametrize(("images", "expected"), [(10, 0.6), (1000, 0.327)])
def test_initial_threshold_moves_only_with_enough_boxes(make_record, make_detections, images, expected):
    records = [make_record([BOX], id=index) for index in range(images)]
    detections = [make_detections([BOX, FAR], [0.9 if index % 10 else 0.3, 0.1]) for index in range(images)]
    summary = score(records, detections, "a", initial_threshold=0.6).summary
    assert summary["best_threshold"] == pytest.approx(0.2) and summary["threshold"] == pytest.approx(
        expected, abs=0.011
    )


def test_threshold_does_not_split_equal_scores(make_record, make_detections):
    detections = make_detections([BOX, FAR, FAR, FAR, FAR], [0.9, 0.5, 0.5, 0.5, 0.5])
    assert score([make_record([BOX, FAR])], [detections], "a").threshold == 0.7


@pytest.mark.parametrize("others", [[], [0.2]])
def test_lowest_true_positive_stays_above_the_threshold_after_rounding(make_record, make_detections, others):
    def score_hit(hit, **options):
        return score(
            [make_record([BOX])], [make_detections([BOX] + [FAR] * len(others), [hit, *others])], "a", **options
        )

    assert score_hit(0.79, threshold=score_hit(0.8).threshold).summary["recall"] == 1


@for_each_protocol
def test_explicit_threshold_is_not_refitted(make_record, make_detections, protocol):
    detections = make_detections([BOX, [50, 0, 60, 10], FAR], [0.9, 0.7, 0.3])
    summary = score([make_record([BOX, FAR])], [detections], "a", protocol=protocol, threshold=0.6).summary
    keys = "threshold", "best_threshold", "precision", "recall", "false_alarms", "false_alarms_per_image"
    assert [summary[key] for key in keys] == pytest.approx([0.6, 0.294, 0.5, 0.5, 1, 1])


def test_without_ground_truth_only_high_scores_are_false_alarms(make_record, make_detections):
    records = [make_record([], id=index) for index in range(12)]
    detections = [make_detections([BOX] * 50, [0.8 if index < 3 else 0.1] + [0.01] * 49) for index in range(12)]
    summary = score(records, detections, "a").summary
    assert [summary[key] for key in ("false_alarms", "negative_images", "negative_alarm_rate")] == [3, 12, 0.25]
    assert summary["recall"] is summary["AP"] is None


def test_distractor_classes_get_their_own_alarm_rates(make_record, make_detections):
    labels = [[1], [0], [0], [2], [0, 1], []]
    records = [make_record([BOX, FAR][: len(each)], each, id=index) for index, each in enumerate(labels)]
    detections = [make_detections([BOX] * count, labels=[1] * count) for count in (1, 2, 0, 0, 1, 1)]
    evaluation = evaluate(
        records, detections, ["bird", "drone", "kite"], scored_classes=["drone"], threshold=0.5, category_ids=(7, 8, 9)
    )
    scores = evaluation.scores
    assert (evaluation.classes, evaluation.category_ids) == (("drone",), (8,))
    expected = {"recall": 0.5, "false_alarms": 4, "negative_images": 4, "negative_alarm_rate": 0.5}
    assert (expected | {"distractor_images": 3, "distractor_alarm_rate": 1 / 3}).items() <= scores.summary.items()
    assert scores.distractors == {"bird": {"images": 2, "alarm_rate": 0.5}, "kite": {"images": 1, "alarm_rate": 0}}
    assert "A false alarm in 33.3% of the 3 images" in scores.as_text()


@for_each_protocol
def test_center_criterion_matches_each_loose_box_once(make_record, make_detections, protocol):
    record = make_record([[100, 100, 133, 133], [120, 100, 153, 133]], ignored=[[290, 290, 320, 320]])
    in_both, in_first, again, beside = [126, 110, 136, 120], [101, 110, 111, 120], [103, 112, 109, 118], [94, 0, 104, 9]
    detections = make_detections([in_both, in_first, again, beside, FAR])
    strict, loose = (
        score([record], [detections], "a", protocol=protocol, hit=hit, threshold=0.5) for hit in HIT_CRITERIA
    )
    assert [strict.summary[key] for key in ("recall", "false_alarms")] == [0, 4]
    assert [loose.summary[key] for key in ("recall", "false_alarms", "AP")] == [1, 2, 0]


def test_precision_uses_visible_labels_and_ap_uses_all(make_record, make_detections):
    detections = make_detections([BOX, BOX, FAR, FAR], [0.9, 0.8, 0.7, 0.6], [0, 1, 0, 1])
    scores = score([make_record([BOX, FAR], [0, 1])], [detections], "ab", threshold=0.5)
    assert [scores.summary[key] for key in ("precision", "recall", "AP")] == pytest.approx([0.5, 0.5, 0.75])


@pytest.mark.parametrize(
    ("classes", "name", "options", "lifted"),
    [
        (["ship"], "1.jpg", {"format": "dota"}, True),
        (["ship", "small vehicle", "Harbor"], "1.jpg", {}, True),
        (["ship"], "P0003.png", {}, True),
        (["ship"], "P0003.png", {"max_dets": 100}, False),
        (["plane", "helicopter"], "1.jpg", {}, False),
    ],
)
def test_max_dets_warns_on_excess_ground_truth_except_on_dota(make_record, caplog, classes, name, options, lifted):
    records = [make_record([[x, 0, x + 1, 9] for x in range(0, 300, 2)], name=name)]
    scores = score(records, to_perfect_detections(records), classes, **options)
    assert scores.summary["AP"] == pytest.approx(1 if lifted else 67 / 101) and scores.summary["recall"] == 1
    assert (scores.conditions.max_dets, scores.conditions.boxes_beyond_max_dets) == ((None, 0) if lifted else (100, 50))
    assert ("too low for 50 of the 150 ground-truth boxes" in caplog.text and "--max-dets 150" in caplog.text) != lifted


@for_each_protocol
def test_image_order_has_no_effect(make_random_split, protocol):
    records, detections = make_random_split(0)
    forward = score(records, detections, "abc", protocol=protocol)
    assert score(records[::-1], detections[::-1], "abc", protocol=protocol) == forward


def test_chunked_matching_gives_the_same_result(make_random_split, monkeypatch):
    whole = score(*make_random_split(1), "abc", protocol="visdrone")
    monkeypatch.setattr(matching, "CHUNK_SIZE", 40)
    assert score(*make_random_split(1), "abc", protocol="visdrone") == whole


def test_scores_record_their_conditions(make_record, make_detections):
    scores = score(
        [make_record([BOX])],
        [make_detections([BOX])],
        "a",
        protocol="visdrone",
        split="test-dev",
        input_size=(384, 640),
    )
    assert scores.as_text().splitlines()[0] == (
        "protocol VisDrone, maxDets 500 per image, split test-dev (1 images, 1 scored boxes), input size 384x640"
    )
    recorded = {"protocol": "visdrone", "max_dets": 500, "split": "test-dev", "input_size": (384, 640)}
    assert recorded.items() <= scores.as_dict().items()


def test_invalid_detections_are_dropped_with_a_warning(make_record, make_detections, caplog):
    detections = make_detections(
        [[np.nan] * 4, [0, 0, np.inf, 5], [9, 9, 1, 1], FAR, BOX], [0.9, 0.9, 0.9, np.nan, 0.5]
    )
    evaluation = evaluate([make_record([BOX])], [detections], "a")
    assert evaluation.detections[0].boxes.tolist() == [BOX]
    assert "Dropped 4 detections" in caplog.text


@pytest.mark.parametrize(
    ("copies", "label", "options", "message"),
    [
        (1, 1, {}, "1.jpg: detections have labels 1 to 1"),
        (2, 0, {}, "given twice"),
        (0, 0, {}, "no image"),
        (1, 0, {"protocol": "voc"}, "protocol must be one of"),
        (1, 0, {"backend": "fast"}, "backend must be one of"),
        (1, 0, {"max_dets": 0}, "max_dets must be >= 1"),
        (1, 0, {"size_bins": [16, 8]}, "strictly increasing"),
        (1, 0, {"size_bins": [0, 8]}, "strictly increasing"),
        (1, 0, {"size_bins": [float("nan")]}, "strictly increasing"),
        (1, 0, {"size_bins": "8 16"}, "list of 1 to 32 sizes"),
        (1, 0, {"size_bins": range(1, 99)}, "list of 1 to 32 sizes"),
    ],
)
def test_invalid_arguments_are_rejected(make_record, make_detections, copies, label, options, message):
    with pytest.raises(UserError, match=message):
        score([make_record([BOX])] * copies, [make_detections([BOX], labels=[label])] * copies, "a", **options)


def test_a_few_boxes_cannot_collapse_the_initial_threshold(make_record, make_detections):
    records = [make_record([BOX], id=index) for index in range(12)]
    scores = score(records, [make_detections([BOX], [0.012])] * 12, "a", initial_threshold=0.7)
    assert scores.threshold == pytest.approx(0.6625)


@for_each_protocol
def test_recall_by_size_is_taken_at_the_threshold(make_record, make_detections, protocol):
    boxes = [[0, 0, 4, 4], [20, 0, 28, 8], [40, 0, 50, 10], [0, 50, 100, 150]]
    scores = score(
        [make_record(boxes)], [make_detections(boxes[1:], [0.9, 0.3, 0.9])], "a", protocol=protocol, threshold=0.5
    )
    result = scores.as_dict()
    assert result["boxes_by_size"] == {"0-8": 1, "8-16": 2, "16-32": 0, "32-96": 0, "96+": 1}
    assert result["recall_by_size"] == {"0-8": 0, "8-16": 0.5, "16-32": None, "32-96": None, "96+": 1}
    assert "AP_by_size" not in result and Scores.from_dict(result) == scores
    assert re.search(r"8-16 +2 +0\.5000", scores.as_text())


@for_each_protocol
def test_size_bins_at_the_protocols_edges_repeat_its_ap(make_random_split, protocol):
    edges, keys = (
        ([8, 16, 32], ["APvt", "APt", "APs", "APm"]) if protocol == "aitod" else ([32, 96], ["APs", "APm", "APl"])
    )
    plain = score(*make_random_split(1), "abc", protocol=protocol)
    binned = score(*make_random_split(1), "abc", protocol=protocol, size_bins=np.array(edges))
    assert list(binned.as_dict()["AP_by_size"].values()) == pytest.approx([plain.summary[key] for key in keys])
    assert binned.summary == pytest.approx(plain.summary)
    assert sum(binned.by_size["boxes"].values()) == binned.conditions.boxes
