from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uav_detr.datasets.splits import scene_split
from uav_detr.datasets.splits.near_duplicates import (
    NEAR_DUPLICATE_THRESHOLD,
    SAME_VIEW_THRESHOLD,
    compute_fingerprint,
    group_similar_images,
)
from uav_detr.datasets.splits.scene_split import split_at_random, split_by_scene
from uav_detr.errors import UserError
from uav_detr.structures.record import Record


def split_holdout(records, fraction, seed=0):
    (train, val), method = split_by_scene(records, [1 - fraction, fraction], seed)
    return train, val, {"by": method, "images": [str(record.path) for record in val]}


def make_view(seed):
    return cv2.resize(np.random.default_rng(seed).integers(0, 256, (18, 24, 3), np.uint8), (96, 72))


def make_record(path, scene="", label=0):
    return Record(path.stem, path, 96, 72, np.ones((1, 4)), np.array([label]), np.zeros(1, bool), scene=scene)


@pytest.fixture
def write_frame(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def write(name, seed, scene="", label=0):
        cv2.imwrite(str(tmp_path / f"{name}.jpg"), make_view(seed))
        return make_record(tmp_path / f"{name}.jpg", scene, label)

    return write


@pytest.mark.parametrize("scenes", [5, 20])
def test_named_scenes_stay_whole_even_when_few(write_frame, scenes):
    records = [write_frame(index, index, f"flight {index % scenes}") for index in range(60)]
    parts, method = split_by_scene(records, [0.7, 0.1, 0.2])
    assert method == "scene" and all(parts) and sum(map(len, parts)) == 60
    assert sum(len({record.scene for record in part}) for part in parts) == scenes


@pytest.mark.parametrize("scene", ["", "IMG"])
def test_similar_images_stay_together_without_scene_names(write_frame, scene):
    records = [write_frame(index, index % 20, scene) for index in range(60)]
    train, val, note = split_holdout(records, 0.1)
    assert len(val) == 6 and note["images"] == [str(record.path) for record in val]
    assert {int(r.image_id) % 20 for r in train}.isdisjoint(int(r.image_id) % 20 for r in val)
    assert split_holdout(records, 0.1)[1] == val != split_holdout(records, 0.1, seed=1)[1]


@pytest.mark.parametrize("name", ["P{}__{}_0", "P{}_jpg.rf.a{}"])
def test_tiles_and_copies_stay_with_their_original(write_frame, name):
    records = [write_frame(name.format(index // 4, index), index, "P") for index in range(40)]
    assert len({record.path.stem[:2] for record in split_holdout(records, 0.1)[1]}) == 1


def test_single_static_shot_holds_out_its_last_frames(write_frame):
    _, val, note = split_holdout([write_frame(index, 0) for index in range(20)], 0.1)
    assert [record.image_id for record in val] == ["18", "19"] and "runs of frames" in note["by"]


def test_only_scene_of_a_class_stays_in_train(write_frame):
    records = [write_frame(index, index, label=min(index, 8)) for index in range(10)]
    assert {split_holdout(records, 0.1, seed)[1][0].labels[0] for seed in range(8)} == {8}


def make_records(monkeypatch, scenes, views=None, backgrounds=()):
    """Return records without files. Images with equal values in `views` get the same fingerprint."""
    views = np.arange(len(scenes)) if views is None else np.array(views)
    fingerprints = np.random.default_rng(0).standard_normal((views.max() + 1, 256), np.float32)[views]
    monkeypatch.setattr(
        scene_split, "load_fingerprints", lambda _: fingerprints / np.linalg.norm(fingerprints, axis=1, keepdims=True)
    )
    records = [make_record(Path(scene, f"{index}.jpg"), scene) for index, scene in enumerate(scenes)]
    empty = {"boxes": np.zeros((0, 4)), "labels": np.zeros(0, int), "difficult": np.zeros(0, bool)}
    return [replace(record, **empty) if index in backgrounds else record for index, record in enumerate(records)]


@given(
    sizes=st.lists(st.integers(2, 12), min_size=30, max_size=60),
    ratios=st.sampled_from([(0.9, 0.1), (0.7, 0.1, 0.2), (0.5, 0.25, 0.25)]),
    seed=st.integers(0, 1000),
)
def test_no_scene_is_in_two_splits_and_sizes_match_the_ratios(sizes, ratios, seed):
    """Half of the scenes are identified method name, and the others method similarity."""
    rng = np.random.default_rng(seed)
    scene_ids = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    views = np.where(scene_ids % 2, scene_ids, len(sizes) + np.arange(len(scene_ids)))
    first_of_scene = np.unique(scene_ids, return_index=True)[1].tolist()
    backgrounds = set(np.flatnonzero(rng.random(len(views)) < 0.3).tolist()) - set(first_of_scene)
    with pytest.MonkeyPatch.context() as patch:
        records = make_records(patch, ["" if n % 2 else f"flight {n}" for n in scene_ids], views, backgrounds)
        parts, _ = split_by_scene(records, ratios, seed)
    assert sorted(int(record.image_id) for part in parts for record in part) == list(range(len(records)))
    assert sum(len({scene_ids[int(record.image_id)] for record in part}) for part in parts) == len(sizes)
    for part, ratio in zip(parts, ratios, strict=True):
        assert len(part) / len(records) == pytest.approx(ratio, abs=0.04)
        assert np.mean([not len(r.boxes) for r in part]) == pytest.approx(len(backgrounds) / len(records), abs=0.15)


@pytest.mark.parametrize(
    ("lengths", "ratios", "sizes"),
    [
        ([40, 60], [0.9, 0.1], [90, 10]),
        ([20] * 3, [0.7, 0.1, 0.2], [42, 6, 12]),
        ([2000, 2200], [0.9, 0.1], [3780, 420]),
    ],
)
def test_few_long_flights_are_cut_into_few_runs(monkeypatch, lengths, ratios, sizes):
    records = make_records(monkeypatch, [f"flight {n}" for n, length in enumerate(lengths) for _ in range(length)])
    parts, method = split_by_scene(records, ratios)
    assert [len(part) for part in parts] == pytest.approx(sizes, rel=0.05) and "runs of frames" in method
    breaks = np.diff([int(record.image_id) for record in parts[1]]) > 1
    assert breaks.sum() <= sizes[1] // 50


@pytest.mark.parametrize("flights", [4, 10])
def test_directory_of_backgrounds_is_distributed_over_splits(monkeypatch, flights):
    scenes = ["backgrounds"] * 20 + [f"flight {n}" for n in range(flights) for _ in range(200 // flights)]
    train, val, _ = split_holdout(make_records(monkeypatch, scenes, backgrounds=range(20)), 0.1)
    assert (len(val), sum(not len(record.boxes) for record in val)) == pytest.approx((22, 2), rel=0.15)
    if flights == 10:
        assert {record.scene for record in train} & {record.scene for record in val} == {"backgrounds"}


def test_rare_objects_are_in_both_splits(monkeypatch):
    _, val, _ = split_holdout(make_records(monkeypatch, ["IMG"] * 100, backgrounds=range(10, 100)), 0.1)
    assert len(val) == 10 and 1 <= sum(len(record.boxes) for record in val) <= 3


def test_clips_of_one_scene_stay_whole(monkeypatch):
    records = [replace(r, clip=Path(str(n // 7))) for n, r in enumerate(make_records(monkeypatch, ["field"] * 84))]
    train, val, _ = split_holdout(records, 0.1)
    assert len(val) == 7 and {record.clip for record in train}.isdisjoint(record.clip for record in val)


def test_similar_images_are_grouped_in_a_dataset_too_large_for_all_pairs():
    rng = np.random.default_rng(0)
    shots = rng.permutation(4000) // 4
    fingerprints = rng.standard_normal((1000, 256), np.float32)[shots] + 0.25 * rng.standard_normal(
        (4000, 256), np.float32
    )
    (group,) = group_similar_images(
        fingerprints / np.linalg.norm(fingerprints, axis=1, keepdims=True), [SAME_VIEW_THRESHOLD]
    )
    assert len(set(group)) == len(set(zip(group, shots, strict=True))) == 1000


def test_random_split_has_the_sizes_of_the_det_fly_paper():
    parts = split_at_random([make_record(Path(f"{index}.jpg")) for index in range(13_271)], [0.7, 0.1, 0.2])
    assert [len(part) for part in parts] == [9289, 1327, 2655]


def test_one_image_cannot_be_split(write_frame):
    with pytest.raises(UserError, match="too few"):
        split_holdout([write_frame("a", 0)], 0.1)


def test_fingerprint_ignores_size_brightness_sky_gradients_and_letterboxing():
    copy = cv2.resize(make_view(0), (200, 150)) // 2 + 40
    assert compute_fingerprint(make_view(0)) @ compute_fingerprint(copy) > NEAR_DUPLICATE_THRESHOLD
    boxed = [cv2.copyMakeBorder(make_view(seed), 14, 14, 0, 0, cv2.BORDER_CONSTANT) for seed in (0, 1)]
    assert compute_fingerprint(boxed[0]) @ compute_fingerprint(boxed[1]) < SAME_VIEW_THRESHOLD
    skies = [(np.linspace(60, 220, 72)[:, None, None] + make_view(seed) / 16).astype(np.uint8) for seed in (0, 1)]
    assert compute_fingerprint(skies[0]) @ compute_fingerprint(skies[1]) < SAME_VIEW_THRESHOLD


def test_identical_files_in_different_scenes_stay_in_one_split(write_frame, monkeypatch):
    """With a fixed camera all images are similar, so scenes are separated by name only."""
    monkeypatch.setattr(scene_split, "load_fingerprints", lambda paths: np.full((len(paths), 256), 1 / 16, np.float32))
    records = [write_frame(index, index if index % 2 else 0, f"round {index // 4}") for index in range(40)]
    train, val, _ = split_holdout(records, 0.1)
    assert len(val) == 2 and {record.path.read_bytes() for record in train}.isdisjoint(r.path.read_bytes() for r in val)
