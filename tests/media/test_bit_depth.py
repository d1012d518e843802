import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from uav_detr.media.bit_depth import to_uint8


def add_noise(values, sigma):
    return np.rint(values + np.random.default_rng(0).normal(0, sigma, values.shape)).clip(0, 65535).astype(np.uint16)


def compute_difference(first, second):
    return np.percentile(np.abs(first.astype(int) - second), 98)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("brightness", [1, 0.4])
def test_an_ordinary_image_only_loses_its_lowest_bits(scene, bits, brightness):
    counts = add_noise(scene * brightness * 0.97 * 2.0 ** (bits - 8), 1)
    assert np.array_equal(to_uint8(counts), counts >> (bits - 8))


@pytest.mark.parametrize(("sky", "drone"), [(50_000, 5_000), (10_000, 50_000), (0, 40_000), (50_000, 0)])
def test_a_high_contrast_object_in_an_empty_sky_is_not_stretched(sky, drone):
    values = np.full((96, 128), float(sky))
    values[40:45, 60:65] = drone
    counts = add_noise(values, 100)
    assert np.array_equal(to_uint8(counts), counts >> 8)


@pytest.mark.parametrize("convert", [lambda x: x * 257, lambda x: x * 16, lambda x: x, lambda x: x / 255, np.float32])
def test_a_hazy_image_that_had_eight_bits_gets_them_back(scene, convert):
    hazy = scene // 8 + 150
    assert np.array_equal(to_uint8(convert(hazy.astype(np.uint16))), hazy)


@pytest.mark.parametrize(
    ("offset", "gain", "dtype"),
    [(29315, 3.9, "u2"), (29315, 3.9, ">u2"), (7500, 1.5, "u2"), (7000, 12, "u2"), (-500, 5, "i2"), (1e6, 9, "i4"),
     (290, 0.04, "f4"), (-20, 0.3, "f8"), (0.2, 1e-4, "f4")],
)  # fmt: skip
def test_thermal_frames_in_any_unit_keep_their_contrast(scene, offset, gain, dtype):
    assert compute_difference(to_uint8((scene * float(gain) + offset).astype(dtype)), scene) <= 4


@pytest.mark.parametrize(("offset", "gain"), [(0, 16), (0, 15.7), (29315, 3.9), (7500, 1.5)])
@pytest.mark.parametrize("region", [np.s_[9, 9], np.s_[0, 0], np.s_[9:11, 9:11], np.s_[0], np.s_[:, 30]])
@pytest.mark.parametrize("stuck", [0, 16383, 65535])
def test_stuck_pixels_and_lines_change_nothing_else(scene, offset, gain, region, stuck):
    counts = (scene * float(gain) + offset).astype(np.uint16)
    clean = to_uint8(counts)
    counts[region] = stuck
    assert compute_difference(to_uint8(counts), clean) <= 1


@pytest.mark.parametrize(
    ("region", "value", "dtype"),
    [(np.s_[:8, :8], 60_000, "u2"), (np.s_[:, :40], 0, "u2"), (np.s_[:, :40], np.nan, "f4"),
     (np.s_[:, :40], -9999, "f4"), (np.s_[:, :40], -1.7e308, "f8"), (np.s_[:8, :8], np.inf, "f4")],
)  # fmt: skip
def test_the_sun_or_missing_data_does_not_flatten_the_scene(scene, region, value, dtype):
    values = (scene * 3.9 + 29315).astype(dtype)
    values[region] = value
    assert to_uint8(values)[10:, 42:].std() > 0.45 * scene[10:, 42:].std()


@pytest.mark.parametrize("side", [1, 2, 4, 30])
@pytest.mark.parametrize(("sky", "warmer"), [(29300, 120), (8000, 64), (2000, 80)])
def test_a_warm_object_of_any_size_stands_out_of_an_even_sky(side, sky, warmer):
    values = np.full((96, 128), sky, np.uint16)
    values[40 : 40 + side, 60 : 60 + side] += warmer
    for frame in (values, add_noise(values, 3), values / 100 + 0.001):
        image = to_uint8(frame)
        assert int(image[40, 60]) - image[10, 10] > 80 and image[:30].std() < 12


@pytest.mark.filterwarnings("error")
@given(
    arrays.arrays(
        st.sampled_from(["u2", "i1", "i2", "u4", "i8", "f2", "f4", "f8"]), arrays.array_shapes(min_dims=2, max_dims=2)
    )
)
def test_any_numbers_give_an_image_and_keep_their_order(values):
    image = to_uint8(values)
    assert image.shape == values.shape and image.dtype == np.uint8
    known = np.abs(values.astype(float)) < 1e30
    assert (np.diff(image[known][np.argsort(values[known])].astype(int)) >= 0).all()
