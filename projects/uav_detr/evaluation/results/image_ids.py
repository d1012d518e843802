"""Mapping each row of a results file to an image of the split."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from ...datasets import PathSuffixIndex, split_path
from ...errors import UserError
from ...structures import Record
from .readers import Key, ResultRows

log = logging.getLogger(__name__)
# The conventions for `image_id`, by the `--image-ids` that selects them. The first that fits every row is used.
ID_CONVENTIONS: tuple[tuple[str, Callable[[Record], Key]], ...] = (
    ("id", lambda record: record.image_id),
    ("stem", lambda record: record.path.stem),
    ("stem", lambda record: int(record.path.stem) if record.path.stem.isdecimal() else record.path.stem),
    ("name", lambda record: record.path.name),
    ("id", lambda record: str(record.image_id)),
)


class UnknownImageError(UserError):
    """The results file refers to an image that is not in the split."""


def match_images(
    rows: ResultRows,
    records: Sequence[Record],
    count_matches: Callable[[np.ndarray], int],
    image_ids: str | None = None,
) -> np.ndarray:
    """Return each row's index into `records`. A file name takes precedence over an id.

    Args:
        count_matches: Returns, for such indices, the number of boxes that match an object.
        image_ids: "id" or "stem", for integers that could be either.
    """
    index_by_name = _match_file_names(rows, records)
    indices = np.array([index_by_name.get(name, -1) for _, name in rows.images.values], np.int64)
    unresolved_ids = {code: rows.images.values[code][0] for code in np.flatnonzero(indices < 0).tolist()}
    used_ids = set(unresolved_ids.values())
    lookups = [_index_records(records, get_key) for name, get_key in ID_CONVENTIONS if image_ids in (None, name)]
    candidates = []
    for lookup in lookups:
        if used_ids <= lookup.keys():
            indices[list(unresolved_ids)] = [lookup[image_id] for image_id in unresolved_ids.values()]
            candidates.append(indices.copy())
    if not candidates:
        closest = max(lookups, key=lambda lookup: len(used_ids & lookup.keys()))
        row = rows.images.find_first_row(next(code for code, key in unresolved_ids.items() if key not in closest))
        image_id, file_name = rows.images[row]
        raise UnknownImageError(
            f"{rows.format_location(row)}: image_id {image_id or file_name or 0!r} is not the id or the "
            f"file stem of one image in this split, such as {records[0].image_id!r} "
            f"({len(used_ids - closest.keys())} of {len(used_ids)} ids are unknown). Is --split right?"
        )

    selected = candidates[0][rows.images.codes]
    if alternatives := [candidate for candidate in candidates if (candidate != candidates[0]).any()]:
        match_count = count_matches(selected)
        alternative_count = count_matches(alternatives[0][rows.images.codes])
        if alternative_count > match_count:
            raise UserError(
                f"{rows.path}: its image ids are ambiguous, so it is not scored. Each is both an id of the dataset and "
                f"the stem of another file; {match_count:,} boxes match an object as ids and {alternative_count:,} as "
                "stems. Pass --image-ids id, or --image-ids stem as Ultralytics writes them"
            )
        if alternative_count == match_count:
            log.warning("%s: image_id is read as the dataset's id. If it is the stem, add --image-ids stem", rows.path)
    return selected


def _index_records(records: Sequence[Record], get_key: Callable[[Record], Key]) -> dict[Key | None, int]:
    """Return the index of each record by its key. Keys of several records are omitted."""
    keys = [get_key(record) for record in records]
    counts = Counter(keys)
    return {key: index for index, key in enumerate(keys) if counts[key] == 1}


def _match_file_names(rows: ResultRows, records: Sequence[Record]) -> dict[str | None, int]:
    """Return, for each file name, the record with the longest common path suffix. Ambiguous names are omitted."""
    names = {code: name for code, (_, name) in enumerate(rows.images.values) if name}
    if not names:
        return {}
    suffix_index = PathSuffixIndex(record.path for record in records)
    index_by_name: dict[str | None, int] = {}
    for code, name in names.items():
        indices = suffix_index.match(name).indices
        if not indices:
            raise UnknownImageError(
                f"{rows.format_location(rows.images.find_first_row(code))}: this split has no image named "
                f"{split_path(name)[-1]!r}; its names are like {records[0].path.name!r}. Is --split right?"
            )
        if len(indices) > 1:
            indices = [index for index in indices if name.endswith(records[index].path.name)]
        if len(indices) == 1:
            index_by_name[name] = indices[0]
    return index_by_name
