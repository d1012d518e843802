import sys

import pytest

from uav_detr.errors import UserError

from .labeled_video import FRAME_COUNT, GT_BOXES, encode_video, get_boxes_by_frame, make_mat_file, read_clips


def test_matlab_classes_lines_and_unlabeled_clips(write_files):
    data = read_clips(
        write_files({"a.mat": make_mat_file(GT_BOXES, line_on=5), "a.mp4": encode_video(), "b.mp4": encode_video()})
    )
    assert data.classes == ("BIRD", "UAV")
    assert get_boxes_by_frame(data) == {frame: boxes for frame, boxes in GT_BOXES.items() if frame != 5}
    assert "b.mp4" in data.findings.group_by_kind()["image or video without labels, left out"][0].message


def test_matlab_errors_name_their_cause(write_files, monkeypatch):
    labels = make_mat_file(GT_BOXES)
    with pytest.raises(UserError, match=r"a\.mat: there is no video 'clip\.mp4'"):
        read_clips(root := write_files({"a.mat": labels}))
    assert len(read_clips(root, images=False).get_records()) == FRAME_COUNT
    with pytest.raises(UserError, match=r"a\.mat: cannot be read as a MAT-file"):
        read_clips(write_files({"a.mat": labels[: len(labels) // 2], "a.mp4": encode_video()}))
    with pytest.raises(UserError, match=r"a\.mp4: cannot be opened"):
        read_clips(write_files({"a.mat": labels, "a.mp4": encode_video()[:100]}))
    monkeypatch.setitem(sys.modules, "matio", None)
    with pytest.raises(UserError, match="pip install mat-io"):
        read_clips(write_files({"a.mat": labels + bytes(8)}))
