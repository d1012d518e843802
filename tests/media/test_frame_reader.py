from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from uav_detr.media.frame_reader import FrameReader, read_source_frames
from uav_detr.media.sources import find_sources


@pytest.mark.parametrize(("step", "expected"), [(1, list(range(7))), (5, [0, 5]), (None, [0, 3, 6])])
def test_video_is_sampled_by_step(write_video, step, expected):
    (source,) = find_sources([write_video("a.mp4", np.zeros((7, 16, 16, 3), np.uint8))])
    assert [frame.index for frame in read_source_frames(source, step)] == expected


def test_reader_describes_its_source(write_video, tmp_path):
    Image.new("RGB", (8, 4)).save(tmp_path / "a.png")
    image, video = find_sources([tmp_path / "a.png", write_video("a.mp4", np.zeros((3, 16, 16, 3), np.uint8))])
    with closing(FrameReader(video)) as reader:
        assert (reader.fps, reader.frame_count, reader.is_live) == (10, 3, False)
        assert [frame.time for frame in reader.iter_frames(fps=2)] == [0, 0.5, 1]
    with closing(FrameReader(image)) as reader:
        assert reader.frame_count == 1
        assert [frame.image.shape for frame in reader.iter_frames()] == [(4, 8, 3)]
