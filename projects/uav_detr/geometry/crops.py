"""The crops that a two-stage detector cuts from the source frame. Every runtime uses this, so it needs no torch."""

from dataclasses import dataclass

import cv2
import numpy as np

# A crop's side is CROP_CONTEXT times the proposal's longer side, plus CROP_MARGIN pixels of the network's input.
CROP_CONTEXT = 1.5
CROP_MARGIN = 20.0
# Bilinear sampling skips pixels, and so aliases, when its samples are more than this many pixels apart.
MAX_SAMPLING_STEP = 2.0


@dataclass(frozen=True)
class CropSpec:
    """What the host does between a detector's `propose` and `refine`. An export stores these fields.

    Attributes:
        size: The side of a crop as the second stage reads it.
        min_score: Proposals with a lower score get no crop.
        nms_iou: Of two refined boxes with a higher IoU, the one with the lower score is suppressed.
        context, margin: As `CROP_CONTEXT` and `CROP_MARGIN`.
        fine_pass_side: A frame with a longer side gets a second pass of proposals, at twice the input size.
    """

    size: int
    min_score: float
    nms_iou: float
    context: float = CROP_CONTEXT
    margin: float = CROP_MARGIN
    fine_pass_side: int = 2600

    def compute_windows(self, boxes: np.ndarray, input_scale: float) -> np.ndarray:
        """Return the square (N, 4) xyxy windows around xyxy `boxes`, both in source pixels.

        `input_scale` is the factor from source pixels to those of the input that gave the boxes.
        """
        centers = (boxes[:, :2] + boxes[:, 2:]) / 2
        sides = self.context * (boxes[:, 2:] - boxes[:, :2]).max(1, keepdims=True) + self.margin / input_scale
        return np.hstack([centers - sides / 2, centers + sides / 2])

    def extract_crops(self, frame: np.ndarray, windows: np.ndarray) -> np.ndarray:
        """Return (N, size, size, 3) uint8 crops of the square xyxy `windows`. The frame's border is replicated."""
        crops = np.empty((len(windows), self.size, self.size, 3), np.uint8)
        for index, window in enumerate(windows.tolist()):
            crops[index] = self._extract_crop(frame, *window)
        return crops

    def _extract_crop(self, frame: np.ndarray, left: float, top: float, right: float, bottom: float) -> np.ndarray:
        # A slice with a border for interpolation. It has at least one pixel, even for a window outside the frame.
        first_column = min(max(int(left) - 2, 0), frame.shape[1] - 1)
        first_row = min(max(int(top) - 2, 0), frame.shape[0] - 1)
        region = frame[first_row : max(int(bottom), 0) + 3, first_column : max(int(right), 0) + 3]
        scale = 1.0
        while scale * (right - left) > MAX_SAMPLING_STEP * self.size and min(region.shape[:2]) > 1:
            # On even sides, bilinear halving is the exact mean of 2x2 pixels.
            height = region.shape[0] // 2
            width = region.shape[1] // 2
            region = cv2.resize(region[: 2 * height, : 2 * width], (width, height))
            scale /= 2
        step = scale * (right - left) / self.size
        # OpenCV counts from the center of the first pixel, and boxes count from its corner.
        offset_x = scale * (left - first_column) + (step - 1) / 2
        offset_y = scale * (top - first_row) + (step - 1) / 2
        matrix = np.array([[step, 0, offset_x], [0, step, offset_y]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(region, matrix, (self.size, self.size), flags=flags, borderMode=cv2.BORDER_REPLICATE)
