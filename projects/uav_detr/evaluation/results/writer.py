"""Writing COCO results files, and the ground-truth file that matches one."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

import msgspec
import numpy as np

from ...structures import Detections, Record
from ...utils import atomic_write
from ..box_table import to_xywh

if TYPE_CHECKING:  # `predict` does not load the dataset readers
    from .readers import ResultsMetadata

# Nine digits distinguish any two float32 values, so a file scores exactly as the detections that it was written from.
FLOAT_FORMAT = "%.9g"
ENTRY_FORMAT = f'{{"image_id":%s,%s,"bbox":[{",".join([FLOAT_FORMAT] * 4)}],"score":{FLOAT_FORMAT}}}'


class CocoResultsWriter:
    """Streams detections to a binary `file` as a JSON list with one entry per line. Call `finish` to close the list.

    Args:
        category_ids: The `category_id` of each label.
        class_names: The `category_name` of each label, if the entries should have one.
        metadata: Stored in the first entry.
    """

    def __init__(
        self,
        file: IO[bytes],
        category_ids: Sequence[int | str],
        class_names: Sequence[str] | None = None,
        metadata: "ResultsMetadata | None" = None,
    ) -> None:
        self._file = file
        self._metadata = metadata
        self._is_empty = True
        self._categories = [f'"category_id":{json.dumps(category_id)}' for category_id in category_ids]
        for label, name in enumerate(class_names or ()):
            self._categories[label] += f',"category_name":{json.dumps(name)}'
        file.write(b"[")

    def write(self, image_id: int | str, detections: Detections) -> None:
        if not len(detections):
            return
        encoded_id = json.dumps(image_id)
        rows = np.column_stack([to_xywh(detections.boxes), detections.scores]).tolist()
        lines = [
            ENTRY_FORMAT % (encoded_id, self._categories[label], *values)
            for label, values in zip(detections.labels.tolist(), rows, strict=True)
        ]
        if self._is_empty and self._metadata is not None:
            lines[0] = f'{lines[0][:-1]},"uav_detr":{json.dumps(msgspec.to_builtins(self._metadata))}}}'
        separator = "\n" if self._is_empty else ",\n"
        self._file.write((separator + ",\n".join(lines)).encode())
        self._is_empty = False

    def finish(self) -> None:
        self._file.write(b"\n]\n")


def write_results(
    path: Path,
    records: Sequence[Record],
    detections: Sequence[Detections],
    category_ids: Sequence[int],
    class_names: Sequence[str] | None = None,
    metadata: "ResultsMetadata | None" = None,
) -> None:
    """Write the detections of each record atomically, with the dataset's image and category ids."""
    with atomic_write(path) as file:
        writer = CocoResultsWriter(file, category_ids, class_names, metadata)
        for record, image_detections in zip(records, detections, strict=True):
            writer.write(record.image_id, image_detections)
        writer.finish()


def encode_ground_truth(records: Sequence[Record], category_ids: Sequence[int], class_names: Sequence[str]) -> str:
    """Return a COCO annotation file with the ids of `write_results`, on which pycocotools gives our COCO metrics."""
    from ..protocols.coco import build_annotation_columns, to_annotation_dicts  # `predict` does not need hotcoco

    annotations = to_annotation_dicts(build_annotation_columns(records, len(class_names)))
    for annotation in annotations:
        annotation["image_id"] = records[annotation["image_id"] - 1].image_id
        annotation["category_id"] = category_ids[annotation["category_id"] - 1]
    images = [
        {"id": record.image_id, "file_name": record.path.name, "width": record.width, "height": record.height}
        for record in records
    ]
    # MMDetection's coco_error_analysis needs a supercategory, and assumes that the categories are sorted by id.
    categories = [
        {"id": category_id, "name": name, "supercategory": name}
        for category_id, name in sorted(zip(category_ids, class_names, strict=True))
    ]
    return json.dumps({"info": {}, "images": images, "categories": categories, "annotations": annotations})
