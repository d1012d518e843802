"""Statistics of a split, and the checks that are too slow to run on every read."""

from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from ...errors import UserError
from ...geometry import box_area
from ...media import read_image
from ...structures import Record
from ...utils import map_in_threads
from ..findings import Findings
from ..splits.near_duplicates import NEAR_DUPLICATE_THRESHOLD, compute_fingerprint, iter_similarity_blocks
from .index import DatasetIndex

# Bin edges for the square root of a box's area, in pixels. COCO's small ends at 32 and its large starts at 96.
SIZE_EDGES = (0, 8, 16, 32, 96, 256, np.inf)
SIZE_NAMES = tuple(f"{low}-{high}" if high < np.inf else f"{low}+" for low, high in pairwise(SIZE_EDGES))
# JPEGs are decoded at a reduced scale, down to this many pixels per side. That still parses all of their data.
MIN_DECODED_SIZE = 80


def compute_box_sizes(records: Sequence[Record]) -> np.ndarray:
    """Return the square root of the area of every box."""
    return np.sqrt(box_area(np.concatenate([np.zeros((0, 4)), *(record.boxes for record in records)])))


def compute_split_statistics(records: Sequence[Record], classes: Sequence[str]) -> dict[str, Any]:
    """Return counts as plain data. `boxes` includes difficult boxes and excludes ignored regions."""
    labels = np.concatenate([np.zeros(0, np.int64), *(record.labels for record in records)])
    size_counts = np.histogram(compute_box_sizes(records), SIZE_EDGES)[0]
    return {
        "images": len(records),
        "boxes": len(labels),
        "difficult": sum(int(record.difficult.sum()) for record in records),
        "ignored_regions": sum(len(record.ignored) for record in records),
        "background_images": sum(not len(record.boxes) for record in records),
        "most_boxes_in_an_image": max((len(record.boxes) for record in records), default=0),
        "classes": dict(zip(classes, np.bincount(labels, minlength=len(classes)).tolist(), strict=True)),
        "sizes": dict(zip(SIZE_NAMES, size_counts.tolist(), strict=True)),
    }


def validate_dataset(dataset: DatasetIndex) -> None:
    """Add duplicate boxes, undecodable images and near-duplicates across splits to `dataset.findings`."""
    decoded: dict[str, tuple[list[Record], np.ndarray]] = {}
    for split, records in dataset.splits.items():
        findings = dataset.findings.for_split(split)
        for record in records:
            rows = list(zip(record.labels.tolist(), map(tuple, record.boxes.tolist()), strict=True))
            if duplicate_count := len(rows) - len(set(rows)):
                findings.warn("image with repeated boxes, kept", f"{record.path.with_suffix('')}: {duplicate_count}")
        if fingerprints := _compute_fingerprints(records, split, findings):
            decoded[split] = list(fingerprints), np.array(list(fingerprints.values()))
    for source_split, split in combinations(decoded, 2):
        sources, source_fingerprints = decoded[source_split]
        records, split_fingerprints = decoded[split]
        kind = f"near-duplicate that leaks from {source_split} into {split}"
        for start, similarities in iter_similarity_blocks(split_fingerprints, source_fingerprints):
            for row in np.flatnonzero(similarities.max(1) >= NEAR_DUPLICATE_THRESHOLD):
                message = f"{records[start + row].path} looks like {sources[similarities[row].argmax()].path}"
                dataset.findings.for_split(split).warn(kind, message)


def _compute_fingerprints(records: Sequence[Record], split: str, findings: Findings) -> dict[Record, np.ndarray]:
    """Return the fingerprint of each existing image that decodes, and report those that do not."""
    reported = {finding.message for finding in findings}
    present = [record for record in records if record.path.is_file()]
    results = map_in_threads(_try_fingerprint, present, f"Checking {split} images")
    fingerprints = {}
    for record, result in zip(present, results, strict=True):
        if isinstance(result, np.ndarray):
            fingerprints[record] = result
        elif result not in reported:
            findings.error("unreadable image", result)
    return fingerprints


def _try_fingerprint(record: Record) -> np.ndarray | str:
    """Return the image's fingerprint, or the error message."""
    try:
        return compute_fingerprint(read_image(record.path, min_size=MIN_DECODED_SIZE))
    except UserError as error:
        return str(error)
