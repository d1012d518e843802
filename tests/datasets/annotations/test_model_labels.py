import importlib
import json
from dataclasses import replace

import numpy as np
import pytest

from uav_detr.datasets.annotations.index import DatasetIndex
from uav_detr.datasets.annotations.model_labels import MODEL_LABELS_FILE
from uav_detr.datasets.catalog import scan_dataset
from uav_detr.datasets.findings import MODEL_LABELED
from uav_detr.structures.record import Record

BOXES = np.array([[10.25, 5.5, 30.75, 25.0], [40.0, 0.0, 60.33, 40.0]])
CLASSES = ("UAV", "bird")


def list_warnings(path):
    return [finding.message for finding in scan_dataset(path).findings if finding.kind == MODEL_LABELED]


@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_only_unchanged_images_are_reported(write_files, format):
    writer = importlib.import_module(f"uav_detr.datasets.writers.{format}")
    changes = {
        "unchanged": {},
        "reordered": {"boxes": BOXES[::-1], "labels": np.array([1, 0])},
        "moved": {"boxes": BOXES + 1},
        "relabeled": {"labels": np.array([0, 0])},
        "deleted": {"boxes": BOXES[:1], "labels": np.array([0]), "difficult": np.zeros(1, bool)},
    }
    images = {stem: f"{writer.IMAGES.format(split='train')}/{stem}.jpg" for stem in changes}
    detections = [{"box": box, "name": name} for box, name in zip(BOXES.tolist(), CLASSES, strict=True)]
    frames = [{"image": image, "detections": detections} for image in images.values()]
    root = write_files(dict.fromkeys(images.values()) | {MODEL_LABELS_FILE: json.dumps({"frames": frames})})
    records = [
        replace(Record(stem, root / images[stem], 100, 50, BOXES, np.array([0, 1]), np.zeros(2, bool)), **change)
        for stem, change in changes.items()
    ]
    writer.write(root, DatasetIndex(root, format, CLASSES, (1, 2), {"train": records}))
    label_files = {"coco": root / "annotations/instances_train.json", "yolo": root / "data.yaml", "voc": root}
    for path in (root, label_files[format]):
        assert sorted(list_warnings(path)) == [str(root / images[stem]) for stem in ("reordered", "unchanged")]


@pytest.mark.parametrize(("score", "warning_count"), [(0.8, 1), (1.0, 0), (None, 0)])
@pytest.mark.parametrize("format", ["coco", "labelme"])
def test_boxes_with_a_confidence_are_reported(write_files, format, score, warning_count):
    contents = {
        "coco": {
            "images": [{"id": 1, "file_name": "a.jpg"}],
            "categories": [{"id": 1, "name": "UAV"}],
            "annotations": [{"image_id": 1, "category_id": 1, "bbox": [2, 2, 9, 9], "score": score}] * 2,
        },
        "labelme": {"shapes": [{"label": "UAV", "points": [[2, 2], [9, 9]], "score": score}] * 2},
    }
    assert len(list_warnings(write_files({"a.json": json.dumps(contents[format]), "a.jpg": None}))) == warning_count
