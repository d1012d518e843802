"""Progress reporting: a bar on a terminal, and a periodic log line elsewhere."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import closing
from datetime import timedelta
from typing import TypeVar

T = TypeVar("T")
log = logging.getLogger(__name__)
LOG_INTERVAL_SECONDS = 15.0


class Progress:
    """Counts up to `total`, which is None if unknown and may be changed. The remaining time uses the mean rate."""

    def __init__(self, title: str, total: int | None, unit: str = "image", completed: int = 0) -> None:
        self.title = title
        self.total = total
        self.unit = unit
        self.completed = completed
        self._initial_count = completed
        self._start_time = time.monotonic()
        self._last_log_time = self._start_time
        self._bar = None
        if sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(
                desc=title, total=total, unit=unit, initial=completed, leave=False, dynamic_ncols=True, smoothing=0
            )

    def advance(self, note: str = "") -> None:
        """Add one completed item. `note` is shown after the counts."""
        self.completed += 1
        if self._bar is not None:
            self._bar.total = self.total
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update()
        elif (now := time.monotonic()) - self._last_log_time >= LOG_INTERVAL_SECONDS:
            self._last_log_time = now
            rate = (self.completed - self._initial_count) / (now - self._start_time)
            fields = [f"{self.completed}/{self.total or '?'}", f"{rate:.3g} {self.unit}s/s"]
            if self.total and rate:
                remaining_seconds = max(0, round((self.total - self.completed) / rate))
                fields.append(f"{timedelta(seconds=remaining_seconds)} left")
            log.info("%s: %s", self.title, ", ".join(filter(None, [*fields, note])))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def track_progress(items: Iterable[T], title: str, total: int | None = None, unit: str = "image") -> Iterator[T]:
    """Yield `items` and report the progress. `total` is needed only if `items` has no length."""
    with closing(Progress(title, len(items) if isinstance(items, Sized) else total, unit)) as progress:
        for item in items:
            yield item
            progress.advance()
