"""What `test` and `score` evaluate on, and by which rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...compat import find_metrics, find_sections, get_type_name
from ...datasets import DatasetIndex, DatasetSpec, parse_renames
from ...evaluation import OPTION_NAMES, PROTOCOLS, TestTimeAugmentation, check_options
from ...geometry import ResizeRule, Tiling
from ...structures import Record
from ...utils import OutputManifest

DataPaths = str | Path | Sequence[str | Path]
# A `DroneDataset`'s `tile`.
TileConfig = Mapping[str, Any] | str | None


@dataclass(frozen=True)
class ScoringOptions:
    """The options of an evaluation. What is not set comes from a config through `fill_defaults`, or has its default.

    Attributes:
        metric_options: Keywords of `scoring.evaluate`, among its `OPTION_NAMES`.
        classes: The names of the classes to score. Defaults to the model's.
        tile: True for tiles of the input's size, or their longer side in pixels. The full frame is also used.
        default_tiling: Applies if `tile` is not set.
    """

    split: str | None = None
    dataset: DatasetSpec = field(default_factory=DatasetSpec)
    metric_options: Mapping[str, Any] = field(default_factory=dict)
    classes: Sequence[str] | None = None
    tile: bool | int = False
    default_tiling: TileConfig = "auto"
    tta: TestTimeAugmentation | None = None

    def __post_init__(self) -> None:
        check_options(**self.metric_options)

    @staticmethod
    def from_arguments(
        data: DataPaths | None = None,
        *,
        format: str | None = None,
        split: str | None = None,
        rename: Mapping[str, str] | Sequence[str] | None = None,
        frame_step: int | None = None,
        classes: str | Sequence[str] | None = None,
        tile: bool | int = False,
        protocol: str | None = None,
        max_dets: int | None = None,
        coco_backend: str | None = None,
        threshold: float | None = None,
        hit: str | None = None,
        size_bins: Sequence[float] | None = None,
    ) -> "ScoringOptions":
        """Parse the arguments that the commands share. None leaves an option unset."""
        if isinstance(data, list | tuple) and len(data) == 1:
            data = data[0]
        if not isinstance(rename, Mapping):
            rename = parse_renames([rename] if isinstance(rename, str) else rename)
        if classes is not None:
            classes = [name.strip() for name in (classes.split(",") if isinstance(classes, str) else classes)]
        values = {
            "protocol": protocol,
            "max_dets": max_dets,
            "backend": coco_backend,
            "threshold": threshold,
            "hit": hit,
            "size_bins": size_bins,
        }
        metric_options = {key: value for key, value in values.items() if value is not None}
        return ScoringOptions(split, DatasetSpec(data, format, rename, frame_step), metric_options, classes, tile)

    def fill_defaults(self, config: Mapping[str, Any]) -> "ScoringOptions":
        """Return these options, completed from the test dataset and the first `DroneMetric` of `config`."""
        dataset_config = get_test_dataset(config)
        if get_type_name(dataset_config) != "DroneDataset":
            dataset_config = {}
        defaults = DatasetSpec.from_config(dataset_config)
        if self.dataset.data_root is not None:  # `format` and `rename` describe the config's dataset, not this one
            defaults = replace(defaults, format=None, rename=None)
        metric: Mapping[str, Any] = next(iter(find_sections(find_metrics(config, "test"), "DroneMetric")), {})
        return replace(
            self,
            split=self.split or dataset_config.get("split"),
            dataset=self.dataset.fill_defaults(defaults),
            metric_options={**{key: metric[key] for key in OPTION_NAMES if key in metric}, **self.metric_options},
            classes=self.classes or metric.get("classes"),
            default_tiling=dataset_config.get("tile", self.default_tiling),
        )

    def replace_dataset(self, **changes: Any) -> "ScoringOptions":
        """Return these options with the given attributes of `dataset` changed."""
        return replace(self, dataset=replace(self.dataset, **changes))

    @property
    def split_name(self) -> str:
        return self.split or "val"

    @property
    def max_detections(self) -> int | None:
        """The number of boxes to keep per image if the benchmark accepts more than usual, or None."""
        submission_size = PROTOCOLS[self.metric_options.get("protocol", "coco")].submission_size
        return submission_size and max(submission_size, self.metric_options.get("max_dets") or 0)

    def get_tiling(self, rule: ResizeRule) -> TileConfig:
        """Return the `tile` of a `DroneDataset`. With `tile` set, these are the windows of `predict --tile`."""
        if not self.tile:
            return self.default_tiling
        tiling = Tiling.from_resize_rule(rule, None if self.tile is True else self.tile)
        return {"size": (tiling.height, tiling.width), "overlap": tiling.overlap_pixels, "whole_frame": True}

    def read_split(self, *, images: bool = True) -> tuple[DatasetIndex, list[Record]]:
        """Return the dataset with all its classes, regardless of the model's, and the split's records."""
        dataset = self.dataset.read([self.split_name], images=images)
        return dataset, dataset.require_split(self.split_name)


def get_test_dataset(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `dataset` section of the config's test loader, or an empty one."""
    return (config.get("test_dataloader") or {}).get("dataset") or {}


def open_results_manifest(path: Path) -> OutputManifest:
    """Return the manifest for `test --out path`. It has its own owner, so it never replaces another kind of output."""
    return OutputManifest(path.parent, "results")
