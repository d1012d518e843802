"""Multi-object tracking of objects that move farther than their own size between frames.

Consecutive boxes of such an object do not overlap, so IoU cannot associate them. A box is associated by the likelihood
of its center and size under each track's Kalman filter. Times are in seconds, so frames may be dropped.
"""

from dataclasses import dataclass

import numpy as np

from ...structures import Detections

# Standard deviations of velocity, in frame lengths (longer side) per second, as camera motion scales with the frame.
INITIAL_SPEED_STD = 0.4
SPEED_DRIFT_STD = 0.1  # the gradual change within one second
MANEUVER_SPEED_STD = 0.4  # a sudden change: the camera jerks or the object turns
MANEUVER_PROBABILITY = 0.02
# The standard deviation of a box's center is these pixels plus this fraction of its longer side.
CENTER_STD_PIXELS = 1.0
CENTER_STD_FRACTION = 0.08
# The standard deviation of log(side + SIZE_OFFSET) between frames. The offset absorbs pixel noise in tiny boxes.
LOG_SIZE_STD = 0.25
SIZE_OFFSET = 4.0
CLASS_CHANGE_COST = 3.0
# A track survives MAX_MISS_COUNT frames without a box, and MAX_MISS_SECONDS once it has had CONFIRMED_HIT_COUNT boxes.
CONFIRMED_HIT_COUNT = 3
MAX_MISS_COUNT = 3
MAX_MISS_SECONDS = 1.0
# Low-score boxes alone sustain a track for this long.
MAX_LOW_SCORE_SECONDS = 3.0


@dataclass(eq=False)
class Track:
    """`state` (2, 2) is position and velocity by x and y, in pixels and seconds. Both axes share `covariance`."""

    id: int
    label: int
    state: np.ndarray
    covariance: np.ndarray
    size: np.ndarray
    last_hit_time: float
    last_high_score_time: float
    hit_count: int = 1
    miss_count: int = 0

    def is_alive(self, time: float) -> bool:
        if time - self.last_high_score_time > MAX_LOW_SCORE_SECONDS:
            return False
        is_confirmed = self.hit_count >= CONFIRMED_HIT_COUNT
        return self.miss_count < MAX_MISS_COUNT or (is_confirmed and time - self.last_hit_time <= MAX_MISS_SECONDS)


