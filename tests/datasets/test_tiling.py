from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uav_detr.datasets.catalog import read_dataset
from uav_detr.datasets.tiling import load_cached_tiles, tile_record
from uav_detr.evaluation.scoring import score
from uav_detr.geometry.merging import merge_tiles
from uav_detr.media.images import read_image
from uav_detr.structures.detections import Detections
from uav_detr.structures.record import Record


def make_record(boxes, path=Path("a.png"), width=180, height=100, labels=None, ignored=()):
    labels = np.zeros(len(boxes), np.int64) if labels is None else labels
    boxes = np.array(boxes, float).reshape(-1, 4)
    ignored = np.array(ignored, float).reshape(-1, 4)
    return Record("a", path, width, height, boxes, labels, np.zeros(len(boxes), bool), ignored)


def to_detections(record):
    return Detections(record.boxes, np.ones(len(record.boxes)), record.labels)


def tile_and_merge(record, size, overlap):
    tiles = tile_record(record, size, overlap, Path())
    windows = np.array([[*tile.offset, tile.offset[0] + tile.width, tile.offset[1] + tile.height] for tile in tiles])
    return to_rows(merge_tiles([to_detections(tile) for tile in tiles], windows, record.height, record.width))


def to_rows(objects):
    return sorted(np.column_stack([objects.labels, objects.boxes]).round(6).tolist())


def test_boxes_are_clipped_at_seams_but_not_at_the_border_and_slivers_are_ignored():
    record = make_record([[60, 10, 110, 20], [98, 30, 118, 40], [170, -3, 185, 9]], ignored=[[0, 90, 90, 100]])
    left, right = tile_record(record, 100, 20, Path())
    assert left.boxes.tolist() == [[60, 10, 100, 20]]
    assert left.ignored.tolist() == [[0, 90, 90, 100], [98, 30, 100, 40]]
    assert right.boxes.tolist() == [[0, 10, 30, 20], [18, 30, 38, 40], [90, -3, 105, 9]]
    assert (right.offset, right.source, right.ignored.tolist()) == ((80, 0), record, [[0, 90, 10, 100]])


@given(st.integers(0, 10_000), st.sampled_from([(128, 32), (100, 20), (200, 50), (600, 100)]))
def test_boxes_of_any_size_survive_tiling_and_merging(seed, tiling):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-2, [495, 395], (60, 2))
    sides = np.concatenate([rng.uniform(3, 30, (56, 2)), rng.uniform(100, 450, (4, 2))])
    labels = np.concatenate([rng.integers(0, 3, 56), [3, 4, 5, 6]])
    record = make_record(np.hstack([corners, corners + sides]), width=500, height=400, labels=labels)
    assert tile_and_merge(record, *tiling) == to_rows(record)


@pytest.mark.parametrize("tiling", [(1024, 200), (640, 128), (512, 100), (256, 64)])
def test_real_dota_labels_survive_tiling_and_merging(real_data, tiling):
    data = read_dataset(real_data / "originals/dota")
    for record in data.split("val"):
        assert tile_and_merge(record, *tiling) == to_rows(record)
    tiles = [tile for record in data.split("val") for tile in tile_record(record, *tiling, Path())]
    for protocol in ("coco", "visdrone", "dota"):
        scores = score(tiles, [to_detections(tile) for tile in tiles], data.classes, protocol=protocol, max_dets=1000)
        assert scores.as_dict()["AP50" if protocol == "dota" else "AP"] == pytest.approx(1)


def test_cached_tiles_are_exact_and_rewritten_only_when_the_source_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    image = np.random.default_rng(0).integers(0, 256, (100, 180, 3), np.uint8)
    record = make_record([], tmp_path / "a.png")
    cv2.imwrite(str(record.path), image)
    tile = load_cached_tiles([record], 100, 20)[1]
    assert tmp_path / "cache" in tile.path.parents
    assert np.array_equal(read_image(tile.path), image[:, 80:])
    written = tile.path.stat().st_ino
    assert load_cached_tiles([record], 100, 20)[1].path.stat().st_ino == written
    cv2.imwrite(str(record.path), image * 0)
    assert not read_image(load_cached_tiles([record], 100, 20)[1].path).any()
    assert [tile.path for tile in load_cached_tiles([record], 200, 20)] == [record.path]
