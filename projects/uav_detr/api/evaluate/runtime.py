"""Testing an exported file or a checkpoint on the code path of `predict`. This module does not need torch."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...datasets import DatasetIndex, DatasetSpec, apply_corruption, get_default_tiling, match_classes
from ...evaluation import ClassMap, Evaluation, evaluate, remap_detections
from ...geometry import View, compute_tile_windows, full_frame_window
from ...inference import Detector, ModelInfo, Runtime, find_export
from ...media import read_image
from ...structures import Detections, Record
from ...utils import map_in_threads, track_progress
from ...weights import DEFAULT_CHECKPOINT, resolve_weights_path
from .options import ScoringOptions, get_test_dataset

READER_THREAD_COUNT = 4
PREFETCH_COUNT = 8
# If any image has more pixels than this, only one is prefetched.
LARGE_IMAGE_PIXELS = 20_000_000


def is_deployable(config: Mapping[str, Any]) -> bool:
    """Return whether a checkpoint's config has a detector that takes raw pixels, and a `DroneDataset`."""
    preprocessor = config.get("model", {}).get("data_preprocessor") or {"type": "Uint8Preprocessor"}
    return preprocessor.get("type") == "Uint8Preprocessor" and get_test_dataset(config).get("type") == "DroneDataset"


def restore_held_out(dataset: DatasetSpec, model: str | Path) -> DatasetSpec:
    """Return `dataset` with the validation split that the checkpoint `model` held out of training, if it did.

    A new split of a dataset that has changed since may contain training images.
    """
    if find_export(model) or resolve_weights_path(model) == DEFAULT_CHECKPOINT:  # these run without torch
        return dataset
    from ...compat import read_held_out

    return replace(dataset, held_out=read_held_out(model))


@dataclass(frozen=True)
class SplitEvaluator:
    """Scores runtimes on `records`, the images of one split of `dataset`. `tiling` is a `DroneDataset`'s `tile`."""

    options: ScoringOptions
    dataset: DatasetIndex
    records: list[Record]
    classes: ClassMap
    tiling: Mapping[str, Any] | None

    @classmethod
    def from_options(cls, options: ScoringOptions, info: ModelInfo) -> "SplitEvaluator":
        """Read the split, and match its classes to those of the model that `info` describes."""
        dataset, records = options.read_split()
        classes = ClassMap.build(dataset, info.classes or dataset.classes, options.classes, options.dataset.rename)
        tiling = options.get_tiling(info.resize)
        if isinstance(tiling, str):
            tiling = get_default_tiling(dataset, records)
        return cls(options, dataset, records, classes, tiling)

    def score(self, runtime: Runtime, batch_size: int | None = None, corruption: str | None = None) -> Evaluation:
        """Run and score the model. The default threshold is that of `predict`."""
        metric_options = dict(self.options.metric_options)
        detector = Detector(
            runtime,
            threshold=metric_options.pop("threshold", None),
            batch_size=batch_size,
            max_detections=runtime.info.max_detections or self.options.max_detections,
        )
        detections = track_progress(self._detect(detector, corruption), corruption or "Testing", len(self.records))
        labels = match_classes(detector.names or self.dataset.classes, self.classes.names)
        return evaluate(
            self.records,
            [remap_detections(image_detections, labels) for image_detections in detections],
            self.classes.names,
            threshold=detector.threshold,
            scored_classes=self.classes.scored,
            category_ids=self.classes.ids,
            split=self.options.split_name,
            input_size=[detector.resize.height, detector.resize.width],
            format=self.dataset.format,
            is_labeled=self.options.split_name not in self.dataset.unlabeled_splits,
            warn=corruption is None,
            **metric_options,
        )

    def _detect(self, detector: Detector, corruption: str | None) -> Iterator[Detections]:
        def detect_views(views: Iterable[View]) -> Iterator[Detections]:
            return detector.detect_windows(views, None)

        images = prefetch_images(self.records, corruption)
        views = ((image, self._compute_windows(*image.shape[:2])) for image in images)
        if (tta := self.options.tta) is None:
            return detect_views(views)
        return (tta.detect(detect_views, image, windows) for image, windows in views)

    def _compute_windows(self, height: int, width: int) -> np.ndarray:
        if not self.tiling:
            return full_frame_window(height, width)
        tiles = compute_tile_windows(height, width, self.tiling["size"], self.tiling["overlap"])
        if len(tiles) > 1 and self.tiling.get("whole_frame"):
            return np.concatenate([tiles, full_frame_window(height, width)])
        return tiles


class RuntimeTest:
    """A runtime and a split, each loaded once. It has the interface of `RunnerTest`."""

    def __init__(self, runtime: Runtime, options: ScoringOptions, batch_size: int | None) -> None:
        self._runtime = runtime
        self._batch_size = batch_size
        self._evaluator = SplitEvaluator.from_options(options, runtime.info)
        self.data_paths: list[Path] = list(self._evaluator.dataset.paths)
        self.protected_paths = self.data_paths
        self.image_paths = [record.path for record in self._evaluator.records]
        self.held_out = self._evaluator.dataset.notes.get("validation")

    def run(self, corruption: str | None = None) -> tuple[Evaluation | None, dict[str, float]]:
        """Return the evaluation, and the values of other metrics, of which a runtime has none."""
        return self._evaluator.score(self._runtime, self._batch_size, corruption), {}


def prefetch_images(records: Sequence[Record], corruption: str | None = None) -> Iterator[np.ndarray]:
    """Yield each record's image, decoded while the network runs on earlier ones."""

    def load_image(index: int) -> np.ndarray:
        return apply_corruption(read_image(records[index].path), corruption, index)

    is_large = any(record.width * record.height > LARGE_IMAGE_PIXELS for record in records)
    return map_in_threads(
        load_image,
        range(len(records)),
        thread_count=1 if is_large else READER_THREAD_COUNT,
        prefetch=1 if is_large else PREFETCH_COUNT,
    )
