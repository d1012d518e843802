"""Synthetic videos of drones that approach a camera, with ground-truth tracks and ranges."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from .scenes import draw_background, draw_bird, draw_drone

FOV = 60.0  # horizontal, in degrees
DRONE_SPAN = 1.0  # in meters
FRAME_RATE = 30.0
# The amplitude of the camera's sway, as a fraction of the frame width.
SWAY_AMPLITUDE = 0.01
NOISE_ROWS = 64


@dataclass(frozen=True, eq=False)
class FrameGroundTruth:
    """The visible drones: `ids` (n,), xyxy `boxes` (n, 4), `ranges` (n,) in meters, `closing_speeds` (n,) in m/s."""

    ids: np.ndarray
    boxes: np.ndarray
    ranges: np.ndarray
    closing_speeds: np.ndarray


class ApproachVideo:
    """`length` frames at `FRAME_RATE` from a swaying camera. Frames can be rendered in any order.

    Each drone weaves and approaches at a constant speed, so that its width grows from about `spans[0]` to about
    `spans[1]` pixels. Every second drone enters from the side. Two birds cross the frame.
    """

    def __init__(
        self, height: int, width: int, length: int, spans: tuple[float, float], drones: int = 2, seed: int = 0
    ) -> None:
        rng = np.random.default_rng(seed)
        self.size = np.array([width, height])
        self.length = length
        self.spans = spans
        self.seed = seed
        self.focal_length = width / 2 / math.tan(math.radians(FOV) / 2)
        self._border = math.ceil(SWAY_AMPLITUDE * width)
        self._background = draw_background(rng, height + 2 * self._border, width + 2 * self._border)
        self._noise = rng.integers(0, 7, (height + NOISE_ROWS, width, 1), np.uint8).repeat(3, 2)
        # The second axis of the paths and ranges is (start, end).
        self._drone_paths = rng.uniform((0.15, 0.15), (0.85, 0.65), (drones, 2, 2)) * self.size
        self._drone_paths[1::2, 0, 0] = rng.choice([-0.1, 1.1], drones // 2) * width
        self._ranges = self.focal_length * DRONE_SPAN / (np.array(spans) * rng.uniform(0.85, 1.15, (drones, 2)))
        self._phases = rng.uniform(0, 2 * np.pi, (drones + 1, 2))
        self._bird_paths = rng.uniform((0, 0.05), (1, 0.6), (2, 2, 2)) * self.size

    def render_frame(self, index: int) -> tuple[np.ndarray, FrameGroundTruth]:
        """Return the BGR image and the ground truth of frame `index`."""
        time = index / FRAME_RATE
        progress = index / max(1, self.length - 1)
        width, height = self.size
        sway = (self._border * np.sin(np.array([2.9, 4.3]) * time + self._phases[-1])).astype(int)
        left, top = self._border - sway
        image = self._background[top : top + height, left : left + width].copy()
        for bird_index, (start, end) in enumerate(self._bird_paths):
            rng = np.random.default_rng([self.seed, bird_index, index // 3])
            draw_bird(image, rng, start + progress * (end - start) + sway, math.sqrt(math.prod(self.spans)) / 2)
        ranges = self._ranges @ (1 - progress, progress)
        weave = 0.03 * width * np.sin(np.array([2.1, 1.3]) * time + self._phases[:-1])
        centers = (1 - progress) * self._drone_paths[:, 0] + progress * self._drone_paths[:, 1] + weave + sway
        # Perspective projection stretches objects off the optical axis.
        x, y = ((centers - self.size / 2) / self.focal_length).T
        widths = self.focal_length * DRONE_SPAN / ranges * np.sqrt((1 + x**2) * (1 + x**2 + y**2))
        ids = np.flatnonzero((np.abs(centers - self.size / 2) <= (self.size - widths[:, None]) / 2).all(1))
        boxes = [draw_drone(image, np.random.default_rng([self.seed, int(i)]), centers[i], widths[i]) for i in ids]
        noise_offset = index * 37 % NOISE_ROWS
        cv2.add(image, self._noise[noise_offset : noise_offset + height], image)
        speeds = (self._ranges[:, 0] - self._ranges[:, 1]) * FRAME_RATE / max(1, self.length - 1)
        return image, FrameGroundTruth(ids, np.reshape(boxes, (-1, 4)), ranges[ids], speeds[ids])
