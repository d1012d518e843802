import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from uav_detr import Detector
from uav_detr.errors import UserError
from uav_detr.geometry.resize import ResizeRule
from uav_detr.geometry.tiling import Tiling, compute_tile_windows
from uav_detr.inference.processing import select_above_threshold, select_top_pairs
from uav_detr.weights import DEFAULT_CHECKPOINT


@pytest.mark.parametrize("keep_ratio", [False, True])
def test_boxes_are_in_the_pixels_of_each_image(blob_runtime, draw_patches, keep_ratio):
    detector = Detector(blob_runtime(ResizeRule(64, 64, keep_ratio)))
    wide, empty, tall = detector(
        [
            draw_patches(64, 128, (20, 10, 60, 30)),
            draw_patches(9, 9),
            draw_patches(256, 128, (8, 200, 40, 240), color=(255, 0, 0)),
        ]
    )
    assert wide.boxes.tolist() == [[20, 10, 60, 30]] and wide.names[wide.labels[0]] == "drone"
    assert tall.boxes.tolist() == [[8, 200, 40, 240]] and tall.as_dicts()[0]["name"] == "bird"
    assert empty.boxes.shape == (0, 4) and empty.as_dicts() == [] and detector([]) == []


def test_every_kind_of_image_gives_the_same_result(blob_runtime, draw_patches, tmp_path):
    image = draw_patches(64, 64, (4, 8, 20, 30))
    path = tmp_path / "a.png"
    cv2.imwrite(str(path), image)
    kinds = [image, path, str(path), Image.open(path), np.dstack([image, image[..., 0]]), np.asfortranarray(image)]
    results = [Detector(blob_runtime())(kind).as_dicts() for kind in kinds]
    assert results == [[{"box": [4, 8, 20, 30], "score": 1, "label": 0, "name": "drone"}]] * len(kinds)


@pytest.mark.parametrize("image", [None, np.zeros((0, 8, 3), np.uint8), "missing.jpg"])
def test_what_is_no_image_is_refused(blob_runtime, image):
    with pytest.raises(UserError):
        Detector(blob_runtime())(image)


@pytest.mark.parametrize(
    ("stored", "requested", "count"), [(0.7, None, 0), (0.7, 0.0, 1), (None, None, 1), (0.3, 0.9, 0)]
)
def test_the_threshold_is_the_stored_one_unless_asked(blob_runtime, draw_patches, stored, requested, count):
    image = draw_patches(64, 64, (4, 4, 9, 9), color=(0, 0, 153))
    assert len(Detector(blob_runtime(threshold=stored), threshold=requested)(image)) == count


def test_results_have_one_label_per_query_and_scoring_has_all():
    boxes = np.arange(12.0).reshape(3, 4)
    scores = np.array([[0.1, 0.6], [0.9, 0.8], [0.2, 0.3]])
    visible = select_above_threshold(boxes, scores, 0.5)
    scored = select_top_pairs(boxes, scores)
    assert (visible.scores.tolist(), visible.labels.tolist(), visible.boxes[:, 0].tolist()) == (
        [0.9, 0.6],
        [0, 1],
        [4, 0],
    )
    assert (scored.labels.tolist(), scored.boxes[:, 0].tolist()) == ([0, 1, 1], [4, 4, 0])


def test_an_overflow_is_not_taken_for_an_empty_sky(blob_runtime, draw_patches):
    runtime = blob_runtime()
    runtime.run = lambda _: (np.zeros((1, 2, 4)), np.full((1, 2, 2), np.nan))
    with pytest.raises(UserError, match="NaN or Inf"):
        Detector(runtime)(draw_patches(8, 8))


def test_tiles_find_small_objects_and_give_one_box_on_a_seam(blob_runtime, draw_patches):
    small = (600, 400, 602, 402)
    on_seam = (45, 20, 70, 21)
    large = (200, 90, 420, 300)
    image = draw_patches(480, 640, small, on_seam, large)
    runtime = blob_runtime()
    assert len(Detector(runtime)(image)) == 1
    detections = Detector(runtime, tile=True, batch_size=8)(image)
    np.testing.assert_allclose(sorted(detections.boxes.tolist()), [on_seam, large, small], atol=0.01)
    assert set(runtime.batches[1:-1]) == {8}


def test_what_tiles_show_is_what_is_scored_at_any_threshold(blob_runtime, draw_patches):
    rng = np.random.default_rng(0)
    image = draw_patches(200, 300)
    for x, y, side, red, blue in rng.integers([0, 0, 2, 70, 0], [290, 190, 30, 255, 255], (25, 5)):
        image[y : y + side, x : x + side] = blue, 0, red
    (scored,) = Detector(blob_runtime(), tile=True).for_scoring([image])
    for threshold in (0.0, 0.5, 0.8):
        visible = Detector(blob_runtime(), tile=True, threshold=threshold)(image)
        assert len(visible) > 2 and visible.boxes.tolist() == scored.boxes[scored.scores >= threshold].tolist()


