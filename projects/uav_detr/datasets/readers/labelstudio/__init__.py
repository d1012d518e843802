"""Label Studio's JSON and JSON-MIN exports, of images and of video.

Unannotated and skipped tasks are left out. Predictions are read only from an import file, and only if the split has
no annotations.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from ....media import IMAGE_SUFFIXES, VIDEO_SUFFIXES, read_image_size
from ....utils import group_by
from ...discovery.file_index import FileIndex
from ...discovery.path_matching import split_path
from ...findings import MODEL_LABELED, UNLABELED_MEDIA, Findings, format_location
from .._clips import sample_clips
from .._exports import MediaFinder, assign_ids_and_scenes, find_files_by_content
from .._json import convert_json, read_json
from .._shapes import filter_boxes
from .._types import Entry, Layout, RawSplit, Size
from .regions import Regions, get_declared_size, merge_results, parse_image_regions
from .video import build_video_clip

MAX_BYTES = 2**30
DISTINCTIVE_KEYS = "annotation_id|original_width|rectanglelabels|framesCount|was_cancelled"
CONTENT_PATTERN = rf'[^[{{]*\[\s*\{{.*"(({DISTINCTIVE_KEYS})"\s*:|data"\s*:\s*\{{)'
UPLOAD_PREFIX_PATTERN = re.compile(r"^[0-9a-f]{8}-")
MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


@dataclass
class TaskAnnotation:
    """One annotation of the task at `location` in the file `path`.

    Attributes:
        media_path: The image or video or, unless `has_media`, the path at which it was expected.
        regions: None if the task is not annotated.
        priority: (is ground truth, modification time). Of several annotations of one file, the highest is used.
    """

    path: Path
    location: str
    media_path: Path
    has_media: bool
    regions: Regions | None
    priority: tuple[bool, str] = (False, "")
    is_prediction: bool = False


def find(index: FileIndex) -> Layout | None:
    if not (paths := find_files_by_content(index, ".json", CONTENT_PATTERN)):
        return None
    splits = index.group_by_split(paths)
    get_finder = cache(partial(MediaFinder, index))
    return Layout(paths[0], {split: partial(_load_split, index, get_finder, group) for split, group in splits.items()})


def _load_split(
    index: FileIndex, get_finder: Callable[[], MediaFinder], paths: list[Path], findings: Findings
) -> RawSplit:
    annotations: list[TaskAnnotation] = []
    for path in paths:
        with findings.catch_file_error():
            for position, task in enumerate(read_json(path, list, MAX_BYTES)):
                location = f"[{position}]"
                with findings.catch_row_error(path, location):
                    annotations += _parse_task(path, location, convert_json(task, dict), get_finder())
    entries = []
    clips = []
    for annotation, regions in _select_annotations(annotations, findings):
        with (
            findings.catch_file_error("unreadable image"),
            findings.catch_row_error(annotation.path, annotation.location),
        ):
            if annotation.media_path.suffix.lower() in VIDEO_SUFFIXES:
                if not annotation.has_media:
                    raise ValueError(f"there is no video {annotation.media_path.name!r} for these labels")
                clips.append(build_video_clip(annotation.path, annotation.media_path, regions, findings))
            elif entry := _build_entry(annotation, regions, findings):
                entries.append(entry)
    assign_ids_and_scenes(index, entries)
    split = sample_clips(index, clips)
    split.entries += entries
    return split


def _select_annotations(
    annotations: list[TaskAnnotation], findings: Findings
) -> Iterator[tuple[TaskAnnotation, Regions]]:
    """Yield the annotation with the highest priority of each annotated file, and its regions."""
    if any(item.regions is not None and not item.is_prediction for item in annotations):
        annotations = [replace(item, regions=None) if item.is_prediction else item for item in annotations]
    for media_path, group in group_by(annotations, lambda item: item.media_path).items():
        best = max(reversed(group), key=lambda item: (item.regions is not None, item.priority))
        if best.regions is None:
            findings.warn(UNLABELED_MEDIA, media_path)
            continue
        if best.is_prediction:
            findings.warn(MODEL_LABELED, format_location(best.path, best.location))
        elif sum(item.regions is not None for item in group) > 1:
            findings.warn("several annotations, of which the ground truth or the latest is used", media_path)
        yield best, best.regions


def _parse_task(path: Path, location: str, task: dict, finder: MediaFinder) -> list[TaskAnnotation]:
    """Return the submitted annotations of a task, or one without regions if there are none."""
    is_minimal = not isinstance(task.get("data"), dict)
    create = partial(TaskAnnotation, path, location, *_find_media(path, task if is_minimal else task["data"], finder))
    if is_minimal:
        return [create(_parse_minimal_regions(location, task), _get_priority(task))]
    section = next((key for key in ("annotations", "completions") if key in task), "predictions")
    annotations = []
    for position, annotation in enumerate(convert_json(task.get(section) or [], list[dict])):
        results = convert_json(annotation.get("result") or [], list[dict])
        if not (annotation.get("was_cancelled") or annotation.get("skipped")):
            prefix = f"{location}.{section}[{position}].result"
            values = {f"{prefix}[{number}]": _flatten_result(result) for number, result in enumerate(results)}
            annotations.append(create(merge_results(values), _get_priority(annotation), section == "predictions"))
    return annotations or [create(None)]


def _parse_minimal_regions(location: str, task: dict) -> Regions | None:
    """Return the regions of a JSON-MIN item, which is one annotation with its results next to the task's data."""
    values = {
        f"{location}.{key}[{position}]": value
        for key, member in task.items()
        if isinstance(member, list)
        for position, value in enumerate(member)
        if isinstance(value, dict)
    }
    regions = merge_results(values)
    return regions if regions or task.get("annotation_id") or task.get("annotator") else None


