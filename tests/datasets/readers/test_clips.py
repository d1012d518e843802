"""Behavior that all formats of labeled video share."""

import av
import numpy as np
import pytest

from uav_detr.datasets.catalog import read_dataset
from uav_detr.errors import UserError
from uav_detr.media.images import read_image
from uav_detr.media.video import open_video

from .labeled_video import (
    FRAME_COUNT,
    GT_BOXES,
    LAYOUTS,
    encode_video,
    format_anti_uav,
    format_mot_rows,
    get_boxes_by_frame,
    make_mat_file,
    read_clips,
)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_frame_gets_its_own_boxes(write_files, layout):
    root = write_files(LAYOUTS[layout](GT_BOXES))
    before = sorted(root.rglob("*"))
    data = read_clips(root)
    assert data.format == layout.split()[0]
    assert get_boxes_by_frame(data) == GT_BOXES
    assert [record.frame for record in data.get_records()] == list(GT_BOXES)
    assert len({(record.clip, record.scene) for record in data.get_records()}) == 1
    assert data.get_records()[0].clip.exists()
    assert sorted(root.rglob("*")) == before
    assert list(get_boxes_by_frame(read_clips(root, frame_step=5))) == [0, 5, 10]
    assert list(get_boxes_by_frame(read_clips(root, None))) == (
        [0, 10] if data.get_records()[0].clip.is_file() else list(GT_BOXES)
    )


def test_frames_are_decoded_once_and_as_predict_sees_them(write_files, monkeypatch):
    root = write_files({"a/IR_label.json": format_anti_uav(GT_BOXES), "a/IR.mp4": encode_video()})
    records = read_clips(root).get_records()
    with open_video(root / "a/IR.mp4") as clip:
        for frame, record in zip(clip.iter_frames(), records, strict=True):
            np.testing.assert_array_equal(read_image(record.path), frame.image)
    with monkeypatch.context() as patch:
        patch.setattr(av, "open", None)
        assert [record.path for record in read_clips(root).get_records()] == [record.path for record in records]
    records[3].path.unlink()
    assert get_boxes_by_frame(read_clips(root)) == GT_BOXES
    write_files({"a/IR.mp4": encode_video(6)})
    with pytest.raises(UserError, match=r"labels 12 frames, but .*IR\.mp4 has 6"):
        read_clips(root)


def test_a_pattern_picks_clips_and_only_their_split_is_decoded(write_files, tmp_path):
    names = ["train/field/V_1", "val/coast/V_2", "val/coast/IR_2"]
    root = write_files(
        {f"{name}.mp4": encode_video() for name in names} | {f"{n}_LABELS.mat": make_mat_file(GT_BOXES) for n in names}
    )
    for pattern in ("**/V_*", "val/*/V_*.mp4"):
        data = read_dataset(root / pattern, splits=["val"])
        assert [(r.image_id, r.scene) for r in data.split("val")] == [("V_2_000000", "coast"), ("V_2_000010", "coast")]
    assert len(list((tmp_path / "cache").rglob("*.png"))) == 2
    assert len(read_clips(root / "val/coast/IR_2.mp4").get_records()) == FRAME_COUNT


def test_clips_of_one_name_stay_apart_and_cuts_of_one_recording_together(write_files):
    names = [f"{cut}/{camera}" for cut in ("0925_1_1", "0925_1_2", "0926_1_1") for camera in ("infrared", "visible")]
    data = read_clips(
        write_files(
            {f"{n}.json": format_anti_uav(GT_BOXES) for n in names} | {f"{n}.mp4": encode_video() for n in names}
        ),
        FRAME_COUNT,
    )
    assert [record.image_id for record in data.get_records()] == [name.replace("/", "_") + "_000000" for name in names]
    assert [record.scene for record in data.get_records()] == ["0925_1"] * 4 + ["0926_1"] * 2


@pytest.mark.parametrize(
    ("labels", "clip", "content"),
    [("{}/IR_label.json", "{}/IR.mp4", format_anti_uav), ("labels/{}.txt", "videos/{}.mp4", format_mot_rows)],
)
def test_lists_of_clips_are_applied(write_files, labels, clip, content):
    files = {labels.format(name): content(GT_BOXES) for name in "abc"} | {
        clip.format(name): encode_video() for name in "abc"
    }
    data = read_clips(write_files(files | {"train.txt": "a\nc\n", "val.txt": "b\n"}), FRAME_COUNT)
    assert {name: [r.image_id[0] for r in items] for name, items in data.splits.items()} == {
        "train": ["a", "c"],
        "val": ["b"],
    }
    assert not data.findings


@pytest.mark.parametrize(
    ("layout", "stray"),
    [
        ("mot", "a/frames/0 cover.png"),
        ("mot from cvat", "img1/cover.png"),
        ("uavdt", "M/M0101/cover.png"),
        ("visdrone_vid", "sequences/uav01_v/0000003 - Copy.png"),
        ("antiuav of images", "a/preview.png"),
        ("cvat with its frames", "images/Screenshot 2.png"),
    ],
)
def test_an_unrelated_image_does_not_shift_a_sequence(write_files, layout, stray):
    assert get_boxes_by_frame(read_clips(write_files(LAYOUTS[layout](GT_BOXES) | {stray: None}))) == GT_BOXES
