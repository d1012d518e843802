"""Splitting a dataset so that no scene is in two splits."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress, product

import numpy as np

from ...structures import Record
from ...utils import natural_sort_key
from ..discovery.split_names import get_original_stem
from .identical_files import find_identical_files
from .near_duplicates import (
    NEAR_DUPLICATE_THRESHOLD,
    SAME_VIEW_THRESHOLD,
    group_similar_images,
    load_fingerprints,
    merge_groupings,
)
from .stratify import MIN_BACKGROUND_FRACTION, GroupSplitter, SplitAssignment, compute_sort_key, compute_split_sizes

# A split that is cut out of large scenes consists of about this many runs of consecutive frames, for variety.
TARGET_RUN_COUNT = 8
# Both ends of a run border on training frames, so runs are shorter than this only if they must be.
MIN_RUN_LENGTH = 50


def split_by_scene(records: Sequence[Record], ratios: Sequence[float], seed: int = 0) -> tuple[list[list[Record]], str]:
    """Return one split for each of `ratios`, the training split first, and a description of the grouping.

    Scenes are inferred from file names and image similarity. They are cut into runs of consecutive frames only if whole
    scenes cannot approximate the ratios, as with two long flights. Tiles and copies of one image stay together.
    """
    splitter = GroupSplitter(records, ratios, seed)
    groupings = _Groupings(records)
    assignment, method = _assign_whole_scenes(groupings, splitter) or _assign_frame_runs(groupings, splitter)
    split_indices = assignment.split_indices
    if not _has_all_splits(split_indices, len(ratios)):
        split_indices = _assign_in_order(groupings.path_order, splitter.sizes)
        method = "the order of their names"
    # Copies under different names can be in different named scenes or runs.
    deduplicated = split_indices.copy()
    for indices in find_identical_files([record.path for record in records]):
        deduplicated[indices] = split_indices[indices].min()
    if _has_all_splits(deduplicated, len(ratios)):
        split_indices = deduplicated
    return _gather_splits(records, split_indices, len(ratios)), method


def split_at_random(records: Sequence[Record], ratios: Sequence[float], seed: int = 0) -> list[list[Record]]:
    """Return splits drawn image by image, as the papers split Det-Fly. Adjacent frames end up in different splits."""
    order = sorted(range(len(records)), key=lambda index: compute_sort_key(seed, records[index]))
    return _gather_splits(records, _assign_in_order(order, compute_split_sizes(len(records), ratios)), len(ratios))


class _Groupings:
    """Ways to group `records`, each as (n,) group ids.

    Attributes:
        by_original: The tiles and augmented copies of one image.
        by_clip: The frames of one video; other images as in `by_original`.
        by_name: The scenes that paths indicate; other images as in `by_clip`.
        by_directory: As `by_name`, but the images of one directory that have no scene form one group.
        by_view, by_near_duplicate: Images whose similarity reaches the respective threshold.
    """

    def __init__(self, records: Sequence[Record]) -> None:
        self.records = records
        originals = [(record.scene, record.clip, get_original_stem(record.path.stem)) for record in records]
        clips = [record.clip or original for record, original in zip(records, originals, strict=True)]
        self.by_original = _encode_groups(originals)
        self.by_clip = _encode_groups(clips)
        self.by_name = _encode_groups(record.scene or clip for record, clip in zip(records, clips, strict=True))
        fingerprints = load_fingerprints([record.path for record in records])
        thresholds = (SAME_VIEW_THRESHOLD, NEAR_DUPLICATE_THRESHOLD)
        self.by_view, self.by_near_duplicate = group_similar_images(fingerprints, thresholds)

    @cached_property
    def by_directory(self) -> np.ndarray:
        group_ids = _encode_groups(record.scene or record.clip or record.path.parent for record in self.records)
        return merge_groupings(group_ids, self.by_original)

    @cached_property
    def path_order(self) -> list[int]:
        return sorted(range(len(self.records)), key=lambda index: natural_sort_key(self.records[index].path))

    def split_into_runs(
        self, scene_ids: np.ndarray, unit_ids: np.ndarray, length: int | np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Cut each scene into runs of `length` images, from its end. Return the group ids and a mask of the last runs.

        A group of `unit_ids` is never cut: it belongs to the run of its last image.
        """
        image_count = len(scene_ids)
        reversed_order = np.array(self.path_order[::-1])
        order = reversed_order[np.argsort(scene_ids[reversed_order], kind="stable")]
        distances_to_end = np.empty(image_count, np.int64)
        distances_to_end[order] = np.arange(image_count) - np.searchsorted(scene_ids[order], scene_ids[order])
        unit_distances = np.full(image_count, image_count)
        np.minimum.at(unit_distances, unit_ids, distances_to_end)
        run_indices = unit_distances[unit_ids] // length
        run_ids = np.unique(scene_ids * image_count + run_indices, return_inverse=True)[1]
        return merge_groupings(run_ids, unit_ids), run_indices == 0


