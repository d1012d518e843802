import math

import numpy as np
import pytest

from uav_detr.evaluation.scoring import score

BOX = [10, 10, 20, 20]
FAR = [300, 300, 310, 310]


def score_visdrone(records, detections, classes="a", **options):
    return score(records, detections, classes, protocol="visdrone", **options).summary


def is_outside_mask(record, box):
    def round_box(box):
        return [max(1, math.floor(value + 0.5)) for value in (box[0], box[1], box[2] - box[0], box[3] - box[1])]

    mask = np.zeros((record.height + 1, record.width + 1))
    for x, y, w, h in map(round_box, record.ignored):
        mask[y : y + h + 1, x : x + w + 1] = 1
    x, y, w, h = round_box(box)
    return mask[y + 1 : y + h + 1, x + 1 : x + w + 1].sum() / (w * h) < 0.5


def compute_intersection(a, b):
    return max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))


def compute_iou(a, b):
    return compute_intersection(a, b) / (
        compute_intersection(a, a) + compute_intersection(b, b) - compute_intersection(a, b)
    )


def compute_reference_class_metrics(images, label, threshold, max_dets):
    outcomes, total = [], 0
    for gt, rows in images:
        free = [box for box, box_label, difficult in gt if box_label == label and not difficult]
        crowds = [box for box, box_label, difficult in gt if box_label == label and difficult]
        total += len(free)
        for box, confidence, box_label in rows[:max_dets]:
            if box_label == label:
                overlap, index = max(((compute_iou(box, other), i) for i, other in enumerate(free)), default=(0, 0))
                if overlap >= threshold:
                    outcomes.append((confidence, True))
                    del free[index]
                elif all(
                    compute_intersection(box, crowd) / compute_intersection(box, box) < threshold for crowd in crowds
                ):
                    outcomes.append((confidence, False))
    hits = [hit for _, hit in sorted(outcomes, key=lambda outcome: -outcome[0])]
    precision = [sum(hits[: i + 1]) / (i + 1) for i in range(len(hits))]
    return sum(max(precision[i:]) / total for i, hit in enumerate(hits) if hit), sum(hits) / total


def compute_reference_metrics(records, detections, max_dets):
    """Return the metrics from a direct implementation: a pixel mask, and a new matching for each maxDets."""
    images = []
    for record, detected in zip(records, detections, strict=True):
        gt = zip(record.boxes.tolist(), record.labels.tolist(), record.difficult, strict=True)
        rows = zip(detected.boxes.tolist(), detected.scores.tolist(), detected.labels.tolist(), strict=True)
        rows = sorted(rows, key=lambda row: -row[1])
        images.append([[row for row in side if is_outside_mask(record, row[0])] for side in (gt, rows)])
    votes = [label for gt, _ in images for label in {label for _, label, difficult in gt if not difficult}]

    def compute_table(max_dets):
        by_class = {
            c: [compute_reference_class_metrics(images, c, t / 100, max_dets) for t in range(50, 100, 5)]
            for c in set(votes)
        }
        return np.array([by_class[label] for label in votes])

    ap = compute_table(max_dets)[..., 0]
    recalls = {f"AR{n}": compute_table(n)[..., 1].mean() for n in (1, 10, max_dets)}
    return {"AP": ap.mean(), "AP50": ap[:, 0].mean(), "AP75": ap[:, 5].mean(), **recalls}


@pytest.mark.parametrize("seed", range(40))
def test_equals_a_reference_implementation(make_random_split, seed):
    records, detections = make_random_split(seed)
    max_dets = 500 if seed % 2 else 20
    expected = compute_reference_metrics(records, detections, max_dets)
    summary = score_visdrone(records, detections, "abc", max_dets=max_dets)
    assert {key: summary[key] for key in expected} == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("regions", "box", "dropped"),
    [
        ([[100, 100, 105, 120]], [100, 100, 110, 110], True),  # reads columns 101-110, of which 101-105 are masked
        ([[100, 100, 104, 120]], [100, 100, 110, 110], False),
        ([[106, 100, 130, 120]], [100, 100, 110, 110], True),  # the region's first column counts: 106-110
        ([[100, 100, 103, 120], [109, 100, 130, 120]], [100, 100, 110, 110], True),  # 3 + 2 columns of one mask
        ([[100, 100, 104, 120]] * 2, [100, 100, 110, 110], False),  # a pixel masked twice counts once
        ([[100, 100, 105, 120]], [100.4, 100, 110.4, 110], True),
        ([[100, 100, 105, 120]], [100.5, 100, 110.5, 110], False),  # halves round up, not to even
    ],
)
def test_half_masked_boxes_are_dropped_on_both_sides(make_record, make_detections, regions, box, dropped):
    missed = score_visdrone([make_record([BOX, box], ignored=regions)], [make_detections([BOX])])
    false_alarm = score_visdrone([make_record([BOX], ignored=regions)], [make_detections([box, BOX])])
    assert missed["AP"] == false_alarm["AP"] == (1 if dropped else 0.5)


