"""Selecting the most informative frames of unlabeled footage, in one pass, bounded memory and linear time."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ..media import Frame, Source
from ..structures import Detections

# The fraction of the selection for each kind of frame. What one kind cannot fill goes to the others.
KIND_FRACTIONS = {"uncertain": 0.5, "confident": 0.25, "empty": 0.25}
# A score is uncertain within this fraction of the way from the threshold to 0, or from the threshold to 1.
UNCERTAINTY_MARGIN = 0.5
THUMBNAIL_SIZE = 8
# Time adds up to TIME_WEIGHT to the distance between two frames, since a small new object barely changes a thumbnail.
TIME_WEIGHT = 0.25
TIME_SATURATION_SECONDS = 10.0
# The number of candidates for each requested frame, before and after pruning.
MAX_CANDIDATE_RATIO = 3
PRUNED_CANDIDATE_RATIO = 2
# Distances are computed within blocks of this many consecutive candidates, where most near-duplicates are.
BLOCK_SIZE = 512


@dataclass(frozen=True, eq=False)
class FrameCandidate:
    """A frame without its pixels.

    Attributes:
        index: Its position among all analyzed frames.
        frame_index, time: Its index and time in seconds in a video; None and 0 for an image.
        detections: Those that reach the threshold.
        kind: A key of `KIND_FRACTIONS`.
        uncertainty: From 0 to 1, which means a score at the threshold or a change in the number of detections.
        descriptor: A feature vector of the image and its most uncertain box. Unrelated frames are about 1 apart.
        digest: Of its pixels.
        is_labeled: Whether it is labeled already. It is then never selected, and frames like it are avoided.
    """

    index: int
    source: Source
    frame_index: int | None
    time: float
    detections: Detections
    kind: str
    uncertainty: float
    descriptor: np.ndarray
    digest: str
    is_labeled: bool


class FrameSelector:
    """Selects `count` frames. It keeps at most `MAX_CANDIDATE_RATIO * count` candidates, however many it is given."""

    def __init__(self, count: int, threshold: float) -> None:
        self.count = count
        self.threshold = threshold
        self.min_score = (1 - UNCERTAINTY_MARGIN) * threshold
        self.frame_count = 0
        self.labeled_count = 0
        self._candidates: dict[str, FrameCandidate] = {}
        self._labeled: dict[str, FrameCandidate] = {}
        self._previous: FrameCandidate | None = None

    def add(self, frame: Frame, detections: Detections, digest: str, is_labeled: bool = False) -> FrameCandidate | None:
        """Consider the next frame, with its detections down to `min_score`.

        Return its candidate, or None if it is labeled or a candidate has the same `digest`.
        """
        max_score = self.threshold + UNCERTAINTY_MARGIN * (1 - self.threshold)
        uncertainties = np.interp(detections.scores, [self.min_score, self.threshold, max_score], [0, 1, 0])
        box = detections.boxes[uncertainties.argmax()] if len(uncertainties) else None
        detections = detections.select_above(self.threshold)
        uncertainty = float(uncertainties.max(initial=0))
        previous = self._previous
        if previous and previous.source == frame.source and len(previous.detections) != len(detections):
            uncertainty = 1.0
        candidate = FrameCandidate(
            index=self.frame_count,
            source=frame.source,
            frame_index=frame.index,
            time=frame.time or 0.0,
            detections=detections,
            kind="uncertain" if uncertainty > 0 else "confident" if len(detections) else "empty",
            uncertainty=uncertainty,
            descriptor=_compute_descriptor(frame.image, box),
            digest=digest,
            is_labeled=is_labeled,
        )
        self._previous = candidate
        self.frame_count += 1
        if is_labeled:
            self.labeled_count += 1
            self._labeled.setdefault(digest, candidate)
            return None
        return candidate if self._candidates.setdefault(digest, candidate) is candidate else None

    def prune(self) -> list[FrameCandidate]:
        """If there are too many candidates, drop the least informative ones and return them."""
        if len(self._candidates) < MAX_CANDIDATE_RATIO * self.count:
            return []
        candidates = self._candidates.values()
        self._candidates = {item.digest: item for item in self.select(PRUNED_CANDIDATE_RATIO * self.count)}
        return [candidate for candidate in candidates if candidate.digest not in self._candidates]

    def select(self, count: int | None = None) -> list[FrameCandidate]:
        """Return the best `count` candidates in their original order, with each kind in proportion."""
        available = Counter(candidate.kind for candidate in self._candidates.values())
        quotas = dict.fromkeys(KIND_FRACTIONS, 0)
        for _ in range(min(count or self.count, available.total())):
            unfilled = [kind for kind in quotas if quotas[kind] < available[kind]]
            quotas[min(unfilled, key=lambda kind: quotas[kind] / KIND_FRACTIONS[kind])] += 1
        candidates = sorted([*self._candidates.values(), *self._labeled.values()], key=lambda item: item.index)
        selected = []
        for kind, quota in quotas.items():
            if quota:
                selected += _sample_farthest([item for item in candidates if item.kind == kind], quota)
        return sorted(selected, key=lambda item: item.index)


def _compute_descriptor(image: np.ndarray, box: np.ndarray | None) -> np.ndarray:
    """Return thumbnails of the image and the box, and the box's position and scale, as one vector."""
    height, width = image.shape[:2]
    thumbnail = _compute_thumbnail(image)
    if box is None:
        return np.concatenate([thumbnail, np.zeros(len(thumbnail) + 3, np.float32)])
    left, top, right, bottom = box.tolist()
    crop = image[
        min(max(int(top), 0), height - 1) : max(math.ceil(bottom), int(top) + 1, 1),
        min(max(int(left), 0), width - 1) : max(math.ceil(right), int(left) + 1, 1),
    ]
    scale = math.log2(max(crop.shape[:2]) / max(height, width)) / 4
    geometry = [(left + right) / 2 / width - 0.5, (top + bottom) / 2 / height - 0.5, scale]
    return np.concatenate([thumbnail, _compute_thumbnail(crop), np.array(geometry, np.float32)])


