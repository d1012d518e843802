"""Resolve the user's source arguments to images, videos, cameras and streams."""

import glob
import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from ..errors import UserError
from ..utils import make_unique_names, natural_sort_key
from .images import IMAGE_SUFFIXES, is_image

log = logging.getLogger(__name__)
# The suffixes of the videos in a directory. A file that is passed explicitly is opened whatever its suffix.
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"}
    | {".3gp", ".ogv", ".h264", ".h265", ".hevc", ".mjpeg", ".mjpg", ".gif"}
    | {".264", ".265", ".avc", ".dav", ".asf", ".lrv", ".lrf", ".insv", ".vob", ".mxf", ".m2t", ".m2v", ".mpe", ".tod"}
    | {".3g2", ".f4v", ".qt", ".dv", ".divx", ".rm", ".rmvb", ".wtv", ".nut", ".y4m", ".ivf", ".mj2", ".ser"}
)
SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "udp", "tcp", "rtp", "srt")
# A missing path that matches is a malformed URL. It may contain a secret, so no message repeats it.
MALFORMED_URL_PATTERN = re.compile(
    rf"..:.*@|^({'|'.join(SCHEMES)})(:|//)|pass(word|wd)?=|pwd=|[?&][\w.-]+=|\?[^/.]{{8,}}$", re.IGNORECASE
)
# A host with a dot or a port, `localhost`, or an IPv6 address, after an optional user.
HOST_PATTERN = re.compile(
    r"(.*@)?([\w-]+(\.[\w-]+)+|localhost|[\w.-]+:\d+|\[[\da-f:]*:[\da-f:]*\](:\d+)?)", re.IGNORECASE
)
# Seconds for which a lost camera or stream is retried.
RECONNECT_TIMEOUT = 60.0
# A file, directory, glob pattern or URL, or a camera index.
SourceSpec = str | os.PathLike[str] | int

DETECTIONS_FILE = "detections.jsonl"
DRAWN_DIRECTORY = "drawn"
RESULT_FILES = DETECTIONS_FILE, "events.jsonl"


@dataclass(frozen=True)
class Source:
    """`location` is only for opening, since a URL may contain a password. `name` is for messages and outputs."""

    kind: Literal["image", "video", "camera", "stream"]
    name: str
    location: str = field(repr=False)

    @property
    def is_file(self) -> bool:
        return self.kind in ("image", "video")

    @property
    def path(self) -> Path:
        """The absolute path of a file, with symlinks unresolved."""
        return Path(os.path.normpath(Path(self.location).absolute()))


def find_sources(specs: Sequence[SourceSpec]) -> list[Source]:
    """Return each source once, in the order of `specs`, and in natural order within a directory or glob pattern.

    A missing file is included if another exists, so that it fails alone when it is opened.
    """
    texts = [str(spec) if isinstance(spec, int) else os.fspath(spec) for spec in specs]
    sources = [source for text in texts for source in _expand_spec(text)]
    if len(sources) > 1 and not all(source.is_file for source in sources):
        raise UserError("a camera or a stream has no end, so it must be the only source; start one command for each")
    if sources[0].is_file and not any(source.path.exists() for source in sources):
        raise UserError(f"{sources[0].name}: no such file or directory")
    unique: dict[Path, Source] = {}
    for source in sources:
        unique.setdefault(source.path, source)
    return list(unique.values())


def redact_url(url: str) -> str:
    """Return only the scheme and host. Cameras take passwords in the user info, the path and the query."""
    scheme, _, rest = url.partition("://")
    # If an @ follows a slash, the text on either side of it may be part of a password.
    match = re.fullmatch(r"(?:[^/?#]*@)?((?:[\w.-]*|\[[\da-fA-F:]+\])(?::\d+)?)(?:[/?#][^@]*)?", rest)
    scheme = scheme if re.fullmatch(r"\s*[\w+]*", scheme) else "..."
    return f"{scheme}://{match[1] if match else '...'}"


def redact_urls(text: str) -> str:
    """Return `text` with `redact_url` applied to each URL in it."""
    return re.sub(r"[a-zA-Z]+://\S+", lambda match: redact_url(match[0]), text)


def make_output_names(sources: Sequence[Source]) -> dict[Source, Path]:
    """Return a unique relative path without a suffix for each source, with the directories that distinguish it."""
    paths = {source: source.path for source in sources if source.is_file and source.path.exists()}
    try:
        root = Path(os.path.commonpath([path.parent for path in paths.values()]))
    except ValueError:  # There are no files, or they are on several drives.
        root = None
    names = []
    for source in sources:
        path = paths[source].relative_to(root or paths[source].anchor) if source in paths else Path(source.kind)
        names.append(str(path.with_name(path.stem)))
    return dict(zip(sources, map(Path, make_unique_names(names)), strict=True))


