import itertools

import pytest

from uav_detr.utils.concurrency import map_in_threads


def test_results_are_ordered_and_input_is_consumed_lazily():
    items = itertools.count()
    results = map_in_threads(str, items, "Converting", thread_count=3, prefetch=2)
    assert list(itertools.islice(results, 5)) == ["0", "1", "2", "3", "4"]
    results.close()
    assert next(items) == 7


def test_exception_reaches_the_consumer():
    with pytest.raises(ValueError, match="'x'"):
        list(map_in_threads(int, ["1", "x", "3"]))
