"""Detecting a camera that delivers frames but cannot raise an alert: black, frozen or too slow."""

import zlib
from collections import deque
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from .cusum import CusumConfig

# A frame is black if this fraction of its pixels is below the level in every channel. The rest allows for an overlay.
BLACK_FRACTION = 0.98
BLACK_LEVEL = 24
BLACK_TIMEOUT = 10.0
# Sensor noise changes at least every key frame, so a stream is frozen if it only repeats recent frames exactly, and
# those differ by no more levels than the encoding of a still image does.
MAX_CODING_NOISE = 32
FROZEN_TIMEOUT = 15.0
CHECKSUM_HISTORY = 512
# The frame rate is measured over this many seconds. It is too low if an alert would take longer than the multiple of
# `confirm`, or of 1 s if that is more.
RATE_WINDOW = 5.0
MAX_LATENCY_FACTOR = 2.0
# To clear a fault, the level or the rate must pass its limit by this factor, so that a marginal camera does not flap.
HYSTERESIS = 1.15


@dataclass(frozen=True)
class Fault:
    """Why a camera cannot raise alerts. `kind` and `reason` are an event's `fault` and `reason`."""

    kind: Literal["connection", "error", "black", "frozen", "slow"]
    reason: str


def is_black(image: np.ndarray, level: float = BLACK_LEVEL) -> bool:
    stride = max(1, min(image.shape[:2]) // 64)
    return bool((image[::stride, ::stride] < level).all(2).mean() >= BLACK_FRACTION)


class HealthMonitor:
    """Checks the analyzed frames of one uninterrupted connection. Times are the source's, in seconds."""

    def __init__(self, config: CusumConfig, start_time: float) -> None:
        self._min_fps = config.confirm / config.max_step / (MAX_LATENCY_FACTOR * max(1.0, config.confirm))
        self._checksums: deque[int] = deque(maxlen=CHECKSUM_HISTORY)
        self._previous_rows = np.zeros(0, np.uint8)
        self._last_visible_time = start_time
        self._last_change_time = start_time
        self._window_start = start_time
        self._window_frame_count = 0
        self._low_fps: float | None = None

    def update(self, image: np.ndarray, time: float, has_detections: bool) -> Fault | None:
        """Add a BGR frame, and return the camera's current fault."""
        has_been_black = self._update_black(image, time, has_detections)
        has_been_frozen = self._update_frozen(image, time)
        self._update_rate(time)
        if has_been_black:
            return Fault("black", f"its frames have been black for {BLACK_TIMEOUT:g} s")
        if has_been_frozen:
            return Fault("frozen", f"its image has been frozen for {FROZEN_TIMEOUT:g} s")
        if self._low_fps is not None:
            reason = f"too slow: {self._low_fps:.1f} frames per second are analyzed, and alerts need {self._min_fps:g}"
            return Fault("slow", reason)
        return None

    def _update_black(self, image: np.ndarray, time: float, has_detections: bool) -> bool:
        was_black = time - self._last_visible_time >= BLACK_TIMEOUT
        level = BLACK_LEVEL * HYSTERESIS if was_black else BLACK_LEVEL
        if has_detections or not is_black(image, level):
            self._last_visible_time = time
        return time - self._last_visible_time >= BLACK_TIMEOUT

    def _update_frozen(self, image: np.ndarray, time: float) -> bool:
        rows = np.ascontiguousarray(image[::4])
        checksum = zlib.crc32(rows.data)
        previous_rows = self._previous_rows
        self._previous_rows = rows
        is_new = checksum not in self._checksums or rows.shape != previous_rows.shape
        if is_new or cv2.norm(rows, previous_rows, cv2.NORM_INF) > MAX_CODING_NOISE:
            self._checksums.append(checksum)
            self._last_change_time = time
        return time - self._last_change_time >= FROZEN_TIMEOUT

    def _update_rate(self, time: float) -> None:
        if (elapsed := time - self._window_start) >= RATE_WINDOW:
            fps = self._window_frame_count / elapsed
            limit = self._min_fps if self._low_fps is None else self._min_fps * HYSTERESIS
            self._low_fps = fps if round(fps, 1) < limit else None
            self._window_start = time
            self._window_frame_count = 0
        self._window_frame_count += 1
