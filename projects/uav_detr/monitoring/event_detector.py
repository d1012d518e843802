"""The alert rule: one event for each drone, from the tracked boxes of one camera.

A track is confirmed when any of these holds:

1. Its evidence reaches `confirm` seconds. Evidence cannot begin to accumulate at a clutter location.
2. It has been detected in every frame for `streak_factor * confirm` seconds.
3. It has been detected in every frame along a straight line across `crossing_fraction` of the frame.

Clutter can delay the last two only for a track that does nothing but hop between clutter locations.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from ..inference import Result
from .candidates import Candidate, Location, Streak, match_candidates
from .clutter import ClutterMap
from .cusum import TIME_EPSILON, CusumConfig

# The largest jump between consecutive frames that continues a streak under a new track id, in frame lengths.
MAX_JUMP_FRACTION = 0.1
# A streak that only hops between clutter locations needs this many frames: lamps make shorter ones by chance.
MIN_HOPPING_FRAMES = 20
# A drone that appears farther than this from an open event's path, in frame lengths, is another whatever its size.
MAX_REJOIN_FRACTION = 0.5
# Seconds for which an unconfirmed candidate is kept without a box.
CANDIDATE_TIMEOUT = 2.0
# The time constant of an event's smoothed velocity, in seconds.
VELOCITY_SECONDS = 0.5
# An event's end is deferred by up to this multiple of `confirm` while a candidate may turn out to be its drone.
MAX_END_DELAY_FACTOR = 3


@dataclass(frozen=True)
class Observation:
    """A detection that reached the threshold: a `result` of one box, at `time` in the source."""

    time: float
    result: Result

    @property
    def location(self) -> Location:
        return Location.from_box(self.result.boxes[0])

    @property
    def center(self) -> np.ndarray:
        return self.result.boxes[0].reshape(2, 2).mean(0)


@dataclass(eq=False)
class DroneEvent:
    """`first` is the observation that raised the alert. `velocity` is (2,), in pixels per second."""

    id: int
    first: Observation
    last: Observation
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(2))

    def add_observation(self, observation: Observation) -> None:
        if (elapsed := observation.time - self.last.time) > 0:
            velocity = (observation.center - self.last.center) / elapsed
            self.velocity += min(1.0, elapsed / VELOCITY_SECONDS) * (velocity - self.velocity)
        self.last = observation

    def distance_to_path(self, location: Location, time: float) -> float:
        """Return the distance from `location` to the drone's path, extrapolated from its last observation to `time`."""
        path = self.velocity * (time - self.last.time)
        offset = np.array([location.x, location.y]) - self.last.center
        progress = np.clip(offset @ path / max(path @ path, 1e-9), 0, 1)
        return float(np.linalg.norm(offset - progress * path))


