import numpy as np
import pytest

from uav_detr.errors import UserError
from uav_detr.monitoring.masks import CameraBoxFilter


def test_masks_are_in_pixels_or_fractions_and_sizes_in_pixels(caplog):
    masks = [[0, 0, 50, 20], [(0.5, 1), (1, 0.5), (1, 1)], [300, 0, 400, 9]]
    box_filter = CameraBoxFilter("gate", masks, min_size=4, max_size=30)
    is_kept = {
        (40, 10, 50, 20): False,
        (46, 10, 56, 20): True,
        (180, 85, 190, 95): False,
        (110, 55, 120, 65): True,
        (60, 40, 63, 43): False,
        (9, 40, 40, 45): False,
    }
    assert box_filter(np.array(list(is_kept), np.float32), 100, 200).tolist() == list(is_kept.values())
    assert box_filter(np.zeros((0, 4)), 100, 200).shape == (0,)
    assert caplog.text.count("[300, 0, 400, 9] reaches outside") == 1


def test_a_pixel_mask_follows_a_change_of_resolution():
    box_filter = CameraBoxFilter("gate", [[100, 40, 140, 60]], 0, 1000)
    boxes = np.array([[118, 48, 122, 52], [58, 23, 62, 27]])
    assert box_filter(boxes, 100, 200).tolist() == [False, True]
    assert box_filter(boxes, 50, 100).tolist() == [True, False]


def test_masks_that_cover_the_frame_are_an_error():
    with pytest.raises(UserError, match="cover the whole 200x100 frame"):
        CameraBoxFilter("gate", [[0, 0, 1, 0.6], [0, 50, 640, 360]], 0, 1000).fit_frame(100, 200)
