"""Convert decoded video frames to upright BGR images."""

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorRange, VideoReformatter

from .bit_depth import reduce_depth
from .images import apply_orientation

# Color video up to this bit depth is ready for display. Deeper formats may hold raw sensor counts.
MAX_DISPLAY_BITS = 10
# By (is transposed, x is flipped, y is flipped), where the flips apply after transposing.
EXIF_ORIENTATIONS = {
    (False, False, False): 1, (False, True, False): 2, (False, True, True): 3, (False, False, True): 4,
    (True, False, False): 5, (True, True, False): 6, (True, True, True): 7, (True, False, True): 8,
}  # fmt: skip


class FrameConverter:
    """Convert the frames of one video, reusing FFmpeg's conversion contexts. It is not thread-safe."""

    def __init__(self) -> None:
        self._bgr_reformatter = VideoReformatter()
        self._rgb48_reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        """Return (h, w, 3) uint8 BGR, rotated and mirrored as a player would show it."""
        return apply_orientation(self._to_bgr(frame), get_orientation(frame))

    def _to_bgr(self, frame: av.VideoFrame) -> np.ndarray:
        bits = max(component.bits for component in frame.format.components)
        if frame.format.name.startswith("gray") and bits > 8:
            gray, sensor_bits = reduce_depth(frame.to_ndarray())
            if sensor_bits != bits:
                return np.repeat(gray[..., None], 3, 2)
        elif bits > MAX_DISPLAY_BITS:
            # Full range, because sensor counts may lie below the black level of limited-range video.
            rgb48 = self._rgb48_reformatter.reformat(
                frame, format="rgb48le", src_color_range=ColorRange.JPEG, threads=1
            )
            rgb, sensor_bits = reduce_depth(rgb48.to_ndarray())
            if sensor_bits != 16:
                return np.ascontiguousarray(rgb[..., ::-1])
        return self._bgr_reformatter.reformat(frame, format="bgr24", threads=1).to_ndarray()


def get_orientation(frame: av.VideoFrame) -> int:
    """Return the display matrix as an EXIF orientation. Its angle alone would confuse mirroring with 180 degrees."""
    # `frame.side_data` would create a reference cycle, which only the garbage collector frees.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if matrix is None:
        return 1
    # The point (x, y) is displayed at (ax + cy, bx + dy).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    return EXIF_ORIENTATIONS[(False, a < 0, d < 0) if abs(a) >= abs(b) else (True, c < 0, b < 0)]
