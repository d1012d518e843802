"""Decoding video from a file, a camera or a stream."""

import errno
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from fractions import Fraction
from pathlib import Path

import av

from ..errors import UserError
from .connection import ConnectionOptions, describe_error, open_container
from .frame import DEFAULT_FPS, Frame
from .frame_conversion import FrameConverter, get_orientation
from .images import JPEG_END
from .sources import Source

MAX_PIXELS = 16_384 * 8_704
FULL_HD_PIXELS = 1920 * 1088
# Seconds for which a live source may send only packets that decode to no frame.
DECODE_TIMEOUT = 15.0
# Seconds by which an intact file may be shorter than its header declares.
DURATION_TOLERANCE = 0.5
# Limits of the read-ahead that tells whether a response without Content-Length is a file.
PROBE_SECONDS = 1.0
PROBE_BYTES = 256 << 20
# Seconds of video received per second, above which a source may be a file.
MIN_DOWNLOAD_SPEED = 1.5
TRANSPORT_PACKET_SIZES = 188, 192, 204
# In these formats the decoder silently skips a JPEG that lacks its end marker.
RAW_JPEG_FORMATS = "mjpeg", "jpeg_pipe"
# With these demuxers FFmpeg renders any text or binary file as a terminal would.
TEXT_FORMATS = "tty", "bin", "xbin", "adf", "idf"


def open_video(path: str | Path) -> "Video":
    """Open a video file, whatever its suffix. Use the result in a `with` block."""
    return Video(Source("video", str(path), str(path)))


