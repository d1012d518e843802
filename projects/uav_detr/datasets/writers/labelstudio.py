"""Label Studio tasks with the boxes as predictions, and the matching labeling interface.

Images are referenced as local files. The document root is the parent of the dataset's directory.
"""

import json
from pathlib import Path
from urllib.parse import quote
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from ...structures import Record
from ..annotations.index import DatasetIndex

IMAGES = "images"


def write(directory: Path, dataset: DatasetIndex) -> dict[str, int]:
    model_version = f"model-labelled by {dataset.notes['model']}"
    image_directory = f"{directory.resolve().name}/{IMAGES}"
    tasks = [
        {
            "data": {"image": "/data/local-files/?d=" + quote(f"{image_directory}/{record.path.name}")},
            "predictions": [{"model_version": model_version, "result": _make_results(record, dataset.classes)}],
        }
        for record in dataset.get_records()
    ]
    (directory / "tasks.json").write_text(json.dumps(tasks, indent=2), encoding="utf-8")
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image", zoom="true", zoomControl="true")
    labels = SubElement(view, "RectangleLabels", name="label", toName="image")
    for name in dataset.classes:
        SubElement(labels, "Label", value=name)
    indent(view)
    ElementTree(view).write(directory / "interface.xml", encoding="utf-8")
    return {}


def _make_results(record: Record, classes: tuple[str, ...]) -> list[dict]:
    percentages = record.boxes / ([record.width, record.height] * 2) * 100
    common = {"type": "rectanglelabels", "from_name": "label", "to_name": "image", "image_rotation": 0}
    common |= {"original_width": record.width, "original_height": record.height}
    results: list[dict] = []
    for (left, top, right, bottom), label in zip(percentages.tolist(), record.labels.tolist(), strict=True):
        value = {"x": left, "y": top, "width": right - left, "height": bottom - top, "rotation": 0}
        results.append({"id": f"box{len(results)}", **common, "value": value | {"rectanglelabels": [classes[label]]}})
    return results
