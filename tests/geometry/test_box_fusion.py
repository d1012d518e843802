import numpy as np
import pytest

from uav_detr.geometry.box_fusion import fuse_boxes
from uav_detr.structures.detections import Detections


def make_view(*rows):
    """Return the detections of rows (x1, y1, x2, y2, score, label)."""
    table = np.array(rows, np.float32).reshape(-1, 6)
    return Detections(table[:, :4], table[:, 4], table[:, 5].astype(np.int64))


def test_boxes_are_weighted_by_score_and_scores_are_averaged_over_all_views():
    fused = fuse_boxes([make_view([0, 0, 20, 20, 0.9, 0]), make_view([4, 0, 24, 20, 0.3, 0]), make_view()])
    assert fused.boxes == pytest.approx(np.array([[1, 0, 21, 20]])) and fused.scores == pytest.approx([0.4])


def test_classes_and_distant_boxes_stay_apart():
    views = [make_view([0, 0, 20, 20, 0.8, 0]), make_view([0, 0, 20, 20, 0.6, 1], [8, 0, 28, 20, 0.4, 0])]
    fused = fuse_boxes(views)
    assert fused.labels.tolist() == [0, 1, 0] and fused.scores == pytest.approx([0.4, 0.3, 0.2])


def test_low_score_duplicates_do_not_dilute_a_cluster():
    view = make_view([1, 0, 21, 20, 0.02, 0], [0, 0, 20, 20, 0.9, 0])
    fused = fuse_boxes([view, view])
    assert fused.scores == pytest.approx([0.9, 0.02]) and fused.boxes[0].tolist() == [0, 0, 20, 20]


def test_empty_views_and_zero_scores_give_no_boxes():
    assert fuse_boxes([make_view(), make_view([0, 0, 5, 5, 0, 0])]).boxes.shape == (0, 4)
