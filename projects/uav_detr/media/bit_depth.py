"""Convert high-bit-depth pixels (16-bit, floating-point, signed) to uint8.

The conversion depends on one image only, so a frame gets the same pixels in training as in a video. A well-exposed
image keeps its brightness and loses its low bits. An image that this would leave with low contrast, such as a thermal
frame, is contrast-stretched.
"""

from dataclasses import dataclass

import cv2
import numpy as np

SENSOR_BITS = (8, 10, 12, 14, 16)
# In 8-bit gray levels: the minimum range of a well-exposed image, and the range below which a scene has low contrast.
WELL_EXPOSED_LEVELS = 64
LOW_CONTRAST_LEVELS = 16
# The narrowest range of sensor counts that is stretched to 255 levels. It limits the noise of an empty sky.
MIN_STRETCH_RANGE = 128
# A scene has detail if its range is this many times its noise.
MIN_DETAIL_TO_NOISE = 20
# Without a mask, no-data pixels are those that are 0, NaN, or at most this value.
NO_DATA = -9999
MAX_SAMPLES = 100_000
GDAL_NODATA_TAG = 42113
# No-data values are stored as text, often with only six digits.
NO_DATA_TOLERANCE = 2e-6


def to_uint8(pixels: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
    """Return (h, w) or (h, w, 3) pixels of any numeric type as uint8.

    Where the mask `valid` is false, high-bit-depth pixels become 0 and do not affect the conversion of the others.
    """
    if valid is None or pixels.dtype == np.uint8 or valid.all() or not valid.any():
        return reduce_depth(pixels)[0]
    valid = np.broadcast_to(valid, pixels.shape)
    # A typical value keeps the type and range checks, and the median filter at the mask's border, unaffected.
    values = pixels[valid]
    samples = np.sort(values[:: len(values) // MAX_SAMPLES | 1])
    image, _ = reduce_depth(np.where(valid, pixels, samples[len(samples) // 2]), valid)
    image[~valid] = 0
    return image


def mask_no_data(pixels: np.ndarray, no_data: object) -> np.ndarray | None:
    """Return where `pixels` differ from `no_data`, the text of a GDAL_NODATA tag, or None if that is not a number."""
    try:
        value = float(str(no_data).replace(",", "."))
    except ValueError:
        return None
    if not np.isfinite(value):
        return np.isfinite(pixels)
    tolerance = NO_DATA_TOLERANCE * abs(value) if pixels.dtype.kind == "f" else 0
    return (pixels < np.float64(value - tolerance)) | (pixels > np.float64(value + tolerance))


def reduce_depth(pixels: np.ndarray, valid: np.ndarray | None = None) -> tuple[np.ndarray, int | None]:
    """Return `pixels` as uint8, and their inferred bit depth or None if they were contrast-stretched."""
    if pixels.dtype == np.uint8:
        return pixels, 8
    counts = _to_sensor_counts(pixels)
    if counts is None:
        with np.errstate(over="ignore"):
            values = np.nan_to_num(pixels.astype(np.float32), nan=NO_DATA, posinf=NO_DATA, neginf=NO_DATA)
        low, high = _compute_statistics(values, valid).get_window()
        if low == high and (known := values[values > NO_DATA]).size:  # Only isolated pixels differ.
            low = float(known.min())
            high = float(known.max())
        return _stretch(values, low, high), None
    statistics = _compute_statistics(counts, valid)
    if bits := _infer_bit_depth(counts, statistics):
        return np.minimum(counts >> (bits - 8), 255).astype(np.uint8), bits
    low, high = statistics.get_window()
    padding = max(0, MIN_STRETCH_RANGE - (high - low)) / 2
    lookup_table = _stretch(np.arange(2**16, dtype=np.float32), low - padding, high + padding)
    return lookup_table[counts], None


@dataclass(frozen=True)
class _PixelStatistics:
    """Statistics of an image that are robust to defective pixels.

    Attributes:
        filtered: The values after a 3x3 median filter, which removes hot and dead pixels, rows and columns.
        min, max: The extremes of `filtered`, without no-data pixels.
        low, high: Its 1st and 99th percentiles, which bound the scene without its small objects.
        has_detail: Whether the scene's range exceeds its noise.
    """

    filtered: np.ndarray
    min: float = 0
    max: float = 0
    low: float = 0
    high: float = 0
    has_detail: bool = False

    def get_window(self) -> tuple[float, float]:
        """Return the values that map to 0 and 255. The sun or an engine must not compress a scene with detail."""
        if not self.has_detail:
            return self.min, self.max
        spread = self.high - self.low
        return max(self.min, self.low - spread), min(self.max, self.high + spread)


def _compute_statistics(values: np.ndarray, valid: np.ndarray | None) -> _PixelStatistics:
    filtered = values
    if min(values.shape[:2]) > 2:
        interior = np.s_[1:-1, 1:-1]  # At the border, a defective row would win the median.
        filtered = cv2.medianBlur(np.ascontiguousarray(values), 3)[interior]
        values = values[interior]
        valid = None if valid is None else valid[interior]
    if valid is not None and valid.any():
        filtered = filtered[valid]
        values = values[valid]
    has_data = filtered > NO_DATA if filtered.dtype.kind == "f" else filtered > 0
    if not has_data.any():
        return _PixelStatistics(filtered)
    known = filtered[has_data]
    step = len(known) // MAX_SAMPLES | 1  # An odd step does not lock on to a column.
    samples = known[::step].astype(np.float64)
    low, high = np.percentile(samples[samples != 0] if samples.any() else samples, [1, 99]).tolist()
    noise = float(np.median(np.abs(values[has_data][::step] - samples)))
    has_detail = high - low > MIN_DETAIL_TO_NOISE * noise
    return _PixelStatistics(filtered, float(known.min()), float(known.max()), low, high, has_detail)


def _to_sensor_counts(pixels: np.ndarray) -> np.ndarray | None:
    """Return `pixels` as uint16 if they are integers in its range, or 8-bit values divided by 255, or else None."""
    if pixels.dtype.kind == "u" and pixels.itemsize == 2:
        return pixels.astype(np.uint16, copy=False)
    max_value = float(pixels.max())
    if not 0 <= pixels.min() <= max_value < 2**16:
        return None
    if pixels.dtype.kind != "f":
        return pixels.astype(np.uint16)
    values = pixels.astype(np.float32) * (255 if max_value <= 1 else 1)
    rounded = np.rint(values)
    return rounded.astype(np.uint16) if np.abs(values - rounded).max() < 1e-3 else None


def _infer_bit_depth(counts: np.ndarray, statistics: _PixelStatistics) -> int | None:
    """Return the sensor's bit depth if its top eight bits give a well-exposed image, or else None."""
    max_count = int(counts.max())
    if max_count < 256 or max_count == counts.min() or not (counts % 257).any():  # 8-bit data, as is or widened
        return _get_sensor_bits(max_count)
    bits = _get_sensor_bits(statistics.max)
    distinct_counts = np.flatnonzero(np.bincount(statistics.filtered.ravel()))
    levels = distinct_counts >> (bits - 8)
    level_range = levels[-1] - levels[0]
    if level_range < WELL_EXPOSED_LEVELS:
        is_lossless = len(np.unique(levels)) == len(distinct_counts)
        return bits if is_lossless and level_range >= LOW_CONTRAST_LEVELS else None
    # The range may come from one hot object, or from a no-data border, in a low-contrast scene.
    is_low_contrast = statistics.has_detail and statistics.high - statistics.min < LOW_CONTRAST_LEVELS << (bits - 8)
    return None if is_low_contrast and counts.ndim == 2 else bits


def _get_sensor_bits(max_count: float) -> int:
    return next(bits for bits in SENSOR_BITS if max_count < 2**bits)


def _stretch(values: np.ndarray, low: float, high: float) -> np.ndarray:
    if low == high:
        return np.where(values > NO_DATA, 128, 0).astype(np.uint8)
    return np.rint((values.clip(low, high) - low) / (high - low) * 255).astype(np.uint8)
