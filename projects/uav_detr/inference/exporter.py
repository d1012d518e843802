"""`Exporter`: writes a checkpoint for another runtime, and verifies the file against PyTorch before keeping it."""

import copy
import logging
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ..config import register_parts
from ..datasets import DatasetSpec, get_input_records, make_scene
from ..deploy import (
    COMPARED_QUERY_COUNT,
    CROPS,
    INPUT,
    PRIORS,
    BoxesAndScores,
    OutputDifference,
    Sampling,
    compare_outputs,
    is_input_dependent,
)
from ..errors import UserError
from ..media import read_image
from ..structures import Record
from ..utils import map_in_threads
from .runtimes.base import Runtime
from .runtimes.exported import ExportedRuntime
from .runtimes.loading import find_export, get_export_formats
from .runtimes.model_info import ModelInfo, ModelOverrides
from .runtimes.two_stage import select_regions

log = logging.getLogger(__name__)
# Not the batch size of tracing, so that verification also shows that the batch size is dynamic.
VERIFICATION_IMAGE_COUNT = 3
CALIBRATION_IMAGE_COUNT = 100
CALIBRATION_CROPS_PER_IMAGE = 3
MAX_PRUNED_FRACTION = 0.9
# An fp32 file that differs by more is wrong, and is discarded.
FP32_TOLERANCE = OutputDifference(box=0.01, score=0.005)
# A file of lower precision that differs by more gets a warning.
LOW_PRECISION_TOLERANCE = OutputDifference(box=0.1, score=0.1)
# A model's inputs by name.
Feed = dict[str, np.ndarray]


@dataclass(frozen=True)
class ExportedFiles:
    """The files of one model. `difference` is None if the network is untrained, so that nothing can be compared."""

    files: list[Path]
    difference: OutputDifference | None

    @property
    def path(self) -> Path:
        return self.files[-1]


def choose_format(name: str, precision: str | None, device: str, has_data: bool) -> tuple[type[ExportedRuntime], str]:
    """Return the runtime and the precision, or raise `UserError` if this machine cannot write them."""
    formats = get_export_formats()
    if name not in formats:
        raise UserError(f"--format {name}: expected {', '.join(formats)}")
    runtime = formats[name]
    precision = precision or runtime.precisions[0]
    if precision not in runtime.precisions:
        raise UserError(f"--precision {precision}: {name} is written in {', '.join(runtime.precisions)}")
    if precision == "int8" and not has_data:
        raise UserError("--precision int8 needs representative images for calibration; give --data")
    runtime.check_machine(device)
    return runtime, precision


def sample_evenly(records: Sequence[Record], count: int) -> list[Record]:
    """Return up to `count` evenly spaced records, because neighbors are often frames of one video."""
    return [records[index] for index in np.unique(np.linspace(0, len(records) - 1, count).round().astype(int))]


