import shutil
import signal
from contextlib import closing

import av
import numpy as np
import pytest

from uav_detr.errors import UserError
from uav_detr.media.video_writer import VideoWriter

COLOR = 30, 200, 90
NOISE = np.random.default_rng(0).integers(0, 256, (40, 48, 64, 3), np.uint8)


@pytest.mark.parametrize("live", [False, True])
def test_written_video_is_what_browsers_play(tmp_path, read_video, live):
    path, times = tmp_path / "a.mp4", [0, 0.1, 0.5, 0.6]
    with closing(VideoWriter(path, 10, live)) as writer:
        for time, size in zip(times, [(33, 45)] * 3 + [(66, 90)], strict=True):
            writer.write(np.full((*size, 3), COLOR, np.uint8), time)
    with av.open(path) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 46, 34)
        assert live or container.streams.video[0].frames == 4
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    frames = read_video(path)
    assert [frame.time for frame in frames] == pytest.approx(times)
    np.testing.assert_allclose(frames[-1].image[10, 10], COLOR, atol=3)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("live", "min_frame_count"), [(False, 23), (True, 14)])
def test_what_is_on_disk_plays_at_any_moment(tmp_path, read_video, live, min_frame_count):
    with closing(VideoWriter(tmp_path / "a.mp4", 10, live)) as writer:
        for index in range(25):
            writer.write(NOISE[index], index / 10)
        shutil.copyfile(tmp_path / "a.mp4", tmp_path / "as-if-killed.mp4")
    assert len(read_video(tmp_path / "as-if-killed.mp4")) >= min_frame_count


def test_a_full_disk_is_named_and_leaves_a_video_that_plays(tmp_path, read_video):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with (
            pytest.raises(UserError, match=r"a\.mp4: cannot be"),
            closing(VideoWriter(tmp_path / "a.mp4", 10)) as writer,
        ):
            for index, image in enumerate(NOISE):
                writer.write(image, index / 10)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert 3 <= len(read_video(tmp_path / "a.mp4")) < 40


@pytest.mark.parametrize(("size", "rate", "written"), [((20, 20_000), 10, (16, 16_384)), ((1, 1), 90_000, (2, 2))])
def test_any_size_and_rate_is_written(tmp_path, read_video, size, rate, written):
    with closing(VideoWriter(tmp_path / "a.mp4", rate)) as writer:
        writer.write(np.zeros((*size, 3), np.uint8), 0)
    assert read_video(tmp_path / "a.mp4")[0].image.shape[:2] == written
