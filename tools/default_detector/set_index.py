"""Index files of the default detector's training set.

Every `*.json` file in the set's directory lists images and sprites, with paths relative to that directory.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

CLASSES = ("UAV", "BIRD", "AIRPLANE", "HELICOPTER")
# The label of a sprite that is pasted as background.
DISTRACTOR_LABEL = -1
# A frame's longer side in a training sample, in pixels: twice its side in the proposal network's input.
FRAME_SIDE = 1280


@dataclass
class ImageEntry:
    """An image that is loaded at `width` x `height`, with xyxy `boxes` in those pixels.

    `scale` is the factor from those pixels to a training sample's, before the random zoom.
    """

    path: str
    source: str
    width: int
    height: int
    scale: float
    boxes: list[list[float]] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)


@dataclass
class SpriteEntry:
    """A BGRA image with premultiplied alpha, and the xyxy `box` of its object.

    `max_scale` is the largest factor at which it may be pasted without looking blurrier than its source.
    """

    path: str
    source: str
    label: int
    box: list[float]
    max_scale: float


def write_index(path: Path, images: list[ImageEntry], sprites: list[SpriteEntry]) -> None:
    path.write_text(json.dumps({"images": list(map(asdict, images)), "sprites": list(map(asdict, sprites))}))


def read_indexes(directory: Path) -> tuple[list[ImageEntry], list[SpriteEntry]]:
    """Return the entries of all index files in `directory`."""
    indexes = [json.loads(path.read_bytes()) for path in sorted(directory.glob("*.json"))]
    images = [ImageEntry(**entry) for index in indexes for entry in index["images"]]
    sprites = [SpriteEntry(**entry) for index in indexes for entry in index["sprites"]]
    return images, sprites
