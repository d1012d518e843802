"""COCO JSON, as COCO, Roboflow and CVAT write it. A box with `iscrowd` or `ignore` is an ignored region."""

import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec

from ....errors import UserError
from ...discovery.file_index import FileIndex
from ...discovery.path_matching import split_path
from ...discovery.unsupported import describe_unsupported_file
from ...findings import MODEL_LABELED, NO_LABELS, Findings, format_location
from .._exports import has_model_score
from .._json import read_json
from .._pairs import IMAGE_DIRECTORY_PATTERN, LABEL_DIRECTORY_PATTERN
from .._shapes import rotate_box
from .._text import LARGE_HEAD_BYTES, parse_flag, parse_name, parse_optional_number, parse_size, parse_xywh, read_head
from .._types import IGNORED, Entry, Layout, RawSplit, Row
from .images import CocoImageFinder, group_images_by_name

MAX_BYTES = 2**30
# Label Studio's notes.json has only `categories`, but a long list of these may also fill the head of a COCO file.
CONTENT_PATTERN = re.compile(r'\s*\{.*"((images|annotations)"\s*:\s*\[|categories"\s*:\s*\[.*…)', re.DOTALL)
FILE_NAME_PATTERN = re.compile(r"instances_|_annotations|(train|val|valid|test)\.json")
OTHER_TASK_PREFIXES = ("captions_", "person_keypoints_")
JsonObject = dict[str, Any]


class _ImageInfoFile(msgspec.Struct):
    images: list[JsonObject]
    annotations: list[JsonObject] = []
    categories: list[JsonObject] = []


class _InstancesFile(_ImageInfoFile):
    annotations: list[JsonObject]
    categories: list[JsonObject]


def find(index: FileIndex) -> Layout | None:
    if index.file:
        paths = [index.file] if index.file.suffix.lower() == ".json" else []
        is_confirmed = any(map(_is_coco_file, paths))
        if LABEL_DIRECTORY_PATTERN.fullmatch(index.root.name):
            index = index.index_directory(index.root.parent)
    else:
        candidates = [path for path in index.iter_files(".json") if not path.name.startswith(OTHER_TASK_PREFIXES)]
        heads = {path: read_head(path, LARGE_HEAD_BYTES) for path in candidates}
        confirmed = {path for path, head in heads.items() if CONTENT_PATTERN.match(head)}
        is_confirmed = bool(confirmed)
        # Files are also selected by weaker evidence, so that a damaged one is reported.
        paths = [path for path in heads if path in confirmed or FILE_NAME_PATTERN.match(path.name)]
        paths = paths or [path for path, head in heads.items() if not head.strip() or '"annotations"' in head]
    if not paths:
        return None
    get_images = cache(partial(group_images_by_name, index))
    splits = index.group_by_split(paths)
    return Layout(
        paths[0],
        {split: partial(_load_split, index, get_images, split, group) for split, group in splits.items()},
        is_confirmed,
    )


def _is_coco_file(path: Path) -> bool:
    return CONTENT_PATTERN.match(read_head(path, LARGE_HEAD_BYTES)) is not None


def _load_split(
    index: FileIndex, get_images: Callable[[], dict[str, list[Path]]], split: str, paths: list[Path], findings: Findings
) -> RawSplit:
    if len({path.parent for path in paths}) < len(paths):
        findings.error("two files for one split", f"{' and '.join(map(str, paths))} label one split; pass one of them")
        return RawSplit([])
    is_test = split.startswith("test")
    entries: list[Entry] = []
    classes: list[tuple[str, int]] = []
    has_annotations = False
    for path in paths:
        with findings.catch_file_error():
            content = _read_file(path, require_labels=not is_test and not path.name.startswith("image_info"))
            has_annotations |= bool(content.annotations)
            names = _parse_categories(path, content, findings)
            entries_by_id = _parse_images(path, content, index, CocoImageFinder(path, index, get_images()), findings)
            _parse_annotations(path, content, entries_by_id, names, findings)
            classes += [(name, category_id) for category_id, name in names.items()]
            entries += entries_by_id.values()
    if len(paths) > 1:  # Image ids are unique only within a file.
        for entry in entries:
            entry.image_id = entry.image_path.relative_to(index.root).with_suffix("").as_posix()
    # COCO cannot distinguish backgrounds from unlabeled images. A test split without any box is unlabeled.
    is_unlabeled = is_test and bool(entries) and not has_annotations
    if is_unlabeled:
        findings.warn(NO_LABELS, f"{paths[0]}: no annotations for these images")
    return RawSplit(entries, classes, is_labeled=not is_unlabeled)


