import numpy as np

from uav_detr.visualization.boxes import draw_boxes, get_color

BLACK = np.zeros((100, 160, 3), np.uint8)


def test_a_tiny_object_is_outlined_and_not_covered():
    drawn = draw_boxes(BLACK, np.array([[50, 50, 53, 53]]), np.array([1]), ["bird", "drône"], np.array([0.9]))
    assert not BLACK.any() and not drawn[50:53, 50:53].any()
    assert tuple(drawn[53, 53]) == tuple(drawn[51, 49]) == get_color(1)
    assert drawn[36:48, 55:100].any()


def test_tracks_are_colored_by_id():
    drawn = draw_boxes(BLACK, np.array([[50, 50, 90, 90]]), np.array([0]), ["uav"], ids=np.array([5]))
    assert tuple(drawn[90, 70]) == get_color(5)


def test_nothing_to_draw_and_boxes_past_the_border():
    assert not draw_boxes(BLACK, np.zeros((0, 4)), np.zeros(0, int), []).any()
    boxes = np.array([[-1e9, -5, 1e9, 500], [150, 0, 170, 8]])
    assert draw_boxes(BLACK, boxes, np.array([0, 0]), ["a very long name " * 9])[99, 80].any()
    assert draw_boxes(BLACK[:4, :4], boxes, np.array([0, 0]), ["uav"]).shape == (4, 4, 3)


def test_labels_can_be_turned_off():
    drawn = draw_boxes(BLACK, np.array([[50, 50, 53, 53]]), np.array([0]), ["uav"], np.array([0.9]), show_labels=False)
    assert np.count_nonzero(drawn.any(2)) == np.count_nonzero(drawn[49:54, 49:54].any(2)) == 16
