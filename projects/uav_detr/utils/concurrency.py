"""An ordered, bounded `map` on a thread pool."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from .progress import track_progress

T = TypeVar("T")
R = TypeVar("R")
# For image decoding and encoding, during which OpenCV releases the interpreter lock.
THREAD_COUNT = min(8, os.cpu_count() or 1)


def map_in_threads(
    function: Callable[[T], R],
    items: Iterable[T],
    title: str | None = None,
    *,
    thread_count: int = THREAD_COUNT,
    prefetch: int = 8 * THREAD_COUNT,
) -> Generator[R, None, None]:
    """Yield `function(item)` for each item, in order, computed at most `prefetch` items ahead of the consumer.

    With a `title`, progress is shown. Closing the generator cancels queued calls and waits for running ones.
    """
    executor = ThreadPoolExecutor(thread_count)
    pending: deque[Future[R]] = deque()

    def iter_results() -> Iterator[R]:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > prefetch:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    total = len(items) if isinstance(items, Sized) else None
    try:
        yield from iter_results() if title is None else track_progress(iter_results(), title, total)
    finally:
        executor.shutdown(cancel_futures=True)
