"""COCO JSON. Two extra keys store what COCO lacks: an annotation's `difficult` and an image's `scene`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...structures import Record
from ..annotations.index import DatasetIndex

IMAGES = "images/{split}"


def write(directory: Path, dataset: DatasetIndex) -> dict[str, int]:
    (directory / "annotations").mkdir()
    # MMDetection's coco_error_analysis requires `supercategory`.
    categories = [
        {"id": category_id, "name": name, "supercategory": name}
        for category_id, name in zip(dataset.category_ids, dataset.classes, strict=True)
    ]
    for split, records in dataset.splits.items():
        images, annotations = _convert_records(records, directory / IMAGES.format(split=split), dataset.category_ids)
        content = {"info": {}, "categories": categories, "images": images, "annotations": annotations}
        (directory / f"annotations/instances_{split}.json").write_text(json.dumps(content), encoding="utf-8")
    region_count = sum(len(record.ignored) for record in dataset.get_records())
    return {"ignored regions written as crowds of the first class, which other tools apply to it alone": region_count}


def _convert_records(
    records: Sequence[Record], image_directory: Path, category_ids: Sequence[int]
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Return the `images` and `annotations` of one split. Image ids are kept if they are unique integers."""
    keep_ids = len({record.image_id for record in records if isinstance(record.image_id, int)}) == len(records)
    images = []
    annotations = []
    for position, record in enumerate(records, 1):
        image_id = record.image_id if keep_ids else position
        file_name = record.path.relative_to(image_directory).as_posix()
        size = {"width": record.width, "height": record.height}
        images.append({"id": image_id, "file_name": file_name, **size, "scene": record.scene})
        for box, label, difficult in zip(record.boxes.tolist(), record.labels, record.difficult, strict=True):
            flags = {"iscrowd": 0, "difficult": 1} if difficult else {"iscrowd": 0}
            annotations.append(_make_annotation(image_id, category_ids[label], box) | flags)
        for box in record.ignored.tolist():
            annotations.append(_make_annotation(image_id, category_ids[0], box) | {"iscrowd": 1})
    # pycocotools never matches an annotation with id 0.
    return images, [{"id": annotation_id} | item for annotation_id, item in enumerate(annotations, 1)]


def _make_annotation(image_id: int | str, category_id: int, box: list[float]) -> dict[str, Any]:
    left, top, right, bottom = box
    x, y, width, height = (round(value, 6) for value in (left, top, right - left, bottom - top))
    return {"image_id": image_id, "category_id": category_id, "bbox": [x, y, width, height], "area": width * height}
