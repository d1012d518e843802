"""Find the images whose boxes are still those that `data label` predicted, in any label format."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from ...errors import UserError
from ...structures import Record
from ...utils import group_by
from ..discovery.file_index import FileIndex
from ..discovery.path_matching import get_stem, split_path
from ..discovery.split_names import get_original_stem
from ..findings import MODEL_LABELED, Findings
from ..readers._json import read_json
from .class_names import match_classes

MODEL_LABELS_FILE = "model-labelled.json"
MAX_BYTES = 2**30
# In pixels. It covers the rounding of coordinates when a label file is written or converted.
BOX_TOLERANCE = 0.05


class _PredictedBox(msgspec.Struct):
    box: tuple[float, float, float, float]
    name: str


class PredictedFrame(msgspec.Struct):
    """`digest` is that of the pixels before JPEG encoding. Version 0.1.0 did not record it."""

    image: str
    detections: list[_PredictedBox]
    digest: str | None = None


class _ModelLabels(msgspec.Struct):
    frames: list[PredictedFrame]


def read_predicted_frames(path: Path) -> list[PredictedFrame]:
    """Return the frames of a MODEL_LABELS_FILE."""
    return read_json(path, _ModelLabels, MAX_BYTES).frames


def report_model_labels(
    index: FileIndex, records: Sequence[Record], classes: Sequence[str], findings: Findings
) -> None:
    """Warn about each record whose boxes equal its predictions in a MODEL_LABELS_FILE in or next to the dataset."""
    if any(finding.kind == MODEL_LABELED and finding.split == findings.split for finding in findings):
        return  # The label format marks predictions itself.
    frames = group_by(_read_frames(index, findings), lambda frame: _get_image_key(frame.image))
    for record in records if frames else ():
        candidates = frames.get(_get_image_key(record.path.name), ())
        if any(_has_same_boxes(record, frame.detections, classes) for frame in candidates):
            findings.warn(MODEL_LABELED, record.path)


def _read_frames(index: FileIndex, findings: Findings) -> list[PredictedFrame]:
    frames = []
    for directory in (index.root.parent, *index.directories):
        if (path := directory / MODEL_LABELS_FILE).is_file():
            try:
                frames += read_predicted_frames(path)
            except UserError as error:
                findings.warn("unreadable list of model-labelled images", error)
    return frames


def _get_image_key(path: str) -> str:
    """Return the part of an image's path that survives moving it and uploading it to an annotation tool."""
    return get_original_stem(get_stem(split_path(path)[-1]))


def _has_same_boxes(record: Record, detections: Sequence[_PredictedBox], classes: Sequence[str]) -> bool:
    if len(detections) != len(record.boxes):
        return False
    boxes = np.reshape([detection.box for detection in detections], (-1, 1, 4))
    labels = np.reshape(match_classes([detection.name for detection in detections], classes), (-1, 1))
    is_equal = (np.abs(boxes - record.boxes) <= BOX_TOLERANCE).all(2) & (labels == record.labels)
    return bool(is_equal.any(1).all())
