"""Latency measurement."""

import time
from collections.abc import Callable

WARM_UP_RUNS = 3
MIN_RUNS = 10


def measure_call_times(
    call: Callable[[], object], seconds: float, min_runs: int = MIN_RUNS, clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """Warm up `call`, repeat it for `seconds` and at least `min_runs` times, and return each run's milliseconds."""
    for _ in range(WARM_UP_RUNS):
        call()
    times: list[float] = []
    deadline = clock() + seconds
    while (start := clock()) < deadline or len(times) < min_runs:
        call()
        times.append(1000 * (clock() - start))
    return times
