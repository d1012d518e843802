from pathlib import Path

import numpy as np

from uav_detr.datasets.transforms.hard_examples import CAPACITY, HardExamples, find_error_boxes
from uav_detr.structures.detections import Detections
from uav_detr.structures.record import Record

OBJECTS = [[10, 10, 30, 30], [100, 10, 120, 30]]
IGNORED = [[200, 0, 300, 50]]


def find_errors(*rows, objects=OBJECTS):
    """Each of `rows` is a detection's xyxy box, score and label."""
    boxes = np.array(objects, float).reshape(-1, 4)
    labels = np.zeros(len(boxes), int)
    record = Record(0, Path("0.jpg"), 400, 200, boxes, labels, labels.astype(bool), ignored=np.array(IGNORED, float))
    table = np.array(rows, float).reshape(-1, 6)
    return find_error_boxes(Detections(table[:, :4], table[:, 4], table[:, 5].astype(int)), record).tolist()


def test_correct_detections_their_duplicates_and_ignored_regions_are_no_errors():
    detected = [[*box, 0.9, 0] for box in OBJECTS]
    others = [12, 12, 18, 18, 0.8, 0], [210, 10, 230, 30, 0.8, 0], [50, 100, 70, 120, 0.1, 0]
    assert find_errors(*detected, *others) == []


def test_the_two_highest_false_positives_are_clipped_to_the_image():
    rows = [0, 100, 20, 120, 0.5, 0], [390, 100, 420, 120, 0.7, 0], [50, 100, 70, 120, 0.6, 0]
    in_padding = [50, 210, 70, 230, 0.9, 0]
    assert find_errors(*rows, in_padding, objects=[]) == [[390, 100, 400, 120], [50, 100, 70, 120]]


def test_an_object_with_a_low_score_another_class_or_no_detection_is_missed():
    assert find_errors([*OBJECTS[0], 0.2, 0], [*OBJECTS[1], 0.9, 1]) == OBJECTS[::-1]
    assert find_errors() == OBJECTS


def test_the_buffer_keeps_the_latest_boxes():
    examples = HardExamples()
    examples.add(0, np.ones((CAPACITY - 1, 4)))
    examples.add(1, np.zeros((0, 4)))
    assert len(examples) == CAPACITY - 1
    examples.add(7, np.tile([1.0, 2, 3, 4], (CAPACITY, 1)))
    index, box = examples.sample()
    assert len(examples) == CAPACITY and (index, box.tolist()) == (7, [1, 2, 3, 4])
