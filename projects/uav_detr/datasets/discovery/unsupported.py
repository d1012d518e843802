"""Error messages for datasets that no reader supports."""

import re
from collections.abc import Sequence
from pathlib import Path

from ...media import IMAGE_SUFFIXES
from ..readers._text import read_head
from ..readers.backgrounds import find_possible_label_file
from .file_index import FileIndex

EXPORT_HINT = "which is not supported. Export the dataset as COCO, YOLO or Pascal VOC"
UNPACK_HINT = "Unpack it, and pass the directory"
# A pattern for the file name, a pattern for the start of the content, and the description.
UNSUPPORTED_FORMATS = (
    (r".*\.txt", r"(?i)^.*\.(jpe?g|png|bmp)( +(-?[\d.]+,){4}\d+)+ *$",
     f"Roboflow's YOLO Keras or YOLOv4 PyTorch export, {EXPORT_HINT}"),
    (r".*\.txt", r"\A[A-Za-z]\S*( +-?[\d.]+){14}", f"KITTI's format, {EXPORT_HINT}"),
    (r".*\.csv", r"(?i)\A.*x_?min", f"a CSV table of boxes (TensorFlow, Open Images), {EXPORT_HINT}"),
    (r".*\.csv", r"(?i)\A.*\.(jpe?g|png|bmp)(,-?[\d.]+){4},", f"RetinaNet's CSV format, {EXPORT_HINT}"),
    (r"_classes\.csv", "", "an export for classification, which has no boxes. Export the dataset for object detection"),
    (r".*\.(json|csv)", r"shape_attributes|_via_settings", f"a file of the VGG Image Annotator, {EXPORT_HINT}"),
    (r".*\.json", r'(?s)\A\s*\[.*"annotations".*"coordinates"', f"CreateML json, {EXPORT_HINT}"),
    (r".*\.json", r'"classTitle"|"geometryType"', f"Supervisely's format, {EXPORT_HINT}"),
    (r".*\.json", r'(?s)"asset".*"regions"', f"VoTT's format, {EXPORT_HINT}"),
    (r".*\.json", r'(?s)\A\s*\[.*"bbox".*"score"|\A\s*\[.*"score".*"bbox"',
     "a file of detections, not of labels. `uav-detr score` takes it"),
    (r".*\.(tfrecords?|record)(-\d+-of-\d+)?", "", f"a TFRecord file, {EXPORT_HINT}"),
    (r".*\.(parquet|arrow)|metadata\.jsonl", "", f"a Hugging Face dataset, {EXPORT_HINT}"),
    (r".*\.(ndjson|jsonl|manifest)", "", f"a JSON Lines export, {EXPORT_HINT}"),
    (r".*\.(zip|tar|tgz|gz|xz|7z|rar)", "", f"an archive. {UNPACK_HINT}"),
    (r".*\.(xml|json)", r"\A\s*\Z", "empty; export it again"),
)  # fmt: skip
SAMPLES_PER_DIRECTORY = 20


def describe_unsupported_file(path: Path) -> str | None:
    """Return a message that names the format of `path`, if that is a known format without a reader."""
    for name_pattern, content_pattern, description in UNSUPPORTED_FORMATS:
        has_name = re.fullmatch(name_pattern, path.name, re.IGNORECASE)
        if has_name and re.search(content_pattern, read_head(path), re.MULTILINE):
            return f"{path} is {description}"
    return None


def describe_missing_labels(index: FileIndex, format: str | None, formats: Sequence[str]) -> str:
    """Return the message for a dataset without labels in `format` or, if that is None, in any of `formats`."""
    path = index.file or index.root
    samples = [index.file] if index.file else sample_non_image_files(index, index.root)
    descriptions = filter(None, map(describe_unsupported_file, samples))
    # Archives rank last, because they are often kept next to their unpacked content.
    if message := min(descriptions, key=lambda message: message.endswith(UNPACK_HINT), default=None):
        return message
    if format == "backgrounds":
        return f"{path}: found no images; pass a directory of images"
    message = (
        f"{path}: found no {format or ', '.join(formats)} labels. "
        "Pass the unpacked directory with the images and their labels, a COCO JSON file or a YOLO data.yaml"
    )
    if not index.file and not format and index.images:
        message += (
            f". If the images contain no objects and {find_possible_label_file(index)} is not a label file, "
            "move it away or add --format backgrounds"
        )
    return message


def sample_non_image_files(index: FileIndex, root: Path) -> list[Path]:
    """Return the first few files that are not images from each directory under `root`."""
    image_suffixes = tuple(IMAGE_SUFFIXES)
    samples = []
    for directory in index.list_subtree(root):
        names = [name for name in index.directories.get(directory, ()) if not name.lower().endswith(image_suffixes)]
        samples += [directory / name for name in names[:SAMPLES_PER_DIRECTORY]]
    return samples
