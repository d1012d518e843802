"""Round-robin scheduling of one model among cameras: one frame from each in every round."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from .camera_worker import CameraWorker
from .recorder import Recorder

# Each open video holds a decoder and its frames, so the other files of a large directory are queued.
MAX_OPEN_FILES = 16
# The longest wait, in seconds, between checks of timeouts and signals.
POLL_INTERVAL = 0.02
STATUS_INTERVAL = 10.0


def run_workers(
    workers: Sequence[CameraWorker], recorder: Recorder, stop: threading.Event, write_status: Callable[[], None]
) -> None:
    """Run until all sources have ended or `stop` is set. `write_status` is called periodically and at the end."""
    pending = deque(sorted(workers, key=lambda worker: worker.camera.source.is_file))
    active: list[CameraWorker] = []
    wake = threading.Event()
    shutdown = threading.Event()
    fps_meter = _FpsMeter(workers)
    try:
        while (pending or active) and not stop.is_set():
            while pending and sum(worker.camera.source.is_file for worker in active) < MAX_OPEN_FILES:
                pending[0].open(recorder, shutdown, wake)
                active.append(pending.popleft())
            wake.clear()
            had_frames = [worker.step() for worker in active if not stop.is_set()]
            for worker in [worker for worker in active if worker.is_done]:
                active.remove(worker)
                worker.close()
            if fps_meter.is_due:
                fps_meter.update()
                write_status()
            if not any(had_frames):
                wake.wait(POLL_INTERVAL)
    finally:
        shutdown.set()
        with ExitStack() as stack:
            for worker in active:
                stack.callback(worker.close)
            for worker in active:  # before joining any stalled camera's thread
                worker.end_events()
        fps_meter.update()
        write_status()


class _FpsMeter:
    """Sets each camera's `fps` to its rate since the previous update."""

    def __init__(self, workers: Sequence[CameraWorker]) -> None:
        self._frame_counts = dict.fromkeys(workers, 0)
        self._update_time = time.monotonic()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._update_time >= STATUS_INTERVAL

    def update(self) -> None:
        now = time.monotonic()
        elapsed = max(now - self._update_time, POLL_INTERVAL)
        for worker, frame_count in self._frame_counts.items():
            worker.status.fps = round((worker.status.frames - frame_count) / elapsed, 2)
            self._frame_counts[worker] = worker.status.frames
        self._update_time = now
