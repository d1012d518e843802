"""Checking that the boxes of a results file are in the pixels of the source images."""

from collections.abc import Iterator

import numpy as np

from ...errors import UserError
from ...geometry import STRIDE
from ..box_table import BoxTable, to_xywh
from ..protocols.matching import find_overlapping_pairs, match_greedily
from .readers import ResultRows

# Boxes may extend past their image by this factor.
MAX_EXTENT = 1.25
COMMON_INPUT_SIDES = (320, 416, 512, 608, 640, 768, 800, 896, 960, 1024, 1280, 1333, 1536, 1920)
# The number of top-scoring rows on which other coordinate systems are tried.
SAMPLE_SIZE = 200
# Another system is evident if it gives this many matches, this many times the file's, and this fraction of the sample.
MIN_MATCH_COUNT = 3
MIN_MATCH_RATIO = 3
MIN_MATCH_FRACTION = 0.2


def match_rows(
    boxes: np.ndarray, image_indices: np.ndarray, scores: np.ndarray, gt: BoxTable, row_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return those of the `row_count` top-scoring rows that match a box of any class, and those boxes' labels."""
    rows = np.argsort(-scores, kind="stable")[:row_count]
    rows = rows[np.argsort(image_indices[rows], kind="stable")]
    table = BoxTable(image_indices[rows], boxes[rows], np.zeros_like(rows), scores[rows], np.zeros(len(rows), bool))
    candidates = gt.select(np.isin(gt.image_indices, table.image_indices))
    match_indices = match_greedily(find_overlapping_pairs(table, candidates, same_class=False), len(table))
    return rows[match_indices >= 0], candidates.labels[match_indices[match_indices >= 0]]


def convert_to_pixels(rows: ResultRows, image_sizes: np.ndarray) -> np.ndarray:
    """Return (n, 4) xyxy pixels, given each row's (width, height). Reject boxes that evidently have another format."""
    if rows.is_normalized:
        if len(unknown_rows := np.flatnonzero(image_sizes[:, 0] == 0)):
            raise rows.make_error(unknown_rows[0], "its box is normalized, but the image is missing and has no size")
        return rows.boxes * np.tile(image_sizes, 2)
    xywh = to_xywh(rows.boxes)
    if xywh[:, 2:].any() and xywh.max() <= 1:
        raise UserError(f"{rows.path}: no bbox has a value above 1; they must be in pixels, not fractions of the image")
    limits = MAX_EXTENT * image_sizes
    fits_as_xyxy = (xywh[:, :2] <= xywh[:, 2:]).all() and (xywh[:, 2:] <= limits).all()
    if fits_as_xyxy and (rows.boxes[:, 2:] > limits).any(1).sum() >= max(5, len(xywh) / 10):
        raise UserError(
            f"{rows.path}: the boxes fit the images only as [x1, y1, x2, y2]; bbox must be [x, y, width, height]"
        )
    return rows.boxes


def check_box_scale(
    rows: ResultRows, boxes: np.ndarray, image_indices: np.ndarray, image_sizes: np.ndarray, gt: BoxTable
) -> None:
    """Raise `UserError` if `boxes` match the ground truth far better when read as pixels of a network's input."""
    sample = np.argsort(-rows.scores, kind="stable")[: min(SAMPLE_SIZE, len(gt))]
    sample = sample[image_sizes[sample].all(1)]

    def count_matches(sample_boxes: np.ndarray) -> int:
        return len(match_rows(sample_boxes, image_indices[sample], rows.scores[sample], gt, len(sample))[0])

    match_count = count_matches(boxes[sample])
    required_count = max(MIN_MATCH_COUNT, MIN_MATCH_RATIO * match_count, MIN_MATCH_FRACTION * len(sample))
    if required_count > len(sample):
        return
    counts = {
        description: count_matches((boxes[sample] - np.tile(offset, 2)) / np.tile(scale, 2))
        for description, scale, offset in _iter_input_transforms(image_sizes[sample], boxes[:, 2:].max(0))
    }
    best = max(counts, key=counts.__getitem__)
    if counts[best] >= required_count:
        raise UserError(
            f"{rows.path}: its boxes appear to be in pixels of the network's input ({best}), so it is not scored. "
            f"Read that way, {counts[best]} of the {len(sample)} top-scoring boxes match an object, against "
            f"{match_count} as written. Rescale them to the source images"
        )


def _iter_input_transforms(image_sizes: np.ndarray, extent: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield common resizing rules as a description, and the (n, 2) scale and offset from the image to the input.

    `extent` is the largest (x, y) of any box, which suggests one more input size.
    """
    no_offset = np.zeros(image_sizes.shape)
    input_sizes = [np.array([side, side]) for side in COMMON_INPUT_SIDES]
    for input_size in [*input_sizes, STRIDE * np.ceil(np.maximum(extent, 1) / STRIDE)]:
        name = f"{input_size[1]:g}x{input_size[0]:g}"
        yield f"stretched to {name}", input_size / image_sizes, no_offset
        scale = np.repeat((input_size / image_sizes).min(1, keepdims=True), 2, 1)
        padding = input_size - scale * image_sizes
        yield f"resized to fit {name}", scale, no_offset
        yield f"letterboxed to {name}", scale, padding / 2
        yield f"letterboxed to fit {name}, with minimal padding", scale, padding % STRIDE / 2
