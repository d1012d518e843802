"""Background threads for decoding and writing, with bounded queues between them and the network."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import repeat, takewhile
from typing import Any, TypeVar

from ..utils import map_in_threads

T = TypeVar("T")


def prefetch_generator(items: Generator[T, None, None], depth: int) -> Generator[T, None, None]:
    """Yield from `items`, which runs in another thread up to `depth` items ahead. It must not yield None."""
    prefetched: Generator[Any, None, None] = map_in_threads(
        lambda source: next(source, None), repeat(items), thread_count=1, prefetch=depth
    )
    try:
        yield from takewhile(lambda item: item is not None, prefetched)
    finally:
        prefetched.close()
        items.close()


class BoundedExecutor:
    """A thread pool with at most `depth` pending jobs. `submit` and `close` raise the errors of earlier jobs."""

    def __init__(self, depth: int, threads: int = 1) -> None:
        self.depth = depth
        self._pool = ThreadPoolExecutor(threads)
        self._pending: deque[Future[None]] = deque()

    def submit(self, job: Callable[..., None], *args: Any) -> None:
        """Queue `job(*args)`, and block while more than `depth` jobs are pending."""
        self._pending.append(self._pool.submit(job, *args))
        while self._pending and (len(self._pending) > self.depth or self._pending[0].done()):
            self._pending.popleft().result()

    def close(self) -> None:
        """Wait for all pending jobs."""
        self._pool.shutdown()
        while self._pending:
            self._pending.popleft().result()


def tee_lockstep(items: Iterable[T]) -> tuple[Iterator[T], Iterator[T]]:
    """Return an iterator over `items`, and a second one that repeats what the first has yielded so far.

    Each item is released when the second iterator yields it, whereas `itertools.tee` retains blocks of 57 items.
    """
    buffer: deque[T] = deque()

    def iter_leading() -> Iterator[T]:
        for item in items:
            buffer.append(item)
            yield item

    def iter_trailing() -> Iterator[T]:
        while buffer:
            yield buffer.popleft()

    return iter_leading(), iter_trailing()