def _assign_whole_scenes(groupings: _Groupings, splitter: GroupSplitter) -> tuple[SplitAssignment, str] | None:
    """Return the assignment of the coarsest grouping that is valid, and its description, or None.

    A scene that has only background images may be cut, so that each split gets some.
    """

    def iter_groupings() -> Iterator[tuple[str, np.ndarray]]:
        yield "scene", merge_groupings(groupings.by_name, groupings.by_view)
        yield "named scene and near-duplicates", merge_groupings(groupings.by_name, groupings.by_near_duplicate)
        yield "named scene", groupings.by_directory

    for method, group_ids in iter_groupings():
        assignment = splitter.assign(group_ids)
        if assignment.is_stratified:
            return assignment, method
        is_background = _is_in_background_group(group_ids, splitter)
        if is_background.mean() >= MIN_BACKGROUND_FRACTION:
            length = _get_background_run_length(splitter)
            run_ids, is_last_run = groupings.split_into_runs(group_ids, groupings.by_original, length)
            for background_ids in (merge_groupings(run_ids, groupings.by_near_duplicate), run_ids):
                combined_ids = np.where(is_background, background_ids + len(group_ids), group_ids)
                run_assignment = splitter.assign(combined_ids, is_last_run | ~is_background)
                if run_assignment.is_stratified:
                    return run_assignment, f"{method}, with runs of backgrounds"
        if assignment.is_valid:
            return assignment, method
    return None


def _assign_frame_runs(groupings: _Groupings, splitter: GroupSplitter) -> tuple[SplitAssignment, str]:
    """Return the assignment of the longest runs that are valid, keeping clips and similar images whole if possible."""
    assignments = []
    method = "runs of frames, as whole scenes do not give these sizes"
    for assignment in _iter_run_assignments(groupings, splitter):
        if assignment.is_stratified:
            return assignment, method
        assignments.append(assignment)
    return min(assignments, key=lambda assignment: 0 if assignment.is_valid else assignment.error), method


def _iter_run_assignments(groupings: _Groupings, splitter: GroupSplitter) -> Iterator[SplitAssignment]:
    """Yield assignments of runs of frames, those that leak least first."""
    min_split_size = int(splitter.sizes[1:].min())
    max_length = min(min_split_size, max(MIN_RUN_LENGTH, min_split_size // TARGET_RUN_COUNT))
    scene_ids = groupings.by_directory
    is_background = _is_in_background_group(scene_ids, splitter)
    is_uncut = (np.bincount(scene_ids)[scene_ids] <= max_length) & ~is_background
    unit_groupings = [groupings.by_original]
    if (groupings.by_clip != groupings.by_original).any():
        unit_groupings.insert(0, groupings.by_clip)
    for unit_ids, similar_ids in product(unit_groupings, (groupings.by_view, groupings.by_near_duplicate, None)):
        if similar_ids is not None and not splitter.is_feasible(merge_groupings(similar_ids, unit_ids)):
            continue
        for shift in range(max_length.bit_length()):
            length = max_length >> shift
            lengths = np.where(is_background, min(length, _get_background_run_length(splitter)), length)
            run_ids, is_last_run = groupings.split_into_runs(scene_ids, unit_ids, lengths)
            if similar_ids is None:
                # Frames that are all similar are one shot, whose last run borders on training frames at one end only.
                yield splitter.assign(run_ids, is_last_run)
            else:
                yield splitter.assign(merge_groupings(run_ids, similar_ids), is_uncut)


def _is_in_background_group(group_ids: np.ndarray, splitter: GroupSplitter) -> np.ndarray:
    """Return an (n,) mask of the images whose group has no object."""
    return np.bincount(group_ids, ~splitter.is_background)[group_ids] == 0


def _get_background_run_length(splitter: GroupSplitter) -> int:
    return max(1, min(quota.background_count for quota in splitter.quotas))


def _encode_groups(keys: Iterable[Hashable]) -> np.ndarray:
    group_ids: dict[Hashable, int] = {}
    return np.array([group_ids.setdefault(key, len(group_ids)) for key in keys])


def _has_all_splits(split_indices: np.ndarray, split_count: int) -> bool:
    return bool(np.bincount(split_indices, minlength=split_count).all())


def _assign_in_order(order: list[int], sizes: np.ndarray) -> np.ndarray:
    split_indices = np.empty(len(order), np.int64)
    split_indices[order] = np.repeat(np.arange(len(sizes)), sizes)
    return split_indices


def _gather_splits(records: Sequence[Record], split_indices: np.ndarray, split_count: int) -> list[list[Record]]:
    return [list(compress(records, split_indices == index)) for index in range(split_count)]
