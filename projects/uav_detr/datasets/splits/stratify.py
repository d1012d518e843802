"""Assigning whole groups of images to splits of given sizes, stratified by foreground and background images."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from ...errors import UserError
from ...structures import Record

# A split may differ from its target size by this factor, and by at most this fraction of the whole dataset.
MAX_SIZE_FACTOR = 2
MAX_SIZE_DEVIATION = 0.1
# Its foreground and background image counts may each differ from their targets by this factor.
MAX_STRATUM_FACTOR = 3
# If at least this fraction of the images are backgrounds, every split should have some.
MIN_BACKGROUND_FRACTION = 0.05
# With few groups, several orders are tried, since the first may fit badly. Many groups fit in any order.
MAX_ATTEMPTS = 32
MAX_GROUPS_OVER_ATTEMPTS = 2000
ACCEPTABLE_ERROR = 0.1
INVALID_PENALTY = 100
Count = TypeVar("Count", float, np.ndarray)


@dataclass(frozen=True)
class SplitAssignment:
    """The split of each image.

    Attributes:
        split_indices: (n,), with 0 for the training split.
        is_valid: Whether the sizes and the foreground counts are within tolerance.
        is_stratified: Whether, in addition, the background counts are.
    """

    split_indices: np.ndarray
    is_valid: bool
    is_stratified: bool
    error: float


def compute_split_sizes(image_count: int, ratios: Sequence[float]) -> np.ndarray:
    """Return the image count of each split: at least 1, with the remainder in the first."""
    ends = np.floor(image_count * np.cumsum(ratios) / sum(ratios) + 1e-6).astype(int)
    sizes = np.maximum(np.diff(ends, prepend=0), 1)
    sizes[0] = image_count - sizes[1:].sum()
    if sizes[0] < 1:
        raise UserError(f"{image_count} image(s) are too few for {len(ratios)} splits; add images")
    return sizes


def compute_sort_key(seed: int, record: Record) -> bytes:
    """Return a pseudorandom key that depends neither on the machine nor on the dataset's location."""
    return hashlib.sha256(repr((seed, record.scene, record.path.stem)).encode()).digest()


class SplitQuota:
    """The target counts of one non-training split, which is `fraction` of the images that `is_background` describes."""

    def __init__(self, size: int, fraction: float, is_background: np.ndarray, split_count: int) -> None:
        image_count = len(is_background)
        background_total = int(is_background.sum())
        exact_size = max(fraction * image_count, 1)
        tolerance = MAX_SIZE_DEVIATION * image_count
        self.size = size
        self.min_size = min(size, max(size / MAX_SIZE_FACTOR, size - tolerance))
        self.max_size = max(size + 1, min(exact_size * MAX_SIZE_FACTOR, exact_size + tolerance) + 1e-6)
        self.needs_foreground = image_count - background_total >= split_count
        self.background_count = round(size * background_total / image_count)
        if background_total >= max(split_count, MIN_BACKGROUND_FRACTION * image_count):
            self.background_count = max(self.background_count, 1)
        if self.needs_foreground:
            self.background_count = min(self.background_count, size - 1)
        self.foreground_count = size - self.background_count

    def is_satisfied(self, foreground_count: np.ndarray, background_count: np.ndarray) -> np.ndarray:
        """Return whether the size and the foreground count are within tolerance."""
        size = foreground_count + background_count
        has_size = (self.min_size <= size) & (size <= self.max_size)
        return has_size & (_is_near(foreground_count, self.foreground_count) if self.needs_foreground else True)

    def compute_error(self, foreground_count: Count, background_count: Count) -> Count:
        """Return the deviation of these counts from the quota, relative to its size."""
        foreground_excess = foreground_count - self.foreground_count
        background_excess = background_count - self.background_count
        total_excess = foreground_excess + background_excess
        return (abs(foreground_excess) + abs(background_excess) + abs(total_excess) / 2) / self.size


def _is_near(count: np.ndarray, target: int) -> np.ndarray:
    return (target <= count * MAX_STRATUM_FACTOR) & (count <= target * MAX_STRATUM_FACTOR)


