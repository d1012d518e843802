"""A map of the locations at which detections flicker, such as lamps."""

from collections.abc import Sequence

import numpy as np

from .candidates import LOCATION_FRACTION, LOCATION_PIXELS, Location
from .cusum import CusumConfig

# Rain and insects add locations in every frame. Those with the fewest detections are evicted first.
MAX_LOCATION_COUNT = 256
FIELDS = np.dtype([(name, float) for name in ("x", "y", "size", "evidence", "last_hit_time", "hit_count")])


class ClutterMap:
    """A location is added where an unconfirmed object vanishes, and runs a CUSUM test of its own.

    It is removed once detections there outweigh the misses, or after `clutter_memory` seconds without any.
    """

    def __init__(self, config: CusumConfig) -> None:
        self._config = config
        self._entries = np.zeros(0, FIELDS)

    def __len__(self) -> int:
        return len(self._entries)

    def contains(self, locations: Sequence[Location]) -> list[bool]:
        return [bool(column.any()) for column in self._match_locations(locations).T]

    def add(self, location: Location, time: float) -> None:
        if not self.contains([location])[0]:
            entry = np.array([(location.x, location.y, location.size, 0.0, time, 1)], FIELDS)
            entries = np.concatenate([self._entries, entry])
            self._entries = np.sort(entries, order=["hit_count", "last_hit_time"])[-MAX_LOCATION_COUNT:]

    def remove(self, location: Location) -> None:
        self._entries = self._entries[~self._match_locations([location])[:, 0]]

    def update(self, detected_locations: Sequence[Location], time: float, step: float) -> None:
        """Add one frame's vote, which counts for `step` seconds, to every location."""
        config = self._config
        entries = self._entries
        is_hit = self._match_locations(detected_locations).any(1)
        votes = np.where(is_hit, 1.0, -config.clutter_miss_weight)
        entries["evidence"] = np.maximum(entries["evidence"] + votes * step, -config.max_debt)
        entries["last_hit_time"][is_hit] = time
        entries["hit_count"] += is_hit
        self._entries = entries[(entries["evidence"] < 0) & (entries["last_hit_time"] >= time - config.clutter_memory)]

    def _match_locations(self, locations: Sequence[Location]) -> np.ndarray:
        """Return the (entries, locations) mask of `Location.is_near`."""
        x, y, size = np.reshape([(each.x, each.y, each.size) for each in locations], (-1, 3)).T
        entries = self._entries[:, None]
        distances = np.hypot(entries["x"] - x, entries["y"] - y)
        return distances <= LOCATION_FRACTION * np.minimum(entries["size"], size) + LOCATION_PIXELS
