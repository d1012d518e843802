import pytest

from uav_detr.errors import UserError

from .helpers import count_findings, get_boxes, read_checked
from .labeled_video import (
    FRAME_COUNT,
    GT_BOXES,
    encode_frames,
    encode_video,
    format_cvat_video,
    format_single_shapes,
    format_task,
    format_track,
    format_track_box,
    get_boxes_by_frame,
    read_clips,
)

BOX = [20, 10, 50, 30]


def format_cvat(*images, meta=""):
    return f'<?xml version="1.0"?>\n<annotations><meta>{meta}</meta>\n{"".join(images)}</annotations>'


def format_image(name, *shapes, extra=""):
    return f'<image id="0" name="{name}" width="100" height="50" {extra}>{"".join(shapes)}</image>\n'


def format_box(extra=""):
    return f'<box label="drone" xtl="20" ytl="10" xbr="50" ybr="30" {extra}/>'


def test_cvat_interpolates_between_key_frames_and_applies_outside(write_files):
    box = {frame: [10 + 2 * frame, 8, 30 + 2 * frame, 24] for frame in GT_BOXES}
    track = format_track(
        format_track_box(0, box[0]),
        format_track_box(5, box[5], outside=1),
        format_track_box(7, box[7]),
        format_track_box(10, box[10]),
    )
    data = read_clips(write_files({"annotations.xml": format_cvat_video(track), "clip.mp4": encode_video()}))
    assert get_boxes_by_frame(data) == GT_BOXES | {11: [box[10]]}


def test_a_track_rotates_by_the_smaller_angle(write_files):
    keys = [
        format_track_box(frame, [20, 20, 60, 30], extra=f'rotation="{degrees}"')
        for frame, degrees in ((0, 315), (3, 90))
    ]
    items = get_boxes_by_frame(
        read_clips(write_files({"annotations.xml": format_cvat_video(format_track(*keys)), "clip.mp4": encode_video()}))
    )
    assert (items[1], items[3]) == ([[20, 20, 60, 30]], [[35, 5, 45, 45]])


def test_cvat_frames_outside_the_task_or_deleted_are_no_backgrounds(write_files):
    task = format_task(4, "<start_frame>2</start_frame><frame_filter>step=2</frame_filter>")
    box = GT_BOXES[0][0]
    track = format_track(
        format_track_box(2, box), format_track_box(6, box, keyframe=0), format_track_box(8, box, outside=1)
    )
    assert get_boxes_by_frame(
        read_clips(write_files({"a.xml": format_cvat_video(track, task), "a.mp4": encode_video()}))
    ) == {2: [box], 6: [box], 8: []}
    with pytest.raises(UserError, match=r"a\.xml:3: frame 3, but the task has 2 to 8 in steps of 2"):
        read_clips(write_files({"a.xml": format_cvat_video(format_track(format_track_box(3, box)), task)}))


def test_a_cvat_project_numbers_frames_on_through_each_subset(write_files):
    subsets = ["Train", "Train", "Validation"]
    metadata = [f"<id>{n}</id><subset>{subset}</subset><source>{n}.mp4</source>" for n, subset in enumerate(subsets)]
    meta = f"<project><tasks>{''.join(format_task(extra=text) for text in metadata)}</tasks></project>"
    tracks = [
        format_track(
            format_track_box(frame, GT_BOXES[0][0]),
            format_track_box(frame + 1, GT_BOXES[0][0], 1),
            extra=f'task_id="{number}"',
        )
        for number, frame in enumerate([1, FRAME_COUNT + 2, 3])
    ]
    data = read_clips(
        write_files(
            {"annotations.xml": format_cvat_video("".join(tracks), meta)}
            | {f"{n}.mp4": encode_video() for n in range(3)}
        )
    )
    labeled = {name: [r.image_id for r in records if len(r.boxes)] for name, records in data.splits.items()}
    assert labeled == {"train": ["0_000001", "1_000002"], "val": ["2_000003"]}


@pytest.mark.parametrize(
    ("shape", "box"),
    [
        (format_box(), BOX),
        (format_box('rotation="90"'), [25, 5, 45, 35]),
        ('<polygon label="drone" points="20,30;35,10;50,25"/>', BOX),
        ('<ellipse label="drone" cx="35" cy="20" rx="10" ry="15" rotation="90"/>', BOX),
        ('<ellipse label="drone" cx="35" cy="20" rx="10" ry="10" rotation="45"/>', [25, 10, 45, 30]),
        ('<mask label="drone" rle="0, 600" left="20" top="10" width="30" height="20"/>', BOX),
    ],
)
def test_cvat_shapes(write_files, shape, box):
    data = read_checked(
        write_files({"annotations.xml": format_cvat(format_image("a.png", shape)), "images/a.png": None})
    )
    assert (data.format, data.classes, get_boxes(data)) == ("cvat", ("drone",), {"a": [box]})


def test_cvat_backgrounds_are_the_listed_images_without_shapes(write_files):
    point, tag = '<points label="drone" points="5,5"/>', '<tag label="night"/>'
    labels = format_cvat(
        format_image("a.png", format_box(), point), format_image("b.png", tag), format_image("c.png", point)
    )
    root = write_files({"annotations.xml": labels, **dict.fromkeys(f"images/{name}.png" for name in "abcd")})
    assert get_boxes(read_checked(root)) == get_boxes(read_checked(root / "annotations.xml")) == {"a": [BOX], "b": []}


