"""The types that readers return."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..findings import Findings, format_location

# The class name of an ignored region.
IGNORED = "\0ignored"
# The class name in formats whose labels may have none.
DEFAULT_CLASS = "object"
# The split of images that no directory, file or list assigns to one.
UNASSIGNED_SPLIT = "other"
Size = tuple[float, float]


class Row(NamedTuple):
    """One annotation: an xyxy box, its class name, and its line number or JSON path in the label file."""

    box: list[float]
    name: str
    location: int | str
    difficult: bool = False


@dataclass
class Entry:
    """The labels of one image, as its label file declares them.

    Attributes:
        label_path: None if the image has no label file.
        image_path: The image or, unless `has_image`, the path at which it was expected.
        size: The (width, height) that the label file declares, if any.
        boxes: (n, 4) float64 xyxy in pixels or, if `is_normalized`, in fractions of the width and height.
        names, locations: As in `Row`, for each box.
        difficult: (n,) bool, or None if the format has no such flag.
        clip, frame: As in `Record`.
    """

    image_id: int | str
    label_path: Path | None
    image_path: Path
    has_image: bool
    scene: str = ""
    size: Size | None = None
    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))
    names: Sequence[str] = ()
    locations: Sequence[int | str] = ()
    difficult: np.ndarray | None = None
    is_normalized: bool = False
    clip: Path | None = None
    frame: int | None = None

    def fill(self, rows: Sequence[tuple[list[float], str, int | str, bool]]) -> None:
        """Set the annotations from tuples with the fields of `Row`."""
        if rows:
            boxes, self.names, self.locations, difficult = zip(*rows, strict=True)
            self.boxes = np.array(boxes, np.float64)
            self.difficult = np.array(difficult)

    def format_row_location(self, row: int) -> str:
        """Return the file and line of box number `row`."""
        return format_location(self.label_path or self.image_path, self.locations[row])


@dataclass
class FilePair:
    """The label files and images with one stem. `directories` distinguish it from others with that stem."""

    stem: str
    directories: tuple[str, ...]
    split: str | None
    labels: list[Path] = field(default_factory=list)
    images: list[Path] = field(default_factory=list)

    @property
    def path(self) -> Path:
        return (self.images or self.labels)[0]


@dataclass
class RawSplit:
    """One parsed split, before validation.

    Attributes:
        classes: The (name, id) pairs that it declares, in order. Boxes may use other names.
        is_labeled: False if it has no labels, so that its images are not known to be backgrounds.
        prepare_images: Creates the entries' image files, and may remove entries. It takes `(findings, require_images)`.
    """

    entries: list[Entry]
    classes: Sequence[tuple[str, int]] = ()
    is_labeled: bool = True
    prepare_images: Callable[[Findings, bool], None] | None = None


SplitLoader = Callable[[Findings], RawSplit]


@dataclass
class Layout:
    """The interpretation of a directory in one format.

    Attributes:
        evidence: A file or directory that indicates the format.
        splits: The function that parses each split.
        is_confirmed: False if only a name indicates the format, and no file's content.
        declares_all_classes: Whether each split declares all classes, so that no other split must be parsed for them.
        uses_split_lists: Whether the reader has applied lists such as `train.txt`.
    """

    evidence: Path
    splits: dict[str, SplitLoader]
    is_confirmed: bool = True
    declares_all_classes: bool = False
    uses_split_lists: bool = False
