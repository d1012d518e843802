from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from uav_detr.geometry import overlap_search
from uav_detr.geometry.duplicates import remove_duplicates
from uav_detr.geometry.merging import merge_tiles
from uav_detr.geometry.tiling import box_area, intersect_boxes
from uav_detr.structures.detections import Detections

LEFT = [0, 0, 100, 100]
RIGHT = [80, 0, 180, 100]
FRAME = [0, 0, 180, 100]


def merge(*views):
    """Return the merged rows. A view is a window and its rows of x1, y1, x2, y2 (frame pixels), score and label."""
    parts = []
    for window, rows in views:
        rows = np.array(rows, float).reshape(-1, 6)
        parts.append(Detections(rows[:, :4] - window[:2] * 2, rows[:, 4], rows[:, 5].astype(np.int64)))
    merged = merge_tiles(parts, np.array([window for window, _ in views]), 100, 180)
    return np.column_stack([merged.boxes, merged.scores, merged.labels]).tolist()


def test_no_detections():
    assert merge((LEFT, []), (RIGHT, [])) == []


def test_an_object_seen_twice_keeps_the_better_box():
    assert merge((LEFT, [85, 10, 95, 20, 0.6, 0]), (RIGHT, [86, 11, 95, 21, 0.8, 0])) == [[86, 11, 95, 21, 0.8, 0]]


def test_a_confident_piece_takes_the_shape_of_the_whole():
    assert merge((LEFT, [94, 11, 100, 29, 0.9, 0]), (RIGHT, [93, 10, 130, 30, 0.7, 0])) == [[93, 10, 130, 30, 0.9, 0]]


def test_an_object_wider_than_the_overlap_is_put_together():
    assert merge((LEFT, [20, 10, 99, 50, 0.9, 0]), (RIGHT, [81, 10, 170, 50, 0.8, 0])) == [[20, 10, 170, 50, 0.9, 0]]


def test_windows_that_only_touch_still_join_a_cut_object():
    views = (LEFT, [90, 10, 100, 30, 0.9, 0]), ([100, 0, 180, 100], [100, 10, 120, 30, 0.8, 0])
    assert merge(*views) == [[90, 10, 120, 30, 0.9, 0]]


def test_the_whole_frame_absorbs_the_pieces():
    views = (LEFT, [21, 10, 100, 50, 0.6, 0]), (RIGHT, [80, 11, 169, 50, 0.6, 0]), (FRAME, [20, 9, 170, 51, 0.5, 0])
    assert merge(*views) == [[20, 9, 170, 51, 0.6, 0]]


def test_boxes_of_one_tile_are_never_merged_even_through_a_third():
    twins = [[85, 10, 95, 20, 0.9, 0], [85, 10, 95, 20, 0.8, 0]]
    assert merge((LEFT, twins), (RIGHT, [85, 10, 95, 20, 0.7, 0]), (FRAME, [85, 10, 95, 20, 0.7, 0])) == twins


def test_neighbors_stay_apart_and_two_names_for_one_object_do_not():
    car = [85, 10, 95, 20, 0.9, 0]
    van = [85, 10, 95, 20, 0.8, 1]
    neighbor = [85, 20, 95, 30, 0.7, 0]
    low_van = [85, 10, 95, 21, 0.05, 1]
    low_car = [85, 10, 95, 21, 0.05, 0]
    assert merge((LEFT, [car, low_van]), (RIGHT, [van, neighbor, low_car])) == [car, neighbor]


def test_a_box_under_two_labels_keeps_the_better():
    assert merge((LEFT, [[5, 5, 9, 9, 0.8, 0], [5, 5, 9, 9, 0.9, 1]]), (RIGHT, [])) == [[5, 5, 9, 9, 0.9, 1]]


def test_a_fragment_is_removed_but_a_small_object_on_a_large_one_stays():
    whole = [94, 20, 136, 61, 0.9, 0]
    fragment = [93, 27, 100, 34, 0.8, 0]
    inner = [110, 25, 118, 33, 0.7, 0]
    assert merge((LEFT, fragment), (RIGHT, [whole, inner])) == [whole, inner]


def test_a_low_score_box_does_not_stretch_a_confident_one():
    piece = [90, 10, 100, 30, 0.9, 0]
    assert merge((LEFT, piece), (RIGHT, [90, 10, 170, 30, 0.02, 0])) == [piece]


def test_duplicates_are_removed_across_labels_and_suppress_no_other_box():
    boxes = np.array([[0, 0, 40, 40], [6, 0, 46, 40], [12, 0, 52, 40], [90, 0, 94, 3], [90, 0, 95, 3], [94, 0, 98, 3]])
    detections = Detections(boxes.astype(np.float32), np.linspace(0.9, 0.6, 6), np.array([0, 1, 0, 0, 0, 0]))
    assert remove_duplicates(detections).boxes.tolist() == boxes[[0, 2, 3, 5]].tolist()


@given(st.integers(0, 10_000), st.integers(0, 60))
def test_overlapping_pairs_equal_brute_force(seed, count):
    rng = np.random.default_rng(seed)
    corners = rng.integers(-20, 60, (count, 2))
    boxes = np.hstack([corners, corners + rng.lognormal(2, 1.2, (count, 2)).round()])
    expected = np.argwhere(np.triu(box_area(intersect_boxes(boxes[:, None], boxes)) > 0, 1)).tolist()
    with patch.object(overlap_search, "PAIRS_PER_CHUNK", 50):
        chunks = list(overlap_search.iter_overlapping_pairs(boxes))
    assert sorted(pair for chunk in chunks for pair in np.transpose(chunk).tolist()) == expected


def test_a_low_score_duplicate_does_not_take_a_confident_box_from_its_partner():
    merged = merge((LEFT, [85, 10, 95, 20, 0.9, 0]), (RIGHT, [[85, 10, 95, 20, 0.05, 0], [86, 11, 96, 21, 0.8, 0]]))
    assert [row[4] for row in merged] == [0.9, 0.05]
