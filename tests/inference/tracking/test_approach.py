import numpy as np
import pytest

from uav_detr.datasets.synthetic.video import DRONE_SPAN, FOV, FRAME_RATE, ApproachVideo
from uav_detr.inference.tracking.approach import Optics, RangeEstimator


@pytest.mark.parametrize("position", [(0, 0, 100), (40, 0, 60), (-30, 20, 80)])
def test_a_span_projected_through_a_pinhole_is_located(position):
    right, up, ahead = position
    wing = np.array([ahead, 0, -right]) / np.hypot(right, ahead)  # level, and square to the line of sight
    (x0, y0), (x1, y1) = (500 + 500 * np.array([x, -y]) / z for x, y, z in (position - wing, position + wing))
    approach = Optics(90, 2).locate(np.array([x0, min(y0, y1) - 1, x1, max(y0, y1) + 1]), 1000, 1000)
    assert approach.bearing_deg == pytest.approx(np.degrees(np.arctan2(right, ahead)), abs=0.02)
    assert approach.elevation_deg == pytest.approx(np.degrees(np.arcsin(up / np.linalg.norm(position))), abs=0.02)
    assert approach.range_m == pytest.approx(np.linalg.norm(position), rel=0.002)


def test_no_range_without_a_span_or_from_a_box_cut_by_the_border():
    assert Optics(60).locate(np.array([10, 10, 20, 20]), 100, 100).range_m is None
    assert Optics(60, 1).locate(np.array([90, 10, 100, 20]), 100, 100).range_m is None


def test_speed_and_arrival_in_a_generated_approach():
    video = ApproachVideo(180, 320, 90, (15, 45), drones=1)
    estimator = RangeEstimator(Optics(FOV, DRONE_SPAN))
    for index in range(video.length):
        ground_truth = video.render_frame(index)[1]
        approach = estimator.estimate(1, ground_truth.boxes[0], index / FRAME_RATE, 180, 320)
        assert (approach.closing_speed_mps is None) == (index < 15)
    assert approach.range_m == pytest.approx(ground_truth.ranges[0], rel=0.03)
    assert approach.closing_speed_mps == pytest.approx(ground_truth.closing_speeds[0], rel=0.05)
    assert approach.time_to_arrival_s == pytest.approx(
        ground_truth.ranges[0] / ground_truth.closing_speeds[0], rel=0.08
    )


@pytest.mark.parametrize(("growth", "noise"), [(0, 0), (0, 0.5), (-0.05, 0.1)])
def test_no_arrival_for_an_aircraft_that_hovers_or_leaves(growth, noise):
    estimator = RangeEstimator(Optics(60, 1))
    rng = np.random.default_rng(0)
    for index in range(90):
        box = np.array([500, 500, 512 + growth * index + rng.normal(0, noise), 506])
        assert estimator.estimate(1, box, index / 30, 1000, 1000).time_to_arrival_s is None