class Tracker:
    """Assigns track ids in one video. Call `predict`, then `update`, for each frame in order.

    A box that reaches `threshold` always gets an id. A low-score box can only continue an existing track.
    """

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold
        self.tracks: list[Track] = []
        self.track_count = 0
        self._time = -np.inf
        self._time_step = 0.0
        self._shape = (0, 0)

    def predict(self, time: float, height: int, width: int) -> np.ndarray:
        """Advance the tracks to `time`, and return the (n, 4) xyxy regions in which their objects are expected."""
        if time <= self._time:
            raise ValueError(f"time must increase, got {time} after {self._time}")
        step = time - self._time if self.tracks else 0.0
        self.tracks = [track for track in self.tracks if track.is_alive(time) and self._shape == (height, width)]
        self._time = time
        self._time_step = step
        self._shape = (height, width)
        transition = np.array([[1, step], [0, 1]])
        unit_noise = np.array([[step**3 / 3, step**2 / 2], [step**2 / 2, step]])
        process_noise = (SPEED_DRIFT_STD * max(height, width)) ** 2 * unit_noise
        regions = np.zeros((len(self.tracks), 4))
        for track, region in zip(self.tracks, regions, strict=True):
            track.state = transition @ track.state
            track.covariance = transition @ track.covariance @ transition.T + process_noise
            track.miss_count += 1
            radius = track.size / 2 + 2 * np.sqrt(track.covariance[0, 0])
            region[:2] = track.state[0] - radius
            region[2:] = track.state[0] + radius
        return regions

    def update(self, detections: Detections) -> np.ndarray:
        """Return (n,) int64 track ids from 1 for this frame's boxes, with 0 for an unmatched low-score box."""
        from scipy.optimize import linear_sum_assignment  # slow to import, and most predictions track nothing

        boxes = detections.boxes.astype(float)
        centers = (boxes[:, :2] + boxes[:, 2:]) / 2
        sizes = boxes[:, 2:] - boxes[:, :2]
        labels = detections.labels
        high_score_mask = detections.scores >= self.threshold
        ids = np.zeros(len(detections), np.int64)
        # High-score boxes are matched first, or a DETR's low-score duplicates of an object would take its track.
        for is_high_score in (True, False):
            indices = np.flatnonzero(high_score_mask == is_high_score)
            tracks = [track for track in self.tracks if track.miss_count]
            if not tracks or not len(indices):
                continue
            costs, maneuver_mask = self._compute_costs(
                tracks, centers[indices], sizes[indices], labels[indices], allow_maneuver=is_high_score
            )
            for row, column in zip(*linear_sum_assignment(costs), strict=True):
                if costs[row, column] >= self._miss_cost:
                    continue
                track = tracks[row]
                index = indices[column]
                self._update_track(track, centers[index], sizes[index], maneuver_mask[row, column])
                ids[index] = track.id
                if is_high_score:
                    track.last_high_score_time = self._time
                    track.label = int(labels[index])
        for index in np.flatnonzero(high_score_mask & (ids == 0)):
            ids[index] = self._start_track(centers[index], sizes[index], int(labels[index]))
        return ids

    @property
    def _miss_cost(self) -> float:
        """The cost of leaving a track and a box unmatched: that of a new object anywhere in the frame."""
        return float(np.log(self._shape[0] * self._shape[1]) + 4)

    def _compute_maneuver_noise(self) -> np.ndarray:
        """Return the (2, 2) process noise of a maneuver just after the previous frame."""
        return (MANEUVER_SPEED_STD * max(self._shape)) ** 2 * np.outer([self._time_step, 1], [self._time_step, 1])

    def _compute_costs(
        self, tracks: list[Track], centers: np.ndarray, sizes: np.ndarray, labels: np.ndarray, allow_maneuver: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (tracks, boxes) negative log-likelihoods, capped at the miss cost, and which pairs are maneuvers."""
        track_sizes = np.array([track.size for track in tracks])
        distances = _compute_squared_distances(np.array([track.state[0] for track in tracks]), centers)
        position_variances = np.array([track.covariance[0, 0] for track in tracks])
        variances = (position_variances + _compute_center_variance(track_sizes))[:, None]
        smooth_costs = _compute_nll(distances, variances)
        maneuver_costs = np.full_like(smooth_costs, np.inf)
        if allow_maneuver:
            maneuver_variances = variances + self._compute_maneuver_noise()[0, 0]
            maneuver_costs = _compute_nll(distances, maneuver_variances) - np.log(MANEUVER_PROBABILITY)
        size_changes = _compute_squared_distances(np.log(track_sizes + SIZE_OFFSET), np.log(sizes + SIZE_OFFSET))
        costs = np.minimum(smooth_costs, maneuver_costs) + size_changes / (2 * LOG_SIZE_STD**2)
        costs += CLASS_CHANGE_COST * (np.array([track.label for track in tracks])[:, None] != labels)
        # A track that had a box in the previous frame is likelier to get this one than a track that was lost.
        costs += np.log([[track.miss_count] for track in tracks])
        return np.minimum(costs, self._miss_cost), maneuver_costs < smooth_costs

    def _update_track(self, track: Track, center: np.ndarray, size: np.ndarray, is_maneuver: bool) -> None:
        covariance = track.covariance + self._compute_maneuver_noise() if is_maneuver else track.covariance
        gain = covariance[:, :1] / (covariance[0, 0] + _compute_center_variance(track.size))
        track.state = track.state + gain * (center - track.state[0])
        track.covariance = covariance - gain * covariance[0]
        track.size = (track.size + size) / 2
        track.hit_count += 1
        track.miss_count = 0
        track.last_hit_time = self._time

    def _start_track(self, center: np.ndarray, size: np.ndarray, label: int) -> int:
        """Add a track and return its id."""
        self.track_count += 1
        state = np.stack([center, np.zeros(2)])
        covariance = np.diag([_compute_center_variance(size), (INITIAL_SPEED_STD * max(self._shape)) ** 2])
        self.tracks.append(Track(self.track_count, label, state, covariance, size, self._time, self._time))
        return self.track_count


def _compute_squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (n, m) squared distances between (n, 2) and (m, 2) points."""
    return (first[:, :1] - second[:, 0]) ** 2 + (first[:, 1:] - second[:, 1]) ** 2


def _compute_center_variance(sizes: np.ndarray) -> np.ndarray:
    return (CENTER_STD_PIXELS + CENTER_STD_FRACTION * sizes.max(-1)) ** 2


def _compute_nll(squared_distance: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return the negative log-likelihood under an isotropic 2-D Gaussian."""
    return squared_distance / (2 * variance) + np.log(2 * np.pi * variance)
