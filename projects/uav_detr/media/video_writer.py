"""Write video that browsers play: H.264 with 4:2:0 chroma subsampling in MP4."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from ..errors import UserError
from ..utils import get_temporary_path

log = logging.getLogger(__name__)
TIME_BASE = Fraction(1, 90_000)
BT709 = 1
# The limits of x264. Frames have their own timestamps, so the frame rate only guides rate control.
MAX_SIDE = 16_384
FPS_RANGE = (0.01, 1000)
# Slower presets take several times as long on sensor noise, and the detector needs those cores.
ENCODER_OPTIONS = {"preset": "ultrafast", "tune": "zerolatency", "crf": "23"}


class VideoWriter:
    """Write frames with their timestamps, so that dropped frames do not change the speed, at the first frame's size.

    The file is a fragmented MP4, which stays playable after a kill, a power failure or a full disk. `close` rewrites
    it as a regular MP4, in which every player can seek, unless it is `live` and may be days long.
    """

    def __init__(self, path: Path, rate: float, live: bool = False) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self.live = live
        fps = float(np.clip(rate, *FPS_RANGE))
        options = {"movflags": "empty_moov+default_base_moof", "flush_packets": "1"}
        options["frag_duration"] = "1000000" if live else "1"  # in microseconds
        self.container = av.open(f"file:{path.absolute()}", "w", format="mp4", container_options=options)
        self.stream = self.container.add_stream("libx264", Fraction(fps).limit_denominator(1001), dict(ENCODER_OPTIONS))
        codec = self.stream.codec_context
        codec.pix_fmt = "yuv420p"
        codec.thread_type = "SLICE"
        codec.time_base = self.stream.time_base = TIME_BASE
        codec.colorspace = codec.color_primaries = codec.color_trc = BT709
        codec.color_range = ColorRange.MPEG
        self._reformatter = VideoReformatter()
        self._frame_duration = round(1 / fps / TIME_BASE)
        self._size: tuple[int, int] | None = None
        self._pts = -1
        self._has_failed = False

    def write(self, image: np.ndarray, time: float, pixel_aspect: Fraction = Fraction(1)) -> None:
        """Append a BGR frame with a timestamp in seconds. A frame with a side above MAX_SIDE is scaled down."""
        if self._has_failed:
            return
        height, width = image.shape[:2]
        codec = self.stream.codec_context
        if self._size is None:
            scale = min(1.0, MAX_SIDE / max(width, height))
            self._size = max(1, round(width * scale)), max(1, round(height * scale))
            codec.sample_aspect_ratio = pixel_aspect
            codec.width, codec.height = (side + side % 2 for side in self._size)  # 4:2:0 requires even sides.
        if (width, height) != self._size:
            image = cv2.resize(image, self._size, interpolation=cv2.INTER_AREA)
        right_padding, bottom_padding = (side % 2 for side in self._size)
        if right_padding or bottom_padding:
            image = cv2.copyMakeBorder(image, 0, bottom_padding, 0, right_padding, cv2.BORDER_REPLICATE)
        self._pts = max(self._pts + 1, round(time / TIME_BASE))
        with self._wrap_errors():
            frame = self._to_yuv(image)
            frame.pts = self._pts
            frame.time_base = TIME_BASE
            self._encode(frame)

    def close(self) -> None:
        """Finish the file. An error that `write` has raised is not raised again."""
        try:
            with self._wrap_errors(), self.container:
                if self._size is not None and not self._has_failed:
                    self._encode(None)
        finally:
            if self._has_failed and self.path.is_file():
                _truncate_partial_fragment(self.path)
        if self._size is not None and not (self.live or self._has_failed):
            _merge_fragments(self.path)

    def _to_yuv(self, image: np.ndarray) -> av.VideoFrame:
        frame = av.VideoFrame.from_ndarray(image, "bgr24")
        return self._reformatter.reformat(
            frame, format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG, threads=1
        )

    def _encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self.stream.encode(frame):
            packet.duration = self._frame_duration  # Without a duration, players skip the last frame.
            self.container.mux(packet)

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            if not self._has_failed:
                self._has_failed = True
                raise UserError(f"{self.path}: cannot be written ({error.strerror})") from None


def _truncate_partial_fragment(path: Path) -> None:
    """Truncate an MP4 after its last complete `mdat` box, which ends a fragment. Box headers hold size and type."""
    file_size = path.stat().st_size
    position = 0
    complete_size = 0
    with path.open("r+b") as file:
        while len(header := file.read(8)) == 8:
            box_size = int.from_bytes(header[:4], "big")
            if not 8 <= box_size <= file_size - position:
                break
            position = file.seek(position + box_size)
            if header[4:] == b"mdat":
                complete_size = position
        file.truncate(complete_size)


def _merge_fragments(path: Path) -> None:
    """Remux a fragmented MP4 to a regular one. If that fails, for example on a full disk, the file stays as it is."""
    temporary_path = get_temporary_path(path)
    options = {"movflags": "faststart"}
    try:
        with (
            av.open(f"file:{path.absolute()}") as source,
            av.open(f"file:{temporary_path.absolute()}", "w", "mp4", container_options=options) as destination,
        ):
            stream = destination.add_stream_from_template(source.streams.video[0])
            for packet in source.demux():
                if packet.size:
                    packet.stream = stream
                    destination.mux(packet)
        temporary_path.replace(path)
    except (av.FFmpegError, OSError) as error:
        log.warning("%s: left as a fragmented MP4, in which some players cannot seek (%s)", path, error.strerror)
    finally:
        temporary_path.unlink(missing_ok=True)
