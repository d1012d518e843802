from contextlib import closing

import pytest

from uav_detr.inference.prefetch import BoundedExecutor, prefetch_generator


def test_reading_stays_a_bounded_way_ahead_and_closes_its_source():
    produced = []

    def generate_numbers():
        try:
            for number in range(1000):
                produced.append(number)
                yield number
        finally:
            produced.append("closed")

    with closing(prefetch_generator(generate_numbers(), 3)) as items:
        assert [next(items), next(items)] == [0, 1]
    assert len(produced) <= 6 and produced[-1] == "closed"


def test_a_failed_write_is_not_lost(tmp_path):
    with pytest.raises(OSError), closing(BoundedExecutor(2)) as executor:
        executor.submit((tmp_path / "no/directory").write_text, "")
