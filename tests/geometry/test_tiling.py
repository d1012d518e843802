import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uav_detr.errors import UserError
from uav_detr.geometry.tiling import compute_tile_windows


def test_last_window_moves_back_and_a_short_side_is_not_padded():
    assert compute_tile_windows(700, 2000, 1024, 200).tolist() == [
        [0, 0, 1024, 700],
        [824, 0, 1848, 700],
        [976, 0, 2000, 700],
    ]


@given(st.integers(1, 300), st.integers(1, 300), st.integers(20, 100), st.integers(0, 15))
def test_windows_cover_the_image_once_each(height, width, size, overlap):
    windows = compute_tile_windows(height, width, size, overlap)
    covered = np.zeros((height, width), bool)
    for x1, y1, x2, y2 in windows:
        covered[y1:y2, x1:x2] = True
    assert covered.all()
    assert windows.min() == 0 and windows[:, 2:].max(0).tolist() == [width, height]
    assert len(np.unique(windows, axis=0)) == len(windows)
    assert (np.diff(np.unique(windows[:, 0])) <= size - overlap).all()


@pytest.mark.parametrize(("size", "overlap", "cause"), [(64, 64, "overlap must"), (0, 0, "overlap"), (8, 4, "limit")])
def test_impossible_tilings_are_refused(size, overlap, cause):
    with pytest.raises(UserError, match=cause):
        compute_tile_windows(4000, 4000, size, overlap)
