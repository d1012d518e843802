"""CVAT XML, "for images" and "for video", of a job, a task or a project.

The frames of a video are the images that CVAT exported with the labels, or are decoded from the video itself.
"""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from ....errors import UserError
from ....media import IMAGE_SUFFIXES
from ...discovery.file_index import FileIndex
from ...discovery.path_matching import split_path
from ...discovery.split_names import parse_split_name
from ...findings import MODEL_LABELED, Findings, format_location
from .._clips import sample_clips
from .._exports import MediaFinder, assign_ids_and_scenes, find_files_by_content
from .._shapes import filter_boxes
from .._text import parse_size
from .._types import UNASSIGNED_SPLIT, Entry, Layout, RawSplit
from .._xml import get_text
from .shapes import parse_image_shapes
from .tasks import CvatTask, read_tasks
from .video import build_video_clip, list_frame_images

CONTENT_PATTERN = r"[^<]*(?:<[?!][^<]*)*<annotations[\s>]"


def find(index: FileIndex) -> Layout | None:
    if not (paths := find_files_by_content(index, ".xml", CONTENT_PATTERN)):
        return None
    # A project's file contains several splits, so every file is parsed here. Errors wait until their split is loaded.
    splits: dict[str, list[CvatTask | UserError]] = {}
    for path in paths:
        file_split = index.get_split(path) or UNASSIGNED_SPLIT
        try:
            for task in read_tasks(path):
                splits.setdefault(parse_split_name(task.subset) or file_split, []).append(task)
        except UserError as error:
            splits.setdefault(file_split, []).append(error)
    get_finder = cache(partial(MediaFinder, index))
    return Layout(paths[0], {split: partial(_load_split, index, get_finder, tasks) for split, tasks in splits.items()})


def _load_split(
    index: FileIndex, get_finder: Callable[[], MediaFinder], tasks: list[CvatTask | UserError], findings: Findings
) -> RawSplit:
    entries = []
    clips = []
    classes = []
    list_frames = cache(list_frame_images)  # The tasks of a project share their image directory.
    for task in tasks:
        with findings.catch_file_error():
            if isinstance(task, UserError):
                raise task
            classes += task.classes
            _report_predictions(task, findings)
            if task.is_video:
                clips.append(build_video_clip(task, get_finder(), list_frames, findings))
            elif task.tracks:
                location = format_location(task.path, task.tracks[0].sourceline)
                raise UserError(f"{location}: the file has both <track> and <image> elements; export it again")
            else:
                entries += _parse_images(task, get_finder(), findings)
    assign_ids_and_scenes(index, entries)
    split = sample_clips(index, clips)
    split.entries += entries
    split.classes = list(dict.fromkeys(classes))
    return split


def _report_predictions(task: CvatTask, findings: Findings) -> None:
    """Warn about each image and track that a model labeled. CVAT changes `source` when a user edits a shape."""
    is_model_task = get_text(task.meta, "name").startswith("model-labelled by ")
    for element in (*task.images, *task.tracks):
        if is_model_task or any(item.get("source") == "auto" for item in (element, *element)):
            findings.warn(MODEL_LABELED, format_location(task.path, element.sourceline))


def _parse_images(task: CvatTask, finder: MediaFinder, findings: Findings) -> list[Entry]:
    root = task.path.parent
    base_directories = (root / "images" / task.subset, root / "images", root)
    entries = []
    for element in task.images:
        with findings.catch_row_error(task.path, element.sourceline):
            *directories, name = split_path(element.get("name", "").strip())
            if not name:
                raise ValueError("the image has no name")
            candidates = [base.joinpath(*directories, name) for base in base_directories]
            image = next(filter(Path.is_file, candidates), None)
            image = image or finder.find(task.path, directories, name, IMAGE_SUFFIXES)
            size = parse_size(element.get("width"), element.get("height"))
            entry = Entry("", task.path, image or candidates[0], bool(image), size=size)
            rows = filter_boxes(parse_image_shapes(task.path, element, findings), task.path, findings)
            if rows is not None:
                entry.fill(rows)
                entries.append(entry)
    return entries