def test_stream_takes_a_video_and_a_directory(blob_runtime, draw_patches, write_clip, tmp_path):
    clip = write_clip(tmp_path / "day" / "a.mp4", [draw_patches(64, 64, (8, 8, 40, 40))] * 3)
    cv2.imwrite(str(tmp_path / "day" / "b.png"), draw_patches(64, 64))
    detector = Detector(blob_runtime())
    assert [(len(result), result.frame) for result in detector.stream(clip)] == [(1, 0), (1, 1), (1, 2)]
    assert [len(result) for result in detector.stream(tmp_path / "day")] == [1, 1, 1, 0]


def test_threads_that_share_a_detector_get_their_own_boxes(blob_runtime, draw_patches):
    detector = Detector(blob_runtime(), tile=True)
    boxes = [[x, 4, x + 9, 20] for x in range(0, 90, 3)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(detector, [draw_patches(64, 128, box) for box in boxes])
    assert [result.boxes.tolist() for result in results] == [[box] for box in boxes]


def test_an_image_that_fits_one_tile_runs_once(blob_runtime, draw_patches):
    runtime = blob_runtime()
    assert len(Detector(runtime, tile=True)(draw_patches(50, 64, (4, 4, 9, 9)))) == 1
    assert runtime.batches == [1]


@given(st.integers(1, 900), st.integers(1, 900), st.sampled_from([0, 0.2, 0.5]))
def test_tiles_have_the_inputs_shape_and_cover_the_frame(height, width, overlap):
    tiles = Tiling.from_resize_rule(ResizeRule(96, 160), overlap=overlap).compute_tiles(height, width)
    covered = np.zeros((height, width), bool)
    for left, top, right, bottom in tiles:
        assert (bottom - top, right - left) == (min(96, height), min(160, width))
        covered[top:bottom, left:right] = True
    assert covered.all() or (height <= 96 and width <= 160)


def test_square_tiles_are_those_of_training():
    assert Tiling(640, 640).compute_tiles(2160, 3840).tolist() == compute_tile_windows(2160, 3840, 640, 128).tolist()


def test_a_live_detector_answers_before_it_takes_the_next_image(blob_runtime, draw_patches):
    images = iter([draw_patches(8, 8)] * 6)
    next(Detector(blob_runtime(), batch_size=4).copy_for_live_source().stream(images))
    assert len(list(images)) == 5


def test_predicting_imports_no_training_framework():
    code = (
        "import sys, uav_detr; assert 'numpy' not in sys.modules;"
        "import uav_detr.api.predict, uav_detr.datasets.catalog;"
        "assert not {'torch', 'mmdet', 'mmengine'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_model_may_be_none_or_a_detector(blob_runtime, monkeypatch):
    opened_paths = []
    monkeypatch.setattr(
        "uav_detr.inference.detector.open_runtime", lambda path, *_: opened_paths.append(path) or blob_runtime()
    )
    detector = Detector(None)
    assert opened_paths == [DEFAULT_CHECKPOINT]
    assert Detector(detector).runtime is detector.runtime
    with pytest.raises(UserError, match="model must be a path, a Detector or None, got int"):
        Detector(3)


def test_numpy_scalars_work_as_options(blob_runtime):
    detector = Detector(blob_runtime(), threshold=np.float32(0.25), tile=np.True_, batch_size=np.int64(2))
    assert json.dumps(detector.threshold) == "0.25"
    assert detector.tiling == Tiling(64, 64)
    assert Detector(blob_runtime(), tile=np.int64(128)).tiling == Tiling(128, 128)


@pytest.mark.parametrize(("object_count", "limit_count"), [(19, 0), (20, 2), (25, 2)])
def test_reaching_the_limit_is_counted_and_logged_once(blob_runtime, draw_patches, caplog, object_count, limit_count):
    corners = [(4 + 12 * (index % 5), 4 + 12 * (index // 5)) for index in range(object_count)]
    image = draw_patches(64, 64, *[(x, y, x + 4, y + 4) for x, y in corners])
    detector = Detector(blob_runtime())
    assert len(detector([image, image])[0]) == min(object_count, 20)
    assert (detector.limit_count, detector.detection_limit) == (limit_count, 20)
    assert caplog.text.count("limit of 20 objects") == min(limit_count, 1)


@pytest.mark.parametrize(("stored", "requested", "expected"), [(None, None, 20), (30, None, 30), (30, 99, 40)])
def test_max_detections_sets_the_number_of_scored_pairs(blob_runtime, draw_patches, stored, requested, expected):
    runtime = blob_runtime()
    runtime.info = replace(runtime.info, max_detections=stored)
    (detections,) = Detector(runtime, max_detections=requested).for_scoring([draw_patches(64, 64)])
    assert len(detections) == expected