def test_cvat_project_has_splits_and_declared_classes(write_files):
    labels = "".join(
        f"<label><name>{name}</name><type>{kind}</type></label>"
        for name, kind in [("night", "tag"), ("drone", "any"), ("bird", "rectangle")]
    )
    subsets = {1: "Train", 2: "Validation"}
    tasks = "".join(f"<task><id>{number}</id><subset>{name}</subset></task>" for number, name in subsets.items())
    images = [
        format_image("a.png", format_box(), extra=f'subset="{name}" task_id="{n}"') for n, name in subsets.items()
    ]
    meta = f"<project><tasks>{tasks}</tasks><labels>{labels}</labels></project>"
    files = dict.fromkeys(f"images/{name}/a.png" for name in subsets.values())
    data = read_checked(write_files({"annotations.xml": format_cvat(*images, meta=meta), **files}))
    assert (data.classes, data.category_ids) == (("drone", "bird"), (2, 3))
    assert {name: [r.path.parent.name for r in items] for name, items in data.splits.items()} == {
        "train": ["Train"],
        "val": ["Validation"],
    }


def test_a_task_never_uses_another_tasks_image(write_files):
    labels = format_cvat(format_image("a.png", format_box()))
    files = {"one/annotations.xml": labels, "one/images/a.png": None}
    with pytest.raises(UserError, match=r"two/annotations\.xml: there is no image 'a'"):
        read_checked(write_files({**files, "two/annotations.xml": labels, "two/images/b.png": None}))


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (format_box().replace('"20"', '"20,5"'), r"xml:3: '20,5' is not a number"),
        (format_box().replace("xtl", "left"), "xml:3: 'xtl' is missing"),
        (format_box().replace("drone", ""), "xml:3: label must be a non-empty string"),
        ('<polygon label="drone" points="20,5,10,5;30,5,20,5"/>', "xml:3: points must be"),
        ("<blob/>", "xml:3: unknown shape <blob>"),
        ("<box", r"xml:3: not valid XML"),
    ],
)
def test_cvat_errors_are_named_by_line(write_files, shape, message):
    with pytest.raises(UserError, match=message):
        read_checked(write_files({"annotations.xml": format_cvat(format_image("a.png", shape)), "a.png": None}))


@pytest.mark.parametrize("damaged", ["val/annotations.xml", "val.xml"])
def test_a_damaged_file_does_not_make_its_split_vanish(write_files, damaged):
    files = {"train/annotations.xml": format_cvat(format_image("a.png", format_box())), "train/a.png": None}
    with pytest.raises(UserError, match=rf"{damaged}:1: not valid XML"):
        read_checked(write_files({**files, damaged: ""}))


@pytest.mark.parametrize("step", [1, 2])
def test_single_shapes_that_a_project_leaves_open_cover_one_frame(write_files, step):
    frame_filter = f"<frame_filter>step={step}</frame_filter>"
    tasks = [format_task(FRAME_COUNT // step, f"<id>{n}</id><source>{n}.mp4</source>{frame_filter}") for n in (0, 1)]
    tracks = [
        format_track(format_track_box(frame, GT_BOXES[0][0]), extra=f'task_id="{task_id}"')
        for task_id, frame in [(0, 10), (1, FRAME_COUNT), (1, FRAME_COUNT + 4)]
    ]
    labels = format_cvat_video("".join(tracks), f"<project><tasks>{''.join(tasks)}</tasks></project>")
    dataset = read_clips(write_files({"annotations.xml": labels, "0.mp4": encode_video(), "1.mp4": encode_video()}))
    labeled = [record.image_id for record in dataset.get_records() if len(record.boxes)]
    assert labeled == ["0_000010", "1_000000", "1_000004"]


def test_a_single_keyframe_that_cvat_would_have_closed_continues(write_files):
    labels = format_cvat_video(format_track(format_track_box(8, GT_BOXES[0][0])))
    boxes = get_boxes_by_frame(read_clips(write_files({"annotations.xml": labels, "clip.mp4": encode_video()})))
    assert [frame for frame in boxes if boxes[frame]] == [8, 9, 10, 11]


@pytest.mark.parametrize("stray", ["preview.jpg", "frame_000003.png", "images/logo.png"])
@pytest.mark.parametrize("meta", [f"<job><size>{FRAME_COUNT}</size></job>", format_task(), ""])
def test_an_unrelated_image_does_not_hide_the_video(write_files, stray, meta):
    labels = format_cvat_video(format_single_shapes({frame: GT_BOXES[frame] for frame in (0, 1, 11)}), meta)
    dataset = read_clips(write_files({"annotations.xml": labels, "clip.mp4": encode_video(), stray: None}))
    assert get_boxes_by_frame(dataset) == {n: GT_BOXES[n] if n in (0, 1, 11) else [] for n in GT_BOXES}


def test_tracks_on_a_different_number_of_images_are_rejected(write_files):
    labels = format_cvat_video(format_single_shapes(GT_BOXES), format_task(extra=""))
    with pytest.raises(UserError, match=r"labels 12 frames by number, but .* has 11 images"):
        read_clips(write_files({"annotations.xml": labels} | encode_frames("images/day{}.png", frames=range(11))))


def test_predicted_tracks_are_reported(write_files):
    track = format_track(format_track_box(11, GT_BOXES[0][0]), extra='source="auto"')
    dataset = read_clips(write_files({"annotations.xml": format_cvat_video(track), "clip.mp4": encode_video()}))
    assert count_findings(dataset) == {"model-labelled image that nobody has corrected": 1}
