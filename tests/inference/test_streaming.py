import cv2
import numpy as np
import pytest
from PIL import Image

from uav_detr import Detector
from uav_detr.errors import UserError

BOX = [8, 16, 24, 40]


@pytest.fixture
def directory(tmp_path, draw_patches, write_clip):
    for name in ("2.png", "10.png"):
        cv2.imwrite(str(tmp_path / name), draw_patches(64, 64, BOX))
    write_clip(tmp_path / "clip.mp4", [draw_patches(64, 64, BOX)] * 3)
    return tmp_path


def test_a_directory_gives_its_images_and_frames_with_their_positions(blob_runtime, directory):
    results = list(Detector(blob_runtime()).stream(directory))
    positions = [("2.png", None, None), ("10.png", None, None), *(("clip.mp4", n, n / 10) for n in range(3))]
    assert [(r.source, r.frame, r.time) for r in results] == [(str(directory / name), *at) for name, *at in positions]
    assert all(result.boxes.tolist() == [BOX] and result.image is None for result in results)


def test_sources_and_images_mix(blob_runtime, directory, draw_patches):
    image = draw_patches(64, 64, BOX)
    detector = Detector(blob_runtime())
    items = [
        image,
        str(directory / "clip.mp4"),
        Image.fromarray(image[..., ::-1]),
        f"{directory}/*.png",
        directory / "2.png",
    ]
    assert [result.labels.tolist() for result in detector.stream(items)] == [[0]] * 8
    assert [len(list(detector.stream(each))) for each in (image, np.stack([image] * 2), [])] == [1, 2, 0]


def test_a_bad_file_is_raised_after_the_results_before_it(blob_runtime, directory):
    (directory / "z.jpg").write_text("not an image")
    results = []
    with pytest.raises(UserError, match=r"z\.jpg"):
        results.extend(Detector(blob_runtime(), batch_size=8).stream(directory))
    assert len(results) == 5


def test_a_result_is_drawn_on_whatever_the_detector_takes(blob_runtime, directory):
    path = directory / "2.png"
    detector = Detector(blob_runtime())
    result = detector(path)
    image = cv2.imread(str(path))
    drawn = result.draw(image)
    assert (drawn != image).any()
    (kept,) = detector.stream(path, keep_images=True)
    for other in (
        result.draw(path),
        result.draw(str(path)),
        result.draw(Image.fromarray(image[..., ::-1])),
        kept.draw(),
    ):
        assert np.array_equal(other, drawn)
    with pytest.raises(UserError, match="keep_images"):
        result.draw()
