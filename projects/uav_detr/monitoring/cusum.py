"""The constants of the alert rule, and the CUSUM test on a track's scores.

Each frame votes on each track: for it if its score reaches the model's threshold, against it otherwise. A vote is
weighted by the time since the previous frame, so the evidence is in seconds and does not depend on the frame rate.
"""

import math
from dataclasses import dataclass

# Scores are clipped this far from 0 and 1, where the logit is infinite.
SCORE_EPSILON = 1e-6
# Absorbs rounding: ten steps of 0.1 s sum to less than 1 s.
TIME_EPSILON = 1e-6


@dataclass(frozen=True)
class CusumConfig:
    """Times are in seconds.

    Attributes:
        confirm: The evidence that raises an alert.
        gap: How long an object may go undetected before its event ends.
        max_debt: The most negative evidence that a track or a clutter location can hold.
        miss_weight: The weight of a vote against. Evidence grows at a detection rate above weight / (1 + weight).
        threshold_weight: The weight of a score at the threshold. It rises to 1 at one logit above the threshold.
        max_step: The most time that one frame counts for, so that an alert always takes several frames.
        streak_factor: Detection in every frame for this multiple of `confirm` alerts, whatever the evidence.
        crossing_fraction: So does detection in every frame along a straight line across this fraction of the frame.
        clutter_miss_weight: As `miss_weight`, for a clutter location.
        clutter_memory: How long a clutter location is kept after its last detection.
        rejoin_fraction: How far from its extrapolated path a drone may reappear, in frame lengths, as the same event.
        rejoin_sizes: Is added to that, in box sizes, since a nearer drone looks both larger and faster.
    """

    confirm: float = 1.0
    gap: float = 5.0
    max_debt: float = 2.0
    miss_weight: float = 1.0
    threshold_weight: float = 0.75
    max_step: float = 0.2
    streak_factor: float = 1.3
    crossing_fraction: float = 0.5
    clutter_miss_weight: float = 1.5
    clutter_memory: float = 60.0
    rejoin_fraction: float = 0.2
    rejoin_sizes: float = 8.0

    def compute_vote(self, score: float, threshold: float) -> float:
        """Return a vote from -`miss_weight` to 1. A frame without a box has a `score` of 0."""
        if not score or score < threshold:
            return -self.miss_weight
        margin = min(1.0, _compute_logit(score) - _compute_logit(threshold))
        return self.threshold_weight + (1 - self.threshold_weight) * margin

    def add_vote(self, evidence: float, vote: float, step: float) -> float:
        """Return the evidence after a vote that counts for `step` seconds."""
        total = evidence + vote * step
        return self.confirm if total >= self.confirm - TIME_EPSILON else max(total, -self.max_debt)


def _compute_logit(score: float) -> float:
    score = min(max(score, SCORE_EPSILON), 1 - SCORE_EPSILON)
    return math.log(score / (1 - score))