def _read_file(path: Path, require_labels: bool) -> _ImageInfoFile:
    if not _is_coco_file(path) and (message := describe_unsupported_file(path)):
        raise UserError(message)
    return read_json(path, _InstancesFile if require_labels else _ImageInfoFile, MAX_BYTES)


def _parse_id(item: JsonObject, key: str) -> int | str:
    """Return an id. 7, 7.0 and "7" are the integer 7, but "007" is a file's stem and stays a string."""
    value = item.get(key)
    if isinstance(value, str):
        return int(value) if re.fullmatch(r"0|[1-9][0-9]{0,17}", value) else value
    if isinstance(value, bool) or not isinstance(value, int | float) or value % 1:
        raise ValueError(f"{key} must be an integer or a string, got {value!r:.40}")
    return int(value)


def _parse_categories(path: Path, content: _ImageInfoFile, findings: Findings) -> dict[int, str]:
    """Return the class names by ascending id, without the unused supercategory that Roboflow adds as id 0."""
    names: dict[int, str] = {}
    for position, item in enumerate(content.categories):
        with findings.catch_row_error(path, f"categories[{position}]"):
            category_id = _parse_id(item, "id")
            name = parse_name(item, "name")
            if not isinstance(category_id, int) or names.setdefault(category_id, name) != name:
                raise ValueError(f"id must be a unique integer, got {category_id!r}")
    supercategories = [item.get("supercategory") for item in content.categories if str(item.get("id")) != "0"]
    is_supercategory = 0 in names and names[0] in supercategories
    if is_supercategory and all(str(item.get("category_id")) != "0" for item in content.annotations):
        del names[0]
    return dict(sorted(names.items()))


def _parse_images(
    path: Path, content: _ImageInfoFile, index: FileIndex, finder: CocoImageFinder, findings: Findings
) -> dict[int | str, Entry]:
    """Return an entry without boxes for each image, by id."""
    entries: dict[int | str, Entry] = {}
    for position, item in enumerate(content.images):
        with findings.catch_row_error(path, f"images[{position}]"):
            image_id = _parse_id(item, "id")
            if image_id in entries:
                raise ValueError(f"another image has the id {image_id!r}")
            *directories, name = split_path(parse_name(item, "file_name"))
            image = finder.find(directories, name)
            if image and not directories and not index.is_format_1:
                directories = list(image.parent.relative_to(index.root).parts)
            directories = [part for part in directories[-2:] if not IMAGE_DIRECTORY_PATTERN.fullmatch(part)]
            scene = item.get("scene", item.get("video_id", index.get_scene(directories, Path(name).stem)))
            entries[image_id] = Entry(image_id, path, image or path.parent / name, bool(image), str(scene))
            entries[image_id].size = parse_size(item.get("width"), item.get("height"))
    finder.discard_cross_split_matches(list(entries.values()))
    return entries


def _parse_annotations(
    path: Path, content: _ImageInfoFile, entries: dict[int | str, Entry], names: dict[int, str], findings: Findings
) -> None:
    """Fill `entries` with their boxes."""
    rows: dict[int | str, list[Row]] = {image_id: [] for image_id in entries}
    prediction_locations: dict[int | str, str] = {}
    for position, item in enumerate(content.annotations):
        location = f"annotations[{position}]"
        with findings.catch_row_error(path, location):
            image_id = _parse_id(item, "image_id")
            if image_id not in rows:
                raise ValueError(f"no image has the id {image_id!r}")
            rows[image_id].append(_parse_annotation(item, names, location))
            if has_model_score(item):
                prediction_locations.setdefault(image_id, location)
    for image_id, entry in entries.items():
        entry.fill(rows[image_id])
    for location in prediction_locations.values():
        findings.warn(MODEL_LABELED, format_location(path, location))


def _parse_annotation(item: JsonObject, names: dict[int, str], location: str) -> Row:
    category_id = _parse_id(item, "category_id")
    if isinstance(category_id, str) or category_id not in names:
        raise ValueError(f"no category has the id {category_id!r}")
    attributes = item["attributes"] if isinstance(item.get("attributes"), dict) else {}
    # CVAT writes the unrotated box and a `rotation` attribute.
    box = rotate_box(parse_xywh(item.get("bbox")), parse_optional_number(attributes.get("rotation")))
    is_ignored = parse_flag(item.get("iscrowd"), "iscrowd") or parse_flag(item.get("ignore"), "ignore")
    difficult = parse_flag(item.get("difficult", attributes.get("difficult")), "difficult")
    return Row(box, IGNORED if is_ignored else names[category_id], location, difficult)
