"""Converting any tool's results to the detections of a split's images."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from ...datasets import DROPPED, DatasetIndex, normalize_class_name
from ...errors import UserError
from ...structures import Detections, Record
from ..box_table import BoxTable
from .category_ids import Numbering, get_label, index_classes, infer_numbering
from .coordinates import check_box_scale, convert_to_pixels, match_rows
from .image_ids import match_images
from .readers import Key, ResultRows

log = logging.getLogger(__name__)
# This many top-scoring rows are matched to the ground truth, to verify how a file's ids are interpreted.
VERIFIED_ROW_COUNT = 20_000


def convert_results(
    rows: ResultRows,
    dataset: DatasetIndex,
    records: Sequence[Record],
    classes: Sequence[str],
    *,
    numbering: Numbering | None = None,
    image_ids: str | None = None,
    rename: Mapping[str, str] | None = None,
    drop_unknown: bool = False,
) -> list[Detections]:
    """Return the detections of each record, in file order. A row with an unknown image or class raises `UserError`.

    Args:
        classes: The names that labels index: the dataset's, followed by any that only the detector has.
        numbering, image_ids: The meaning of the file's category ids and image ids, if the user gave it.
        rename: New names for classes in the file. An empty name drops the class.
        drop_unknown: Drop the rows whose class name is not in `classes`.
    """
    gt = BoxTable.from_records(records)

    def count_matches(image_indices: np.ndarray) -> int:
        return len(match_rows(rows.boxes, image_indices, rows.scores, gt, VERIFIED_ROW_COUNT)[0])

    image_indices = match_images(rows, records, count_matches, image_ids)
    image_sizes = np.array([(record.width, record.height) for record in records])[image_indices]
    boxes = convert_to_pixels(rows, image_sizes)
    matched_rows, matched_labels = match_rows(boxes, image_indices, rows.scores, gt, VERIFIED_ROW_COUNT)
    if len(boxes) and len(gt) and not rows.metadata:
        check_box_scale(rows, boxes, image_indices, image_sizes, gt)
        if not len(matched_rows):
            log.warning("%s: no detection matches an object. Are these the right images and sizes?", rows.path)

    label_by_name = _index_class_names(dataset, classes, rename or {})
    keys = _get_class_keys(rows, label_by_name, prefer_ids=numbering is not None)
    ids = sorted({key for key in keys if not isinstance(key, str)})
    if numbering is None and ids:
        match_counts = np.zeros((len(ids), len(classes)), np.int64)
        for code, label in zip(rows.categories.codes[matched_rows].tolist(), matched_labels.tolist(), strict=True):
            if not isinstance(key := keys[code], str):
                match_counts[np.searchsorted(ids, key), label] += 1
        numbering = infer_numbering(rows.path, dataset, ids, match_counts, rows.default_numbering)

    def resolve_label(key: Key) -> int:
        if isinstance(key, str):
            name = key
        elif isinstance(numbering, str):
            return _resolve_category_id(key, dataset, numbering)
        elif not (name := (numbering or {}).get(int(key), "")):
            log.warning("%s: --numbering does not name class %s, so its detections are dropped", rows.path, key)
            return DROPPED
        if normalize_class_name(name) not in label_by_name and not drop_unknown:
            raise UserError(
                f"class {name!r} is not in the dataset ({', '.join(classes)}). If it is there under another name, "
                f"add --rename {name}=NAME. If not, list the classes to score with --classes"
            )
        return label_by_name.get(normalize_class_name(name), DROPPED)

    label_by_key = {}
    for key in dict.fromkeys(keys):
        try:
            label_by_key[key] = resolve_label(key)
        except UserError as error:
            raise rows.make_error(rows.categories.find_first_row(keys.index(key)), str(error)) from None
    labels = np.array([label_by_key[key] for key in keys], np.int64)[rows.categories.codes]

    detections = Detections(boxes, rows.scores, labels).select(labels != DROPPED)
    image_indices = image_indices[labels != DROPPED]
    ends = np.cumsum(np.bincount(image_indices, minlength=len(records)))
    return [detections.select(indices) for indices in np.split(np.argsort(image_indices, kind="stable"), ends[:-1])]


def _index_class_names(dataset: DatasetIndex, classes: Sequence[str], rename: Mapping[str, str]) -> dict[str, int]:
    """Return labels by normalized name. A class has its names from before and after any renaming."""
    labels = {normalize_class_name(item.name): get_label(item) for item in dataset.source_classes}
    labels |= {normalize_class_name(name): label for label, name in enumerate(classes)}
    targets = labels | {"": DROPPED}
    new_keys = {normalize_class_name(old): normalize_class_name(new) for old, new in rename.items()}
    return labels | {old: targets[new] for old, new in new_keys.items() if new in targets}


def _get_class_keys(rows: ResultRows, label_by_name: Mapping[str, int], prefer_ids: bool) -> list[Key]:
    """Return each of the file's categories as a name or as an id. Digits are a name only if a class has that name."""
    keys = [category_id if prefer_ids else name or category_id for category_id, name in rows.categories.values]
    names = {} if prefer_ids else label_by_name
    return [int(key) if isinstance(key, str) and key.isdecimal() and key not in names else key for key in keys]


def _resolve_category_id(category_id: float, dataset: DatasetIndex, numbering: str) -> int:
    classes = index_classes(dataset, numbering)
    if category_id not in classes:
        choices = ", ".join(f"{key} {item.name}" for key, item in classes.items()) or "it has no classes"
        raise UserError(
            f"category_id {category_id!r} is not in the dataset ({choices}). "
            f"Name the ids, as in --numbering {category_id}=NAME,..."
        )
    return get_label(classes[category_id])
