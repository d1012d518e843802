"""Time the frame selection of `data label` for several values of `--count`, without a model or video decoding.

    python tools/benchmarks/frame_selection.py [COUNT ...]

Each run is given four times as many random frames as it selects.
"""

import sys
import time

import numpy as np

from uav_detr.inference.frame_selection import FrameSelector
from uav_detr.media.frame import Frame
from uav_detr.media.sources import Source
from uav_detr.structures.detections import Detections


def time_selection(count: int) -> float:
    """Return the CPU seconds that pruning and the final selection take."""
    rng = np.random.default_rng(0)
    source = Source("video", "clip", "clip")
    selector = FrameSelector(count, threshold=0.5)
    seconds = 0.0
    for index in range(4 * count):
        frame = Frame(source, rng.integers(0, 256, (16, 16, 3), np.uint8), index, index / 3)
        selector.add(frame, Detections.empty(), str(index))
        start_time = time.process_time()
        selector.prune()
        seconds += time.process_time() - start_time
    start_time = time.process_time()
    selector.select()
    return seconds + time.process_time() - start_time


def main() -> None:
    for count in [int(argument) for argument in sys.argv[1:]] or [500, 2000, 5000]:
        print(f"--count {count}: {time_selection(count):.2f} CPU seconds")


if __name__ == "__main__":
    main()
