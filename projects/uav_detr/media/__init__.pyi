from .connection import ConnectionOptions
from .frame import DEFAULT_FPS, Frame
from .frame_reader import FrameReader, read_source_frames
from .images import (
    IMAGE_SUFFIXES,
    ImageLike,
    encode_image,
    get_upright_size,
    read_header,
    read_image,
    read_image_size,
    to_bgr,
)
from .live import JOIN_TIMEOUT, POLL_INTERVAL, LiveFeed, submit_in_daemon_thread
from .sources import (
    DETECTIONS_FILE,
    DRAWN_DIRECTORY,
    RECONNECT_TIMEOUT,
    VIDEO_SUFFIXES,
    Source,
    SourceSpec,
    find_sources,
    make_output_names,
    redact_url,
    redact_urls,
)
from .video import Video, open_video
from .video_writer import VideoWriter

__all__ = [
    "DEFAULT_FPS",
    "DETECTIONS_FILE",
    "DRAWN_DIRECTORY",
    "IMAGE_SUFFIXES",
    "JOIN_TIMEOUT",
    "POLL_INTERVAL",
    "RECONNECT_TIMEOUT",
    "VIDEO_SUFFIXES",
    "ConnectionOptions",
    "Frame",
    "FrameReader",
    "ImageLike",
    "LiveFeed",
    "Source",
    "SourceSpec",
    "Video",
    "VideoWriter",
    "encode_image",
    "find_sources",
    "get_upright_size",
    "make_output_names",
    "open_video",
    "read_header",
    "read_image",
    "read_image_size",
    "read_source_frames",
    "redact_url",
    "redact_urls",
    "submit_in_daemon_thread",
    "to_bgr",
]
