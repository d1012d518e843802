import numpy as np
import pytest

import uav_detr
from uav_detr.datasets import read_dataset
from uav_detr.evaluation.scoring import score
from uav_detr.structures import Detections


@pytest.mark.parametrize("hit", ["center", "centre"])
def test_the_scorer_takes_both_spellings_of_center(hit, small_scenes):
    records = read_dataset(small_scenes).split("val")
    centers = [np.tile((record.boxes[:, :2] + record.boxes[:, 2:]) / 2, 2) for record in records]
    points = [Detections(x + np.array([-1, -1, 1, 1]), np.ones(len(x)), np.zeros(len(x), np.int64)) for x in centers]
    scores = score(records, points, ["drone"], hit=hit).as_dict()
    assert (scores["AP"], scores["recall"], scores["hit"]) == (0, 1, "centre")


@pytest.mark.usefixtures("skip_html_report")
def test_corruptions_are_applied_to_a_dataset_with_an_image_cache(small_scenes, tmp_path, monkeypatch):
    brightness = []

    def detect(_model, images):
        brightness.append(images.float().mean().item())
        return images.new_zeros(len(images), 1, 4).float(), images.new_zeros(len(images), 1, 1).float()

    monkeypatch.setattr("uav_detr.models.second_look.detector.SecondLook.detect", detect)
    options = {"cfg_options": {"test_dataloader.dataset.cache_bytes": 10**7}, "rename": {"drone": "UAV"}}
    uav_detr.evaluate(
        "fur-detr-nano", small_scenes, corruptions=True, img_size=96, batch_size=7, work_dir=tmp_path, **options
    )
    clean, low_light, *_ = brightness
    assert len(set(brightness)) == 5 and low_light < clean / 2
