"""Drawing the detections of a tested model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..evaluation import Evaluation
from ..media import encode_image, read_image
from ..utils import OutputManifest, make_unique_names, map_in_threads
from .boxes import draw_boxes, draw_detections


def check_prediction_images(directory: Path, images: Sequence[Path], data: Sequence[Path] = ()) -> list[Path]:
    """Return the output file of each of `images`, named after its stem, after checking that all may be written."""
    paths = [directory / f"{stem}.jpg" for stem in make_unique_names(image.stem for image in images)]
    _open_manifest(directory).check(paths, inputs=images, data=data, images=images)
    return paths


def write_prediction_images(
    directory: Path,
    evaluation: Evaluation,
    count: int | None = None,
    show_gt: bool = False,
    show_labels: bool = True,
) -> None:
    """Draw the detections above the threshold on the first `count` images.

    With `show_gt`, the ground truth is on the left and the detections are on the right, as in MMDetection.
    """
    records = evaluation.records[:count]
    paths = check_prediction_images(directory, [record.path for record in records])

    def write_image(index: int) -> None:
        record = records[index]
        image = read_image(record.path)
        detections = evaluation.detections[index].select_above(evaluation.scores.threshold).select_visible()
        names = evaluation.classes
        panels = [draw_detections(image, detections, names, show_labels)]
        if show_gt:
            panels.insert(0, draw_boxes(image, record.boxes, record.labels, names, show_labels=show_labels))
        paths[index].write_bytes(encode_image(np.hstack(panels), ".jpg"))

    with _open_manifest(directory).write_files(paths):
        list(map_in_threads(write_image, range(len(records)), "Drawing"))


def _open_manifest(directory: Path) -> OutputManifest:
    return OutputManifest(directory, "show", option="--show-dir")
