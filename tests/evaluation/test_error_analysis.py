import pytest

from uav_detr.evaluation.error_analysis import ErrorAnalysis
from uav_detr.evaluation.scoring import evaluate


def make_square(x, side=10):
    return [x, 0, x + side, side]


@pytest.fixture
def analysis(make_record, make_detections):
    """Four detected cars, a misclassified van, a missed van, a low-score car, a duplicate and a background box."""
    cars = [make_square(x) for x in (0, 20, 40, 60)]
    record = make_record([*cars, make_square(80), make_square(100, 30), make_square(140)], [0, 0, 0, 0, 1, 1, 0])
    boxes = [make_square(80), cars[0], cars[0], make_square(200), *cars[1:], *[make_square(300)] * 5, make_square(140)]
    scores = [0.99, 0.9, 0.85, 0.8, 0.7, 0.7, 0.7, *[0.2] * 5, 0.1]
    return ErrorAnalysis(evaluate([record], [make_detections(boxes, scores, [0, 0, 0, 1] + [0] * 9)], ["car", "van"]))


def test_confusion_matrix(analysis):
    assert analysis.compute_confusion_matrix().tolist() == [[4, 0, 1], [1, 0, 1], [1, 1, 0]]


def test_false_negatives_are_ranked_with_their_cause(analysis):
    assert [(example.title, example.cause) for example in analysis.find_worst_false_negatives(9)] == [
        ("van, 30 x 30 px", "no overlapping detection"),
        ("van, 10 x 10 px", "classified as car"),
        ("car, 10 x 10 px", "score 0.10 is below the threshold"),
    ]


def test_false_positives_are_ranked_with_their_cause(analysis):
    assert [(example.title, example.cause) for example in analysis.find_worst_false_positives(9)] == [
        ("car 0.99, 10 x 10 px", "annotated as van"),
        ("car 0.85, 10 x 10 px", "duplicate"),
        ("van 0.80, 10 x 10 px", "background"),
    ]


def test_one_image_does_not_fill_the_gallery(make_record, make_detections):
    records = [
        make_record([make_square(0, 50), make_square(60, 40), make_square(110, 30)], id=1),
        make_record([make_square(0)], id=2),
    ]
    misses = ErrorAnalysis(evaluate(records, [make_detections([])] * 2, "a")).find_worst_false_negatives(3)
    assert [example.title for example in misses] == ["a, 50 x 50 px", "a, 40 x 40 px", "a, 10 x 10 px"]


@pytest.mark.parametrize("protocol", ["coco", "visdrone", "dota"])
@pytest.mark.parametrize("seed", range(3))
def test_confusion_matrix_agrees_with_precision_and_recall(make_random_split, seed, protocol):
    evaluation = evaluate(*make_random_split(seed), "abc", protocol=protocol)
    counts, summary = ErrorAnalysis(evaluation).compute_confusion_matrix(), evaluation.scores.summary
    assert counts.trace() / counts[:, :-1].sum() == summary["precision"]
    assert counts.trace() / counts[:-1].sum() == summary["recall"]


def test_precision_curves_average_to_coco_ap50(make_random_split):
    records, detections = make_random_split(0)
    evaluation = evaluate(records, [detected.select_visible() for detected in detections], "abc")
    for name, curve in ErrorAnalysis(evaluation).compute_precision_curves().items():
        assert sum(curve) / 101 == pytest.approx(evaluation.scores.classes[name]["AP50"])