def _get_priority(annotation: dict) -> tuple[bool, str]:
    return bool(annotation.get("ground_truth")), str(annotation.get("updated_at") or annotation.get("created_at") or "")


def _flatten_result(result: dict) -> dict:
    """Return a result in the form of JSON-MIN, with its id. A relation has no value."""
    value = convert_json(result.get("value") or {}, dict)
    return value | {key: result[key] for key in ("id", "original_width", "original_height") if key in result}


def _find_media(path: Path, data: dict, finder: MediaFinder) -> tuple[Path, bool]:
    """Return the path of a task's image or video, and whether it exists. A URL is matched by name, never fetched."""
    urls = {key: _split_url_path(value) for key, value in data.items() if isinstance(value, str)}
    urls = {key: parts for key, parts in urls.items() if Path(parts[-1]).suffix.lower() in MEDIA_SUFFIXES}
    if not urls:
        raise ValueError("the task's data names no image or video file")
    if len({UPLOAD_PREFIX_PATTERN.sub("", parts[-1]) for parts in urls.values()}) > 1:
        raise ValueError(f"the task's data names several files ({', '.join(urls):.80}); expected one")
    *directories, name = next(iter(urls.values()))
    original_name = UPLOAD_PREFIX_PATTERN.sub("", name)
    for candidate in (name, original_name):
        if media_path := finder.find(path, directories, candidate, MEDIA_SUFFIXES):
            return media_path, True
    if "upload" in directories:
        return path.with_name(original_name), False
    return path.parent.joinpath(*directories[-1:], name), False


def _split_url_path(text: str) -> list[str]:
    """Return the path components of `/data/upload/3/a.jpg`, `/data/local-files/?d=set/a.jpg` or `s3://b/a.jpg?key`."""
    try:
        url = urlsplit(text.strip())
    except ValueError:
        return [""]
    local_paths = parse_qs(url.query.replace("+", "%2B")).get("d")
    return split_path(local_paths[0] if local_paths else unquote(url.path))


def _build_entry(annotation: TaskAnnotation, regions: Regions, findings: Findings) -> Entry | None:
    """Return the entry of an image, or None if it has only shapes without a box."""
    entry = Entry("", annotation.path, annotation.media_path, annotation.has_media, size=get_declared_size(regions))

    def get_size() -> Size:
        if not (entry.size or entry.has_image):
            raise ValueError(f"there is no image {entry.image_path.name!r} and no 'original_width' to give the size")
        return entry.size or read_image_size(entry.image_path)

    rows = filter_boxes(parse_image_regions(annotation.path, regions, get_size, findings), annotation.path, findings)
    if rows is None:
        return None
    entry.fill(rows)
    return entry
