"""Convert parsed labels to records. Image sizes and boxes are validated here, for all formats."""

from collections.abc import Sequence
from typing import SupportsIndex

import numpy as np

from ...errors import UserError
from ...media import get_upright_size, read_header
from ...structures import Record
from ...utils import group_by
from ..findings import OUTSIDE_IMAGE, ZERO_AREA, Findings
from ..readers._types import IGNORED, Entry, RawSplit
from .class_names import normalize_class_name

IGNORED_LABEL = -1
# Rotated boxes and rounded coordinates extend slightly past the image. A smaller visible fraction gets a warning.
MIN_VISIBLE_FRACTION = 0.5
# From this fraction of boxes entirely outside their image, the labels are taken to be for another image size.
MAX_OUTSIDE_FRACTION = 0.05
# The limit for one clip is higher, because tracks often continue after their object has left the frame.
MAX_CLIP_OUTSIDE_FRACTION = 0.5


def build_records(split: RawSplit, classes: Sequence[str], require_images: bool, findings: Findings) -> list[Record]:
    """Return a record for each entry, with labels that index `classes`."""
    if split.prepare_images:
        split.prepare_images(findings, require_images)
    labels_by_key = {normalize_class_name(name): label for label, name in enumerate(classes)}
    labels_by_name = {IGNORED: IGNORED_LABEL}
    records: dict[int | str, Record] = {}
    outside_boxes: list[tuple[Entry, str]] = []
    for entry in split.entries:
        for name in sorted(set(entry.names) - labels_by_name.keys()):
            label = labels_by_key[normalize_class_name(name)]
            labels_by_name[name] = label
            if name != classes[label]:
                location = entry.format_row_location(entry.names.index(name))
                findings.warn("class spelled another way", f"{location}: {name!r} is read as {classes[label]!r}")
        labels = np.array([labels_by_name[name] for name in entry.names], np.int64)
        size = _resolve_size(entry, require_images, findings)
        record = _build_record(entry, labels, size, findings, outside_boxes)
        if (first := records.setdefault(entry.image_id, record)) is not record:
            findings.error("two images with one id", f"{first.path} and {record.path} are both {entry.image_id!r}")
    if outside_boxes:
        _report_outside_boxes(split.entries, outside_boxes, findings)
    return list(records.values())


def _resolve_size(entry: Entry, require_image: bool, findings: Findings) -> tuple[int, int]:
    """Return the (width, height) of the image, or else the declared size, or else (0, 0)."""
    declared = (round(entry.size[0]), round(entry.size[1])) if entry.size else (0, 0)
    if not entry.has_image:
        if require_image or entry.is_normalized:
            stem = entry.image_path.stem
            findings.error("missing image", f"{entry.label_path}: there is no image {stem!r} for these labels")
        return declared
    try:
        width, height, orientation = read_header(entry.image_path)
    except UserError as error:
        findings.error("unreadable image", error)
        return declared
    size = get_upright_size(width, height, orientation)
    if entry.size and declared != size:
        hint = "; was it labeled without its EXIF rotation?" if declared == size[::-1] else ""
        sizes = f"declares {declared[0]}x{declared[1]}, but {entry.image_path} is {size[0]}x{size[1]}"
        findings.error("wrong stated size", f"{entry.label_path}: {sizes}{hint}")
        return declared
    # Not every tool applies the EXIF tag. Only a declared size with swapped sides shows that this one did.
    if orientation != 1 and len(entry.boxes) and not (entry.size and size != (width, height)):
        findings.warn("image that its EXIF tag turns; check its boxes with `uav-detr data browse`", entry.image_path)
    return size


def _is_normalized(boxes: np.ndarray) -> bool:
    """Return whether all xyxy `boxes` start in the first pixel and are no larger than one pixel."""
    return bool((boxes % 1).any() and boxes[:, :2].max() <= 1 and (boxes[:, 2:] - boxes[:, :2]).max() <= 1)


def _build_record(
    entry: Entry, labels: np.ndarray, size: tuple[int, int], findings: Findings, outside_boxes: list[tuple[Entry, str]]
) -> Record:
    """Return the record of the valid boxes. Boxes entirely outside the image are appended to `outside_boxes`."""
    width, height = size
    bounds = np.array([width, height, width, height])
    boxes = entry.boxes * bounds if entry.is_normalized and width else entry.boxes
    sides = boxes[:, 2:] - boxes[:, :2]
    min_side = np.minimum(sides[:, 0], sides[:, 1])
    keep = min_side > 0
    is_object = labels != IGNORED_LABEL

    def format_box(row: SupportsIndex) -> str:
        coordinates = ", ".join(f"{value:g}" for value in boxes[int(row)])
        return f"{entry.format_row_location(int(row))}: ({coordinates})"

    if not entry.is_normalized and len(boxes) and boxes[0, 0] <= 1 and _is_normalized(boxes[keep & is_object]):
        findings.error("bad box", f"{format_box(0)} is normalized to the image size; expected pixels")
    if not keep.all():
        for row in np.flatnonzero(min_side < 0):
            findings.error("bad box", f"{format_box(row)} has a negative width or height")
        for row in np.flatnonzero(min_side == 0):
            findings.warn(ZERO_AREA, format_box(row))
    if width and ((boxes < 0) | (boxes > bounds)).any():
        clipped = boxes.clip(0, bounds)
        visible_area = (clipped[:, 2:] - clipped[:, :2]).prod(1)
        for row in np.flatnonzero(keep & (visible_area == 0)):
            outside_boxes.append((entry, f"{format_box(row)} lies outside the {width}x{height} image"))
        keep &= visible_area > 0
        for row in np.flatnonzero(keep & (visible_area < MIN_VISIBLE_FRACTION * sides.prod(1))):
            findings.warn("box mostly outside its image, kept", f"{format_box(row)} in {width}x{height}")
    objects = keep & is_object
    difficult = np.zeros(len(labels), bool) if entry.difficult is None else entry.difficult
    return Record(
        entry.image_id,
        entry.image_path,
        width,
        height,
        boxes[objects],
        labels[objects],
        difficult[objects],
        ignored=boxes[keep & ~is_object],
        scene=entry.scene,
        clip=entry.clip,
        frame=entry.frame,
    )


def _report_outside_boxes(
    entries: Sequence[Entry], outside_boxes: Sequence[tuple[Entry, str]], findings: Findings
) -> None:
    """Report the boxes outside their image as warnings or, where they are frequent, as errors.

    Each clip is judged separately, and all other images together.
    """
    entries_by_clip = group_by(entries, lambda entry: entry.clip)
    for clip, outside in group_by(outside_boxes, lambda item: item[0].clip).items():
        box_count = sum(len(entry.boxes) for entry in entries_by_clip[clip])
        max_fraction = MAX_CLIP_OUTSIDE_FRACTION if clip else MAX_OUTSIDE_FRACTION
        if clip and entries_by_clip[clip][0].size:  # The declared size has been checked against the frames.
            max_fraction = 1
        hint = f"{len(outside):,} of {box_count:,} boxes do. Were the images resized after labeling?"
        for _, message in outside:
            if len(outside) < max_fraction * box_count:
                findings.warn(OUTSIDE_IMAGE, message)
            else:
                findings.error("bad box", f"{message}; {hint}")
