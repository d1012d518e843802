import os
import pickle
import shutil
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

import uav_detr.register  # noqa: F401
from uav_detr.config.resolve import load_config
from uav_detr.datasets import dataset as dataset_module
from uav_detr.datasets.catalog import read_dataset
from uav_detr.datasets.dataset import DroneDataset
from uav_detr.datasets.image_cache import ImageCache
from uav_detr.datasets.sampler import EpochSampler, FullBatchSampler, SeededBatches
from uav_detr.datasets.transforms.pipeline import FitImage, JitterHSV, ShiftScaleFlip, paint_regions
from uav_detr.errors import UserError
from uav_detr.geometry.resize import PAD_VALUE, ResizeRule


@pytest.mark.parametrize("keep_ratio", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_a_box_stays_on_its_object_through_fitting_and_warping(seed, keep_ratio):
    image = np.full((150, 400, 3), PAD_VALUE, np.uint8)
    image[50:90, 150:230] = 255
    sample = {"img": image, "ori_shape": (150, 400), "gt_bboxes": np.array([[150.0, 50, 230, 90]])}
    sample |= {"gt_bboxes_labels": np.array([0]), "gt_ignore_flags": np.array([False])}
    np.random.seed(seed)
    sample = ShiftScaleFlip(shift=0.05, scale=0.4)(FitImage(160, 192, keep_ratio)(sample))
    mass = (sample["img"][..., 0] - float(PAD_VALUE)) / (255 - PAD_VALUE)
    x0, y0, x1, y1 = sample["gt_bboxes"][0]
    center = [np.average(np.arange(len(m)) + 0.5, weights=m) for m in (mass.sum(0), mass.sum(1))]
    assert center == pytest.approx([(x0 + x1) / 2, (y0 + y1) / 2], abs=0.15)
    assert mass.sum() == pytest.approx((x1 - x0) * (y1 - y0), rel=0.03)


def test_boxes_that_leave_the_image_go_with_their_labels():
    boxes = np.array([[0.0, 0, 2, 2], [30, 30, 31, 31]])
    sample = {"img": np.zeros((64, 64, 3), np.uint8), "gt_bboxes": boxes, "gt_bboxes_labels": np.array([4, 7])}
    np.random.seed(4)  # a zoom of 1.47
    moved = ShiftScaleFlip(shift=0)(sample | {"gt_ignore_flags": np.zeros(2, bool)})
    assert moved["gt_bboxes_labels"].tolist() == [7] and len(moved["gt_bboxes"]) == 1


def test_a_small_object_survives_a_large_reduction_wherever_it_is():
    for x in range(100, 112):
        image = np.zeros((2160, 3840, 3), np.uint8)
        image[500:503, x : x + 3] = 255
        assert ResizeRule(640, 640).apply(image).max() > 20


def test_jitter_stays_within_its_limits():
    image = np.full((4, 4, 3), (40, 100, 160), np.uint8)
    np.random.seed(0)
    peaks = [int(JitterHSV()({"img": image})["img"].max()) for _ in range(50)]
    assert 95 <= min(peaks) < 120 and 200 < max(peaks) <= 225
    assert np.abs(JitterHSV(0, 0, 0)({"img": image})["img"] - image.astype(int)).max() <= 1


def test_ignored_regions_are_painted_but_not_the_boxes_in_them():
    image = np.zeros((10, 10, 3), np.uint8)
    painted = paint_regions(image, np.array([[-2.0, 0, 6, 6]]), np.array([[2.4, 2, 3.6, 4]]))
    assert (painted[..., 0] == PAD_VALUE).sum() == 36 - 4 and not painted[2:4, 2:4].any() and not image.any()


def test_ranks_partition_the_batches_of_one_process_without_dropping_images(monkeypatch):
    def build_batches(batch_size, rank=0, world_size=1):
        monkeypatch.setattr("mmengine.dataset.sampler.get_dist_info", lambda: (rank, world_size))
        return SeededBatches(FullBatchSampler(EpochSampler(range(11), seed=0), batch_size), 11, 0, rank, world_size)

    one, *ranks = (list(build_batches(*arguments)) for arguments in ((4,), (2, 0, 2), (2, 1, 2)))
    assert [sorted(batch) for batch in one] == [sorted(a + b) for a, b in zip(*ranks, strict=True)]
    assert {len(batch) for batch in one} == {4} and {index for batch in one for index, *_ in batch} == set(range(11))
    sampler = build_batches(4)
    sampler.seek(0, 2)
    assert list(sampler) == one[2:]
    sampler.seek(1, 0)
    assert list(sampler) != one


def test_the_cache_holds_what_fits():
    cache, loads = ImageCache([(2, 2, 3)] * 3, max_bytes=24), []
    for index in [0, 1, 2] * 2:
        image = cache.get(index, lambda index=index: loads.append(index) or np.full((2, 2, 3), index, np.uint8))
        assert (image == index).all()
    assert loads == [0, 1, 2, 2]
    in_worker = pickle.loads(pickle.dumps(cache))  # as a spawned one gets it
    assert (in_worker.get(1, lambda: pytest.fail("decoded again")) == 1).all()


def build_pipeline(*steps):
    fit = {"type": "FitImage", "height": 96, "width": 128}
    return [{"type": "LoadImageFromFile"}, fit, *steps, {"type": "PackSample"}]


@pytest.mark.parametrize(
    "move", [{"type": "ShiftScaleFlip", "flip": 1, "scale": 0.2}, {"type": "RandomFlip", "prob": 1.0}]
)
def test_ignored_regions_move_with_the_image_whatever_the_order(move, small_scenes):
    data = read_dataset(small_scenes)
    record = replace(data.split("train")[0], boxes=np.zeros((0, 4)), labels=np.zeros(0, np.int64))
    data = replace(data, splits={"train": [replace(record, ignored=np.array([[12.0, 12, 36, 30]]))]})
    paint = {"type": "PaintIgnored"}
    first, last, never = (
        DroneDataset(data, "train", build_pipeline(*steps))[0, 1] for steps in ((paint, move), (move, paint), (move,))
    )
    x0, y0, x1, y1 = never["data_samples"].ignored_instances.bboxes[0].round().int().tolist()
    assert x0 > 64 and not len(never["data_samples"].gt_instances)
    for sample in (first, last):
        assert (sample["inputs"][:, y0 + 2 : y1 - 2, x0 + 2 : x1 - 2] == PAD_VALUE).all()
    assert (first["inputs"].int() - last["inputs"]).abs().float().mean() < 1


def test_a_plain_index_augments_anew_and_a_seed_leaves_the_global_generator_alone(small_scenes):
    dataset = DroneDataset(read_dataset(small_scenes), "train", build_pipeline({"type": "JitterHSV"}))
    assert not dataset[0]["inputs"].equal(dataset[0]["inputs"])
    np.random.seed(3)
    assert dataset[0, 7]["inputs"].equal(dataset[0, 7]["inputs"])
    assert np.random.random() == np.random.RandomState(3).random()


def test_a_damaged_image_stops_a_run_before_its_first_step(small_scenes, tmp_path):
    shutil.copytree(small_scenes, tmp_path / "set")
    broken = tmp_path / "set" / "train" / "img" / "00003.jpg"
    broken.write_bytes(broken.read_bytes()[:900])
    pipeline = load_config("fur-detr_dut").train_dataloader.dataset.pipeline
    with pytest.raises(UserError, match=r"00003\.jpg"):
        DroneDataset(read_dataset(tmp_path / "set"), "train", pipeline).preload()


@pytest.fixture
def preload(small_scenes, tmp_path, monkeypatch):
    """Preload a copy of the scenes with an empty disk cache. Return the dataset and a mock that counts decoding."""
    shutil.copytree(small_scenes, tmp_path / "set")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    read_image = Mock(wraps=dataset_module.read_image)
    monkeypatch.setattr(dataset_module, "read_image", read_image)

    def preload(height=96, **options):
        read_image.reset_mock()
        pipeline = build_pipeline()
        pipeline[1]["height"] = height
        dataset = DroneDataset(read_dataset(tmp_path / "set"), "train", pipeline, **{"cache_bytes": 2**20} | options)
        dataset.preload()
        return dataset, read_image

    return preload


def test_a_second_run_reads_the_same_pixels_without_decoding(preload):
    first, read_image = preload()
    assert read_image.call_count == 10
    second, read_image = preload()
    assert all(first[index]["inputs"].equal(second[index]["inputs"]) for index in range(10))
    assert read_image.call_count == 0


def test_a_changed_file_size_or_corruption_is_decoded_again(preload, tmp_path):
    preload()
    assert preload(height=64)[1].call_count == 10
    assert preload(corruption="haze")[1].call_count == 10
    damaged = tmp_path / "set" / "train" / "img" / "00003.jpg"
    damaged.write_bytes(damaged.read_bytes()[:900])
    with pytest.raises(UserError, match=r"00003\.jpg"):
        preload()


@pytest.mark.parametrize("cache_bytes", [(2**20, 2**17), (2**17, 2**20)])
def test_a_run_with_another_memory_limit_gets_the_same_pixels(preload, cache_bytes):
    first, _ = preload(cache_bytes=cache_bytes[0])
    second, read_image = preload(cache_bytes=cache_bytes[1])
    assert read_image.call_count == 0
    assert all(first[index]["inputs"].equal(second[index]["inputs"]) for index in range(10))


def test_the_disk_cache_evicts_the_least_recently_used_file(preload, tmp_path, monkeypatch):
    monkeypatch.setattr("uav_detr.datasets.image_cache.MAX_DISK_BYTES", 700_000)
    directory = tmp_path / "cache" / "uav-detr" / "images"
    for height in (96, 64, 96, 32):  # 369, 246, 369 and 123 kB
        preload(height)
        for path in directory.iterdir():  # as if a minute had passed
            os.utime(path, (0, path.stat().st_mtime - 60))
    sizes = [path.stat().st_size // 1000 for path in directory.iterdir()]
    assert sorted(sizes) == [122, 368]


def test_an_unwritable_disk_cache_does_not_stop_a_run(preload, tmp_path):
    (tmp_path / "cache" / "uav-detr").mkdir(parents=True)
    (tmp_path / "cache" / "uav-detr" / "images").touch()
    assert preload()[1].call_count == 10


def test_a_stock_mixup_adds_the_objects_of_another_image(small_scenes):
    data = read_dataset(small_scenes)
    mixup = {"type": "MixUp", "img_scale": (128, 96), "ratio_range": (1, 1)}
    alone, mixed = (
        DroneDataset(data, "train", build_pipeline(*steps))[0, 0]["data_samples"] for steps in ((), (mixup,))
    )
    assert len(mixed.gt_instances) > len(alone.gt_instances)
