"""MOT, VisDrone-VID and UAVDT."""

import pytest

from uav_detr.errors import UserError

from .helpers import count_findings
from .labeled_video import (
    GT_BOXES,
    LAYOUTS,
    encode_frames,
    encode_video,
    format_mot_rows,
    get_boxes_by_frame,
    read_clips,
)


@pytest.mark.parametrize(
    ("labeled", "used"),
    [([2, 3, 7], range(2, 8)), ([0, 4, 8], [0, 4, 8])],
    ids=["a part of the sequence", "every fourth frame"],
)
def test_mot_frames_that_were_not_labeled_are_no_backgrounds(write_files, labeled, used):
    files = {"gt/gt.txt": format_mot_rows({frame: GT_BOXES[frame] for frame in labeled})} | encode_frames(
        "img1/{:06d}.png"
    )
    assert list(get_boxes_by_frame(read_clips(write_files(files)))) == list(used)


@pytest.mark.parametrize(
    ("name", "tail", "classes", "ignored"),
    [
        ("a", "", ("object",), 0),
        ("a", ",1,-1,-1,-1", ("object",), 0),
        ("a", ",1,4.5,-7.25,0", ("object",), 0),
        ("a", ",1,3,0.5", ("3",), 0),
        ("MOT17-02-SDP", ",1,1,0.5", ("pedestrian",), 0),
        ("MOT17-02-SDP", ",0,7,0.5", (), 10),
    ],
)
def test_mot_columns(write_files, name, tail, classes, ignored):
    data = read_clips(
        write_files({f"{name}/gt/gt.txt": format_mot_rows(GT_BOXES, tail)} | encode_frames(name + "/img1/{:06d}.png"))
    )
    assert (data.classes, sum(len(record.ignored) for record in data.get_records())) == (classes, ignored)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,1,10,8,20,16,1,1,1\n2,1,10,8,20,16,1,1,1,7", r"gt\.txt:2: 10 columns"),
        ("1,1,10,8,20,16,1,1,1,1,1", r"gt\.txt:1: 11 columns"),
        ("1,1,10,8,20,16,0.87,1,1", r"gt\.txt:1: .* a file of detections"),
        ("1;1;10,5;8;20;16", r"gt\.txt:1: '10,5' is not a number"),
        ("# 2026, 30 fps\n#REF!,1,10,8,20,16\n2,1,10,8,20,16", r"gt\.txt:2: '#REF!' is not a number"),
        ("0,1,10,8,20,16", r"gt\.txt:1: frame 0, but this format counts frames from 1"),
        ("1e12,1,10,8,20,16", r"gt\.txt:1: frame must be an integer .* got '1e12'"),
        ("", r"gt\.txt: the file is empty"),
        ("13,1,10,8,20,16", "there is no image '000013'"),
        ("frame,id,x1,y1,x2,y2\n1,1,10,8,20,16", r"gt\.txt:1: the columns must start with"),
    ],
)
def test_mot_errors_are_named_by_line(write_files, rows, message):
    with pytest.raises(UserError, match=message):
        read_clips(write_files({"gt/gt.txt": rows} | encode_frames("img1/{:06d}.png")))


def test_mot_frame_numbers_that_may_mean_two_images_are_rejected(write_files):
    with pytest.raises(UserError, match=r"frame 5 may be 5\.png or 7\.png"):
        read_clips(write_files({"gt/gt.txt": "5,1,10,8,20,16"} | encode_frames("img1/{}.png", 3)))


def test_visdrone_vid_rows_mean_what_visdrone_rows_do(write_files):
    rows = "".join(f"1,0,10,8,20,16,{tail},0,0\n" for tail in ("1,4", "0,9", "0,0", "1,11"))
    root = write_files({"VisDrone2019-VID-val/annotations/uav0000086_00000_v.txt": rows})
    (record,) = (data := read_clips(root, images=False)).split("val")
    assert [data.classes[label] for label in record.labels] == ["car", "bus"]
    assert (record.difficult.tolist(), len(record.ignored), record.scene) == ([False, True], 1, "uav0000086")


def test_uavdt_has_classes_ignored_regions_and_splits(write_files):
    files = {"GT/M0101_gt_ignore.txt": "2,1,50,30,20,20,1,-1,-1\n", "M_attr/test/M0101_attr.txt": "1,0,0"}
    data = read_clips(write_files(LAYOUTS["uavdt"](GT_BOXES) | files))
    first, second = data.split("test")[:2]
    assert (data.classes[first.labels[0]], len(first.ignored), second.ignored.tolist()) == (
        "bus",
        0,
        [[50, 30, 70, 50]],
    )


@pytest.mark.parametrize("layout", ["mot", "mot from cvat", "visdrone_vid", "uavdt", "cvat with its video"])
def test_a_track_may_continue_outside_the_frame(write_files, layout):
    dataset = read_clips(write_files(LAYOUTS[layout](GT_BOXES | {10: [[100, 8, 120, 24]], 11: [[-30, 8, -10, 24]]})))
    assert get_boxes_by_frame(dataset) == GT_BOXES | {10: [], 11: []}
    assert count_findings(dataset) == {"box outside its image, dropped": 2}


def test_labels_for_larger_frames_are_rejected(write_files):
    scaled = {frame: [[6 * value for value in box] for box in boxes] for frame, boxes in GT_BOXES.items()}
    with pytest.raises(UserError, match=r"lies outside the 96x64 image; 7 of 10 boxes do\. Were the images resized"):
        read_clips(write_files(LAYOUTS["mot"](scaled)))


@pytest.mark.parametrize("stray", ["a/preview.jpg", "a/thumbnails/1.jpg"])
def test_an_unrelated_image_does_not_hide_the_video(write_files, stray):
    files = {"a/gt/gt.txt": format_mot_rows(GT_BOXES), "a/flight.mp4": encode_video(), stray: None}
    assert get_boxes_by_frame(read_clips(write_files(files))) == GT_BOXES
