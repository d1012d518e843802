"""Alert candidates: tracks with their evidence, joined across changes of track id."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

# Two boxes share a location if their centers are within this fraction of the smaller one's size, plus these pixels.
LOCATION_FRACTION = 0.75
LOCATION_PIXELS = 4.0
# A crossing needs this many consecutive detections, and this ratio of displacement to path length.
MIN_CROSSING_FRAMES = 4
MIN_CROSSING_STRAIGHTNESS = 0.9
# A streak of up to this many frames may be a lamp's flash, so its box can be reassigned to a longer streak.
MAX_FLASH_FRAMES = 3


@dataclass(frozen=True)
class Location:
    """The center and the longer side of a box, in pixels."""

    x: float
    y: float
    size: float

    @staticmethod
    def from_box(box: np.ndarray) -> "Location":
        left, top, right, bottom = box.tolist()
        return Location((left + right) / 2, (top + bottom) / 2, max(right - left, bottom - top))

    def distance_to(self, other: "Location") -> float:
        return math.hypot(self.x - other.x, self.y - other.y)

    def is_near(self, other: "Location") -> bool:
        return self.distance_to(other) <= LOCATION_FRACTION * min(self.size, other.size) + LOCATION_PIXELS

    def overlaps(self, other: "Location") -> bool:
        """Return whether the center of either lies inside the other."""
        return self.distance_to(other) <= max(self.size, other.size) / 2


@dataclass
class Streak:
    """Detections of one object in consecutive frames.

    Attributes:
        seconds: Its duration, with each frame counted for at most `max_step`.
        clear_count: Its detections after the first that were outside clutter locations.
        hop_count: Its steps from one clutter location to another.
    """

    first: Location
    last: Location
    frame_count: int = 1
    seconds: float = 0.0
    path_length: float = 0.0
    clear_count: int = 0
    hop_count: int = 0

    def extend(self, location: Location, step: float) -> None:
        self.frame_count += 1
        self.seconds += step
        self.path_length += location.distance_to(self.last)
        self.last = location

    def measure_crossing(self, height: int, width: int) -> float:
        """Return the fraction of the frame that the streak has crossed in a straight line, or 0 if it has not."""
        is_straight = self.first.distance_to(self.last) >= MIN_CROSSING_STRAIGHTNESS * self.path_length
        if self.frame_count < MIN_CROSSING_FRAMES or not is_straight:
            return 0.0
        return math.hypot((self.last.x - self.first.x) / width, (self.last.y - self.first.y) / height)


@dataclass(eq=False)
class Candidate:
    """An object that may be a drone.

    Attributes:
        track_id, location, last_box_time: Of its latest box, whatever the score.
        onset_location, onset_time: Where and when its evidence last began to rise from 0 or less.
        evidence: In seconds; see `CusumConfig`.
        streak: None unless it was detected in the latest frame.
    """

    track_id: int
    location: Location
    last_box_time: float
    onset_location: Location
    onset_time: float
    evidence: float = 0.0
    streak: Streak | None = None
    is_confirmed: bool = False


def match_candidates(
    candidates: Sequence[Candidate],
    track_ids: Sequence[int],
    locations: Sequence[Location],
    in_clutter: Sequence[bool],
    max_jump: float,
) -> dict[Candidate, int]:
    """Return the index of each matched candidate's box.

    A tracker changes ids when the camera sways or an object passes a lamp. So a candidate on a streak that has lost its
    track takes the nearest box within `max_jump` pixels that no established streak holds, longest streak first. Any
    other candidate takes its track's box, or else a box at its own location.
    """
    indices = {track_id: index for index, track_id in enumerate(track_ids)}
    matches: dict[Candidate, int] = {}
    free_indices = set(indices.values())

    def assign_nearest(candidate: Candidate, options: Iterable[int]) -> None:
        distances = {index: candidate.location.distance_to(locations[index]) for index in sorted(options)}
        if distances:
            matches[candidate] = min(distances, key=distances.__getitem__)
            free_indices.remove(matches[candidate])

    def assign_by_track(group: Iterable[Candidate]) -> None:
        for candidate in group:
            if candidate not in matches and indices.get(candidate.track_id) in free_indices:
                assign_nearest(candidate, [indices[candidate.track_id]])

    streak_lengths = {candidate: candidate.streak.frame_count for candidate in candidates if candidate.streak}
    assign_by_track(each for each, length in streak_lengths.items() if length > MAX_FLASH_FRAMES or each.is_confirmed)
    for length in sorted(set(streak_lengths.values()), reverse=True):
        group = [candidate for candidate in streak_lengths if streak_lengths[candidate] == length]
        assign_by_track(group)
        for candidate in group:
            if candidate not in matches:
                # An open event must not pass to a lamp that flashes just when its drone is missed.
                options = [index for index in free_indices if not (candidate.is_confirmed and in_clutter[index])]
                assign_nearest(
                    candidate, [i for i in options if candidate.location.distance_to(locations[i]) <= max_jump]
                )
    assign_by_track(candidates)
    for candidate in sorted(candidates, key=lambda each: not each.is_confirmed):
        if candidate not in matches:
            assign_nearest(candidate, [index for index in free_indices if candidate.location.is_near(locations[index])])
    return matches
