"""The probabilities with which mosaics sample each image and each object."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from ...errors import UserError
from ...geometry import ResizeRule
from ...structures import Record

# In input pixels. An image's weight grows with the side of its largest object, up to this value.
MAX_WEIGHTED_SIDE = 128


class SampleWeights:
    """Samples images and objects with `np.random`.

    Args:
        balance: 0 weights all images equally, and 1 weights all image directories equally. A mapping gives the
            weight of each directory by its name.
        rare: 1 weights all classes equally, and a value near 0 weights all objects equally. With 0, an image is
            weighted by the size of its largest object, because large objects are few and varied.
    """

    def __init__(
        self, records: Sequence[Record], rule: ResizeRule, balance: float | Mapping[str, float] = 0.0, rare: float = 0.0
    ) -> None:
        self.records = records
        self.is_balanced = bool(balance or rare)
        class_counts = np.bincount(np.concatenate([record.labels for record in records]))
        self._class_weights = class_counts.clip(1) ** -float(rare)
        directory_weights = _compute_directory_weights(records, balance)
        if rare:
            object_weights = [self._class_weights[record.labels].sum() for record in records]
        elif isinstance(balance, Mapping):
            object_weights = [1.0] * len(records)
        else:
            object_weights = [_get_max_side(record, rule) ** 0.5 for record in records]
        self._clutter_cdf = np.cumsum(directory_weights)
        self._object_cdf = np.cumsum(directory_weights * object_weights)

    def sample_clutter_image(self) -> int:
        """Return the index of an image to crop clutter from."""
        return _sample_index(self._clutter_cdf)

    def sample_object_image(self) -> int:
        """Return the index of an image to crop an object from."""
        return _sample_index(self._object_cdf)

    def sample_object(self, image_index: int) -> int | None:
        """Return the index of one of the image's objects, or None if it has none."""
        labels = self.records[image_index].labels
        if not len(labels):
            return None
        return _sample_index(np.cumsum(self._class_weights[labels]))


def _compute_directory_weights(records: Sequence[Record], balance: float | Mapping[str, float]) -> np.ndarray:
    if not isinstance(balance, Mapping):
        sizes = Counter(record.path.parent for record in records)
        return np.array([sizes[record.path.parent] ** -balance for record in records], float)
    names = [record.path.parent.name for record in records]
    counts = Counter(names)
    if counts.keys() != balance.keys() or min(balance.values()) <= 0:
        raise UserError(
            f"mosaic.balance needs a weight > 0 for each of the directories {', '.join(sorted(counts))}; "
            f"got {dict(balance)}"
        )
    return np.array([balance[name] / counts[name] for name in names])


def _get_max_side(record: Record, rule: ResizeRule) -> float:
    boxes = record.boxes * rule.compute_scale(record.height, record.width)
    return min(MAX_WEIGHTED_SIDE, (boxes[:, 2:] - boxes[:, :2]).max(initial=1))


def _sample_index(cumulative_weights: np.ndarray) -> int:
    return int(cumulative_weights.searchsorted((1 - np.random.random()) * cumulative_weights[-1]))
