from pathlib import Path

import numpy as np
import pytest

from uav_detr.structures.detections import Detections
from uav_detr.structures.record import Record


def to_boxes(rows):
    return np.array(rows, np.float64).reshape(-1, 4)


@pytest.fixture(scope="session")
def make_record():
    """Return a function that makes a record; labels default to 0."""

    def make(boxes, labels=None, *, id=1, difficult=None, ignored=(), size=(400, 400), name=None):
        count = len(boxes)
        labels = np.array([0] * count if labels is None else labels, np.int64)
        difficult = np.array([False] * count if difficult is None else difficult, bool)
        return Record(id, Path(name or f"{id}.jpg"), *size, to_boxes(boxes), labels, difficult, to_boxes(ignored))

    return make


@pytest.fixture(scope="session")
def make_detections():
    """Return a function that makes detections; scores default to 0.9, 0.899, ... and labels to 0."""

    def make(boxes, scores=None, labels=None):
        scores = 0.9 - np.arange(len(boxes)) / 1000 if scores is None else np.array(scores, np.float64)
        return Detections(to_boxes(boxes), scores, np.array([0] * len(boxes) if labels is None else labels, np.int64))

    return make


@pytest.fixture(scope="session")
def make_random_split(make_record, make_detections):
    """Return a function from a seed to records and detections of three classes, full of edge cases.

    Coordinates lie on a coarse grid and scores have few values, so ties and overlaps of exactly a threshold are common.
    Boxes repeat, cross the border and lie in overlapping ignored regions, and some images are empty on either side.
    """

    def make(seed):
        rng = np.random.default_rng(seed)
        grid = rng.choice([0.5, 4, 8])

        def boxes(count, longest):
            corner = rng.integers(-1, 150 // grid, (count, 2)) * grid
            side = np.ceil(rng.uniform(4, longest, (count, 1)) * rng.uniform(0.6, 1, (count, 2)) / grid) * grid
            return np.hstack([corner, corner + side])

        records, detections = [], []
        for index in range(6):
            gt = boxes(rng.choice([0, 3, 14]) if index else 10, rng.choice([30, 150]))
            gt = np.vstack([gt, gt[:1], gt[:2] + np.array([grid, 0, grid, 0])])
            labels = rng.choice(3, len(gt), p=[0.7, 0.2, 0.1])
            difficult, ignored = rng.random(len(gt)) < 0.15, boxes(rng.integers(4), 70)
            records.append(make_record(gt, labels, id=index, difficult=difficult, ignored=ignored, size=(160, 140)))
            indices = rng.integers(len(gt), size=2 * len(gt))
            near = gt[indices] + rng.choice([0, 0, 1, 2], (len(indices), 4)) * grid * np.array([-1, -1, 1, 1])
            background_boxes = boxes(8, 60)
            predicted_labels = np.concatenate([labels[indices], rng.integers(3, size=8)])
            predicted_labels[::7] = 0
            made = make_detections(
                np.vstack([near, background_boxes]), rng.integers(1, 20, len(predicted_labels)) / 20, predicted_labels
            )
            detections.append(made.select(slice(0 if index == 3 else None)))
        return records, detections

    return make
