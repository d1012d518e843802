"""Run as a script, this file is one rank of the distributed test."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmdet.registry import METRICS
from mmengine.dataset import DefaultSampler
from mmengine.evaluator import Evaluator
from mmengine.structures import BaseDataElement, InstanceData

from uav_detr.errors import UserError
from uav_detr.evaluation.metric import DroneMetric, get_last_evaluation
from uav_detr.evaluation.scoring import score


def run_metric(metric, records, detections, **meta):
    evaluator = Evaluator(metric)
    evaluator.dataset_meta = {"classes": ("a", "b", "c"), **meta}
    for index in DefaultSampler(records, shuffle=False):
        detected = detections[index]
        sample = BaseDataElement(metainfo={"record": records[index]})
        sample.pred_instances = InstanceData(
            bboxes=torch.tensor(detected.boxes),
            scores=torch.tensor(detected.scores),
            labels=torch.tensor(detected.labels),
        )
        evaluator.process([sample])
    return evaluator.evaluate(len(records))


def test_metrics_equal_the_scorer_without_prefix_or_rounding(make_random_split):
    import uav_detr.register  # noqa: F401  (slow, and the ranks do without it)

    records, detections = make_random_split(0)
    metric = METRICS.build({"type": "DroneMetric", "protocol": "visdrone", "max_dets": 20, "split": "val"})
    metrics = run_metric(metric, records, detections, category_ids=(5, 3, 0))
    expected = score(records, detections, "abc", protocol="visdrone", max_dets=20).summary
    assert metrics == pytest.approx({key: value for key, value in expected.items() if value is not None}, abs=1e-7)
    assert metrics["AP"] != round(metrics["AP"], 3)
    assert {type(value) for value in metrics.values()} == {float}
    assert [record.image_id for record in metric.last_evaluation.records] == list(range(6))
    assert metric.last_evaluation.category_ids == (5, 3, 0)


def test_size_bins_add_a_key_for_each_bin_with_ground_truth(make_record, make_detections):
    record = make_record([[0, 0, 5, 5], [20, 0, 30, 10]])
    metrics = run_metric(DroneMetric(protocol="aitod", size_bins=[6, 50]), [record], [make_detections([[0, 0, 5, 5]])])
    assert [metrics.get(key) for key in ("AP_0-6", "AP_6-50", "AP_50+", "APvt")] == pytest.approx([1, 0, None, 1])


def test_no_predictions_give_zeros(make_record, make_detections):
    metrics = run_metric(DroneMetric(), [make_record([[0, 0, 9, 9]])], [make_detections([])])
    assert metrics["AP"] == metrics["AP50"] == metrics["APs"] == 0


@pytest.fixture
def coco_file(tmp_path):
    """One image with a car, a van and a crowd, which the pipelines below enlarge threefold."""
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((40, 60, 3), np.uint8))
    rows = [(7, [2, 4, 10, 10], 0), (3, [40, 20, 15, 15], 0), (7, [20, 0, 15, 15], 1)]
    content = {
        "images": [{"id": 5, "file_name": "a.png", "width": 60, "height": 40}],
        "categories": [{"id": 7, "name": "car"}, {"id": 3, "name": "van"}],
        "annotations": [
            {"id": index, "image_id": 5, "category_id": category, "bbox": box, "area": 99, "iscrowd": crowd}
            for index, (category, box, crowd) in enumerate(rows, 1)
        ],
    }
    (tmp_path / "val.json").write_text(json.dumps(content))
    return tmp_path / "val.json"


def run_on_coco(path, steps, use_dataset=False, **options):
    """The detector finds the car, misses the van, and detects a car in the crowd."""
    from mmdet.datasets import CocoDataset
    from mmengine.registry import DefaultScope

    import uav_detr.register  # noqa: F401

    known = {"resize": {"type": "Resize", "scale_factor": 3.0}, "labels": {"type": "LoadAnnotations"}}
    pipeline = [{"type": "LoadImageFromFile"}, *(known[step] for step in steps.split()), {"type": "PackDetInputs"}]
    with DefaultScope.overwrite_default_scope("mmdet"):
        where = {"ann_file": str(path), "data_prefix": {"img": str(path.parent)}}
        dataset = CocoDataset(**where, metainfo={"classes": ("car", "van")}, pipeline=pipeline, test_mode=True)
        evaluator = Evaluator([{"type": "CocoMetric", "ann_file": str(path)}, {"type": "DroneMetric", **options}])
    evaluator.dataset_meta = dataset.metainfo
    if use_dataset:
        evaluator.metrics[1].set_dataset(dataset)
    sample = dataset[0]["data_samples"]
    sample.pred_instances = InstanceData(
        bboxes=torch.tensor([[22.0, 2, 30, 10], [2, 4, 12, 14]]),
        scores=torch.tensor([0.9, 0.8]),
        labels=torch.tensor([0, 0]),
    )
    evaluator.process([sample])
    return evaluator.evaluate(1), get_last_evaluation(evaluator)


@pytest.mark.parametrize(
    ("steps", "source"), [("resize labels", "sample"), ("labels resize", "dataset"), ("resize", "ann_file")]
)
def test_scores_a_stock_dataset_beside_a_stock_metric(coco_file, steps, source):
    options = {"ann_file": str(coco_file), "metric": "bbox", "format_only": False} if source == "ann_file" else {}
    metrics, evaluation = run_on_coco(coco_file, steps, source == "dataset", classwise=True, prefix="own", **options)
    expected = {"coco/bbox_mAP": 0.5, "own/AP": 0.5, "own/car_AP": 1, "own/van_AP50": 0, "own/false_alarms": 0}
    assert {key: metrics[key] for key in expected} == pytest.approx(expected)
    assert evaluation.records[0].image_id == 5 and (source == "sample" or evaluation.category_ids == (7, 3))


@pytest.mark.parametrize(("steps", "cause"), [("resize", "has no ground truth"), ("labels resize", "were resized")])
def test_pipeline_without_usable_ground_truth_is_rejected(coco_file, steps, cause):
    with pytest.raises(UserError, match=cause):
        run_on_coco(coco_file, steps)


def test_two_ranks_score_as_one_process_on_an_odd_number_of_samples(
    make_random_split, make_record, make_detections, tmp_path
):
    records, detections = (part[:5] for part in make_random_split(2))
    # One more image in two tiles, which fall to different ranks and both see its one object.
    whole = make_record([[110, 10, 130, 30]], id="tiled", size=(240, 140))
    for x in (0, 100):
        records.append(replace(make_record([], id=f"tile{x}", size=(140, 140)), source=whole, offset=(x, 0)))
        detections.append(make_detections([[110 - x, 10, 130 - x, 30]]))
    (tmp_path / "split.pickle").write_bytes(pickle.dumps((records, detections)))
    ranks = [subprocess.Popen([sys.executable, __file__, str(rank)], cwd=tmp_path) for rank in (0, 1)]
    try:
        assert [rank.wait(120) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    metric = DroneMetric()
    alone = run_metric(metric, records, detections)
    assert metric.last_evaluation.detections[-1].boxes.tolist() == [[110, 10, 130, 30]]
    assert [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)] == [[alone, True], [alone, False]]


if __name__ == "__main__":
    rank_index = int(sys.argv[1])
    rendezvous = Path("rendezvous").resolve().as_uri()
    torch.distributed.init_process_group("gloo", rendezvous, timedelta(seconds=100), world_size=2, rank=rank_index)
    shared = DroneMetric()
    outcome = run_metric(shared, *pickle.loads(Path("split.pickle").read_bytes()))
    Path(f"{rank_index}.json").write_text(json.dumps([outcome, shared.last_evaluation is not None]))
    torch.distributed.destroy_process_group()
