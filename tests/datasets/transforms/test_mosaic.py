from pathlib import Path

import numpy as np
import pytest

from uav_detr.datasets.transforms.crop import Cropper
from uav_detr.datasets.transforms.mosaic import ObjectMosaic
from uav_detr.datasets.transforms.sample_weights import SampleWeights
from uav_detr.errors import UserError
from uav_detr.geometry.resize import ResizeRule
from uav_detr.structures.record import Record

# Frames of twice the input's size. Each holds one object, drawn in the color channel of its label.
BOXES = [(100, 60, 132, 84), (0, 0, 40, 24), (580, 320, 640, 360), (60, 20, 620, 340), None]
RULE = ResizeRule(192, 320, keep_ratio=True)


def build_mosaic(native=False, **options):
    records, images = [], []
    for index, box in enumerate(BOXES):
        image, boxes = np.zeros((360, 640, 3), np.uint8), np.array([box] if box else [], float).reshape(-1, 4)
        if box:
            image[box[1] : box[3], box[0] : box[2], index % 3] = 255
        labels = np.full(len(boxes), index % 3)
        records.append(Record(index, Path(f"{index}.jpg"), 640, 360, boxes, labels, np.zeros(len(boxes), bool)))
        images.append(image if native else RULE.apply(image))
    return ObjectMosaic(records, RULE, images.__getitem__, native=native, **options)


@pytest.mark.parametrize("seed", range(20))
def test_boxes_and_labels_cover_exactly_their_objects(seed):
    np.random.seed(seed)
    sample = build_mosaic(seed % 2, clutter=0, side=192).make_sample(seed % len(BOXES))
    assert sample["img"].shape == (192, 192, 3) and (len(sample["gt_bboxes"]) or seed % len(BOXES) == 4)
    painted = np.zeros(3)
    for box, label in zip(sample["gt_bboxes"], sample["gt_bboxes_labels"], strict=True):
        x0, y0, x1, y1 = box.round().astype(int)
        assert sample["img"][y0 + 1 : y1 - 1, x0 + 1 : x1 - 1, label].min() > 200
        painted[label] += (box[2] - box[0]) * (box[3] - box[1])
    np.testing.assert_allclose(sample["img"].sum((0, 1)) / 255, painted, rtol=0.06)


def test_a_small_object_keeps_its_size_in_the_input():
    np.random.seed(0)
    x0, y0, x1, y1 = build_mosaic(zoom=1, side=160).make_sample(0)["gt_bboxes"][0]
    assert (x1 - x0, y1 - y0) == pytest.approx((16, 12), rel=0.1)


@pytest.mark.parametrize("native", [False, True])
def test_hard_cells_show_the_stored_box(native):
    mosaic = build_mosaic(native, hard=1, side=192, grid=(3, 3))
    np.random.seed(0)
    assert len(set(mosaic.make_sample(4)["gt_bboxes_labels"])) > 1, "an empty buffer gives the usual cells"
    mosaic.hard_examples.add(1, np.array([BOXES[1]]))
    assert mosaic.make_sample(4)["gt_bboxes_labels"].tolist() == [1] * 9


def test_a_tiny_object_is_not_downscaled():
    mosaic = build_mosaic(zoom=8, side=64, grid=(1, 1))
    np.random.seed(0)
    sides = [(box[2:] - box[:2]).max() for _ in range(40) for box in mosaic.make_sample(0)["gt_bboxes"]]
    assert 7.4 < min(sides) < 8.1 and max(sides) > 30


@pytest.mark.parametrize(("native", "keeps_detail"), [(False, False), (True, True)])
def test_native_crops_keep_detail_that_the_input_loses(native, keeps_detail):
    image, rule = np.zeros((256, 256, 3), np.uint8), ResizeRule(128, 128)
    image[:, ::2] = 255
    record = Record(0, Path("0.png"), 256, 256, np.array([[120.0, 120, 140, 140]]), np.zeros(1, int), np.zeros(1, bool))
    cropper = Cropper([record], rule, lambda _: image if native else rule.apply(image), native, zoom=1)
    np.random.seed(0)
    crop, labels = cropper.crop(0, np.array([64, 64]), record.boxes[0], extra_zoom=4)
    assert (crop.std() > 40) == keeps_detail
    assert labels.boxes[0, 2:] - labels.boxes[0, :2] == pytest.approx([40, 40], rel=0.2)


@pytest.mark.parametrize("seed", range(8))
def test_an_oblong_mosaic_with_scrambled_clutter_keeps_its_labels_true(seed):
    np.random.seed(seed)
    sample = build_mosaic(side=(128, 192), clutter=0.5, scrambled=1, spared=0.3, context=12, balance=0.5).make_sample(0)
    assert sample["img"].shape == (128, 192, 3)
    for box, label in zip(sample["gt_bboxes"], sample["gt_bboxes_labels"], strict=True):
        x, y = ((box[:2] + box[2:]) / 2).astype(int)
        assert sample["img"][y, x].argmax() == label and sample["img"][y, x].max() > 200


def make_records(labels, directories):
    return [
        Record(
            index,
            Path(directory, f"{index}.jpg"),
            320,
            192,
            np.tile([0.0, 0, 9, 9], (len(image_labels), 1)),
            np.array(image_labels, int),
            None,
        )
        for index, (image_labels, directory) in enumerate(zip(labels, directories, strict=True))
    ]


@pytest.mark.parametrize(("balance", "fraction"), [(0, 0), (1, 0.5), ({"small": 3, "large": 1}, 0.75)])
def test_balance_sets_the_sampling_rate_of_a_small_directory(balance, fraction):
    mosaic = ObjectMosaic(make_records([[0]] * 50, ["small"] + ["large"] * 49), RULE, None, balance=balance)
    np.random.seed(0)
    assert np.mean([mosaic.resample_index(7) == 0 for _ in range(500)]) == pytest.approx(fraction, abs=0.06)


def test_balance_must_name_every_directory():
    with pytest.raises(UserError, match="each of the directories a, b"):
        SampleWeights(make_records([[0], [0]], "ab"), RULE, {"a": 1})


def test_rare_equalizes_class_sampling():
    records = make_records([[0] * 30, [0] * 9 + [1]], "aa")
    weights = SampleWeights(records, RULE, rare=1)
    np.random.seed(0)
    images = [weights.sample_object_image() for _ in range(500)]
    assert np.mean([records[index].labels[weights.sample_object(index)] for index in images]) == pytest.approx(
        0.5, abs=0.06
    )


def test_class_balance_copes_with_a_set_without_objects():
    weights = SampleWeights(make_records([[], []], "aa"), RULE, rare=1)
    assert weights.sample_object_image() in (0, 1) and weights.sample_object(0) is None