class EventDetector:
    """For each frame in order, call `update` for the events that start, then `expire_events` for those that end.

    Args:
        threshold: The model's score threshold.
        labels: The classes that alert. A box of another class is a miss.
        event_ids: The source of ids, which several cameras may share.
    """

    def __init__(
        self, threshold: float, labels: Collection[int], config: CusumConfig, event_ids: Iterator[int] | None = None
    ) -> None:
        self.threshold = threshold
        self.labels = labels
        self.config = config
        self.candidates: list[Candidate] = []
        self.clutter = ClutterMap(config)
        self._event_ids = event_ids or count(1)
        self._open_events: dict[Candidate, DroneEvent] = {}
        self._time = 0.0
        self._shape = (0, 0)

    def update(self, result: Result, time: float, height: int, width: int) -> list[DroneEvent]:
        """Return the events that start in this frame. `result` has `ids`, and includes the tracks' low-score boxes."""
        assert result.ids is not None
        step = min(time - self._time, self.config.max_step)
        self._time = time
        if self._shape != (height, width):
            self._shape = (height, width)
            self.clutter = ClutterMap(self.config)
        track_ids = result.ids.tolist()
        locations = [Location.from_box(box) for box in result.boxes]
        scores = np.where(np.isin(result.labels, list(self.labels)), result.scores, 0).tolist()
        votes = [self.config.compute_vote(score, self.threshold) for score in scores]
        in_clutter = self.clutter.contains(locations)
        max_jump = MAX_JUMP_FRACTION * max(height, width)
        matches = match_candidates(self.candidates, track_ids, locations, in_clutter, max_jump)

        confirmed = []
        for candidate in self.candidates:
            index = matches.get(candidate)
            if index is None or votes[index] < 0:
                self._add_miss(candidate, step)
            elif self._add_detection(candidate, locations[index], votes[index], step, in_clutter[index]):
                confirmed.append((candidate, Observation(time, result.select(slice(index, index + 1)))))
            if index is not None:
                candidate.track_id = track_ids[index]
                candidate.location = locations[index]
                candidate.last_box_time = time
        for index in sorted(set(range(len(result))) - set(matches.values())):
            location = locations[index]
            streak = Streak(location, location) if votes[index] > 0 else None
            self.candidates.append(Candidate(track_ids[index], location, time, location, time, streak=streak))
        self.clutter.update([location for location, vote in zip(locations, votes, strict=True) if vote > 0], time, step)
        oldest_time = time - CANDIDATE_TIMEOUT
        self.candidates = [each for each in self.candidates if each.is_confirmed or each.last_box_time >= oldest_time]

        for candidate, observation in confirmed:
            if candidate.is_confirmed:
                self._open_events[candidate].add_observation(observation)
        new_pairs = [pair for pair in confirmed if not pair[0].is_confirmed]
        return [event for pair in new_pairs if (event := self._start_event(*pair))]

    def expire_events(self, time: float) -> list[DroneEvent]:
        """End and return the events whose drone has been undetected too long. `time` may lie between frames."""
        expired = [candidate for candidate, event in self._open_events.items() if self._is_expired(event, time)]
        return [self._close_event(candidate) for candidate in expired]

    def end_all_events(self) -> list[DroneEvent]:
        return [self._close_event(candidate) for candidate in list(self._open_events)]

    def _add_miss(self, candidate: Candidate, step: float) -> None:
        if candidate.streak and not candidate.is_confirmed:
            self.clutter.add(candidate.location, self._time)
        candidate.streak = None
        candidate.evidence = self.config.add_vote(candidate.evidence, -self.config.miss_weight, step)

    def _add_detection(
        self, candidate: Candidate, location: Location, vote: float, step: float, in_clutter: bool
    ) -> bool:
        """Update the candidate's streak and evidence, and return whether this detection is of a confirmed drone."""
        config = self.config
        # At a low frame rate, the tracker may join the flashes of several lamps into one track.
        is_hop = in_clutter and not location.is_near(candidate.location)
        is_hop = is_hop and self.clutter.contains([candidate.location])[0]
        if candidate.streak:
            candidate.streak.extend(location, step)
            candidate.streak.clear_count += not in_clutter
            candidate.streak.hop_count += is_hop
        else:
            candidate.streak = Streak(location, location)
            if location.distance_to(candidate.location) > MAX_JUMP_FRACTION * max(self._shape):
                candidate.evidence = max(candidate.evidence, 0.0)  # a lamp's track may have passed to a new object
            if candidate.evidence <= 0:
                candidate.onset_location = location
                candidate.onset_time = self._time
        is_suppressed = is_hop or (in_clutter and candidate.evidence <= 0)
        ceiling = max(candidate.evidence, 0.0) if is_suppressed else config.confirm
        candidate.evidence = min(config.add_vote(candidate.evidence, vote, step), ceiling)
        is_sustained = candidate.is_confirmed and not is_suppressed
        return is_sustained or candidate.evidence >= config.confirm or self._is_conclusive(candidate.streak)

    def _is_conclusive(self, streak: Streak) -> bool:
        config = self.config
        if streak.hop_count and not streak.clear_count and streak.frame_count < MIN_HOPPING_FRAMES:
            return False
        is_steady = streak.seconds >= config.streak_factor * config.confirm - TIME_EPSILON
        return is_steady or streak.measure_crossing(*self._shape) >= config.crossing_fraction * max(1.0, config.confirm)

    def _start_event(self, candidate: Candidate, observation: Observation) -> DroneEvent | None:
        """Return a new event, or None if this is the drone of an open one: back after a gap, or boxed twice."""
        lost = [other for other, event in self._open_events.items() if self._can_continue(event, candidate)]
        if lost:
            event = self._close_event(min(lost, key=lambda other: other.location.distance_to(candidate.location)))
            event.add_observation(observation)
        elif any(other.location.overlaps(candidate.location) for other in self._open_events):
            candidate.onset_location = candidate.location
            candidate.onset_time = observation.time
            return None
        else:
            event = DroneEvent(next(self._event_ids), observation, observation)
        self._open_events[candidate] = event
        self.clutter.remove(candidate.location)
        candidate.is_confirmed = True
        candidate.evidence = self.config.confirm
        return None if lost else event

    def _can_continue(self, event: DroneEvent, candidate: Candidate) -> bool:
        """Return whether the candidate appeared after the event's drone was lost, near its extrapolated path."""
        if candidate.is_confirmed or candidate.onset_time <= event.last.time:
            return False
        size = min(candidate.location.size, event.last.location.size)
        max_distance = self.config.rejoin_fraction * max(self._shape) + self.config.rejoin_sizes * size
        max_distance = min(max_distance, MAX_REJOIN_FRACTION * max(self._shape))
        return event.distance_to_path(candidate.onset_location, candidate.onset_time) <= max_distance

    def _is_expired(self, event: DroneEvent, time: float) -> bool:
        overdue = time - event.last.time - self.config.gap
        if 0 < overdue <= MAX_END_DELAY_FACTOR * self.config.confirm:
            pending = [each for each in self.candidates if each.streak or each.evidence > 0]
            return not any(self._can_continue(event, each) for each in pending)
        return overdue > 0

    def _close_event(self, candidate: Candidate) -> DroneEvent:
        self.candidates.remove(candidate)
        return self._open_events.pop(candidate)
