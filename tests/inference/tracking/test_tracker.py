import numpy as np
import pytest

from uav_detr.inference.tracking.tracker import Tracker
from uav_detr.structures.detections import Detections


def track_frame(tracker, time, centers, side=4.0, scores=0.9, labels=0):
    centers = np.reshape(centers, (-1, 2))
    boxes = np.hstack([centers - side / 2, centers + side / 2])
    tracker.predict(time, 1080, 1920)
    return tracker.update(Detections(boxes, np.broadcast_to(scores, len(boxes)), np.broadcast_to(labels, len(boxes))))


@pytest.mark.parametrize("speed", [0, 6, 25, 60])
def test_a_target_of_four_pixels_keeps_its_id_at_any_speed(speed):
    tracker, rng = Tracker(0.5), np.random.default_rng(0)
    ids = [track_frame(tracker, i / 30, rng.normal((50 + speed * i, 500 + 40 * np.sin(i / 5)))) for i in range(30)]
    assert np.ravel(ids).tolist() == [1] * 30


def test_crossing_targets_do_not_swap():
    tracker = Tracker(0.5)
    for i in range(41):
        assert track_frame(tracker, i / 30, [(500 + 12 * i, 400 + i), (980 - 12 * i, 443 - i)]).tolist() == [1, 2]


def test_dropped_frames_and_misses_are_bridged_but_not_a_long_absence():
    tracker = Tracker(0.5)
    for i in [0, 1, 2, 3, 9, 10, 22]:
        assert track_frame(tracker, i / 30, (100 + 15 * i, 300)) == [1]
    for i in range(23, 43):
        track_frame(tracker, i / 30, [])
    assert track_frame(tracker, 43 / 30, (100 + 15 * 43, 300)) == [1]
    for i in range(44, 80):
        track_frame(tracker, i / 30, [])
    assert not tracker.tracks and track_frame(tracker, 80 / 30, (100 + 15 * 80, 300)) == [2]


def test_a_jerk_of_the_camera_keeps_the_ids_of_a_crowd():
    tracker, rng = Tracker(0.5), np.random.default_rng(0)
    centers = np.mgrid[200:1700:150, 200:900:150].reshape(2, -1).T + rng.uniform(-20, 20, (50, 2))
    for i in range(20):
        order = rng.permutation(50) if i else np.arange(50)
        assert (track_frame(tracker, i / 30, centers[order] + (45, -20) * np.array(i >= 10), side=8) == order + 1).all()


def test_low_score_boxes_sustain_a_track_for_a_limited_time_and_start_none():
    tracker = Tracker(0.5)
    ids = [
        track_frame(tracker, i / 30, [(100 + i, 100), (900, 900)], scores=[0.9 if i < 5 else 0.3, 0.3])
        for i in range(120)
    ]
    assert ids[80].tolist() == [1, 0] and ids[-1].tolist() == [0, 0]


def test_a_low_score_duplicate_does_not_take_the_track_and_a_change_of_label_does_not_end_it():
    tracker = Tracker(0.5)
    for i in range(5):
        track_frame(tracker, i / 30, (100, 100))
    assert track_frame(tracker, 0.2, [(100, 100), (103, 100)], scores=[0.3, 0.9], labels=1).tolist() == [0, 1]


def test_another_object_far_away_or_of_another_size_is_a_new_track():
    tracker = Tracker(0.5)
    for i in range(5):
        track_frame(tracker, i / 30, (100, 100))
    assert track_frame(tracker, 5 / 30, (700, 100)) == [2] and track_frame(tracker, 6 / 30, (100, 100), side=80) == [3]