class GroupSplitter:
    """Assigns groups of `records` to one split for each of `ratios`. The first split is for training."""

    def __init__(self, records: Sequence[Record], ratios: Sequence[float], seed: int) -> None:
        self.sizes = compute_split_sizes(len(records), ratios)
        box_counts = np.array([len(record.labels) for record in records])
        self.is_background = box_counts == 0
        self.quotas = [
            SplitQuota(int(size), ratio / sum(ratios), self.is_background, len(ratios))
            for size, ratio in zip(self.sizes[1:], ratios[1:], strict=True)
        ]
        keys = [compute_sort_key(seed, record) for record in records]
        self.ranks = np.argsort(sorted(range(len(records)), key=keys.__getitem__))
        self.labels = np.concatenate([record.labels for record in records]).astype(np.int64)
        self.box_image_indices = np.repeat(np.arange(len(records)), box_counts)

    def assign(self, group_ids: np.ndarray, is_preferred: np.ndarray | None = None) -> SplitAssignment:
        """Return the best assignment found for (n,) `group_ids`. Groups with an `is_preferred` image go first."""
        _, first_indices, group_ids = np.unique(group_ids, return_index=True, return_inverse=True)
        group_count = len(first_indices)
        background_counts = np.bincount(group_ids[self.is_background], minlength=group_count)
        counts = np.column_stack([np.bincount(group_ids) - background_counts, background_counts])
        group_labels: list[list[int]] = [[] for _ in range(group_count)]
        for pair in np.unique(self.labels * group_count + group_ids[self.box_image_indices]).tolist():
            group_labels[pair % group_count].append(pair // group_count)
        is_deferred = np.zeros(group_count, bool) if is_preferred is None else np.bincount(group_ids, is_preferred) == 0

        order = np.argsort(self.ranks[first_indices])
        assignments = []
        for attempt in range(min(MAX_ATTEMPTS, 1 + MAX_GROUPS_OVER_ATTEMPTS // group_count)):
            if attempt:  # unlike Generator, RandomState gives the same numbers in every version of NumPy
                order = np.random.RandomState(attempt).permutation(order)
            preferred_first = order[np.argsort(is_deferred[order], kind="stable")]
            split_indices = self._assign_greedily(preferred_first, counts, group_labels)
            assignments.append(self._evaluate(split_indices, counts, group_labels))
            if assignments[-1].is_stratified and assignments[-1].error <= ACCEPTABLE_ERROR:
                break
        best = min(assignments, key=lambda item: (not item.is_valid, not item.is_stratified, item.error))
        return replace(best, split_indices=best.split_indices[group_ids])

    def is_feasible(self, group_ids: np.ndarray) -> bool:
        """Return False if these groups, and so any coarser ones, are too large for a valid assignment."""
        sizes = np.bincount(group_ids)
        return all(sizes[sizes <= quota.max_size].sum() >= quota.min_size for quota in self.quotas)

    def _assign_greedily(self, order: np.ndarray, counts: np.ndarray, group_labels: list[list[int]]) -> np.ndarray:
        """Return the split index of each group. The last group that has a class stays in the training split.

        `counts` is (group count, 2): the foreground and background images of each group.
        """
        split_indices = np.zeros(len(counts), np.int64)
        training_group_counts = Counter(label for labels in group_labels for label in labels)

        def try_move(group: int, split_index: int) -> bool:
            if any(training_group_counts[label] == 1 for label in group_labels[group]):
                return False
            split_indices[group] = split_index
            for label in group_labels[group]:
                training_group_counts[label] -= 1
            return True

        # The largest split goes first, since it may be the only one that can take a large group.
        for split_index, quota in sorted(enumerate(self.quotas, 1), key=lambda item: -item[1].size):
            unassigned = order[split_indices[order] == 0]
            current = (0, 0)
            for group, group_counts in zip(unassigned.tolist(), counts[unassigned].tolist(), strict=True):
                if sum(current) == quota.size:
                    break
                proposed = (current[0] + group_counts[0], current[1] + group_counts[1])
                if sum(proposed) > quota.size:
                    continue
                if quota.compute_error(*proposed) < quota.compute_error(*current) and try_move(group, split_index):
                    current = proposed
            # The split may still be too small. Allow overshooting, and add the best group while any reduces the error.
            unassigned = unassigned[split_indices[unassigned] == 0]
            while len(unassigned):
                totals = np.vstack([[0, 0], counts[unassigned]]) + counts[split_indices == split_index].sum(0)
                best = int(np.argmin(quota.compute_error(*totals.T) + INVALID_PENALTY * ~quota.is_satisfied(*totals.T)))
                if not best:
                    break
                try_move(int(unassigned[best - 1]), split_index)
                unassigned = np.delete(unassigned, best - 1)
        return split_indices

    def _evaluate(
        self, split_indices: np.ndarray, counts: np.ndarray, group_labels: list[list[int]]
    ) -> SplitAssignment:
        """Return the assignment of groups with its error, which grows with each class that a split lacks."""
        class_count = len({label for labels in group_labels for label in labels})
        is_valid = bool((split_indices == 0).any())
        has_backgrounds = True
        error = 0.0
        for split_index, quota in enumerate(self.quotas, 1):
            groups = np.flatnonzero(split_indices == split_index)
            foreground_count, background_count = counts[groups].sum(0)
            is_valid &= bool(quota.is_satisfied(foreground_count, background_count))
            has_backgrounds &= not quota.background_count or bool(_is_near(background_count, quota.background_count))
            missing_count = class_count - len({label for group in groups.tolist() for label in group_labels[group]})
            count_error = float(quota.compute_error(foreground_count, background_count))
            error += count_error + missing_count / max(class_count, 1)
        return SplitAssignment(split_indices, is_valid, is_valid and has_backgrounds, error / len(self.quotas))
