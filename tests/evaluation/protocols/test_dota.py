import numpy as np
import pytest

from uav_detr.evaluation.scoring import score

BOX = [0, 0, 9, 9]
FAR = [300, 300, 310, 310]


def score_dota(records, detections, classes="a", **options):
    return score(records, detections, classes, protocol="dota", **options).summary["AP"]


def compute_pixel_iou(a, b):
    def count_pixels(x1, y1, x2, y2):
        return max(0, x2 - x1 + 1) * max(0, y2 - y1 + 1)

    shared = count_pixels(max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3]))
    return shared / (count_pixels(*a) + count_pixels(*b) - shared)


def compute_reference_ap(records, detections, label):
    """Return one class's AP from a direct implementation of the rules, or None without ground truth."""
    total = sum(int(((record.labels == label) & ~record.difficult).sum()) for record in records)
    rows = [
        (detected.scores[i], record, detected.boxes[i])
        for record, detected in zip(records, detections, strict=True)
        for i in np.flatnonzero(detected.labels == label)
    ]
    taken, false_alarms, curve = set(), 0, []
    for _, record, box in sorted(rows, key=lambda row: -row[0]):
        overlaps = {
            i: compute_pixel_iou(box, list(map(int, record.boxes[i]))) for i in np.flatnonzero(record.labels == label)
        }
        best = max(overlaps, key=overlaps.get, default=None)
        close = best is not None and overlaps[best] > 0.5
        if close and record.difficult[best]:
            continue
        if close and (record, best) not in taken:
            taken.add((record, best))
        else:
            false_alarms += 1
        curve.append((len(taken) / max(total, 1), len(taken) / (len(taken) + false_alarms)))
    points = [max((p for r, p in curve if r >= level), default=0) for level in np.arange(0, 1.1, 0.1)]
    return sum(points) / 11 if total else None


@pytest.mark.parametrize("seed", range(40))
def test_equals_a_reference_implementation(make_random_split, make_record, seed):
    records, detections = make_random_split(seed)
    records = [make_record(r.boxes, r.labels, id=r.image_id, difficult=r.difficult) for r in records]
    expected = [compute_reference_ap(records, detections, label) for label in range(3)]
    scores = score(records, detections, "abc", protocol="dota")
    assert [row["AP"] for row in scores.classes.values()] == pytest.approx(expected, abs=1e-12)
    assert scores.summary["AP"] == pytest.approx(np.mean([ap for ap in expected if ap is not None]), abs=1e-12)


@pytest.mark.parametrize(("bottom", "expected"), [(4, 0), (4.1, 1)])
def test_iou_adds_a_pixel_and_must_exceed_half(make_record, make_detections, bottom, expected):
    # 10 x 5 of 10 x 10 pixels is exactly half. 10 x 5.1 passes, though 4.1 / 9 would not.
    assert score_dota([make_record([BOX])], [make_detections([[0, 0, 9, bottom]])]) == expected


def test_ground_truth_is_truncated(make_record, make_detections):
    # 10 x 5.1 is over half of 10 x 10, but not of 10.9 x 10.9, nor of 11 x 11.
    assert score_dota([make_record([[0, 0, 9.9, 9.9]])], [make_detections([[0, 0, 9, 4.1]])]) == 1


def test_second_match_is_a_false_positive_even_beside_an_unmatched_box(make_record, make_detections):
    # Recall stops at 0.5, which is six of the eleven points.
    assert score_dota([make_record([BOX, [0, 0, 9, 11]])], [make_detections([BOX, BOX])]) == pytest.approx(6 / 11)


def test_difficult_boxes_are_optional_and_their_matches_ignored(make_record, make_detections):
    record = make_record([BOX, FAR], difficult=[False, True])
    assert (
        score_dota([record], [make_detections([BOX])]) == score_dota([record], [make_detections([FAR, FAR, BOX])]) == 1
    )


def test_ap_uses_eleven_points_and_equal_class_weights(make_record, make_detections):
    # Class a goes TP, FP, TP: six points of 1 and five of 2/3. Class b is missed.
    record = make_record([BOX, FAR, BOX], [0, 0, 1])
    detections = make_detections([BOX, [100, 100, 110, 110], FAR])
    assert score_dota([record], [detections], "ab") == pytest.approx((6 + 5 * 2 / 3) / 11 / 2)


def test_recall_of_exactly_three_tenths_misses_its_point_as_in_the_devkit(make_record, make_detections):
    boxes = [[x, 0, x + 9, 9] for x in range(0, 200, 20)]
    assert score_dota([make_record(boxes)], [make_detections(boxes[:3])]) == pytest.approx(3 / 11)


def test_no_max_dets_by_default(make_record, make_detections):
    boxes = [[x, y, x + 9, y + 9] for x in range(0, 800, 20) for y in range(0, 800, 20)]
    assert score_dota([make_record(boxes)], [make_detections(boxes)]) == 1
    assert score_dota([make_record(boxes)], [make_detections(boxes)], max_dets=800) == pytest.approx(6 / 11)


def test_false_positive_in_an_ignored_region_is_ignored(make_record, make_detections):
    assert score_dota([make_record([BOX], ignored=[FAR])], [make_detections([FAR, BOX])]) == 1
