"""The alert rule, through the real tracker, on scripted detections in frames of 1080x1920."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uav_detr import Detector
from uav_detr.inference.tracking.follower import Follower
from uav_detr.monitoring.clutter import MAX_LOCATION_COUNT
from uav_detr.monitoring.cusum import CusumConfig
from uav_detr.monitoring.event_detector import CANDIDATE_TIMEOUT, EventDetector
from uav_detr.structures.detections import Detections

from ..inference.conftest import BlobRuntime

DRONE = 0
BIRD = 1
CENTER = np.array([960, 540])
at_each_rate = pytest.mark.parametrize("rate", [30, 10, 3])
rates = st.sampled_from([5, 5.1, 6, 7.5, 10, 12.5, 15, 25, 30])
seeds = st.integers(0, 2**16)


class Box(NamedTuple):
    x: float
    y: float
    score: float = 0.9
    label: int = DRONE
    size: float = 16


class Simulation:
    """Runs the rule on `get_boxes(time, rng)`, which returns a frame's boxes."""

    def __init__(self, get_boxes, seconds, rate, threshold=0.5, seed=0):
        follower = Follower(Detector(BlobRuntime(), threshold=threshold), faint=True)
        self.detector = EventDetector(threshold, [DRONE], CusumConfig())
        self.start_times = []
        self.end_times = []
        rng = np.random.default_rng(seed)
        for time in (np.arange(round(seconds * rate)) / rate).tolist():
            rows = np.reshape([box for box in get_boxes(time, rng) if box.score >= threshold / 2], (-1, 5))
            centers = rng.normal(rows[:, :2], 0.7)
            radii = rows[:, 4:] / 2
            detections = Detections(np.hstack([centers - radii, centers + radii]), rows[:, 2], rows[:, 3].astype(int))
            result = follower.track_detections(detections, time, 1080, 1920)
            self.start_times += [time] * len(self.detector.update(result, time, 1080, 1920))
            self.end_times += [time] * len(self.detector.expire_events(time))

    @property
    def counts(self):
        return len(self.start_times), len(self.end_times)


@st.composite
def paths(draw, max_amplitude=150, max_speed=300):
    """Draw `path(time, rng)`, which returns an offset: a drift, plus weaving or camera sway, plus jitter."""
    velocity = np.array([draw(st.integers(-max_speed, max_speed)), draw(st.integers(-max_speed, max_speed)) / 3])
    amplitude = np.array([draw(st.integers(0, max_amplitude)), draw(st.integers(0, max_amplitude))])
    frequency = draw(st.sampled_from([0.2, 0.5, 1, 1.25, 2, 2.5]))
    phase = np.array([draw(st.floats(0, 6.3)), draw(st.floats(0, 6.3))])
    jitter = draw(st.sampled_from([0, 2, 8, 20]))
    amplitude = amplitude / max(1, frequency)
    return lambda time, rng: rng.normal(velocity * time + amplitude * np.sin(6.283 * frequency * time + phase), jitter)


@given(paths(), rates, st.floats(0.501, 0.99), st.integers(4, 80), seeds)
def test_any_path_detected_in_every_frame_alerts_once_in_time(path, rate, score, size, seed):
    run = Simulation(lambda time, rng: [Box(*path(time, rng) + CENTER, score, size=size)], 3, rate, seed=seed)
    assert run.counts == (1, 0) and run.start_times[0] <= 1.5


@given(paths(max_speed=30), rates, seeds)
def test_earlier_flicker_never_delays_steady_detection_beyond_the_limit(path, rate, seed):
    def get_boxes(time, rng):
        is_detected = time >= 3 or time % 1 < 0.2
        return [Box(*path(time, rng) + CENTER)] if is_detected else []

    run = Simulation(get_boxes, 5, rate, seed=seed)
    assert run.counts == (1, 0) and 3 < run.start_times[0] <= np.ceil(3 * rate) / rate + 1.5


