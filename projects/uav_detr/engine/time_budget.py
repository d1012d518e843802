"""Fitting a run, with its start-up and validation, into a given time."""

import math
import statistics
import time
from collections import deque

# The assumed cost of validating an image relative to training on it, until a validation has been timed.
VALIDATION_COST = 0.75
# The validations before the last one may take this fraction of the time.
MAX_VALIDATION_FRACTION = 0.1
# Reserved for writing the checkpoints and the report.
SHUTDOWN_SECONDS = 4.0


class TimeBudget:
    """A limit of `minutes` of wall time from `start_time`, a value of `time.monotonic`. None means no limit.

    `validation_steps` is the size of the validation set, in training batches.
    """

    def __init__(self, minutes: float | None, start_time: float, validation_steps: float = 0.0) -> None:
        self.limit = None if minutes is None else 60 * minutes
        self.validation_steps = validation_steps
        self._start_time = start_time
        self._last_validation_seconds = 0.0
        self._total_validation_seconds = 0.0
        self._recent_steps: deque[float] = deque(maxlen=20)
        self._recent_full_frame_steps: deque[float] = deque(maxlen=20)
        self.progress = 0.0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start_time

    @property
    def remaining(self) -> float:
        return math.inf if self.limit is None else max(0.0, self.limit - self.elapsed)

    @property
    def _step_seconds(self) -> float:
        """The median, because the steps that compile or autotune are outliers."""
        return statistics.median(self._recent_steps) if len(self._recent_steps) >= 3 else 0.0

    @property
    def _next_validation_seconds(self) -> float:
        step_seconds = statistics.median(self._recent_full_frame_steps) if self._step_seconds else 0.0
        return self._last_validation_seconds or VALIDATION_COST * self.validation_steps * step_seconds

    def after_step(self, seconds: float, pixel_fraction: float = 1.0) -> None:
        """Advance `progress` by one step's fraction of the remaining training time, so that it reaches 1 on time.

        `pixel_fraction` is the size of the step's images relative to the validation images.
        """
        self._recent_steps.append(seconds)
        # The square root, because much of a step's time does not depend on the image size.
        self._recent_full_frame_steps.append(seconds / pixel_fraction**0.5)
        if self.limit is None:
            return
        reserved = min(1.1 * self._next_validation_seconds + SHUTDOWN_SECONDS, self.limit / 2)
        available = self.remaining - reserved
        if available <= self._step_seconds:
            self.progress = 1.0
        else:
            self.progress = 1 - (1 - self.progress) * available / (available + self._step_seconds)

    def after_validation(self, seconds: float) -> None:
        self._last_validation_seconds = seconds
        self._total_validation_seconds += seconds

    def can_validate(self) -> bool:
        if self.limit is None:
            return True
        seconds = self._next_validation_seconds
        is_affordable = self._total_validation_seconds + seconds <= MAX_VALIDATION_FRACTION * self.elapsed
        return is_affordable and 4 * seconds < self.remaining

    def state_dict(self) -> dict[str, float]:
        return {
            "limit": self.limit or 0,
            "elapsed": self.elapsed,
            "progress": self.progress,
            "validated": self._total_validation_seconds,
        }

    def load_state_dict(self, state: dict[str, float]) -> None:
        self._start_time -= state["elapsed"]
        self.progress = state["progress"]
        self._total_validation_seconds = state["validated"]
        if self.limit is not None and self.limit != state["limit"]:
            self.progress = min(1.0, state["elapsed"] / self.limit)
