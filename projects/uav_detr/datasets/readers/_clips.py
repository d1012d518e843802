"""Labeled video, for all formats: select the frames of each clip and locate or decode their images."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ...errors import UserError
from ...media import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from ...utils import group_by, natural_sort_key, track_progress
from ..discovery.file_index import FileIndex
from ..discovery.path_matching import get_common_directory, normalize_unicode
from ..discovery.split_lists import assign_splits
from ..disk_cache import FrameCache
from ..findings import UNLABELED_MEDIA, Findings
from ._text import numbers
from ._types import UNASSIGNED_SPLIT, Entry, FilePair, Layout, RawSplit, Row, Size

# Adjacent video frames are near-duplicates, and each selected frame costs a file in the cache.
DEFAULT_VIDEO_STEP = 10
# Decoders disagree on the last one or two frames of a file.
FRAME_COUNT_TOLERANCE = 2
MAX_FRAMES = 3_000_000


@dataclass
class Clip:
    """The labels of one video or image sequence. Frame indices start at 0.

    Attributes:
        source: The video file or image directory or, if it is missing, the path at which it was expected.
        rows: The boxes of each labeled frame. An empty list is a background, and an absent frame is not used.
        images: For a sequence, the actual or expected image of each labeled frame.
        frame_count, size, classes: As the labels declare them, if they do. `classes` are (name, id) pairs.
        name, scene: Override those that the path of `source` implies.
    """

    label_path: Path
    source: Path
    rows: Mapping[int, Sequence[Row]]
    images: Mapping[int, Path] | None = None
    frame_count: int | None = None
    size: Size | None = None
    classes: Sequence[tuple[str, int]] = ()
    name: str = ""
    scene: str = ""

    def __post_init__(self) -> None:
        self.name = normalize_unicode(self.name or (self.source.stem if self.images is None else self.source.name))


class _DecodeJob(NamedTuple):
    """The selected `entries` of a video, by frame index. `cache` is None if the video is missing."""

    clip: Clip
    cache: FrameCache | None
    entries: dict[int, Entry]


def build_clip_layout(
    index: FileIndex,
    label_paths: Sequence[Path],
    parse: Callable[[Path, Findings], Iterable[Clip]],
    get_clip_path: Callable[[Path], Path],
    get_split: Callable[[Path], str | None] | None = None,
) -> Layout | None:
    """Return the layout of a format with one label file per clip, split by lists or directory names.

    Args:
        get_clip_path: Maps a label file to the path, without a suffix, by which a split list would name its clip.
        get_split: Maps a label file to its split. By default, its directory decides.
    """
    if not label_paths:
        return None
    pairs: dict[Path, FilePair] = {}
    for path in label_paths:
        clip_path = get_clip_path(path)
        split = get_split(path) if get_split else index.get_split(path.parent)
        pairs.setdefault(clip_path, FilePair(normalize_unicode(clip_path.name), (), split)).labels.append(path)
    assignment = assign_splits(index, list(pairs.values()))
    labeled_names = {pair.stem for pair in pairs.values()}

    def load_split(split: str, findings: Findings) -> RawSplit:
        assignment.report_warnings(split, findings)
        paths = [path for pair in assignment.splits[split] for path in pair.labels]
        clips: list[Clip] = []
        for path in track_progress(paths, "Reading labels", unit="file"):
            with findings.catch_file_error():
                clips += parse(path, findings)
        sources = {clip.source for clip in clips}
        for video in [] if index.file else index.iter_files(*VIDEO_SUFFIXES):
            has_labels = video in sources or labeled_names & {*map(normalize_unicode, (video.stem, video.parent.name))}
            if not has_labels and (index.get_split(video.parent) or UNASSIGNED_SPLIT) == split:
                findings.warn(UNLABELED_MEDIA, video)
        return sample_clips(index, clips)

    return Layout(label_paths[0], {split: partial(load_split, split) for split in assignment.splits})


def sample_clips(index: FileIndex, clips: Sequence[Clip]) -> RawSplit:
    """Return a split with evenly spaced frames of each clip. Videos are decoded only by its `prepare_images`."""
    split = RawSplit([], list(dict.fromkeys(item for clip in clips for item in clip.classes)))
    jobs = []
    for clip, name in zip(clips, _make_clip_ids(clips), strict=True):
        step = index.frame_step or (DEFAULT_VIDEO_STEP if clip.images is None else 1)
        cache = FrameCache(clip.source, name) if clip.images is None and clip.source.is_file() else None
        scene = clip.scene or _infer_clip_scene(index, clip)
        entries = {}
        for frame in _select_frames(clip.rows, step):
            if clip.images is None:
                image = cache.get_path(frame) if cache else clip.source / f"{name}_{frame:06d}.png"
                image_id = image.stem
            else:
                image = clip.images[frame]
                image_id = f"{name}/{normalize_unicode(image.stem)}"
            has_image = clip.images is not None and image.is_file()
            entry = Entry(image_id, clip.label_path, image, has_image, scene, clip.size, clip=clip.source, frame=frame)
            entry.fill(clip.rows[frame])
            entries[frame] = entry
        split.entries += entries.values()
        if clip.images is None:
            jobs.append(_DecodeJob(clip, cache, entries))
    split.prepare_images = partial(_decode_videos, split, jobs) if jobs else None
    return split


def _decode_videos(split: RawSplit, jobs: list[_DecodeJob], findings: Findings, require_images: bool) -> None:
    """Write the selected frames to the cache. Remove those that cannot be decoded, with one error per clip."""
    failed_ids: set[int] = set()
    for clip, cache, entries in track_progress(jobs, "Decoding clips", unit="clip"):
        if cache is None and not require_images:
            continue
        frame_count = 0
        with findings.catch_file_error("unusable clip"):
            if cache is None:
                raise UserError(f"{clip.label_path}: there is no video {clip.source.name!r} for these labels")
            frame_count = cache.fill(entries)
            _check_frame_count(clip, frame_count)
        for frame, entry in entries.items():
            entry.has_image = frame < frame_count
        failed_ids.update(id(entry) for entry in entries.values() if not entry.has_image)
    split.entries[:] = [entry for entry in split.entries if id(entry) not in failed_ids]


def _check_frame_count(clip: Clip, frame_count: int) -> None:
    expected = clip.frame_count or max((frame + 1 for frame, rows in clip.rows.items() if rows), default=0)
    excess = frame_count - expected
    if excess < -FRAME_COUNT_TOLERANCE or (clip.frame_count and excess > FRAME_COUNT_TOLERANCE):
        hint = "was it trimmed or converted to another frame rate after labeling?"
        raise UserError(f"{clip.label_path}: labels {expected} frames, but {clip.source} has {frame_count}; {hint}")


def _select_frames(frames: Iterable[int], step: int) -> list[int]:
    """Return the first frame, and then each frame that is at least `step` after the last selected one."""
    selected: list[int] = []
    for frame in sorted(frames):
        if not selected or frame >= selected[-1] + step:
            selected.append(frame)
    return selected


def _make_clip_ids(clips: Sequence[Clip]) -> list[str]:
    """Return the prefix of each clip's image ids: its name, after its label file's directories if it is not unique.

    Clips from one directory keep their common name, so that a frame that is labeled twice is reported.
    """
    name_counts = Counter(clip.name for clip in clips)
    common_directory = get_common_directory(clip.label_path.parent for clip in clips if name_counts[clip.name] > 1)
    ids = []
    for clip in clips:
        directories = clip.label_path.parent.relative_to(common_directory).parts if name_counts[clip.name] > 1 else ()
        ids.append(normalize_unicode("_".join([*directories, clip.name])))
    return ids


def _infer_clip_scene(index: FileIndex, clip: Clip) -> str:
    """Return the clip's subdirectory, whose clips are often parts of one recording, or else the clip's name."""
    directory = clip.source.parent if clip.images is None else clip.source
    names = directory.relative_to(index.root).parts if directory.is_relative_to(index.root) else ()
    specific_names = [name for name in names if not re.fullmatch("(?i)videos?|clips?|data", name)]
    return index.get_scene(specific_names, "") or clip.name


def parse_frame_number(value: object, first: int = 0) -> int:
    """Return a frame number of a format that counts from `first`, or raise ValueError."""
    (number,) = numbers([value])
    if number % 1 or not first <= number <= MAX_FRAMES:
        raise ValueError(f"frame must be an integer from {first} to {MAX_FRAMES:,}, got {value!r:.40}")
    return int(number)


def _list_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    # Not from the FileIndex, because a glob pattern may match a label file and not its media.
    paths = directory.iterdir() if directory.is_dir() else []
    visible = [path for path in paths if path.suffix.lower() in suffixes and path.name[0] != "."]
    return sorted(visible, key=natural_sort_key)


def list_videos(directory: Path) -> dict[str, Path]:
    """Return the videos in `directory` by stem."""
    return {normalize_unicode(path.stem): path for path in _list_files(directory, VIDEO_SUFFIXES)}


def list_images(directory: Path) -> list[Path]:
    """Return the images in `directory` in natural order."""
    return _list_files(directory, IMAGE_SUFFIXES)


def filter_sequence(images: Sequence[Path]) -> list[Path]:
    """Return the images whose stems differ only in their digits, if these are the majority, or else all images.

    This separates the frames of a sequence from a preview or a screenshot in the same directory.
    """
    groups = group_by(images, lambda path: re.sub(r"\d+", "#", path.stem))
    largest = max(groups.values(), key=len, default=[])
    return largest if 2 * len(largest) > len(images) else list(images)


def index_by_number(images: Sequence[Path]) -> dict[int, Path] | None:
    """Return the images by the number at the end of their stem, or None unless each has a unique one."""
    numbered = {int(match[0]): path for path in images if (match := re.search(r"\d{1,18}$", path.stem))}
    return numbered if len(numbered) == len(images) else None


def list_sequence(directory: Path, findings: Findings) -> list[Path]:
    """Return `filter_sequence` of the images in `directory`, and warn about the others."""
    images = list_images(directory)
    frames = filter_sequence(images)
    for image in sorted({*images} - {*frames}):
        findings.warn("image that is not a frame of its sequence, left out", image)
    return frames
