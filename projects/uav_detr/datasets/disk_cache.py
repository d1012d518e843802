"""The cache of derived files, such as decoded video frames. Nothing is ever written into a dataset's directory."""

import hashlib
import itertools
import json
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from .. import __version__
from ..errors import UserError
from ..media import encode_image
from ..utils import MANIFEST_FILE, WORK_DIRS, atomic_write, find_enclosing_dataset

# Increment these whenever the same image file, or the same video, comes to decode to different pixels.
IMAGE_DECODER_VERSION = 2
VIDEO_DECODER_VERSION = 1


def get_cache_directory(name: str) -> Path:
    """Return the directory `name` under `$XDG_CACHE_HOME/uav-detr` or `~/.cache/uav-detr`, without creating it."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "uav-detr" / name


def compute_files_digest(paths: Iterable[Path]) -> str:
    """Return a cache key that changes when one of the files is moved or rewritten, and with each release."""
    digest = hashlib.sha256(f"{__version__} {IMAGE_DECODER_VERSION}".encode())
    for path in paths:
        status = path.stat()
        digest.update(repr((str(path.absolute()), status.st_size, status.st_mtime_ns, status.st_ino)).encode())
    return digest.hexdigest()[:24]


def compute_file_key(path: Path) -> str:
    """Return a cache key that changes when the file is rewritten, but not with a release.

    It names the directories of decoded frames, whose paths checkpoints store in their lists of held-out images.
    """
    status = path.stat()
    return hashlib.sha256(repr((str(path.resolve()), status.st_size, status.st_mtime_ns)).encode()).hexdigest()[:24]


def get_report_directory(dataset_path: Path, command: str) -> Path:
    """Return the default output directory of `data COMMAND`: under `work_dirs`, or in the cache inside a dataset."""
    root = dataset_path.resolve().parent if dataset_path.is_file() else dataset_path.resolve()
    name = (root.parent if root.name.lower() == "annotations" else root).name
    parent = get_cache_directory("reports") if find_enclosing_dataset(Path(), dataset_path) else WORK_DIRS
    suffixes = itertools.chain([""], (f"-{index}" for index in itertools.count(2)))
    directories = (parent / f"data-{command}" / f"{name}{suffix}" for suffix in suffixes)
    # The files in a directory without a manifest would not be replaced.
    return next(path for path in directories if not path.exists() or (path / MANIFEST_FILE).exists())


class FrameCache:
    """The frames of the video file `clip` as PNG files, such as `NAME_000012.png`, with indices from 0.

    PNG is lossless, so training and scoring see the pixels that `predict` decodes from the video.
    """

    def __init__(self, clip: Path, name: str) -> None:
        self.clip = clip
        self.name = name
        self.directory = get_cache_directory("frames") / f"{compute_file_key(clip)}-{VIDEO_DECODER_VERSION}"

    def get_path(self, index: int) -> Path:
        return self.directory / f"{self.name}_{index:06d}.png"

    def fill(self, indices: Collection[int]) -> int:
        """Write the frames at `indices` that the video has and the cache lacks. Return the video's frame count."""
        summary_path = self.directory / "clip.json"
        missing = {index for index in indices if not self.get_path(index).is_file()}
        if summary_path.is_file():
            frame_count: int = json.loads(summary_path.read_bytes())["frames"]
            if all(index >= frame_count for index in missing):
                return frame_count
        try:
            frame_count = self._decode_frames(missing)
            with atomic_write(summary_path, shared=True) as file:
                file.write(json.dumps({"clip": str(self.clip), "frames": frame_count}).encode())
        except OSError as error:
            advice = "set XDG_CACHE_HOME to a directory with free space, or raise --frame-step"
            raise UserError(f"{self.directory}: cannot cache frames ({error.strerror}); {advice}") from None
        return frame_count

    def _decode_frames(self, indices: set[int]) -> int:
        from ..media import open_video

        frame_count = 0
        with open_video(self.clip) as video:
            for index, av_frame in enumerate(video.decode()):
                if video.damaged_frame_count:
                    break
                if index in indices:
                    image = video.convert_frame(av_frame, index, index / video.rate).image
                    with atomic_write(self.get_path(index), shared=True) as file:
                        file.write(encode_image(image, ".png"))
                frame_count += 1
            if video.damaged_frame_count or not frame_count:
                # Annotations refer to frame indices, so after a lost frame all of them would be on the wrong image.
                raise UserError(f"{self.clip}: the video is damaged near frame {frame_count}")
        return frame_count
