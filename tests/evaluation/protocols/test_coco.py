from itertools import pairwise

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from uav_detr.evaluation.scoring import evaluate, score

BACKENDS = ["hotcoco", "pycocotools"]
BOX = [0, 0, 10, 10]
FAR = [300, 300, 310, 310]


def make_box_row(count):
    return [[12 * i, 0, 12 * i + 10, 10] for i in range(count)]


def run_pycocotools(records, detections, max_dets, size_edges=None):
    """Return the accumulated evaluator, called as in the pycocotools demo."""

    def make_entry(record, box, label, **more):
        x, y, w, h = *box[:2], box[2] - box[0], box[3] - box[1]
        return {"image_id": record.image_id, "category_id": int(label), "bbox": [x, y, w, h], "area": w * h, **more}

    annotations, results = [], []
    for record, detected in zip(records, detections, strict=True):
        annotations += [make_entry(record, b, c, iscrowd=0) for b, c in zip(record.boxes, record.labels, strict=True)]
        annotations += [make_entry(record, b, c, iscrowd=1) for b in record.ignored for c in range(3)]
        results += [
            make_entry(record, detected.boxes[i], detected.labels[i], score=detected.scores[i])
            for i in range(len(detected))
        ]
    gt = COCO()
    gt.dataset = {
        "info": {},
        "images": [{"id": record.image_id} for record in records],
        "categories": [{"id": label} for label in range(3)],
        "annotations": [{"id": number, **box} for number, box in enumerate(annotations, 1)],
    }
    gt.createIndex()
    oracle = COCOeval(gt, gt.loadRes(results), "bbox")
    oracle.params.maxDets = [1, 100 if max_dets > 100 else 10, max_dets]
    if size_edges:
        oracle.params.areaRng = [[0, 1e10], *([low**2, high**2] for low, high in pairwise([0, *size_edges, 1e5]))]
    oracle.evaluate()
    oracle.accumulate()
    return oracle


@pytest.mark.parametrize("seed", range(15))
def test_summary_and_class_ap_equal_pycocotools(make_random_split, seed):
    records, detections = make_random_split(seed)
    oracle = run_pycocotools(records, detections, 100)
    oracle.summarize()
    scores = score(records, detections, "abc")
    keys = ["AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl"]
    expected = [None if value < 0 else value for value in oracle.stats]
    assert [scores.summary[key] for key in keys] == pytest.approx(expected, abs=1e-12)
    per_class = [None if value < 0 else value for value in oracle.eval["precision"][..., 0, 2].mean((0, 1))]
    assert [row["AP"] for row in scores.classes.values()] == pytest.approx(per_class, abs=1e-12)


@pytest.mark.parametrize("seed", range(15))
def test_match_indices_equal_pycocotools(make_random_split, seed):
    records, detections = make_random_split(seed)
    matches = evaluate(records, detections, "abc", max_dets=2).matches
    for cell in run_pycocotools(records, [detected.select_visible() for detected in detections], 100).evalImgs:
        if cell and cell["aRng"] == [0, 1e10]:
            rows = (matches.detections.image_indices == cell["image_id"]) & (
                matches.detections.labels == cell["category_id"]
            )
            expected = np.where(cell["dtIgnore"][0], -2, np.where(cell["dtMatches"][0] > 0, 0, -1))
            assert np.minimum(matches.match_indices[0, rows], 0).tolist() == expected.tolist()


@pytest.mark.parametrize("max_dets", [1, 4, 300])
def test_backends_agree_at_any_max_dets(make_random_split, max_dets):
    fast, slow = (
        score(*make_random_split(max_dets), "abc", max_dets=max_dets, backend=backend) for backend in BACKENDS
    )
    assert fast.summary == pytest.approx(slow.summary, abs=1e-12)


def test_ap_samples_101_recalls(make_record, make_detections):
    # TP, FP, TP: precision 1 at the 51 recalls up to 0.5, and 2/3 at the other 50.
    boxes = make_box_row(2)
    scores = score([make_record(boxes)], [make_detections([boxes[0], FAR, boxes[1]])], ["a"])
    assert scores.summary["AP"] == pytest.approx((51 + 50 * 2 / 3) / 101)


def test_ap_averages_ten_thresholds(make_record, make_detections):
    # IoU 0.72 passes 0.50 to 0.70.
    summary = score([make_record([BOX])], [make_detections([[0, 0, 10, 7.2]])], ["a"]).summary
    assert [summary[key] for key in ("AP", "AP50", "AP75")] == pytest.approx([0.5, 1, 0])


