"""Bearing, range and time to arrival of a tracked aircraft, from the width of its box.

The camera is a pinhole with square pixels and its principal point at the frame's center. The box's width is the whole
span, as in level flight toward the camera, and the closing speed is constant over `FIT_SECONDS`.
"""

import math
from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from ...errors import UserError

FIT_SECONDS = 2.0
# The closing speed needs this many range samples, over this many seconds.
MIN_SAMPLE_COUNT = 5
MIN_SECONDS = 0.5
# A time to arrival is reported only if the closing speed is this many standard errors above 0.
MIN_Z_SCORE = 3.0
# A box within this many pixels of the left or right border may be truncated.
BORDER_PIXELS = 1.0


@dataclass(frozen=True)
class Approach:
    """Bearing is to the right of the camera's axis and elevation above it. Unavailable estimates are None."""

    bearing_deg: float
    elevation_deg: float
    range_m: float | None = None
    closing_speed_mps: float | None = None
    time_to_arrival_s: float | None = None


@dataclass(frozen=True)
class Optics:
    """`fov` is the angle across the frame's width, in degrees. Without `span`, in meters, only angles are given."""

    fov: float
    span: float | None = None

    def __post_init__(self) -> None:
        if not 0 < self.fov < 180:
            raise UserError(f"fov (the field of view) must be > 0 and < 180 degrees, got {self.fov}")
        if self.span is not None and not 0 < self.span < math.inf:
            raise UserError(f"span must be > 0 meters, got {self.span}")

    def locate(self, box: np.ndarray, height: int, width: int) -> Approach:
        """Return the angles and the range of one xyxy box in a frame of this size."""
        focal_length = width / 2 / math.tan(math.radians(self.fov) / 2)
        left = float(box[0]) - width / 2
        right = float(box[2]) - width / 2
        up = float(height - box[1] - box[3]) / 2
        center = (left + right) / 2
        elevation = math.atan2(up, math.hypot(center, focal_length))
        angles = math.degrees(math.atan2(center, focal_length)), math.degrees(elevation)
        if self.span is None or box[0] < BORDER_PIXELS or box[2] > width - BORDER_PIXELS:
            return Approach(*angles)
        subtended_angle = math.atan2(right, focal_length) - math.atan2(left, focal_length)
        return Approach(*angles, self.span / 2 / math.tan(subtended_angle / 2) / math.cos(elevation))


class RangeEstimator:
    """Fits a line to each track's recent ranges, since one pixel is a large fraction of a small box."""

    def __init__(self, optics: Optics) -> None:
        self.optics = optics
        self._history: dict[int, deque[tuple[float, float]]] = defaultdict(deque)

    def estimate(self, track_id: int, box: np.ndarray, time: float, height: int, width: int) -> Approach:
        """Return the smoothed estimates for this box of track `track_id`."""
        measured = self.optics.locate(box, height, width)
        if measured.range_m is None:
            return measured
        history = self._history[track_id]
        history.append((time, measured.range_m))
        while len(history) > MIN_SAMPLE_COUNT and history[0][0] < time - FIT_SECONDS:
            history.popleft()
        if len(history) < MIN_SAMPLE_COUNT or time - history[0][0] < MIN_SECONDS:
            return measured
        times, ranges = np.array(history).T
        (slope, intercept), covariance = np.polyfit(times - time, ranges, 1, cov=True)
        distance = float(intercept) if intercept > 0 else measured.range_m
        speed = -float(slope)
        # The lower bound covers constant boxes, whose slope and standard error are both rounding errors.
        is_closing = speed > max(MIN_Z_SCORE * math.sqrt(covariance[0, 0]), 1e-6 * distance)
        time_to_arrival = distance / speed if is_closing else None
        return Approach(measured.bearing_deg, measured.elevation_deg, distance, speed, time_to_arrival)

    def retain_tracks(self, track_ids: Collection[int]) -> None:
        for track_id in self._history.keys() - track_ids:
            del self._history[track_id]
