"""Pascal VOC: `JPEGImages`, `Annotations` and `ImageSets/Main`. Coordinates keep their decimals and count from 0."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from ...structures import Record
from ..annotations.index import DatasetIndex
from ..readers.voc import BOX_TAGS
from ._losses import count_lost_regions_and_scenes

IMAGES = "JPEGImages"


def write(directory: Path, dataset: DatasetIndex) -> dict[str, int]:
    (directory / "Annotations").mkdir()
    (directory / "ImageSets/Main").mkdir(parents=True)
    for split, records in dataset.splits.items():
        if split not in dataset.unlabeled_splits:
            for record in records:
                write_annotation(directory / "Annotations" / f"{record.path.stem}.xml", record, dataset.classes)
        stems = "".join(f"{record.path.stem}\n" for record in records)
        (directory / f"ImageSets/Main/{split}.txt").write_text(stems, encoding="utf-8")
    used_labels = {label for record in dataset.get_records() for label in record.labels.tolist()}
    unused_count = len(dataset.classes) - len(used_labels)
    return count_lost_regions_and_scenes(dataset) | {"classes without boxes left out": unused_count}


def write_annotation(path: Path, record: Record, classes: Sequence[str]) -> None:
    """Write the XML file of one image."""
    root = _add_children(Element("annotation"), {"folder": record.path.parent.name, "filename": record.path.name})
    _add_children(SubElement(root, "size"), {"width": record.width, "height": record.height, "depth": 3})
    for box, label, difficult in zip(record.boxes.tolist(), record.labels, record.difficult, strict=True):
        item = _add_children(SubElement(root, "object"), {"name": classes[label], "difficult": int(difficult)})
        coordinates: dict[str, object] = {tag: f"{value:.10g}" for tag, value in zip(BOX_TAGS, box, strict=True)}
        _add_children(SubElement(item, "bndbox"), coordinates)
    indent(root)
    ElementTree(root).write(path, encoding="utf-8")


def _add_children(parent: Element, values: dict[str, object]) -> Element:
    for tag, value in values.items():
        SubElement(parent, tag).text = str(value)
    return parent
