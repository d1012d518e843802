"""The host code between the two networks of a two-stage model: proposal selection, cropping and NMS.

The proposal network reads a downscaled frame. The refinement network reads a crop of the source frame around each
proposal, so it sees full resolution, and its cost is proportional to the number of proposals.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...geometry import MAX_SIDE, CropSpec, ResizeRule, box_iou, clip_boxes, round_up_to_stride
from ..processing import BoxFilter, RawDetections
from .model_info import TwoStageInfo

# The proposal network has one cell, and so at most one proposal, per this many input pixels.
PIXELS_PER_CELL = 64
PROPOSALS_PER_DETECTION = 4
# Bounds the activation memory of the refinement network.
MAX_CROPS_PER_BATCH = 64


class Regions(NamedTuple):
    """N crops to classify: their xyxy `windows` (N, 4) in frame pixels, and the refinement network's `priors` (N, 5).

    A prior is the proposal's xyxy box, from 0 to 1 across its window, followed by its score.
    """

    windows: np.ndarray
    priors: np.ndarray
    is_truncated: bool


def make_two_stage_info(crop_spec: CropSpec, limit: int, rule: ResizeRule) -> TwoStageInfo:
    """Return the settings for at most `limit` detections. A small input lowers the limit to its number of cells."""
    proposal_count = min(PROPOSALS_PER_DETECTION * limit, rule.height * rule.width // PIXELS_PER_CELL)
    return TwoStageInfo(crop_spec, min(limit, proposal_count), proposal_count)


def choose_input_rules(info: TwoStageInfo, rule: ResizeRule, height: int, width: int) -> list[ResizeRule]:
    """Return the resize rule of each proposal pass over a frame of this size. Each has the frame's aspect ratio.

    The frame's longer side is scaled to the longer side of `rule`. A very large frame gets a second pass at twice that
    size for its small objects; that pass alone would miss large ones.
    """
    frame_side = max(height, width)
    long_sides = [max(rule.height, rule.width)]
    if frame_side > info.crop_spec.fine_pass_side and 2 * long_sides[0] <= min(frame_side, MAX_SIDE):
        long_sides.append(2 * long_sides[0])
    rules = []
    for long_side in long_sides:
        # The top-k of the proposal network needs at least `proposal_count` cells.
        min_short_side = info.proposal_count * PIXELS_PER_CELL / long_side
        short_side = round_up_to_stride(max(min(height, width) * long_side // frame_side, min_short_side))
        size = (long_side, short_side) if height > width else (short_side, long_side)
        rules.append(ResizeRule(*size, keep_ratio=True))
    return rules


def select_regions(
    info: TwoStageInfo,
    boxes: np.ndarray,
    scores: np.ndarray,
    rule: ResizeRule,
    frame_size: tuple[int, int],
    box_filter: BoxFilter | None = None,
) -> Regions:
    """Return the regions of the proposals `boxes` (K, 4) and `scores` (K,), which are sorted by descending score.

    `boxes` are in the pixels of the input that `rule` made from a frame of `frame_size` (height, width).
    """
    scale = rule.compute_scale(*frame_size)
    is_candidate = scores >= info.crop_spec.min_score
    boxes = boxes[is_candidate] / scale
    scores = scores[is_candidate]
    # A proposal that starts beyond the frame lies in the input's padding.
    is_kept = (boxes[:, :2] < frame_size[::-1]).all(1)
    if box_filter is not None and len(boxes):
        is_kept &= box_filter(clip_boxes(boxes, *frame_size))
    indices = np.flatnonzero(is_kept)
    is_truncated = len(indices) > info.limit or bool(is_candidate.all())
    indices = indices[: info.limit]
    windows = info.crop_spec.compute_windows(boxes[indices], float(scale.max()))
    origins, sizes = _get_origins_and_sizes(windows)
    priors = np.column_stack([(boxes[indices] - origins) / sizes, scores[indices]])
    return Regions(windows, priors.astype(np.float32), is_truncated)


def refine_regions(
    info: TwoStageInfo,
    refine: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]],
    frame: np.ndarray,
    passes: list[Regions],
    class_count: int,
) -> RawDetections:
    """Run `refine` on the crops of all `passes` over `frame`, and return the detections after class-agnostic NMS."""
    windows = np.concatenate([regions.windows for regions in passes])
    priors = np.concatenate([regions.priors for regions in passes])
    boxes = np.empty((len(windows), 4), np.float32)
    scores = np.empty((len(windows), class_count), np.float32)
    for start in range(0, len(windows), MAX_CROPS_PER_BATCH):
        batch = slice(start, start + MAX_CROPS_PER_BATCH)
        crop_boxes, crop_scores = refine(info.crop_spec.extract_crops(frame, windows[batch]), priors[batch])
        origins, sizes = _get_origins_and_sizes(windows[batch])
        boxes[batch] = origins + crop_boxes[:, 0] * sizes
        scores[batch] = crop_scores[:, 0]
    kept = _apply_nms(boxes, scores.max(1), info.crop_spec.nms_iou)
    is_truncated = any(regions.is_truncated for regions in passes)
    return RawDetections(clip_boxes(boxes[kept], *frame.shape[:2]), scores[kept], info.limit, is_truncated)


def _get_origins_and_sizes(windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (x, y, x, y) and (w, h, w, h) for each of the (N, 4) xyxy `windows`."""
    origins = windows[:, [0, 1, 0, 1]]
    return origins, windows[:, [2, 3, 2, 3]] - origins


def _apply_nms(boxes: np.ndarray, scores: np.ndarray, max_iou: float) -> np.ndarray:
    """Return the indices of the boxes that greedy NMS keeps, by descending score."""
    order = np.argsort(-scores, kind="stable")
    with np.errstate(invalid="ignore"):  # two empty boxes have an IoU of NaN, which suppresses neither
        overlaps = np.triu(box_iou(boxes[order, None], boxes[order]) > max_iou, 1)
    is_kept = np.ones(len(order), bool)
    for index in np.flatnonzero(overlaps.any(1)):
        if is_kept[index]:
            is_kept &= ~overlaps[index]
    return order[is_kept]
