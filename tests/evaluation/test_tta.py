import numpy as np
import pytest

from uav_detr.errors import UserError
from uav_detr.evaluation.tta import TestTimeAugmentation
from uav_detr.geometry.tiling import Tiling, full_frame_window
from uav_detr.structures.detections import Detections


@pytest.mark.parametrize("windows", [full_frame_window(120, 200), Tiling(40, 80).compute_windows(120, 200)])
@pytest.mark.parametrize("scale", [0.5, 0.8, 1, 1.25, 4])
def test_windows_are_scaled_and_cover_the_image_and_its_flip(windows, scale):
    image = np.random.default_rng(0).integers(256, size=(120, 200, 3), dtype=np.uint8)
    recorded = []

    def detect_views(views):
        recorded.extend(views)
        return (Detections.empty() for _ in recorded)

    assert len(TestTimeAugmentation([scale]).detect(detect_views, image, windows)) == 0
    expected_sizes = np.unique(np.ceil((windows[:, 2:] - windows[:, :2]) / scale), axis=0)
    for (view, view_windows), source in zip(recorded, (image, image[:, ::-1]), strict=True):
        assert np.array_equal(view[:120, :200], source)
        assert np.array_equal(np.unique(view_windows[:, 2:] - view_windows[:, :2], axis=0), expected_sizes)
        assert view_windows.min() == 0 and view_windows[:, 2:].max(0).tolist() == [view.shape[1], view.shape[0]]


@pytest.mark.parametrize("scales", [[], [0], [5], [float("nan")], [1] * 9, ["1"]])
def test_invalid_scales_are_rejected(scales):
    with pytest.raises(UserError, match="tta_scales must be"):
        TestTimeAugmentation(scales)
