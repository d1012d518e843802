"""Convert Label Studio's video tracks to the boxes of each video frame.

The editor counts frames at its own rate, which is 24 fps unless it is configured with the video's. So tracks are
interpolated on the editor's frames, and then resampled to the video's.
"""

from pathlib import Path

from ....utils import group_by
from ...findings import Findings
from .._clips import FRAME_COUNT_TOLERANCE, MAX_FRAMES, Clip, parse_frame_number
from .._json import convert_json
from .._shapes import Keyframe, interpolate_keyframes, interpolate_track, rotate_box
from .._text import parse_flag, parse_optional_number
from .._types import Row, Size
from .regions import Regions, parse_class_name, parse_rectangle

# The visible shapes of one frame, by the JSON path of their track.
FrameShapes = dict[int | str, Keyframe]


def build_video_clip(path: Path, video_path: Path, regions: Regions, findings: Findings) -> Clip:
    """Return the clip of one annotation. The video is opened, since the export has neither its size nor its length."""
    from ....media import open_video

    with open_video(video_path) as video:
        height, width = next(video.iter_frames()).image.shape[:2]
        frame_count = video.frame_count or 1 + sum(1 for _ in video.decode())
    if frame_count > MAX_FRAMES:
        raise ValueError(f"{video_path} has {frame_count:,} frames; the limit is {MAX_FRAMES:,}")

    editor_frames: list[FrameShapes] = [{} for _ in range(_count_editor_frames(regions, frame_count, video.rate))]
    names: dict[int | str, str] = {}
    for location, region in regions.items():
        with findings.catch_row_error(path, location):
            items = convert_json(region.get("sequence"), list[dict])
            keyframes = [_parse_keyframe(item, (width, height), location, len(editor_frames)) for item in items]
            names[location] = parse_class_name(path, location, region, findings)
            for shape in interpolate_track(keyframes, range(len(editor_frames))):
                editor_frames[shape.frame][location] = shape

    rows = {}
    for frame, shapes in enumerate(_resample(editor_frames, frame_count)):
        if shapes is None:
            findings.warn("frame that Label Studio skipped at the end of a track, left out", f"{video_path}: {frame}")
            continue
        rows[frame] = [
            Row(rotate_box(shape.box, shape.degrees, pivot=shape.box[:2]), names[location], location)
            for location, shape in shapes.items()
        ]
    return Clip(path, video_path, rows)


def _count_editor_frames(regions: Regions, frame_count: int, fps: float) -> int:
    """Return the length of the video in the editor's frames: `framesCount`, or else what a keyframe's time implies."""
    editor_count = max((parse_frame_number(region.get("framesCount") or 0) for region in regions.values()), default=0)
    if not editor_count:
        items = [item for region in regions.values() for item in convert_json(region.get("sequence") or [], list[dict])]
        times = [(parse_optional_number(item.get("time")), parse_optional_number(item.get("frame"))) for item in items]
        seconds, frame = max(times, default=(0, 0))
        if seconds > 0 and abs(seconds * fps - frame) > FRAME_COUNT_TOLERANCE:
            editor_count = parse_frame_number(round(frame_count * frame / (seconds * fps)), first=1)
    return editor_count if editor_count and abs(editor_count - frame_count) > FRAME_COUNT_TOLERANCE else frame_count


def _parse_keyframe(item: dict, size: Size, location: str, editor_frame_count: int) -> Keyframe:
    number = parse_frame_number(item.get("frame"), first=1)
    if number > editor_frame_count + FRAME_COUNT_TOLERANCE:
        raise ValueError(f"frame {number}, but the video has {editor_frame_count} frames; was it trimmed?")
    degrees = parse_optional_number(item.get("rotation"))
    continues = parse_flag(item.get("enabled", 1), "enabled")
    return Keyframe(number - 1, parse_rectangle(item, size), degrees, location, continues=continues)


def _resample(editor_frames: list[FrameShapes], frame_count: int) -> list[FrameShapes | None]:
    """Return the shapes of each video frame, or None where they are unknown.

    A frame that the editor skipped is interpolated if the same tracks are visible before and after it. Of several
    editor frames for one video frame, the one with the most shapes is used, and among those the nearest.
    """
    if len(editor_frames) == frame_count:
        return list(editor_frames)
    scale = frame_count / len(editor_frames)
    editor_indices = group_by(range(len(editor_frames)), lambda index: min(round(index * scale), frame_count - 1))
    frames: list[FrameShapes | None] = []
    for frame in range(frame_count):
        position = frame / scale
        if indices := editor_indices.get(frame):
            by_distance = sorted((abs(index - position), index) for index in indices)
            frames.append(max((editor_frames[index] for _, index in by_distance), key=len))
            continue
        before = editor_frames[int(position)]
        after = editor_frames[int(position) + 1] if position + 1 < len(editor_frames) else {}
        if before.keys() == after.keys():
            frames.append({key: interpolate_keyframes(before[key], after[key], position % 1, frame) for key in before})
        else:
            frames.append(None)
    return frames
