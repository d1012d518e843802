"""The output of a `Detector` for one image."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from ..errors import UserError
from ..media import ImageLike, to_bgr
from ..structures import Detections
from ..visualization import draw_boxes
from .tracking.approach import Approach


@dataclass(frozen=True, eq=False)
class Result(Detections):
    """Detections in the image's pixels, by descending score. The class name of box i is `names[labels[i]]`.

    A `Follower` adds `ids`, (n,) int64 track ids, and with optics `approaches`, one for each box.
    `Detector.stream` adds the `source` that it read, for a video the `frame` index and the `time` in seconds, and
    with `keep_images` the `image`.
    """

    names: tuple[str, ...]
    ids: np.ndarray | None = None
    approaches: tuple[Approach, ...] | None = None
    source: str | None = None
    frame: int | None = None
    time: float | None = None
    image: np.ndarray | None = field(default=None, repr=False)

    def select(self, index: np.ndarray | slice) -> "Result":
        ids = None if self.ids is None else self.ids[index]
        approaches = self.approaches and tuple(np.array(self.approaches, object)[index])
        return replace(self, **vars(super().select(index)), ids=ids, approaches=approaches)

    def as_dicts(self) -> list[dict[str, Any]]:
        """Return one JSON object for each box."""
        boxes = self.boxes.astype(float).round(2).tolist()
        scores = self.scores.astype(float).round(5).tolist()
        rows = [
            {"box": box, "score": score, "label": label, "name": self.names[label]}
            for box, score, label in zip(boxes, scores, self.labels.tolist(), strict=True)
        ]
        for row, track_id in zip(rows, [] if self.ids is None else self.ids.tolist(), strict=False):
            row["track"] = track_id
        for row, approach in zip(rows, self.approaches or (), strict=False):
            row.update({key: value and round(value, 3) for key, value in asdict(approach).items()})
        return rows

    def draw(self, image: ImageLike | None = None, *, show_labels: bool = True) -> np.ndarray:
        """Return a BGR copy of `image` with the boxes drawn. The default is the image that the result holds."""
        if image is None and self.image is None:
            raise UserError("draw needs the image: pass it, or call stream with keep_images=True")
        image = to_bgr(self.image if image is None else image)
        if not self.approaches or not show_labels:
            return draw_boxes(
                image, self.boxes, self.labels, self.names, self.scores, self.ids, show_labels=show_labels
            )
        captions = [
            self.names[label]
            + ("" if approach.range_m is None else f" {approach.range_m:.0f} m")
            + ("" if approach.time_to_arrival_s is None else f" {approach.time_to_arrival_s:.0f} s")
            for label, approach in zip(self.labels, self.approaches, strict=True)
        ]
        return draw_boxes(image, self.boxes, np.arange(len(self)), captions, self.scores, self.ids)