def test_size_ranges_split_at_32_and_96_pixels(make_record, make_detections):
    boxes = [[0, 0, 31, 32], [100, 0, 133, 32], [0, 100, 95, 196], [200, 200, 297, 296]]
    summary = score([make_record(boxes)], [make_detections(boxes[:2])], ["a"]).summary
    assert [summary[key] for key in ("APs", "APm", "APl")] == pytest.approx([1, 51 / 101, 0])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("max_dets", "expected"), [(None, 51 / 101), (300, 1.0)])
def test_max_dets_applies_to_every_column(make_record, make_detections, backend, max_dets, expected):
    boxes = make_box_row(200)
    summary = score([make_record(boxes)], [make_detections(boxes)], ["a"], max_dets=max_dets, backend=backend).summary
    assert [summary[key] for key in ("AP", "AP50", "AP75", "APs")] == pytest.approx([expected] * 4)


def test_max_dets_applies_per_class(make_record, make_detections):
    scores = score([make_record([BOX, FAR], [0, 1])], [make_detections([BOX, FAR], labels=[0, 1])], "ab", max_dets=1)
    assert scores.summary["AP"] == pytest.approx(1)
    assert "maxDets 1 per image and class" in scores.as_text()


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_first_annotation_of_image_0_can_be_matched(make_record, make_detections, backend):
    assert score([make_record([BOX], id=0)], [make_detections([BOX])], ["a"], backend=backend).summary[
        "AP"
    ] == pytest.approx(1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_ignored_region_applies_to_every_class(make_record, make_detections, backend):
    record = make_record([BOX, BOX], [0, 1], ignored=[[250, 250, 350, 350]])
    scores = score(
        [record], [make_detections([FAR, FAR, BOX, BOX], [0.9, 0.9, 0.8, 0.8], [0, 1, 0, 1])], "ab", backend=backend
    )
    assert [scores.summary[key] for key in ("AP", "precision", "recall")] == pytest.approx([1, 1, 1])


def test_difficult_boxes_count_like_any_other(make_record, make_detections):
    assert score([make_record([BOX, FAR], difficult=[0, 1])], [make_detections([BOX])], ["a"]).summary["AR100"] == 0.5


def average_defined(values):
    return values[values > -1].mean() if (values > -1).any() else None


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("seed", range(6))
def test_aitod_equals_pycocotools_with_its_area_ranges_and_max_dets(make_random_split, seed, backend):
    records, detections = make_random_split(seed)
    arrays = run_pycocotools(records, detections, 1500, [8, 16, 32]).eval
    precision = arrays["precision"][..., 2]
    expected = {"AP50": precision[0, ..., 0], "AP75": precision[5, ..., 0]}
    for index, suffix in enumerate(["", "vt", "t", "s", "m"]):
        expected[f"AP{suffix}"] = precision[..., index]
        expected[f"AR{suffix or 1500}"] = arrays["recall"][..., index, 2]
    expected |= {"AR1": arrays["recall"][..., 0, 0], "AR100": arrays["recall"][..., 0, 1]}
    summary = score(records, detections, "abc", protocol="aitod", backend=backend).summary
    metrics = {key: value for key, value in summary.items() if key.startswith(("AP", "AR"))}
    assert metrics == pytest.approx({key: average_defined(values) for key, values in expected.items()}, abs=1e-12)


@pytest.mark.parametrize(("higher_count", "expected"), [(1499, 1 / 1500), (1500, 0)])
def test_aitod_keeps_1500_detections(make_record, make_detections, higher_count, expected):
    detections = make_detections([BOX] + [FAR] * higher_count, [0.1] + [0.9] * higher_count)
    assert score([make_record([BOX])], [detections], "a", protocol="aitod").summary["APt"] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_size_bins_equal_pycocotools(make_random_split, seed):
    records, detections = make_random_split(seed)
    precision = run_pycocotools(records, detections, 100, [12, 20.5]).eval["precision"][..., 2]
    expected = {
        name: average_defined(precision[..., index]) for index, name in enumerate(["0-12", "12-20.5", "20.5+"], 1)
    }
    assert score(records, detections, "abc", size_bins=[12, 20.5]).by_size["AP"] == pytest.approx(expected, abs=1e-12)