def test_annotation_with_score_0_is_a_crowd_of_its_class(make_record, make_detections):
    record = make_record([BOX, BOX, FAR], [0, 1, 0], difficult=[False, False, True])
    assert score_visdrone([record], [make_detections([FAR, BOX, BOX], labels=[0, 0, 1])], "ab")["AP"] == 1
    assert score_visdrone([record], [make_detections([FAR, BOX, BOX], labels=[1, 0, 1])], "ab")["AP"] == 0.75


def test_max_dets_applies_across_classes(make_record, make_detections):
    summary = score_visdrone([make_record([BOX, FAR], [0, 1])], [make_detections([BOX, FAR], labels=[0, 1])], "ab")
    assert [summary[f"AR{max_dets}"] for max_dets in (1, 10, 100, 500)] == [0.5, 1, 1, 1]


@pytest.mark.parametrize(("ahead", "expected"), [(499, 1 / 500), (500, 0)])
def test_ap_takes_the_best_500(make_record, make_detections, ahead, expected):
    detections = make_detections([BOX] + [FAR] * ahead, [0.1] + [0.9] * ahead)
    assert score_visdrone([make_record([BOX])], [detections])["AP"] == pytest.approx(expected)


def test_masked_detections_do_not_count_toward_max_dets(make_record, make_detections):
    assert score_visdrone([make_record([BOX], ignored=[FAR])], [make_detections([FAR, BOX])])["AR1"] == 1


@pytest.mark.parametrize(("bottom", "expected"), [(15, 0.1), (14.9, 0), (16, 0.3)])
def test_iou_at_the_threshold_passes_and_adds_no_pixel(make_record, make_detections, bottom, expected):
    assert score_visdrone([make_record([BOX])], [make_detections([[10, 10, 20, bottom]])])["AP"] == pytest.approx(
        expected
    )


def test_detection_falls_back_to_the_best_unmatched_box(make_record, make_detections):
    assert score_visdrone([make_record([BOX, [10, 10, 20, 22]])], [make_detections([BOX, BOX])])["AP50"] == 1


def test_ap_is_the_whole_area_under_the_envelope(make_record, make_detections):
    # TP, FP, TP, TP, of four boxes: precisions 1, 2/3 raised to 3/4, and 3/4.
    boxes = [[x, 0, x + 10, 10] for x in (0, 20, 40, 60)]
    assert score_visdrone([make_record(boxes)], [make_detections([boxes[0], FAR, *boxes[1:3]])])["AP"] == pytest.approx(
        2.5 / 4
    )


def test_classes_are_weighted_by_image_count(make_record, make_detections):
    # Class a is perfect in three images. Class b has two boxes in one image, both missed.
    records = [make_record([BOX], id=1), make_record([BOX], id=2), make_record([BOX, FAR, FAR], [0, 1, 1], id=3)]
    assert score_visdrone(records, [make_detections([BOX])] * 3, "ab")["AP"] == 0.75


def test_true_positive_has_the_ground_truth_size_and_false_positive_its_own(make_record, make_detections):
    small, grown, large = [0, 0, 30, 30], [0, 0, 33, 33], [200, 200, 300, 300]
    summary = score_visdrone([make_record([small, large])], [make_detections([[100, 0, 200, 100], grown, large])])
    # IoU 0.83 passes seven thresholds. The large false alarm halves the large box's precision.
    assert [summary[key] for key in ("APs", "APm", "APl")] == pytest.approx([0.7, None, 0.5])
