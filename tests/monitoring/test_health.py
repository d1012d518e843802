import numpy as np
import pytest

from uav_detr.monitoring.cusum import CusumConfig
from uav_detr.monitoring.health import HealthMonitor


def make_noise(level, seed):
    return np.random.default_rng(seed).integers(level, level + 6, (48, 64, 3), np.uint8)


def list_transitions(get_image, seconds, rate=5, has_detections=False):
    """Return (time, fault kind) for each change of the fault."""
    monitor = HealthMonitor(CusumConfig(), 0.0)
    transitions = [(0, None)]
    for index in range(round(seconds * rate)):
        fault = monitor.update(get_image(index), index / rate, has_detections)
        if (kind := fault and fault.kind) != transitions[-1][1]:
            transitions.append((index / rate, kind))
    return transitions[1:]


@pytest.mark.parametrize("level", [35, 128, 250])
def test_an_empty_sky_with_sensor_noise_is_healthy(level):
    assert list_transitions(lambda index: make_noise(level, index // 20), 40) == []


def test_a_black_camera_with_a_clock_overlay_is_blind_until_light_returns():
    def get_image(index):
        image = make_noise(5 if index < 60 else 100, index)
        image[:2, :20] = 255
        return image

    assert list_transitions(get_image, 15) == [(10, "black"), (12, None)]


def test_a_dark_frame_with_a_detection_is_not_blind():
    assert list_transitions(lambda index: make_noise(5, index), 15, has_detections=True) == []


@pytest.mark.parametrize("period", [1, 6])
def test_repeated_frames_are_frozen(period):
    transitions = list_transitions(lambda index: make_noise(100, index % period if index < 100 else index), 22)
    assert transitions == [(14.8 + period / 5, "frozen"), (20, None)]


def test_a_looped_clip_with_motion_is_not_frozen():
    assert list_transitions(lambda index: make_noise(100 + 50 * (index % 2), 0), 20) == []


@pytest.mark.parametrize(("rate", "expected"), [(0.5, [(6, "slow")]), (2, [(5, "slow")]), (3, [])])
def test_a_rate_too_low_for_a_timely_alert_is_a_fault(rate, expected):
    assert list_transitions(lambda index: make_noise(100, index), 20, rate) == expected
