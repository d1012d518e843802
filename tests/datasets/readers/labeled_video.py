"""A labeled clip in every format. A frame's brightness encodes its index, so that off-by-one labels are detected."""

import io
import json
import os
from enum import Enum
from functools import cache
from pathlib import Path

import av
import numpy as np
import pytest

from uav_detr.media.images import encode_image, read_image

from .helpers import read_checked

WIDTH, HEIGHT, FRAME_COUNT = 96, 64, 12
# The xyxy box of each frame; the drone is out of sight on frames 5 and 6.
GT_BOXES = {frame: [] if frame in (5, 6) else [[10 + 2 * frame, 8, 30 + 2 * frame, 24]] for frame in range(FRAME_COUNT)}


def make_frame(frame):
    return np.full((HEIGHT, WIDTH, 3), 20 + 8 * frame, np.uint8)


@cache
def encode_video(count=FRAME_COUNT):
    with av.open(file := io.BytesIO(), "w", format="mp4") as container:
        stream = container.add_stream("libx264", 30, width=WIDTH, height=HEIGHT)
        for frame in range(count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(make_frame(frame), "bgr24")))
        container.mux(stream.encode(None))
    return file.getvalue()


def encode_frames(pattern, first=1, frames=range(FRAME_COUNT)):
    return {pattern.format(frame + first): encode_image(make_frame(frame), ".png") for frame in frames}


def to_xywh(box, origin=0):
    return [box[0] + origin, box[1] + origin, box[2] - box[0], box[3] - box[1]]


def make_struct_array(rows):
    array = np.empty((len(rows), 1), [(name, object) for name in rows[0]])
    for index, row in enumerate(rows):
        for name, value in row.items():
            array[name][index, 0] = value
    return array


def make_mat_file(gt_boxes, source="C:\\Data\\clip.mp4", with_attributes=False, line_on=None):
    """Return the bytes of a MAT-file, laid out as the Video Labeler of R2019b saves it."""
    matio, classes = pytest.importorskip("matio"), pytest.importorskip("matio.utils.matclass")

    def make_label_type(name):
        member = Enum("labelType", {name: {"uint8.Data": np.zeros((1, 1), np.uint8)}})[name]
        return classes.MatlabEnumerationArray(np.array([[member]], object), "labelType")

    def make_cell(boxes):
        if with_attributes and boxes:
            return make_struct_array(
                [{"Position": np.array([to_xywh(box, 1)], float), "Far": np.ones((1, 1))} for box in boxes]
            )
        return np.array([to_xywh(box, 1) for box in boxes], float).reshape(len(boxes), 4 * bool(boxes))

    kinds = {"BIRD": "Rectangle", "UAV": "Rectangle", "Wire": "Line", "Night": "Scene"}
    fields = {
        "DataSource": make_struct_array([{"Source": np.array([source])}]),
        "LabelDefinitions": make_struct_array(
            [{"Name": np.array([name]), "Type": make_label_type(kinds[name])} for name in kinds]
        ),
        "LabelData": make_struct_array(
            [
                {
                    "BIRD": make_cell([]),
                    "UAV": make_cell(boxes),
                    "Wire": np.ones((2 * (frame == line_on), 2)),
                    "Night": np.ones(1),
                }
                for frame, boxes in gt_boxes.items()
            ]
        ),
    }
    file = Path(os.environ["XDG_CACHE_HOME"]).with_suffix(".mat")
    content = {"gTruth": classes.MatlabOpaque({"any": make_struct_array([fields])}, "groundTruth")}
    matio.save_to_mat(file, content, version="v7", saveobj_classes=["groundTruth"])
    return file.read_bytes()


def format_mot_rows(gt_boxes, tail=",1,1,1.0", first=1):
    rows = [(frame + first, 1, *to_xywh(box)) for frame, boxes in gt_boxes.items() for box in boxes]
    return "".join(",".join(map(str, row)) + tail + "\n" for row in rows)


def format_anti_uav(gt_boxes):
    rectangles = [to_xywh(boxes[0]) if boxes else [] for boxes in gt_boxes.values()]
    return json.dumps({"exist": [len(boxes) for boxes in gt_boxes.values()], "gt_rect": rectangles})


def format_track_box(frame, box, outside=0, keyframe=1, extra=""):
    sides = 'xtl="{}" ytl="{}" xbr="{}" ybr="{}"'.format(*box)
    return f'<box frame="{frame}" keyframe="{keyframe}" outside="{outside}" {sides} {extra}/>\n'


def format_track(*shapes, extra=""):
    return f'<track id="0" label="UAV" {extra}>\n{"".join(shapes)}</track>'


def format_task(size=FRAME_COUNT, extra="<source>clip.mp4</source>"):
    return f"<task><size>{size}</size><mode>interpolation</mode>{extra}</task>"


def format_cvat_video(content, meta=None):
    return f"<annotations><meta>{format_task() if meta is None else meta}</meta>\n{content}</annotations>"


def format_single_shapes(gt_boxes):
    """Return single shapes, which CVAT exports as tracks that it closes on the next frame, unless that is the last."""
    return "".join(
        format_track(
            format_track_box(frame, box), format_track_box(frame + 1, box, outside=1) * (frame + 1 < FRAME_COUNT - 1)
        )
        for frame, boxes in gt_boxes.items()
        for box in boxes
    )


def format_frames(gt_boxes):
    shapes = {
        f: "".join(format_track_box(f, box, extra='label="UAV"') for box in boxes) for f, boxes in gt_boxes.items()
    }
    return "".join(f'<image id="{frame}" name="frame_{frame:06d}">{items}</image>' for frame, items in shapes.items())


