"""The metadata that running a model needs, and the options for opening a checkpoint."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ...errors import UserError
from ...geometry import CropSpec, ResizeRule

# Format 2 adds `two_stage`, `max_detections` and `architecture`.
FORMAT_VERSION = 2
# TensorRT's limit on a top-k.
MAX_QUERIES = 3840


@dataclass(frozen=True)
class ModelOverrides:
    """Changes to a checkpoint's network that need no training. None keeps the checkpoint's value.

    Attributes:
        size: The input's (height, width).
        queries: The number of queries, which is also the limit on detections per image.
        layers: The number of decoder layers to keep. Each was trained to output boxes and scores.
        config: A config file whose `custom_imports` register the network's custom modules.
    """

    size: tuple[int, int] | None = None
    queries: int | None = None
    layers: int | None = None
    config: str | Path | None = None

    def __post_init__(self) -> None:
        if self.queries is not None and not 1 <= self.queries <= MAX_QUERIES:
            raise UserError(f"queries must be from 1 to {MAX_QUERIES}, got {self.queries}")
        if self.layers is not None and self.layers < 1:
            raise UserError(f"decoder_layers must be >= 1, got {self.layers}")


@dataclass(frozen=True)
class TwoStageInfo:
    """The settings of a model whose second network classifies crops of the source frame.

    Attributes:
        limit: The maximum number of proposals per pass that reach the second network.
        proposal_count: The number of proposals that the first network outputs. It exceeds `limit`, so that masked
            proposals do not count toward the limit.
    """

    crop_spec: CropSpec
    limit: int
    proposal_count: int


@dataclass(frozen=True)
class ModelInfo:
    """Everything besides the weights that inference needs.

    Attributes:
        threshold: The score threshold from validation, or None without one.
        max_detections: The number of (query, class) pairs that are scored, or None for one for each query.
        architecture: The detector's class name, such as "SecondLook". A format 1 file has none.
    """

    classes: tuple[str, ...]
    resize: ResizeRule
    threshold: float | None = None
    two_stage: TwoStageInfo | None = None
    max_detections: int | None = None
    architecture: str | None = field(default=None, compare=False)

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})

    @staticmethod
    def from_json(text: str | bytes | None, source: Path) -> "ModelInfo":
        """Parse the metadata of the file `source`. `text` is None if the file has none."""
        if text is None:
            raise UserError(f"{source}: not written by uav-detr export, so its classes and resize rule are unknown")
        try:
            stored = json.loads(text)
            if stored["format_version"] > FORMAT_VERSION:
                raise UserError(f"{source}: written in format {stored['format_version']} by a later uav-detr; upgrade")
            if two_stage := stored.get("two_stage"):
                two_stage = TwoStageInfo(**two_stage | {"crop_spec": CropSpec(**two_stage["crop_spec"])})
            return ModelInfo(
                classes=tuple(stored["classes"]),
                resize=ResizeRule(**stored["resize"]),
                threshold=stored["threshold"],
                two_stage=two_stage,
                max_detections=stored.get("max_detections"),
                architecture=stored.get("architecture"),
            )
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{source}: its metadata (classes and resize rule) is damaged") from error
