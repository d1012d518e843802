import json

import pytest

from uav_detr.errors import UserError

from .labeled_video import GT_BOXES, encode_video, get_boxes_by_frame, read_clips, to_xywh


def test_anti_uav_frames_without_a_box_are_no_backgrounds(write_files):
    box = to_xywh(GT_BOXES[0][0])
    labels = {"exist": [None, 1, 0, 1], "gt_rect": [box, [0, 0, 0, 0], box, []]}
    root = write_files({"a/IR_label.json": json.dumps(labels), "a/IR.mp4": encode_video(4)})
    assert get_boxes_by_frame(read_clips(root)) == {0: GT_BOXES[0], 2: []}
    write_files({"a/IR_label.json": json.dumps({"exist": [1], "gt_rect": [box]})})
    assert get_boxes_by_frame(read_clips(root)) == {0: GT_BOXES[0]}
    with pytest.raises(UserError, match=r"RGB_label\.json:1: not valid JSON"):
        read_clips(write_files({"a/RGB_label.json": ""}))
