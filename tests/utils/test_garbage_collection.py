import gc

import pytest

from uav_detr.utils.garbage_collection import pause_garbage_collection


def test_collection_goes_on_afterwards_even_after_an_error():
    with pytest.raises(KeyError), pause_garbage_collection():
        assert not gc.isenabled()
        raise KeyError
    assert gc.isenabled()


def test_an_inner_pause_does_not_end_an_outer_one():
    with pause_garbage_collection():
        with pause_garbage_collection():
            pass
        assert not gc.isenabled()
