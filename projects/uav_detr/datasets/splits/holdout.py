"""The validation split of a dataset that has none: drawn once, described as plain data, and restored from that.

A description has the keys `path`, `by`, `seed`, `share` and `images`. That of concatenated datasets has a list of
descriptions under `sets`. An anonymized one has `name_digest` and `image_digests` in place of `path` and `images`.
`keep_copies` marks a resumed run of version 0.1.0, which keeps the identical images that it had in two splits.
"""

import hashlib
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from statistics import median_high, median_low
from typing import Any, NamedTuple

from ...errors import UserError
from ...structures import Record
from ..discovery.path_matching import PathSuffixIndex, get_stem, split_path
from .format_1 import select_holdout_indices
from .scene_split import split_by_scene

log = logging.getLogger(__name__)
HOLDOUT_FRACTION = 0.1
HeldOut = Mapping[str, Any]


class Holdout(NamedTuple):
    train: list[Record]
    val: list[Record]
    description: dict[str, Any]


def draw_holdout(path: Path, records: Sequence[Record], is_format_1: bool = False) -> Holdout:
    """Hold out about a tenth of `records`, of the dataset at `path`, by whole scenes."""
    description = {"seed": 0, "share": HOLDOUT_FRACTION}
    if is_format_1:
        format_1 = {"by": "the rule of version 0.1.0", "first_release": True}
        return _make_holdout(path, records, select_holdout_indices(records), description | format_1)
    (_, val), method = split_by_scene(records, [1 - HOLDOUT_FRACTION, HOLDOUT_FRACTION])
    val_records = set(val)
    indices = {index for index, record in enumerate(records) if record in val_records}
    return _make_holdout(path, records, indices, description | {"by": method})


def restore_holdout(path: Path, records: Sequence[Record], held_out: HeldOut | None) -> Holdout | None:
    """Return the split that `held_out` describes, or None if it describes other datasets. New images go to `train`."""
    descriptions = [item for item in (held_out.get("sets", [held_out]) if held_out else ()) if _list_images(item)]
    if not descriptions:
        return None
    at_same_path = [item for item in descriptions if item.get("path") == _get_absolute_path(path)]
    paths = [str(record.path) for record in records]
    is_anonymous = "image_digests" in descriptions[0]
    index = PathSuffixIndex(map(hash_path, paths) if is_anonymous else paths)
    matches = [(*_match_images(_list_images(item), index), item) for item in at_same_path or descriptions]
    _, indices, description = max(matches, key=lambda match: match[0])
    listed_images = _list_images(description)
    if at_same_path and not indices:
        raise UserError(
            f"{path}: none of the images that were held out in training exists, such as {listed_images[0]}. "
            "Any other image may have been trained on; --split all scores every image"
        )
    if not indices:
        return None
    if missing_count := len(listed_images) - len(indices):
        log.warning("%s: %d of the %d images held out in training are missing", path, missing_count, len(listed_images))
    public_keys = {key: value for key, value in description.items() if key not in ("name_digest", "image_digests")}
    return _make_holdout(path, records, indices, public_keys)


def anonymize_holdout(held_out: HeldOut) -> dict[str, Any]:
    """Return `held_out` with digests in place of all paths and file names. `restore_holdout` accepts the result."""
    if "sets" in held_out:
        return {"sets": [anonymize_holdout(item) for item in held_out["sets"]]}
    description = dict(held_out)
    if "path" not in description:
        return description
    dataset_path = Path(description.pop("path"))
    roots = [dataset_path] if dataset_path.is_dir() else dataset_path.parents[:2]
    image_digests = []
    for image in map(Path, description.pop("images", ())):
        # Not even a digest is kept of the directories above the dataset, or above a cached frame's own directory.
        root = next((root for root in roots if image.is_relative_to(root)), image.parent)
        image_digests.append(hash_path(image.relative_to(root.parent).as_posix()))
    return description | {"name_digest": hash_path(dataset_path.name), "image_digests": image_digests}


def is_format_1_dataset(held_out: HeldOut | None, path: Path, root: Path) -> bool:
    """Return whether `held_out` is of a format 1 run on the dataset at `path`, with the directory `root`.

    The dataset may have been moved since.
    """
    if not held_out or not held_out.get("first_release"):
        return False
    if "path" not in held_out:
        return held_out.get("name_digest") == hash_path(path.name)
    original_path = Path(held_out["path"])
    if original_path == path:
        return True
    if images := held_out.get("images"):
        parts = Path(images[0]).parts
        return any(root.joinpath(*parts[start:]).exists() for start in range(1, len(parts)))
    return original_path.name == path.name and not original_path.exists()


def hash_path(path: str) -> str:
    """Return `path` without its extension, with each component replaced by a short digest."""
    *directories, name = split_path(path)
    parts = [*directories, get_stem(name) or name]
    return "/".join(hashlib.sha256(part.encode(errors="surrogatepass")).hexdigest()[:12] for part in parts)


def _list_images(description: HeldOut) -> Sequence[str]:
    return description.get("images") or description.get("image_digests") or ()


def _match_images(images: Sequence[str], index: PathSuffixIndex) -> tuple[int, set[int]]:
    """Return the typical length of the path suffix by which `images` match, and the indices of the matching records.

    If the dataset was moved or converted, only suffixes match. Those count if at least half of the images match, and
    for each image that matches as well as is typical: a worse match is another file with the name of a deleted one.
    """
    matches = [index.match(image) for image in images]
    lengths = [len(split_path(image)) for image in images]
    unique = [(match, length) for match, length in zip(matches, lengths, strict=True) if len(match.indices) == 1]
    exact = {i for match, length in zip(matches, lengths, strict=True) if match.depth == length for i in match.indices}
    if 2 * len(unique) < len(images):
        return min(lengths) if exact else 0, exact
    depth = median_high(match.depth for match, _ in unique)
    prefix_length = median_low(length - match.depth for match, length in unique)
    typical = {
        match.indices[0] for match, length in unique if match.depth >= depth or length - match.depth <= prefix_length
    }
    return depth, typical | exact


def _make_holdout(path: Path, records: Sequence[Record], indices: Collection[int], description: HeldOut) -> Holdout:
    train = [record for index, record in enumerate(records) if index not in indices]
    val = [record for index, record in enumerate(records) if index in indices]
    images = [str(record.path) for record in val]
    return Holdout(train, val, {**description, "path": _get_absolute_path(path), "images": images})


def _get_absolute_path(path: Path | str) -> str:
    return os.path.abspath(path)  # noqa: PTH100 (like the readers, keep the names of symbolic links)