@given(st.lists(st.tuples(paths(60, 20), st.floats(0, 1)), min_size=2, max_size=6), rates, seeds)
def test_n_separate_drones_give_n_alerts(drones, rate, seed):
    def get_boxes(time, rng):
        homes = [(300 + 650 * (index % 3), 250 + 550 * (index // 3)) for index in range(len(drones))]
        pairs = zip(drones, homes, strict=True)
        return [Box(*path(time, rng) + home) for (path, start_time), home in pairs if time >= start_time]

    assert Simulation(get_boxes, 3, rate, seed=seed).counts == (len(drones), 0)


@given(rates, st.floats(0.1, 0.6), st.floats(1, 3), st.sampled_from([0, 0.35]), seeds)
def test_a_blinking_lamp_gives_no_alert(rate, on_seconds, off_ratio, off_score, seed):
    def get_boxes(time, _):
        return [
            Box(500, 500, 0.95 if time % (on_seconds + max(0.3, on_seconds * off_ratio)) < on_seconds else off_score)
        ]

    assert Simulation(get_boxes, 8, rate, seed=seed).counts == (0, 0)


@pytest.mark.parametrize("rate", [30, 10, 5])
@pytest.mark.parametrize("off_score", [0.0, 0.35])
@pytest.mark.parametrize("speed", [0, 40])
def test_a_lamp_or_a_bird_that_scores_high_at_random_gives_no_alert(rate, off_score, speed):
    def get_boxes(time, rng):
        return [Box(100 + speed * time, 500, 0.95 if rng.random() < 0.25 else off_score)]

    assert Simulation(get_boxes, 30, rate).counts == (0, 0)


@pytest.mark.parametrize(("rate", "seconds"), [(5, 60), (10, 30), (30, 10)])
def test_a_row_of_flickering_lamps_does_not_pool_its_evidence(rate, seconds):
    def get_boxes(_, rng):
        return [Box(400 + 150 * index, 500, 0.95 * (rng.random() < 0.2)) for index in range(5)]

    assert Simulation(get_boxes, seconds, rate).counts == (0, 0)


@pytest.mark.parametrize("rate", [30, 10, 5])
@pytest.mark.parametrize(("dx", "dy"), [(1920, 0), (0, 1080), (1920, 1080)])
def test_a_drone_that_crosses_the_frame_in_a_second_alerts(rate, dx, dy):
    assert Simulation(lambda time, _: [Box(10 + dx * time, 10 + dy * time)], 1, rate).counts == (1, 0)


@at_each_rate
@pytest.mark.parametrize("speed", [0, 60, 200])
def test_a_drone_gives_one_start_and_one_end(rate, speed):
    run = Simulation(lambda time, _: [Box(100 + speed * time, 500)] * (time < 4), 10, rate)
    assert run.start_times == [pytest.approx(1 if rate >= 5 else 5 / rate)]
    assert run.end_times == [pytest.approx(8.85, abs=0.25)]


@pytest.mark.parametrize("threshold", [0.05, 0.3, 0.6, 0.95])
def test_the_rule_is_relative_to_the_threshold(threshold):
    assert Simulation(lambda *_: [Box(500, 500, threshold + 0.001)], 1.5, 30, threshold).counts == (1, 0)

    def get_boxes(time, _):
        return [Box(500, 500, threshold + (0.04 if time < 0.3 else -0.001))]

    assert Simulation(get_boxes, 4, 30, threshold).counts == (0, 0)


@at_each_rate
def test_a_drone_that_is_missed_in_every_sixth_frame_alerts_once(rate):
    run = Simulation(lambda time, _: [Box(300 + 20 * time, 500, 0.8 * (round(time * rate) % 6 != 5))], 10, rate)
    assert run.counts == (1, 0) and run.start_times[0] <= 2.4


@pytest.mark.parametrize("rate", [30, 10, 5])
def test_one_early_detection_does_not_suppress_a_later_visit(rate):
    def get_boxes(time, _):
        return [Box(500, 500, 0.71 if time == 0 else 0.97 * (5 <= time < 7.5))]

    assert Simulation(get_boxes, 8, rate, threshold=0.7).start_times == [pytest.approx(6.35, abs=0.06)]


@at_each_rate
def test_a_hovering_drone_that_flickered_at_first_alerts_despite_some_misses(rate):
    def get_boxes(time, rng):
        is_detected = round(time * rate) % 7 != 0 if time >= 6 else rng.random() < 0.2
        return [Box(500, 500, 0.9 if is_detected else 0.3)]

    run = Simulation(get_boxes, 16, rate)
    assert run.counts == (1, 0) and run.start_times[0] > 6


@at_each_rate
def test_a_drone_alerts_beside_a_lamp_and_ends_although_it_vanished_there(rate):
    def get_boxes(time, _):
        lamp = Box(900, 500, 0.9 * (time % 2 < 0.3))
        return [lamp, Box(500 + 100 * (time - 5), 500)] if 5 <= time < 8.5 else [lamp]

    run = Simulation(get_boxes, 20, rate)
    assert run.counts == (1, 1) and run.start_times[0] < 7


@at_each_rate
def test_a_box_of_another_class_is_a_miss(rate):
    def get_boxes(time, _):
        return [Box(100 + 50 * time, 500, 0.95, DRONE if time % 2 < 0.6 else BIRD)]

    assert Simulation(get_boxes, 8, rate).counts == (0, 0)


@at_each_rate
@pytest.mark.parametrize("speed", [0, 100])
@pytest.mark.parametrize(("gap", "counts"), [(0.5, (1, 0)), (2, (1, 0)), (4.5, (1, 0)), (6, (2, 1))])
def test_only_a_long_gap_makes_a_second_event(rate, speed, gap, counts):
    def get_boxes(time, _):
        return [] if 3 <= time < 3 + gap else [Box(100 + speed * time, 500)]

    assert Simulation(get_boxes, 6 + gap, rate).counts == counts


@at_each_rate
def test_two_drones_keep_their_events_where_they_cross(rate):
    run = Simulation(lambda time, _: [Box(400 + 100 * time, 500), Box(1200 - 100 * time, 506, 0.8)], 8, rate)
    assert run.counts == (2, 0)


@at_each_rate
@pytest.mark.parametrize(("delay", "distance", "size"), [(0, 1700, 16), (4, 1300, 16), (4, 1300, 150), (2, 600, 16)])
def test_a_later_drone_away_from_the_first_ones_path_is_a_second_alert(rate, delay, distance, size):
    def get_boxes(time, _):
        return [Box(100, 500, size=size)] if time < 2 else [Box(100 + distance, 500, size=size)] * (time >= 2 + delay)

    assert len(Simulation(get_boxes, 4.5 + delay, rate).start_times) == 2


def test_a_second_box_on_a_part_of_a_drone_is_no_second_event():
    assert Simulation(lambda *_: [Box(500, 500, size=200), Box(540, 480, 0.7, size=60)], 5, 10).counts == (1, 0)


def test_memory_is_bounded_in_rain():
    detector = Simulation(lambda _, rng: [Box(*rng.uniform(0, 1080, 2), 0.6) for _ in range(8)], 5, 30).detector
    assert len(detector.clutter) == MAX_LOCATION_COUNT
    assert len(detector.candidates) <= 8 * 30 * CANDIDATE_TIMEOUT