def make_keyframe(frame, box, enabled=True):
    percentages = np.array(to_xywh(box)) * 100 / [WIDTH, HEIGHT, WIDTH, HEIGHT]
    return {"frame": frame, "enabled": enabled} | dict(zip(("x", "y", "width", "height"), percentages, strict=True))


def format_studio_video(*sequences, count=FRAME_COUNT):
    results = [{"value": {"framesCount": count, "sequence": keys, "labels": ["UAV"]}} for keys in sequences]
    return json.dumps([{"annotations": [{"result": results}], "data": {"video": "/data/upload/1/0a1b2c3d-clip.mp4"}}])


def format_studio_shapes(gt_boxes):
    return format_studio_video(
        *([make_keyframe(frame + 1, box, False)] for frame, boxes in gt_boxes.items() for box in boxes)
    )


LAYOUTS = {
    "matlab": lambda gt_boxes: {"clip_LABELS.mat": make_mat_file(gt_boxes), "clip.mp4": encode_video()},
    "matlab with attributes": lambda gt_boxes: {
        "gTruth.mat": make_mat_file(gt_boxes, with_attributes=True),
        "clip.mp4": encode_video(),
    },
    "cvat with its video": lambda gt_boxes: {
        "annotations.xml": format_cvat_video(format_single_shapes(gt_boxes)),
        "clip.mp4": encode_video(),
    },
    "cvat with its frames": lambda gt_boxes: (
        {"annotations.xml": format_cvat_video(format_single_shapes(gt_boxes))}
        | encode_frames("images/frame_{:06d}.PNG", 0)
    ),
    "cvat for images, of a video": lambda gt_boxes: {
        "annotations.xml": format_cvat_video(format_frames(gt_boxes)),
        "clip.mp4": encode_video(),
    },
    "cvat for video, of images": lambda gt_boxes: (
        {"annotations.xml": format_cvat_video(format_single_shapes(gt_boxes), format_task(extra=""))}
        | encode_frames("images/day{:02d}.png", 7)
    ),
    "labelstudio": lambda gt_boxes: {"export.json": format_studio_shapes(gt_boxes), "clip.mp4": encode_video()},
    "mot": lambda gt_boxes: (
        {"a/gt/gt.txt": format_mot_rows(gt_boxes), "a/seqinfo.ini": "[Sequence]\nimDir=frames"}
        | encode_frames("a/frames/{:06d}.png")
    ),
    "mot from cvat": lambda gt_boxes: (
        {"gt/gt.txt": format_mot_rows(gt_boxes), "gt/labels.txt": "UAV\nbird"}
        | encode_frames("img1/frame_{:06d}.PNG", 0)
    ),
    "mot from cvat, with a frame step": lambda gt_boxes: (
        {"gt/gt.txt": format_mot_rows(gt_boxes), "gt/labels.txt": "UAV"}
        | {f"img1/frame_{2 * frame:06d}.PNG": encode_image(make_frame(frame), ".png") for frame in gt_boxes}
    ),
    "mot from cvat, of numbered images": lambda gt_boxes: (
        {"gt/gt.txt": format_mot_rows(gt_boxes, first=0), "gt/labels.txt": "UAV"} | encode_frames("img1/{:06d}.png", 0)
    ),
    "mot with images from 0": lambda gt_boxes: (
        {"gt/gt.txt": format_mot_rows(gt_boxes)} | encode_frames("img1/{:06d}.png", 0)
    ),
    "mot of a second half": lambda gt_boxes: (
        {"gt/gt.txt": format_mot_rows(gt_boxes)} | encode_frames("img1/{:06d}.png", 301)
    ),
    "mot beside a video": lambda gt_boxes: {
        "TrainLabels/a.txt": format_mot_rows(gt_boxes),
        "TrainVideos/a.mp4": encode_video(),
    },
    "visdrone_vid": lambda gt_boxes: (
        {"annotations/uav01_v.txt": format_mot_rows(gt_boxes, ",1,4,0,0")}
        | encode_frames("sequences/uav01_v/{:07d}.png")
    ),
    "uavdt": lambda gt_boxes: (
        {
            "GT/M0101_gt_whole.txt": format_mot_rows(gt_boxes, ",2,1,3"),
            "GT/M0101_gt.txt": format_mot_rows(gt_boxes, ",1,1,-1"),
        }
        | encode_frames("M/M0101/img{:06d}.png")
    ),
    "antiuav of 2020": lambda gt_boxes: {
        "a/IR_label.json": format_anti_uav(gt_boxes),
        "a/IR.mp4": encode_video(),
    },
    "antiuav with two cameras": lambda gt_boxes: {
        "a/visible.json": format_anti_uav(gt_boxes),
        "a/visible.mp4": encode_video(),
    },
    "antiuav of images": lambda gt_boxes: {"a/IR_label.json": format_anti_uav(gt_boxes)} | encode_frames("a/{}.png"),
    "antiuav with a directory": lambda gt_boxes: (
        {"a/infrared.json": format_anti_uav(gt_boxes)} | encode_frames("a/infrared/infraredI{:04d}.png", 0)
    ),
}


def read_clips(path, frame_step=1, **options):
    return read_checked(path, frame_step=frame_step, **options)


def get_boxes_by_frame(data):
    """Return the boxes by the frame index that each image encodes."""
    frames = [round((read_image(record.path).mean() - 20) / 8) for record in data.get_records()]
    return {frame: record.boxes.round(3).tolist() for frame, record in zip(frames, data.get_records(), strict=True)}