def _compute_thumbnail(image: np.ndarray) -> np.ndarray:
    thumbnail = cv2.resize(image, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)
    pixels = thumbnail.astype(np.float32).ravel()
    return pixels / np.float32(64 * math.sqrt(len(pixels)))


def _sample_farthest(candidates: Sequence[FrameCandidate], count: int) -> list[FrameCandidate]:
    """Return `count` unlabeled candidates by farthest point sampling, which is exact up to `BLOCK_SIZE` candidates.

    Each block is sampled separately. Its priorities never increase, so the highest ones overall are a prefix of each.
    """
    ranked = []
    for start in range(0, len(candidates), BLOCK_SIZE):
        ranked += _rank_block(candidates[start : start + BLOCK_SIZE], count)
    ranked.sort(key=lambda item: -item[0])
    return [candidate for _, candidate in ranked[:count]]


def _rank_block(candidates: Sequence[FrameCandidate], count: int) -> list[tuple[float, FrameCandidate]]:
    """Return up to `count` unlabeled candidates in sampling order, each with its priority.

    That is the distance to the nearest labeled or earlier candidate, multiplied by up to 2 for uncertainty.
    """
    is_labeled = np.array([candidate.is_labeled for candidate in candidates])
    rows = np.flatnonzero(~is_labeled)
    if not len(rows):
        return []
    distances = _compute_distances(candidates, rows)
    weights = 1 + np.array([candidates[int(row)].uncertainty for row in rows])
    # The initial value exceeds every distance, so that the most uncertain candidate is first if none is labeled.
    nearest = distances[:, is_labeled].min(1, initial=1000)
    ranked = []
    for _ in range(min(count, len(rows))):
        priorities = nearest * weights
        best = int(priorities.argmax())
        ranked.append((float(priorities[best]), candidates[int(rows[best])]))
        nearest = np.minimum(nearest, distances[:, rows[best]])
        nearest[best] = -1
    return ranked


def _compute_distances(candidates: Sequence[FrameCandidate], rows: np.ndarray) -> np.ndarray:
    """Return the (len(rows), len(candidates)) distances in appearance and time."""
    descriptors = np.stack([candidate.descriptor for candidate in candidates])
    squared_norms = np.square(descriptors).sum(1)
    squared_distances = squared_norms[rows, None] + squared_norms - 2 * (descriptors[rows] @ descriptors.T)
    ids = {candidate.source: index for index, candidate in enumerate(candidates)}
    source_ids = np.array([ids[candidate.source] for candidate in candidates])
    times = np.array([candidate.time for candidate in candidates])
    time_distances = (np.abs(times[rows, None] - times) / TIME_SATURATION_SECONDS).clip(max=1)
    time_distances[source_ids[rows, None] != source_ids] = 1
    return np.sqrt(squared_distances.clip(0)) + TIME_WEIGHT * time_distances
