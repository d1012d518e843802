import numpy as np
import pytest

from uav_detr.datasets.tightening import ROTOR_GROWTH, tight_box

LOOSE_BOX = np.array([10.0, 8, 50, 40])


def make_sky():
    return np.linspace(120, 180, 48).astype(np.uint8)[:, None, None].repeat(64, 1).repeat(3, 2)


@pytest.mark.parametrize("level", [20, 255])
def test_dark_or_bright_object_in_parts_is_boxed_on_a_gradient(level):
    image = make_sky()
    image[20:26, 22:28] = image[20:26, 31:38] = level
    box = tight_box(image, LOOSE_BOX)
    np.testing.assert_allclose((box[:2] + box[2:]) / 2, (30, 23), atol=0.2)
    np.testing.assert_allclose((box[2:] - box[:2]) / ROTOR_GROWTH, (16, 6), atol=0.8)


def test_distant_component_is_excluded():
    image = make_sky()
    image[20:26, 14:20] = 20
    image[30:32, 44:46] = 80
    assert tight_box(image, LOOSE_BOX)[2] < 22


def test_returns_none_on_empty_sky_on_clutter_and_outside_the_image():
    clutter = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
    assert (
        tight_box(make_sky(), LOOSE_BOX)
        is tight_box(clutter, LOOSE_BOX)
        is tight_box(make_sky(), LOOSE_BOX + 100)
        is None
    )