class Exporter:
    """Writes one checkpoint in any formats. `dataset` supplies the images for calibration and verification.

    `prune` is the fraction of the hidden channels' cost to remove.
    """

    def __init__(
        self,
        model: str | Path,
        overrides: ModelOverrides | None = None,
        dataset: DatasetSpec | None = None,
        device: str = "auto",
        prune: float | None = None,
    ) -> None:
        if prune is not None and not 0 <= prune <= MAX_PRUNED_FRACTION:
            raise UserError(f"--prune must be from 0 to {MAX_PRUNED_FRACTION}, got {prune}")
        if prune and dataset is None:
            raise UserError("--prune needs representative images for calibration; give --data")
        if find_export(model):
            raise UserError(f"{model}: is an exported model already; export its checkpoint")
        register_parts()
        from .runtimes.pytorch import load_network

        self.source = model
        self.dataset = dataset
        self.device = device
        self.network, self.info = load_network(model, overrides or ModelOverrides())
        if prune:
            self._prune_network(prune)
        self.get_graph = cache(self._export_graph)

    def write(self, runtime: type[ExportedRuntime], precision: str, path: Path) -> ExportedFiles:
        """Write, verify and return the files. If either step fails, earlier files at `path` are unchanged."""
        info = self.info
        if info.two_stage and not runtime.supports_two_stage:
            log.warning("%s runs one network, so its crops come from the resized input; check its AP", runtime.name)
            info = replace(info, two_stage=None)
        samples = self._make_calibration_samples(info) if precision == "int8" else []
        graph = self.get_graph(info, None if info.two_stage else runtime.sampling, precision == "fp16")
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as directory:
            staged_path = Path(directory) / f"model{runtime.suffix}"
            log.info("Writing %s in %s", runtime.name, precision)
            runtime.write(graph, info, staged_path, precision, samples)
            difference = self._verify(runtime(staged_path, self.device), precision)
            for staged_file, file in zip(runtime.files(staged_path), runtime.files(path), strict=True):
                staged_file.replace(file)
        return ExportedFiles(runtime.files(path), difference)

    def _prune_network(self, fraction: float) -> None:
        from ..deploy import prune_channels
        from ..models import RTDETR

        if not isinstance(self.network, RTDETR):
            raise UserError(f"{self.source}: is a {self.info.architecture}, and --prune applies only to a DETR")
        log.info("Pruning %.0f%% of the hidden channels' cost", 100 * fraction)
        images = map(self.info.resize.apply, self._iter_images(CALIBRATION_IMAGE_COUNT))
        self.network = prune_channels(self.network, images, fraction)

    def _get_network(self, info: ModelInfo) -> Any:
        """Return the model. If a two-stage one is to run as one network, `detect` gets static shapes."""
        if info.two_stage == self.info.two_stage:
            return self.network
        network: Any = copy.copy(self.network)
        network.crop_spec = None
        return network

    def _export_graph(self, info: ModelInfo, sampling: Sampling | None, half: bool) -> Any:
        from ..deploy import export_onnx_graph, export_two_stage_graph

        if stages := info.two_stage:
            return export_two_stage_graph(self.network, info.resize, stages.proposal_count, stages.crop_spec.size, half)
        return export_onnx_graph(self._get_network(info), info.resize, sampling or "grid", half)

    def _open_reference(self, info: ModelInfo) -> Runtime:
        """Return the model as it was trained, so that verification also covers the inference rewrites."""
        from .runtimes.pytorch import TorchRuntime

        return TorchRuntime(self._get_network(info), info, "cpu", optimize=False)

    @cached_property
    def _records(self) -> list[Record]:
        """The training images if there are any, so that calibration does not inflate the validation score."""
        if self.dataset is None:
            return []
        index = self.dataset.read(["train"])
        if index.splits.get("train"):
            return get_input_records(index, "train")
        return get_input_records(self.dataset.read(["val"]), "val")

    def _iter_images(self, count: int) -> Iterator[np.ndarray]:
        return map_in_threads(lambda record: read_image(record.path), sample_evenly(self._records, count), prefetch=2)

    def _make_calibration_samples(self, info: ModelInfo) -> list[Any]:
        reference = self._open_reference(info)
        feeds = [
            _make_feed(reference, image, CALIBRATION_CROPS_PER_IMAGE)
            for image in self._iter_images(CALIBRATION_IMAGE_COUNT)
        ]
        return feeds if info.two_stage else [feed[INPUT] for feed in feeds]

    @cached_property
    def _verification_images(self) -> list[np.ndarray]:
        if len(self._records) >= VERIFICATION_IMAGE_COUNT:
            return list(self._iter_images(VERIFICATION_IMAGE_COUNT))
        rng = np.random.default_rng(0)
        rule = self.info.resize
        spans = 4, min(rule.height, rule.width) / 3
        return [make_scene(rng, rule.height, rule.width, spans)[0] for _ in range(VERIFICATION_IMAGE_COUNT)]

    def _verify(self, runtime: Runtime, precision: str) -> OutputDifference | None:
        """Return the largest difference of any of the model's networks from PyTorch, or raise `UserError`."""
        reference = self._open_reference(runtime.info)
        feeds = [_make_feed(reference, image, COMPARED_QUERY_COUNT) for image in self._verification_images]
        feed = {name: np.concatenate([each[name] for each in feeds]) for name in feeds[0]}
        expected = _run_networks(reference, feed)
        actual = _run_networks(runtime, feed)
        for array, expected_array in zip(chain(*actual), chain(*expected), strict=True):
            if array.shape != expected_array.shape or not np.isfinite(array).all():
                raise UserError(
                    f"{self.source}: not exported: in {precision}, its output has NaN, Inf or a wrong shape"
                )
        if not is_input_dependent(expected[0]):
            log.warning("%s gives the same scores for any image, so the file was not verified", self.source)
            return None
        differences = list(map(compare_outputs, expected, actual))
        difference = OutputDifference(max(each.box for each in differences), max(each.score for each in differences))
        problem = (
            f"boxes differ from PyTorch's by {difference.box:.1%} of their size, and scores by {difference.score:.3f}"
        )
        if precision == "fp32" and not difference.is_within(FP32_TOLERANCE):
            raise UserError(f"{self.source}: not exported: the file's {problem}")
        if not difference.is_within(LOW_PRECISION_TOLERANCE):
            log.warning("In %s, %s. Check its AP with `uav-detr test`", precision, problem)
        return difference


def _make_feed(reference: Runtime, image: np.ndarray, crop_count: int) -> Feed:
    """Return the model's inputs for `image`. Those of a two-stage model include crops of its top proposals."""
    rule = reference.info.resize
    feed = {INPUT: rule.apply(image)[None]}
    if stages := reference.info.two_stage:
        stages = replace(stages, limit=crop_count, crop_spec=replace(stages.crop_spec, min_score=0))
        boxes, scores = reference(feed[INPUT])
        regions = select_regions(stages, boxes[0], scores[0, :, 0], rule, image.shape[:2])
        feed |= {CROPS: stages.crop_spec.extract_crops(image, regions.windows), PRIORS: regions.priors}
    return feed


def _run_networks(runtime: Runtime, feed: Feed) -> list[BoxesAndScores]:
    """Return the outputs of each of the model's networks, with boxes in the pixels of that network's input."""
    outputs = [runtime(feed[INPUT])]
    if CROPS in feed:
        boxes, scores = runtime.run_refinement(feed[CROPS], feed[PRIORS])
        outputs.append((boxes * feed[CROPS].shape[1], scores))
    return outputs
