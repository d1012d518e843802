"""CVAT XML "for images", to upload to a task made of `images/` with the label definitions in `labels.json`.

If `dataset.notes` has a `model`, the boxes are marked as its predictions.
"""

import json
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from ..annotations.index import DatasetIndex

IMAGES = "images"
BOX_ATTRIBUTES = ("xtl", "ytl", "xbr", "ybr")


def write(directory: Path, dataset: DatasetIndex) -> dict[str, int]:
    model = dataset.notes.get("model")
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    task = SubElement(SubElement(root, "meta"), "task")
    SubElement(task, "name").text = f"model-labelled by {model}" if model else directory.name
    SubElement(task, "mode").text = "annotation"
    labels = SubElement(task, "labels")
    for name in dataset.classes:
        SubElement(SubElement(labels, "label"), "name").text = name
    # CVAT numbers the images of a task in the order of their names.
    for image_id, record in enumerate(sorted(dataset.get_records(), key=lambda record: record.path.name)):
        size = {"width": str(record.width), "height": str(record.height)}
        image = SubElement(root, "image", {"id": str(image_id), "name": record.path.name, **size})
        for box, label in zip(record.boxes.tolist(), record.labels.tolist(), strict=True):
            attributes = {"label": dataset.classes[label], "source": "auto" if model else "file", "occluded": "0"}
            attributes |= {key: f"{value:.2f}" for key, value in zip(BOX_ATTRIBUTES, box, strict=True)}
            SubElement(image, "box", attributes)
    indent(root)
    ElementTree(root).write(directory / "annotations.xml", encoding="utf-8", xml_declaration=True)
    definitions = [{"name": name, "type": "rectangle", "attributes": []} for name in dataset.classes]
    (directory / "labels.json").write_text(json.dumps(definitions, indent=2), encoding="utf-8")
    return {}
