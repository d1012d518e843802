"""Split a CVAT XML file into its tasks, each with its `<meta>` data and its images or tracks."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...findings import format_location, wrap_value_errors
from .._clips import parse_frame_number
from .._text import parse_size
from .._types import Size
from .._xml import Element, get_text, read_xml
from .shapes import AREA_TAGS

MAX_BYTES = 2**29
FRAME_NAME_PATTERN = re.compile(r"frame_\d{6,}")
BOX_LABEL_TYPES = ("any", "rectangle", *AREA_TAGS)


@dataclass
class CvatTask:
    """One task or job of a file, or the whole file if it has no `<meta>`.

    Attributes:
        frames: The task's frames, numbered as in the file, or None if it does not declare them.
        offset: What a project adds to this task's frame numbers.
    """

    path: Path
    classes: list[tuple[str, int]]
    meta: Element
    subset: str
    size: Size | None
    frames: range | None
    offset: int
    images: list[Element] = field(default_factory=list)
    tracks: list[Element] = field(default_factory=list)

    @property
    def is_video(self) -> bool:
        if self.images:
            return all(FRAME_NAME_PATTERN.fullmatch(image.get("name", "")) for image in self.images)
        return bool(self.tracks) or get_text(self.meta, "mode") == "interpolation"


def read_tasks(path: Path) -> list[CvatTask]:
    """Return the tasks of a file that have images, tracks or a video, or else its first task."""
    root = read_xml(path, MAX_BYTES)
    tasks = _parse_meta(path, root)
    first = next(iter(tasks.values()))
    for element in root.iterchildren("image", "track"):
        key = element.get("task_id")
        subset = element.get("subset", "")
        if key not in tasks and subset:  # Other tools write a subset without a task.
            key = f"subset {subset}"
            tasks.setdefault(key, replace(first, subset=subset, images=[], tracks=[]))
        task = tasks.get(key, first) if key else first
        (task.images if element.tag == "image" else task.tracks).append(element)
    return [task for task in tasks.values() if task.images or task.is_video] or [first]


def _parse_meta(path: Path, root: Element) -> dict[str, CvatTask]:
    """Return the tasks by id, without their images and tracks. A project numbers frames on through each subset."""
    classes = [
        (name, category_id)
        for category_id, label in enumerate(root.iterfind("meta/*/labels/label"), 1)
        if (name := get_text(label, "name")) and (get_text(label, "type") or "any") in BOX_LABEL_TYPES
    ]
    metas = root.findall("meta/project/tasks/task") or root.findall("meta/task") or root.findall("meta/job")
    tasks = {}
    next_offsets: dict[str, int] = {}
    for meta in metas or [root]:
        subset = get_text(meta, "subset")
        with wrap_value_errors(format_location(path, meta.sourceline)):
            frames = _parse_frame_range(meta)
            size = _parse_frame_size(meta, "original_size") or _parse_frame_size(root, "meta/original_size")
        offset = next_offsets.get(subset, 0)
        if frames:
            next_offsets[subset] = offset + frames.start + frames.step * len(frames)
            frames = range(frames.start + offset, frames.stop + offset, frames.step)
        tasks[get_text(meta, "id")] = CvatTask(path, classes, meta, subset, size, frames, offset)
    return tasks


def _parse_frame_size(element: Element, path: str) -> Size | None:
    return parse_size(get_text(element, f"{path}/width"), get_text(element, f"{path}/height"))


def _parse_frame_range(meta: Element) -> range | None:
    step_match = re.search(r"step\s*=\s*([1-9]\d{0,8})", get_text(meta, "frame_filter"))
    step = int(step_match[1]) if step_match else 1
    start = parse_frame_number(get_text(meta, "start_frame") or 0)
    if frame_count := parse_frame_number(get_text(meta, "size") or 0):
        return range(start, parse_frame_number(start + (frame_count - 1) * step) + 1, step)
    if stop := get_text(meta, "stop_frame"):
        return range(start, parse_frame_number(stop) + 1, step)
    return None
