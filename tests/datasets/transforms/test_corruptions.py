import numpy as np
import pytest

import uav_detr.register  # noqa: F401
from uav_detr.datasets.transforms.corruptions import CORRUPTIONS, add_motion_blur, apply_corruption
from uav_detr.datasets.transforms.pipeline import BadConditions

IMAGE = np.random.default_rng(0).integers(256, size=(40, 60, 3), dtype=np.uint8)


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_corruption_lowers_contrast_reproducibly_and_is_identity_at_zero_strength(name):
    before = IMAGE.copy()
    first, again, other = (apply_corruption(IMAGE, name, index) for index in (3, 3, 4))
    assert first.dtype == np.uint8 and first.shape == IMAGE.shape and first.std() < 0.95 * IMAGE.std()
    assert (first == again).all() and (first != other).any() and (before == IMAGE).all()
    np.testing.assert_array_equal(CORRUPTIONS[name](IMAGE, np.random.default_rng(0), 0.0), IMAGE)


@pytest.mark.parametrize("seed", range(5))
def test_motion_blur_preserves_centroid_and_intensity(seed):
    image = np.zeros((41, 41, 3), np.uint8)
    image[18:23, 18:23] = 250
    blurred = add_motion_blur(image, np.random.default_rng(seed), 1.0)[..., 0]
    assert [np.average(axis, weights=blurred) for axis in np.indices(blurred.shape)] == pytest.approx(
        [20, 20], abs=0.01
    )
    assert int(blurred.sum()) == pytest.approx(25 * 250, rel=0.01) and np.count_nonzero(blurred) > 50


def test_transform_applies_with_its_probability():
    np.random.seed(0)
    changed = [(BadConditions(0.25).transform({"img": IMAGE})["img"] != IMAGE).any() for _ in range(400)]
    assert np.mean(changed) == pytest.approx(0.25, abs=0.06)
