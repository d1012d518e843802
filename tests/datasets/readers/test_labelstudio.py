import json

import numpy as np
import pytest

from uav_detr.errors import UserError

from .helpers import count_findings, get_boxes, read_checked
from .labeled_video import (
    FRAME_COUNT,
    GT_BOXES,
    encode_video,
    format_studio_video,
    get_boxes_by_frame,
    make_keyframe,
    read_clips,
)

BOX = [20, 10, 50, 30]
PERCENT = {"x": 20, "y": 20, "width": 30, "height": 40}
SIZE = {"original_width": 100, "original_height": 50}
DRONE = PERCENT | {"rectanglelabels": ["drone"]}


def make_annotation(*values, **fields):
    return {
        "result": [{"id": value.get("id", index), **SIZE, "value": value} for index, value in enumerate(values, 1)]
    } | fields


def make_task(image, *annotations):
    return {"id": 1, "annotations": annotations, "predictions": [make_annotation(DRONE)], "data": {"image": image}}


def test_label_studio_interpolates_and_counts_frames_at_its_own_rate(write_files):
    keys = [make_keyframe(frame + 1, GT_BOXES[frame][0], frame != 4) for frame in (0, 4, 7, 11)]
    assert (
        get_boxes_by_frame(
            read_clips(write_files({"export.json": format_studio_video(keys), "clip.mp4": encode_video()}))
        )
        == GT_BOXES
    )
    halved = [make_keyframe(frame // 2 + 1, GT_BOXES[frame][0], False) for frame in (4, 10)]
    items = get_boxes_by_frame(
        read_clips(write_files({"export.json": format_studio_video(halved, count=FRAME_COUNT // 2)}))
    )
    assert {frame: boxes for frame, boxes in items.items() if boxes} == {4: GT_BOXES[4], 10: GT_BOXES[10]}


@pytest.mark.parametrize("minimal", [False, True])
@pytest.mark.parametrize(
    ("values", "box"),
    [
        ([DRONE], BOX),
        # About the top left corner, and in pixels.
        ([DRONE | {"rotation": 90}], [0, 10, 20, 40]),
        ([{"points": [[20, 60], [35, 20], [50, 50]], "polygonlabels": ["drone"]}], BOX),
        ([{"x": 35, "y": 40, "radiusX": 10, "radiusY": 30, "rotation": 90, "ellipselabels": ["drone"]}], BOX),
        ([PERCENT | {"id": "r", **part} for part in ({}, {"labels": ["drone"]}, {"choices": ["far"]})], BOX),
        ([DRONE, {"choices": ["night"]}, {"x": 5, "y": 5, "width": 1, "keypointlabels": ["nose"]}], BOX),
    ],
)
def test_label_studio_regions(write_files, values, box, minimal):
    item = make_task("a.png", make_annotation(*values))
    if minimal:
        lists = [[SIZE | {key: one for key, one in value.items() if key != "id"}] for value in values]
        item = {"image": "a.png", "annotation_id": 1} | {f"tag{index}": items for index, items in enumerate(lists)}
    data = read_checked(write_files({"export.json": json.dumps([item]), "a.png": None}))
    assert (data.format, data.classes, get_boxes(data)) == ("labelstudio", ("drone",), {"a": [box]})


@pytest.mark.parametrize(
    ("address", "file"),
    [
        ("/data/upload/3/0a1b2c3d-day_1_é.png", "images/day 1 (é).png"),
        ("/data/upload/3/0a1b2c3d-a.png", "upload/0a1b2c3d-a.png"),
        ("/data/local-files/?d=site/north/a%20b+c.png", "north/a b+c.png"),
        ("/data/local-files/?d=site%5Cnorth%5Cb.png", "north/b.png"),
        ("s3://bucket/north/b.png?signature=1.jpg", "north/b.png"),
    ],
)
def test_label_studio_addresses(write_files, address, file):
    root = write_files(
        {"export.json": json.dumps([make_task(address, make_annotation(DRONE))]), file: None, "south/b.png": None}
    )
    assert [record.path for record in read_checked(root).get_records()] == [root / file]


def test_label_studio_uses_what_people_submitted(write_files):
    other = DRONE | {"x": 0}
    tasks = [
        make_task(
            "a.png",
            make_annotation(other, updated_at="2024"),
            make_annotation(DRONE, updated_at="2025"),
            make_annotation(other),
        ),
        make_task("b.png", make_annotation(DRONE, ground_truth=True), make_annotation(other, updated_at="2025")),
        make_task("empty.png", make_annotation()),
        make_task("skipped.png", make_annotation(was_cancelled=True)),
        make_task("waiting.png"),
    ]
    minimal = [{"image": "c.png", "annotation_id": 4}, {"image": "d.png", "annotation_id": None, "annotator": ""}]
    imported = [{"data": {"image": "e.png"}, "predictions": [make_annotation(DRONE)]}]
    files = {"full.json": tasks, "minimal.json": minimal, "tasks.json": imported}
    images = dict.fromkeys(f"{name}.png" for name in [*"abcde", "empty", "skipped", "waiting"])
    data = read_checked(write_files({name: json.dumps(content) for name, content in files.items()} | images))
    assert get_boxes(data) == {"a": [BOX], "b": [BOX], "empty": [], "c": []}
    assert count_findings(data)["image or video without labels, left out"] == 4


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (
            make_task("a.png", make_annotation(DRONE | {"x": "20,5"})),
            r"\[0\].annotations\[0\].result\[0\]: '20,5' is not a",
        ),
        (make_task("a.png", make_annotation(DRONE | {"rectanglelabels": ["a", "b"]})), "an object has one class"),
        (make_task("a.png", make_annotation(DRONE)) | {"data": {"left": "a.png", "right": "b.png"}}, "several files"),
        (make_task("gone.png", make_annotation(DRONE)), "there is no image 'gone'"),
        (make_task("a.png", "text"), "Expected `object`, got `str`"),
    ],
)
def test_label_studio_errors_are_named_by_json_path(write_files, item, message):
    with pytest.raises(UserError, match=message):
        read_checked(write_files({"export.json": json.dumps([item]), "a.png": None}))


def test_labels_alone_can_be_scored_against(write_files):
    root = write_files(
        {"export.json": json.dumps([make_task("/data/upload/3/0a1b2c3d-a.png", make_annotation(DRONE))])}
    )
    (record,) = read_checked(root, images=False).get_records()
    assert (record.image_id, record.width, record.height) == ("a", 100, 50)
    np.testing.assert_allclose(record.boxes, [BOX])


def read_video_tracks(write_files, *sequences, count):
    export = format_studio_video(*sequences, count=count)
    return get_boxes_by_frame(read_clips(write_files({"export.json": export, "clip.mp4": encode_video()})))


@pytest.mark.parametrize("count", [FRAME_COUNT // 2, None], ids=["framesCount", "time"])
def test_frames_that_the_editor_skipped_are_interpolated_or_left_out(write_files, count):
    keyframes = [make_keyframe(n // 2 + 1, GT_BOXES[n][0], False) | {"time": (n // 2 + 1) / 15} for n in (2, 4)]
    expected = {0: [], 6: [], 7: [], 8: [], 9: [], 10: [], 11: []} | {n: GT_BOXES[n] for n in (2, 3, 4)}
    assert read_video_tracks(write_files, keyframes, count=count) == expected


def test_one_region_per_editor_frame_gives_no_backgrounds_in_between(write_files):
    sequences = [[make_keyframe(n // 2 + 1, GT_BOXES[n][0], False)] for n in (0, 2, 4)]
    boxes = read_video_tracks(write_files, *sequences, count=FRAME_COUNT // 2)
    assert {n: boxes[n] for n in boxes if n < 6} == {n: GT_BOXES[n] for n in (0, 2, 4)}


def test_editor_frames_of_one_video_frame_give_one_box(write_files):
    sequences = [[make_keyframe(n + 1, GT_BOXES[0][0], False)] for n in range(3 * FRAME_COUNT)]
    boxes = read_video_tracks(write_files, *sequences, count=3 * FRAME_COUNT)
    assert boxes == dict.fromkeys(range(FRAME_COUNT), GT_BOXES[0])


def test_a_keyframe_past_the_end_of_the_video_is_rejected(write_files):
    with pytest.raises(UserError, match="frame 40, but the video has 12 frames"):
        read_video_tracks(write_files, [make_keyframe(40, GT_BOXES[0][0])], count=None)
