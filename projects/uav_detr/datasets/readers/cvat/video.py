"""Convert a CVAT video task to a clip: the boxes of each frame, and the exported images or the video."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ....errors import UserError
from ....media import VIDEO_SUFFIXES
from ...discovery.path_matching import split_path
from ...findings import Findings, format_location, wrap_value_errors
from .._clips import Clip, filter_sequence, index_by_number, list_images, list_videos, parse_frame_number
from .._exports import MediaFinder
from .._shapes import Keyframe, filter_boxes, interpolate_track
from .._text import parse_name, parse_size
from .._types import Row
from .._xml import get_text
from .shapes import CvatTrack, build_row, parse_image_shapes, parse_track
from .tasks import FRAME_NAME_PATTERN, CvatTask

VIDEO_EXTENSION_PATTERN = re.compile(rf"(?i)({'|'.join(map(re.escape, VIDEO_SUFFIXES))})$")


class FrameImages(NamedTuple):
    """All `images` of a directory and, if they are named as CVAT names video frames, those `frames` by number."""

    images: list[Path]
    frames: dict[int, Path]


def list_frame_images(directory: Path) -> FrameImages:
    images = list_images(directory)
    sequence = filter_sequence(images)
    is_export = all(FRAME_NAME_PATTERN.fullmatch(image.stem) for image in sequence)
    return FrameImages(images, (index_by_number(sequence) or {}) if is_export else {})


def build_video_clip(
    task: CvatTask, finder: MediaFinder, list_frames: Callable[[Path], FrameImages], findings: Findings
) -> Clip:
    """Return the clip of a video task. `list_frames` is `list_frame_images` with a cache."""
    shapes = _parse_frames(task, findings) if task.images else _parse_tracks(task, findings)
    rows = {frame: boxes for frame in shapes if (boxes := filter_boxes(shapes[frame], task.path, findings)) is not None}
    declared_path = get_text(task.meta, "source") or get_text(task.meta, "name")
    declared_name = VIDEO_EXTENSION_PATTERN.sub("", split_path(declared_path)[-1])
    file_name = task.path.parent.name if task.path.stem.lower() == "annotations" else task.path.stem
    name = declared_name or file_name

    root = task.path.parent
    directories = (root / "images" / (task.subset or "default"), root / "images", root / task.path.stem, root)
    listing = next((listing for listing in map(list_frames, directories) if listing.images), FrameImages([], {}))
    images = _match_frame_images(task, rows, listing)
    # A single image, or images that lack an annotated frame, may be screenshots next to the video.
    is_complete = len(images) > 1 and all(frame in images for frame, boxes in rows.items() if boxes)
    video = None if is_complete else _find_video(task, [declared_name, file_name], finder)
    if video or not images:
        if not video and task.frames and listing.images and not listing.frames and _can_be_image_task(task):
            directory = listing.images[0].parent
            counts = f"labels {len(task.frames)} frames by number, but {directory} has {len(listing.images)} images"
            raise UserError(f'{task.path}: {counts}; add the video, or export the task as "CVAT for images"')
        rows = {frame - task.offset: boxes for frame, boxes in rows.items()}
        return Clip(task.path, video or task.path.with_name(f"{name}.mp4"), rows, size=task.size)

    directory = next(iter(images.values())).parent
    frames = [frame for frame, boxes in rows.items() if boxes or frame in images]  # A deleted frame has no image.
    paths = {frame - task.offset: images.get(frame) or directory / f"frame_{frame:06d}.png" for frame in frames}
    rows = {frame - task.offset: rows[frame] for frame in frames}
    return Clip(task.path, directory, rows, paths, size=task.size, name=name, scene=name)


def _parse_frames(task: CvatTask, findings: Findings) -> dict[int, list[Row]]:
    """Return the shapes by frame of a video task that was exported "for images"."""
    rows = {}
    for image in task.images:
        with findings.catch_row_error(task.path, image.sourceline):
            frame = parse_frame_number(image.get("name", "").removeprefix("frame_"))
            rows[frame] = parse_image_shapes(task.path, image, findings)
            task.size = task.size or parse_size(image.get("width"), image.get("height"))
    return rows


def _parse_tracks(task: CvatTask, findings: Findings) -> dict[int, list[Row]]:
    """Return the shapes on each frame of the task or, if it declares no frames, from its first keyframe to its last."""
    tracks = [parse_track(task.path, element, findings) for element in task.tracks]
    annotated_frames = [frame for track in tracks for frame in track.shapes]
    frames = task.frames or range(min(annotated_frames, default=0), max(annotated_frames, default=-1) + 1)
    rows: dict[int, list[Row]] = {frame: [] for frame in frames}
    deleted_frames = set()
    for track in tracks:
        if not track.keyframes:
            continue
        _check_frame_range(task, track, frames, findings)
        # CVAT writes every frame between the keyframes. In such a track, a gap is a frame that was deleted.
        is_dense = any(shape.get("keyframe") == "0" for shape in track.element)
        with findings.catch_row_error(task.path, track.element.sourceline):
            name = parse_name(track.element.attrib, "label")
            shape = track.shapes[track.keyframes[0].frame]
            for keyframe in interpolate_track(_close_single_shape(track, frames, task.offset), frames):
                shape = track.shapes.get(keyframe.frame, shape)
                if is_dense and keyframe.frame not in track.shapes:
                    deleted_frames.add(keyframe.frame)
                else:
                    rows[keyframe.frame].append(build_row(shape, name, keyframe))
    return {frame: boxes for frame, boxes in rows.items() if frame not in deleted_frames}


def _close_single_shape(track: CvatTrack, frames: range, offset: int) -> list[Keyframe]:
    """Return the track's keyframes, limited to one frame if CVAT made the track from a single shape.

    CVAT closes such a track with an `outside` shape only if `frame + step < stop_frame`. In a project, `frame`
    includes the task's offset and `stop_frame` does not, so most tracks of later tasks stay open.
    """
    first, *others = track.keyframes
    if not others and first.frame + frames.step >= frames[-1] - offset:
        return [replace(first, continues=False)]
    return track.keyframes


def _check_frame_range(task: CvatTask, track: CvatTrack, frames: range, findings: Findings) -> None:
    """Report visible shapes outside `frames`, which would be lost. A job's tracks may start in an earlier job."""
    for keyframe in track.keyframes:
        if keyframe.frame not in frames and keyframe.is_visible and task.meta.tag != "job":
            location = format_location(task.path, keyframe.location)
            expected = f"{frames.start} to {frames[-1]}" + (f" in steps of {frames.step}" if frames.step > 1 else "")
            findings.error("bad row", f"{location}: frame {keyframe.frame}, but the task has {expected}")


def _can_be_image_task(task: CvatTask) -> bool:
    return not (task.images or get_text(task.meta, "source"))


def _match_frame_images(task: CvatTask, rows: dict[int, list[Row]], listing: FrameImages) -> dict[int, Path]:
    """Return the task's exported images by frame, or {} if there are none."""
    images, numbered = listing
    if numbered:
        return {frame: numbered[frame] for frame in rows if frame in numbered}
    # Tracks that were drawn on a task of images refer to them in the order of their names.
    frames = task.frames or range(len(images))
    if _can_be_image_task(task) and len(images) == len(frames):
        return dict(zip(frames, sorted(images), strict=True))
    return {}


def _find_video(task: CvatTask, names: list[str], finder: MediaFinder) -> Path | None:
    """Return the video with one of `names` or, since a job declares no source, the only video next to the file."""
    with wrap_value_errors(task.path):
        for name in filter(None, names):
            if video := finder.find(task.path, [], name, VIDEO_SUFFIXES):
                return video
    videos = list(list_videos(task.path.parent).values())
    return videos[0] if len(videos) == 1 and not get_text(task.meta, "source") else None
