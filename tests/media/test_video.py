import av
import numpy as np
import pytest

from uav_detr.errors import UserError
from uav_detr.media.frame_reader import read_source_frames
from uav_detr.media.images import to_bgr
from uav_detr.media.sources import find_sources
from uav_detr.media.video import MonotonicTimestamps, open_video


def read_frames(spec):
    return [frame for source in find_sources([spec]) for frame in read_source_frames(source)]


def make_moving_frames(count):
    images = np.zeros((count, 48, 64, 3), np.uint8)
    for index, image in enumerate(images):
        image[8:16, 4 * index : 4 * index + 8] = 0, 0, 255
    return list(images)


@pytest.fixture
def noise():
    return list(np.random.default_rng(0).integers(0, 256, (40, 48, 64, 3), np.uint8))


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.ts", "libx264"), ("a.m2ts", "libx264"), ("a.avi", "mjpeg"),
     ("a.h264", "libx264"), ("a.flv", "libx264"), ("a.webm", "libvpx"), ("12:30 é %d.mov", "mpeg4")],
)  # fmt: skip
def test_containers_give_every_frame_with_its_time(write_video, read_video, name, codec):
    frames = read_video(write_video(name, make_moving_frames(12), codec))
    np.testing.assert_allclose([frame.time for frame in frames], np.arange(12) / 10, atol=1e-3)
    assert all(frame.image[12, 4 * frame.index + 4, 2] > 200 for frame in frames)


@pytest.mark.parametrize(
    ("name", "format", "codec"),
    [("a.264", "h264", "libx264"), ("a.dav", "h264", "libx264"), ("a.asf", "asf", "wmv2"), ("a.LRV", "mp4", "libx264"),
     ("a.vob", "vob", "mpeg2video"), ("a.mxf", "mxf", "mpeg2video")],
)  # fmt: skip
def test_recorders_suffixes_are_found_in_a_directory(tmp_path, write_video, name, format, codec):
    write_video(name, make_moving_frames(5), codec, format=format)
    assert [frame.index for frame in read_frames(tmp_path)] == list(range(5))


def test_tags_that_are_not_utf_8_do_not_matter(write_video, read_video):
    path = write_video("a.avi", make_moving_frames(3), "mjpeg")
    assert b"Lavf" in path.read_bytes()  # the tag that names the writing program
    path.write_bytes(path.read_bytes().replace(b"Lavf", "Café".encode("latin-1")))
    assert len(read_video(path)) == 3


def test_a_named_file_is_known_by_its_content(tmp_path, write_video):
    assert len(list(read_frames(write_video("clip.backup", make_moving_frames(3), format="matroska").as_uri()))) == 3
    write_video("download", make_moving_frames(1), "png", stored="rgb24", format="image2pipe")
    assert [frame.source.kind for frame in read_frames(tmp_path / "download")] == ["image"]
    for name in ("notes.txt", "notes.nfo", "notes"):
        (tmp_path / name).write_text("FFmpeg can draw text as a terminal would.\n" * 50)
        with pytest.raises(UserError, match=name):
            list(read_frames(tmp_path / name))


def test_only_the_frames_to_keep_are_given(write_video):
    with open_video(write_video("a.mp4", make_moving_frames(12))) as video:
        frames = list(video.iter_frames(keep=lambda index: index % 5 == 0))
    assert [(frame.index, frame.time) for frame in frames] == [(0, 0), (5, 0.5), (10, 1)]


@pytest.mark.skipif(not hasattr(av.VideoStream, "set_display_rotation"), reason="this PyAV cannot write a turned video")
@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("flip", [(False, False), (True, False), (False, True)])
def test_video_is_turned_and_mirrored_as_a_player_would(write_video, read_video, turns, flip):
    (image,) = make_moving_frames(1)
    (frame,) = read_video(write_video("a.mp4", [image], turn=(90 * turns, *flip)))
    expected = np.rot90(image, turns)[:: -1 if flip[1] else 1, :: -1 if flip[0] else 1]
    assert np.array_equal(frame.image[..., 2] > 128, expected[..., 2] > 128)


@pytest.mark.parametrize(("offset", "gain"), [(0, 16), (29315, 4), (7000, 3)])
@pytest.mark.parametrize("stored", ["gray16le", "gbrp16le", "yuv444p16le"])
def test_counts_in_deep_video_give_what_they_give_in_an_image(write_video, read_video, scene, stored, offset, gain):
    counts = scene.astype(np.uint16) * gain + offset
    counts[3, 3] = 65535
    (frame,) = read_video(write_video("a.mkv", [counts], "ffv1", "gray16le", stored))
    if stored == "gray16le":
        assert np.array_equal(frame.image, to_bgr(counts))
    assert np.corrcoef(frame.image[5:, :, 1].ravel(), scene[5:].ravel())[0, 1] > 0.99
    assert frame.image.std() > 0.4 * scene.std()


@pytest.mark.parametrize(
    ("stored", "contrast"), [("yuv420p", 0.05), ("yuv420p10le", 0.05), ("gray10le", 1), ("yuv444p12le", 1)]
)
def test_finished_video_is_left_as_ffmpeg_converts_it(write_video, read_video, scene, stored, contrast):
    path = write_video("a.mkv", [to_bgr((scene * contrast).astype(np.uint8))], "ffv1", stored=stored)
    with av.open(path) as container:
        assert np.array_equal(read_video(path)[0].image, next(container.decode()).to_ndarray(format="bgr24"))


@pytest.mark.parametrize("kept", [0.55, 0.67, 0.81])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.h264", "a.mjpeg"])
def test_a_video_cut_short_gives_its_frames_and_then_raises(write_video, read_video, noise, name, kept):
    options = {"a.mp4": {"movflags": "faststart"}, "a.mjpeg": {"codec": "mjpeg"}}.get(name, {})
    path, frames = write_video(name, noise, **options), []
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(UserError, match=f"{name}: .*cut short"):
        read_video(path, frames)
    assert 10 < len(frames) < 40


def test_times_rise_when_timestamps_are_missing_or_jump_back():
    timestamps = MonotonicTimestamps(10)
    assert [timestamps.convert(timestamp) for timestamp in (7, 7.5, None, 0, 0.2)] == pytest.approx(
        [0, 0.5, 0.6, 0.7, 0.9]
    )
