import numpy as np
import pytest

from uav_detr.inference import frame_selection
from uav_detr.inference.frame_selection import FrameSelector
from uav_detr.media.frame import Frame
from uav_detr.media.sources import Source
from uav_detr.structures.detections import Detections


def add_frame(selector, intensity, scores, time, clip="a", is_labeled=False):
    boxes = np.tile(np.float32([2, 2, 8, 8]), (len(scores), 1))
    detections = Detections(boxes, np.float32(scores), np.zeros(len(scores), np.int64))
    frame = Frame(Source("video", clip, clip), np.full((16, 16, 3), intensity, np.uint8), selector.frame_count, time)
    selector.add(frame, detections, str(selector.frame_count), is_labeled)
    selector.prune()


@pytest.mark.parametrize("block_size", [512, 8])
def test_each_kind_gets_its_fraction_and_a_rare_view_survives(monkeypatch, block_size):
    monkeypatch.setattr(frame_selection, "BLOCK_SIZE", block_size)
    selector = FrameSelector(8, threshold=0.5)
    for clip, scores in {"high": [0.95], "marginal": [0.45], "empty": []}.items():
        for index in range(200):
            add_frame(selector, 200 if index == 31 else 50, scores, index / 3, clip)
    selected = selector.select()
    assert [item.kind for item in selected] == ["confident"] * 2 + ["uncertain"] * 4 + ["empty"] * 2
    assert {31, 231, 431} <= {item.index for item in selected}


def test_frame_in_which_the_object_is_lost_is_uncertain():
    selector = FrameSelector(10, threshold=0.5)
    for index, scores in enumerate([[0.9], [0.9], [], []]):
        add_frame(selector, 50, scores, index)
    assert [item.kind for item in selector.select()] == ["confident", "confident", "uncertain", "empty"]


def test_neighbors_of_labeled_frames_are_avoided():
    selector = FrameSelector(1, threshold=0.5)
    for index in range(21):
        add_frame(selector, 50, [], index / 3, is_labeled=index == 0)
    assert [item.index for item in selector.select()] == [20]