def _expand_spec(spec: str) -> list[Source]:
    if spec.lower().startswith("file://"):
        spec = re.sub(r"^/(?=[a-zA-Z]:)", "", unquote(spec[len("file://") :]))
    elif "://" in spec:
        scheme, _, rest = spec.strip().partition("://")
        if scheme.lower() not in SCHEMES:
            raise UserError(f"{redact_url(spec)}: an address must start with one of {', '.join(SCHEMES)}")
        return [Source("stream", redact_url(spec.strip()), f"{scheme.lower()}://{rest}")]
    if not spec:
        raise UserError("the source is empty; pass an image, a video, a directory, a camera or a stream")
    path = Path(os.path.expanduser(spec))  # noqa: PTH111 (Path.expanduser raises for a file named ~x)
    if path.is_char_device() or re.fullmatch(r"/dev/video\d+", spec) or (spec.isdecimal() and not path.exists()):
        return [Source("camera", f"camera {spec}", spec)]
    if path.suffix.lower() == ".sdp" and path.is_file():
        return [Source("stream", str(path), str(path))]
    if path.is_dir():
        return _select_media(list(_walk(path)), spec)
    if path.exists():
        return [_create_file_source(path)]
    is_pattern = re.search(r"[*?[]", spec)
    matches = _expand_glob(str(path)) if is_pattern else []
    if not matches and _is_malformed_url(spec.strip()):
        raise UserError("the source is neither a file nor an address such as rtsp://user:password@host/path")
    return _select_media(matches, spec) if is_pattern else [_create_file_source(path)]


def _is_malformed_url(spec: str) -> bool:
    """Return whether a missing path looks like a URL without its scheme, possibly appended to a directory."""
    missing_directories = [parent.name for parent in Path(spec).parents if not parent.exists()]
    return bool(MALFORMED_URL_PATTERN.search(spec)) or any(map(HOST_PATTERN.fullmatch, missing_directories[-1:]))


def _expand_glob(pattern: str) -> list[Path]:
    matches = [Path(match) for match in glob.glob(pattern, recursive=True)]  # noqa: PTH207 (Path.glob needs a root)
    files = {file for match in matches for file in (_walk(match) if match.is_dir() else [match])}
    if DRAWN_DIRECTORY in Path(pattern).parts:
        return list(files)
    return [file for file in files if not any(map(_is_drawn_directory, file.parents))]


def _is_drawn_directory(directory: Path) -> bool:
    """Return whether an earlier run wrote `directory`. Its images have boxes drawn on them, so they are skipped."""
    return directory.name == DRAWN_DIRECTORY and any(directory.with_name(name).exists() for name in RESULT_FILES)


def _walk(root: Path) -> Iterator[Path]:
    """Yield the files under `root`, except hidden ones such as the `._` files that macOS writes to memory cards."""
    visited = set()
    for directory, subdirectories, names in os.walk(root, onerror=_log_walk_error, followlinks=True):
        visited.add(Path(directory).resolve())
        paths = [Path(directory, name) for name in sorted(subdirectories) if name[0] != "."]
        subdirectories[:] = [
            path.name for path in paths if not (path.resolve() in visited or _is_drawn_directory(path))
        ]
        yield from (Path(directory, name) for name in names if name[0] != ".")


def _log_walk_error(error: OSError) -> None:
    log.warning("%s: cannot be listed (%s)", error.filename, error.strerror)


def _select_media(files: list[Path], spec: str) -> list[Source]:
    """Return the images and videos among `files`, in natural order. Raise if there are none."""
    media_suffixes = IMAGE_SUFFIXES | VIDEO_SUFFIXES
    media_files = [file for file in files if file.suffix.lower() in media_suffixes]
    skipped = Counter(file.suffix.lower() for file in files if file.suffix.lower() not in media_suffixes)
    summary = ", ".join(f"{count} {suffix or 'without a suffix'}" for suffix, count in skipped.most_common(8))
    if not media_files:
        raise UserError(f"{spec}: no image or video found" + (f" (only {summary})" if summary else ""))
    if skipped:
        log.info("%s: skipped, as neither image nor video: %s", spec, summary)
    return [_create_file_source(file) for file in sorted(media_files, key=natural_sort_key)]


def _create_file_source(path: Path) -> Source:
    suffix = path.suffix.lower()
    is_video = suffix in VIDEO_SUFFIXES
    if not is_video and suffix not in IMAGE_SUFFIXES:
        is_video = path.is_fifo() or (path.is_file() and not is_image(path))
    return Source("video" if is_video else "image", str(path), str(path))