class Video:
    """An open video source.

    Attributes:
        rate: The declared frames per second.
        frame_count: The number of frames, if known.
        is_live: Whether the source continues without waiting for its reader.
        has_timestamps: Whether the container stores frame times.
        damaged_frame_count: The frames so far that failed to decode, or decoded with errors.
    """

    def __init__(self, source: Source, options: ConnectionOptions | None = None) -> None:
        self.source = source
        self.damaged_frame_count = 0
        self._options = options
        self._open_time = time.monotonic()
        self._packet_count = 0
        self._download_speed = 0.0
        self._last_packet_end = 0.0
        self._is_last_jpeg_truncated = False
        self._converter = FrameConverter()
        self._buffered_packets: deque[av.Packet] = deque()
        self._first_packet: tuple[int | None, bytes] | None = None
        self.container = open_container(source, options)
        try:
            self._read_header()
        except BaseException:
            self.close()
            raise

    def _read_header(self) -> None:
        container = self.container
        streams = [stream for stream in container.streams.video if stream.codec_context is not None]
        if not streams or container.format.name in TEXT_FORMATS:
            raise UserError(f"{self.source.name}: holds no video that can be decoded")
        self.stream = min(streams, key=lambda stream: av.stream.Disposition.attached_pic in stream.disposition)
        codec = self.stream.codec_context
        self._check_size(codec.width, codec.height)
        self.duration = (container.duration or 0) / av.time_base
        if container.format.name == "avi" and self.stream.time_base:
            # FFmpeg scales an AVI's duration to the file's size, which would hide truncation.
            self.duration = max(self.duration, float(self.stream.frames * self.stream.time_base))
        self.rate = float(self.stream.guessed_rate or self.stream.average_rate or DEFAULT_FPS)
        self.frame_count = self.stream.frames or round(self.duration * self.rate) or None
        self.has_timestamps = av.format.Flags.no_timestamps not in av.format.Flags(container.format.flags)
        aspect = self.stream.sample_aspect_ratio
        self.pixel_aspect = Fraction(aspect.numerator, aspect.denominator) if aspect else Fraction(1)
        self._is_transport_stream = container.format.name == "mpegts"
        self._packets = self._demux_packets()
        self._byte_count = max(0, container.size or 0)
        self.is_live = self.source.kind == "camera" or not (self.source.is_file or self._is_finite())
        # Frame threading is faster, but delays frames and often fails to flag a corrupt one.
        is_large = codec.width * codec.height > FULL_HD_PIXELS and self.duration and not self._is_transport_stream
        codec.thread_type = "AUTO" if is_large and not self.is_live else "SLICE"

    def __enter__(self) -> "Video":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.container.close()

    def decode(self) -> Iterator[av.VideoFrame]:
        """Yield raw frames in presentation order. A damaged packet is counted and skipped."""
        last_frame_time = time.monotonic()
        buffered = self._buffered_packets
        while (packet := buffered.popleft() if buffered else next(self._packets, None)) is not None:
            if packet.stream is self.stream and (raw_frames := self._decode_packet(packet)):
                yield from raw_frames
                last_frame_time = time.monotonic()
            elif self.is_live and time.monotonic() - last_frame_time > DECODE_TIMEOUT:
                raise UserError(f"{self.source.name}: no frame that can be decoded for {DECODE_TIMEOUT:g} s")

    def convert_frame(self, raw_frame: av.VideoFrame, index: int, time: float, clock: float | None = None) -> Frame:
        """Return the frame in BGR, with its display matrix applied."""
        self._check_size(raw_frame.width, raw_frame.height)
        try:
            image = self._converter(raw_frame)
        except (av.FFmpegError, ValueError) as error:
            message = f"{self.source.name}: {raw_frame.format.name} frames cannot be converted ({error})"
            raise UserError(message) from None
        aspect = 1 / self.pixel_aspect if get_orientation(raw_frame) > 4 else self.pixel_aspect
        return Frame(self.source, image, index, time, aspect, clock)

    def iter_frames(
        self, fps: float | None = None, keep: Callable[[int], bool] | None = None
    ) -> Generator[Frame, None, None]:
        """Yield every decodable frame, then raise `UserError` if the video is damaged or truncated.

        Args:
            fps: Overrides the video's timestamps.
            keep: Only frames whose index it accepts are converted and yielded.
        """
        timestamps = MonotonicTimestamps(fps or self.rate)
        count = 0
        for count, raw_frame in enumerate(self.decode(), 1):
            seconds = timestamps.convert(None if fps else raw_frame.time)
            if keep is None or keep(count - 1):
                yield self.convert_frame(raw_frame, count - 1, seconds)
        self._check_complete(count)

    def is_replay_of(self, previous: "Video") -> bool:
        """Return whether `previous` arrived faster than a camera could send it, and this is the same download."""
        if not self._may_be_download or previous._download_speed < MIN_DOWNLOAD_SPEED:
            return False
        while self._first_packet is None and (packet := next(self._packets, None)) is not None:
            self._buffered_packets.append(packet)
        return self._first_packet == previous._first_packet

    def probe_download(self) -> None:
        """Set `is_live` to False if this is a short file that its server sends without Content-Length."""
        if not (self.is_live and self._may_be_download):
            return
        deadline = time.monotonic() + PROBE_SECONDS
        byte_count = 0
        try:
            for packet in self._packets:
                self._buffered_packets.append(packet)
                byte_count += packet.size
                if byte_count > PROBE_BYTES or time.monotonic() > deadline:
                    return
            with Video(self.source, self._options) as reopened:
                self.is_live = not reopened.is_replay_of(self)
        except UserError:  # a camera that has just disconnected; its buffered packets are still decoded
            return

    @property
    def _may_be_download(self) -> bool:
        is_http = self.source.location.startswith(("http:", "https:"))
        return is_http and self.stream.codec_context.name != "mjpeg" and self.container.format.name != "hls"

    def _is_finite(self) -> bool:
        is_image = self.container.format.name.endswith(("_pipe", "image2"))
        return bool(self.duration or is_image or (self._may_be_download and self._byte_count))

    def _demux_packets(self) -> Iterator[av.Packet]:
        start = (self.container.start_time or 0) / av.time_base
        try:
            for packet in self.container.demux():
                if packet.pts is not None and packet.time_base:
                    end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    # Some containers count their duration from 0, others from their first packet.
                    self._last_packet_end = max(self._last_packet_end, end, end - start)
                if packet.size and packet.stream is self.stream:
                    self._first_packet = self._first_packet or (packet.pts, bytes(packet))
                    self._packet_count += 1
                    elapsed = max(time.monotonic() - self._open_time, 1e-3)
                    self._download_speed = self._packet_count / self.rate / elapsed
                if packet.size and self.container.format.name in RAW_JPEG_FORMATS:
                    self._is_last_jpeg_truncated = JPEG_END not in bytes(packet)
                yield packet
        except (av.FFmpegError, OSError) as error:
            # A response without Content-Length ends by closing the connection, which FFmpeg reports as EIO.
            if not (error.errno == errno.EIO and self._may_be_download and not self._byte_count):
                raise UserError(f"{self.source.name}: reading failed ({describe_error(error)})") from None
            flush_packet = av.Packet()
            flush_packet.stream = self.stream
            flush_packet.time_base = self.stream.time_base or Fraction(1)
            yield flush_packet

    def _decode_packet(self, packet: av.Packet) -> list[av.VideoFrame]:
        try:
            raw_frames = self.stream.decode(packet)
        except av.FFmpegError:
            self.damaged_frame_count += 1
            return []
        self.damaged_frame_count += sum(raw_frame.is_corrupt for raw_frame in raw_frames)
        return raw_frames

    def _check_size(self, width: int, height: int) -> None:
        if width * height > MAX_PIXELS:
            raise UserError(f"{self.source.name}: frames of {width}x{height} pixels; the limit is {MAX_PIXELS:,}")

    def _check_complete(self, frame_count: int) -> None:
        name = self.source.name
        if not frame_count:
            raise UserError(f"{name}: none of its frames can be decoded")
        end = self._last_packet_end
        if self.has_timestamps and end < self.duration - max(DURATION_TOLERANCE, 2 / self.rate):
            raise UserError(f"{name}: cut short at {end:.1f} of {self.duration:.1f} s; earlier frames are kept")
        has_partial_packet = all(self._byte_count % size for size in TRANSPORT_PACKET_SIZES)
        if self._is_last_jpeg_truncated or (self._is_transport_stream and has_partial_packet):
            raise UserError(f"{name}: cut short after {frame_count} frames; those frames are kept")
        if count := self.damaged_frame_count:
            raise UserError(f"{name}: {count} of its frames are damaged or cut short; the others are kept")


class MonotonicTimestamps:
    """Converts timestamps that may be missing or jump backward to strictly increasing seconds from `start`."""

    def __init__(self, rate: float, start: float = 0.0) -> None:
        self._frame_interval = 1 / rate
        self._start = start
        self._offset: float | None = None
        self._last_time: float | None = None

    def convert(self, timestamp: float | None) -> float:
        """Return the time of the next frame."""
        time = self._start if self._last_time is None else self._last_time + self._frame_interval
        if timestamp is not None:
            if self._offset is None or self._last_time is None or timestamp + self._offset <= self._last_time:
                self._offset = time - timestamp
            time = timestamp + self._offset
        self._last_time = time
        return time
