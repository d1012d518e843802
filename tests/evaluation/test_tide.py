import pytest

from uav_detr.evaluation.scoring import evaluate
from uav_detr.evaluation.tide import compute_ap_loss

FIRST = [0, 0, 10, 10]
SECOND = [50, 0, 60, 10]
SHIFTED_SECOND = [55, 0, 65, 10]
OTHER_CLASS = [100, 0, 110, 10]
FAR = [300, 300, 310, 310]
# Of two boxes, one is detected first; or one is detected second, after a false positive.
HALF_RECALL = 51 / 101
INTERRUPTED = (51 + 50 * 2 / 3) / 101


@pytest.mark.parametrize(
    ("error_type", "boxes", "labels", "gain"),
    [
        ("localization", [FIRST, SHIFTED_SECOND], [0, 0], 1 - HALF_RECALL),
        ("classification", [FIRST, SECOND], [0, 1], 1 - HALF_RECALL),
        ("missed", [FIRST], [0], 1 - HALF_RECALL),
        ("duplicate", [FIRST, FIRST, SECOND], [0, 0, 0], 1 - INTERRUPTED),
        ("background", [FIRST, FAR, SECOND], [0, 0, 0], 1 - INTERRUPTED),
        ("both", [FIRST, [105, 0, 115, 10], SECOND], [0, 0, 0], 1 - INTERRUPTED),
    ],
)
def test_a_single_error_explains_all_lost_ap(make_record, make_detections, error_type, boxes, labels, gain):
    record = make_record([FIRST, SECOND, OTHER_CLASS], [0, 0, 1])
    loss = compute_ap_loss(evaluate([record], [make_detections([OTHER_CLASS, *boxes], labels=[1, *labels])], "ab"))
    assert {name: count for name, count in loss.counts.items() if count} == {error_type: 1}
    assert loss.gains[error_type] == sum(loss.gains.values()) == pytest.approx(gain / 2) == 1 - loss.ap50


def test_only_the_best_error_on_a_box_becomes_a_true_positive(make_record, make_detections):
    detections = make_detections([SHIFTED_SECOND, SHIFTED_SECOND, [5, 0, 15, 10], FIRST])
    loss = compute_ap_loss(evaluate([make_record([FIRST, SECOND])], [detections], "a"))
    assert loss.counts["localization"] == 3 and loss.ap50 + loss.gains["localization"] == pytest.approx(1)


@pytest.mark.parametrize(("protocol", "max_dets"), [("coco", None), ("coco", 3), ("aitod", None)])
@pytest.mark.parametrize("seed", range(3))
def test_the_baseline_is_the_reported_ap50(make_random_split, seed, protocol, max_dets):
    evaluation = evaluate(*make_random_split(seed), "abc", protocol=protocol, max_dets=max_dets)
    assert compute_ap_loss(evaluation).ap50 == pytest.approx(evaluation.scores.summary["AP50"])


def test_empty_inputs(make_record, make_detections):
    assert compute_ap_loss(evaluate([make_record([])], [make_detections([FAR])], "a")) is None
    assert compute_ap_loss(evaluate([make_record([FIRST])], [make_detections([])], "a")).gains["missed"] == 1
