import av
import cv2
import numpy as np
import pytest

from uav_detr.media.video import open_video


@pytest.fixture(scope="session")
def scene():
    """A smooth gray landscape with a small dark object, (96, 128) uint8 from about 0 to 255."""
    coarse = np.random.default_rng(0).integers(0, 256, (6, 8), np.uint8)
    image = cv2.resize(coarse, (128, 96), interpolation=cv2.INTER_CUBIC)
    image[40:46, 60:68] = 5
    return image


@pytest.fixture
def write_video(tmp_path):
    """`images` are in the layout `given`. `turn` is the display matrix: degrees, and whether to flip x and y."""

    def write_video(name, images, codec="libx264", given="bgr24", stored=None, turn=None, format=None, **options):
        with av.open(f"file:{tmp_path / name}", "w", format, container_options=options) as container:
            stream = container.add_stream(codec, 10 + 15 * (codec == "mpeg2video"))
            encoder = stream.codec_context
            encoder.height, encoder.width = images[0].shape[:2]
            encoder.pix_fmt = stored or ("yuvj420p" if codec == "mjpeg" else "yuv420p")
            if turn:
                stream.set_display_rotation(*turn)
            for image in images:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(image, given)))
            container.mux(stream.encode(None))
        return tmp_path / name

    return write_video


@pytest.fixture
def read_video():
    def read_video(path, into=None):
        frames = [] if into is None else into
        with open_video(path) as video:
            frames.extend(video.iter_frames())
        return frames

    return read_video
