"""Pasting sprites of every class onto the same backgrounds, so that a background does not predict the class."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import cv2
import numpy as np
from set_index import CLASSES, DISTRACTOR_LABEL, SpriteEntry

# The probabilities that a sample gets a swarm of one sprite, or else a few different sprites.
SWARM_PROBABILITY = 0.08
PASTE_PROBABILITY = 0.7
SWARM_COUNT_RANGE = (6, 32)
PASTE_COUNT_RANGE = (2, 8)
# The longer side of a pasted object, in sample pixels.
SIDE_RANGE = (9, 180)
SWARM_SIDE_RANGE = (9, 44)
# A background whose standard deviation exceeds this many gray levels is clutter.
MAX_PLAIN_STD = 6
# A smaller object in clutter, or a smaller distractor anywhere, cannot be told from a drone.
MIN_SIDE_IN_CLUTTER = 15
MIN_DISTRACTOR_SIDE = 20
# An object must change its background by this many gray levels, plus this fraction of its standard deviation.
MIN_CONTRAST = 12
CLUTTER_CONTRAST_FACTOR = 0.75
ROLL_STD_DEGREES = 9
ANY_ROLL_PROBABILITY = 0.12
PADDING = 2

Item = TypeVar("Item")


class WeightedSources(Generic[Item]):
    """Samples a source by its weight, and then one of its items uniformly."""

    def __init__(self, items: Mapping[str, Sequence[Item]], weights: Mapping[str, float]) -> None:
        if missing := [source for source in weights if not items.get(source)]:
            raise ValueError(f"the training set has no entries for the sources {missing}")
        self.items = [items[source] for source in weights]
        self.cumulative_weights = np.cumsum(list(weights.values()))

    def sample(self) -> Item:
        items = self.items[self.cumulative_weights.searchsorted(np.random.random() * self.cumulative_weights[-1])]
        return items[np.random.randint(len(items))]


@dataclass(frozen=True)
class Sprite:
    """Premultiplied BGRA `pixels`. The (n, 2) `outline` is convex, and its bounding box is the labeled box."""

    pixels: np.ndarray
    outline: np.ndarray
    side: float
    entry: SpriteEntry


def overlaps_any(box: np.ndarray, boxes: np.ndarray) -> bool:
    """Return whether the xyxy `box` intersects one of `boxes`."""
    return bool(((boxes[:, :2] < box[2:]) & (boxes[:, 2:] > box[:2])).all(1).any())


def load_sprite(directory: Path, entry: SpriteEntry) -> Sprite:
    pixels = cv2.imread(str(directory / entry.path), cv2.IMREAD_UNCHANGED)
    alpha = pixels[..., 3]
    hull = cv2.convexHull(cv2.findNonZero((alpha > alpha.max() // 5).astype(np.uint8))).reshape(-1, 2)
    # The corners of the hull's pixels, so that a hull of one row still has a height.
    points = np.vstack([hull, hull + 1]).astype(float)
    low, high = np.reshape(entry.box, (2, 2))
    outline = low + (points - points.min(0)) / np.ptp(points, axis=0) * (high - low)
    return Sprite(pixels, outline, (high - low).max(), entry)


class SpritePaster:
    """Pastes the sprites of `entries`, by the source weights for color and for thermal backgrounds."""

    def __init__(
        self,
        directory: Path,
        entries: Sequence[SpriteEntry],
        source_weights: Mapping[str, float],
        thermal_source_weights: Mapping[str, float],
    ) -> None:
        sprites = defaultdict(list)
        for entry in entries:
            sprites[entry.source].append(load_sprite(directory, entry))
        self.color_sprites = WeightedSources(sprites, source_weights)
        self.thermal_sprites = WeightedSources(sprites, thermal_source_weights)

    def paste_sprites(self, image: np.ndarray, boxes: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Paste into `image`, clear of the xyxy `boxes`. Return `boxes` and `labels` with the new objects appended."""
        if np.random.random() < SWARM_PROBABILITY:
            placements = self._sample_swarm(image)
        elif np.random.random() < PASTE_PROBABILITY:
            placements = [self._sample_placement(image) for _ in range(np.random.randint(*PASTE_COUNT_RANGE))]
        else:
            placements = []
        for sprite, side, center in placements:
            box = _blend_sprite(image, sprite, side, center, boxes)
            if box is not None:
                boxes = np.vstack([boxes, box])
                labels = np.append(labels, sprite.entry.label)
        is_object = labels != DISTRACTOR_LABEL
        return boxes[is_object], labels[is_object]

    def _sample_sprite(self, image: np.ndarray, center: np.ndarray) -> Sprite:
        """Return a relit sprite that suits the background at `center`. A gray background counts as thermal."""
        blue, green, red, _ = cv2.mean(_get_neighborhood(image, center))
        is_thermal = abs(blue - red) + abs(green - red) < 0.5
        sprite = (self.thermal_sprites if is_thermal else self.color_sprites).sample()
        pixels = cv2.transform(sprite.pixels.astype(np.float32), _sample_relighting(sprite, is_thermal))
        return Sprite(pixels, sprite.outline, sprite.side, sprite.entry)

    def _sample_placement(self, image: np.ndarray) -> tuple[Sprite, float, np.ndarray]:
        """Return a sprite, its side and its center. It prefers clutter, where objects are missed."""
        centers = np.random.random((np.random.randint(1, 4), 2)) * image.shape[1::-1]
        center = max(centers, key=lambda center: cv2.meanStdDev(_get_neighborhood(image, center))[1].sum())
        side = SIDE_RANGE[0] * (SIDE_RANGE[1] / SIDE_RANGE[0]) ** np.random.random() ** 1.5
        return self._sample_sprite(image, center), side, center

    def _sample_swarm(self, image: np.ndarray) -> list[tuple[Sprite, float, np.ndarray]]:
        """Return similar placements of one sprite, which is a drone in most swarms."""
        swarm_center = np.random.uniform(0.2, 0.8, 2) * image.shape[1::-1]
        sprite = self._sample_sprite(image, swarm_center)
        while sprite.entry.label != CLASSES.index("UAV") and np.random.random() < 0.8:
            sprite = self._sample_sprite(image, swarm_center)
        side = SWARM_SIDE_RANGE[0] * (SWARM_SIDE_RANGE[1] / SWARM_SIDE_RANGE[0]) ** np.random.random()
        count = np.random.randint(*SWARM_COUNT_RANGE)
        spread = (side + 16) * math.sqrt(count) * np.random.uniform(0.7, 1.8, 2)
        centers = swarm_center + spread * np.random.uniform(-1, 1, (count, 2))
        return [(sprite, side * np.random.uniform(0.85, 1.25), center) for center in centers]


def _get_neighborhood(image: np.ndarray, center: np.ndarray) -> np.ndarray:
    x, y = center.astype(int)
    return image[max(0, y - 12) : y + 12, max(0, x - 12) : x + 12]


def _sample_relighting(sprite: Sprite, is_thermal: bool) -> np.ndarray:
    """Return a (4, 4) matrix that recolors premultiplied BGRA pixels, and takes alpha to the range 0 to 1."""
    matrix = np.zeros((4, 4), np.float32)
    if is_thermal and not sprite.entry.source.startswith("thermal"):
        # A warm silhouette, with the sprite's texture in either polarity.
        texture_gain = np.random.uniform(-0.7, 0.7)
        matrix[:3, :3] = texture_gain / 3
        matrix[:3, 3] = np.random.uniform(0.7, 1.15) - 0.35 * texture_gain
    elif is_thermal:
        matrix[:3, :3] = np.random.uniform(0.85, 1.5) / 3
    elif np.random.random() < 0.25:
        # The negative turns a dark drone into a white one.
        matrix[:3, :3] = -np.random.uniform(0.3, 1.0) / 3
        matrix[:3, 3] = np.random.uniform(0.9, 1.1)
    else:
        # A matte keeps a tint of the sky that it was cut from, so it is partly desaturated.
        saturation = np.random.random()
        gains = np.random.lognormal(-0.05, 0.25) * np.random.lognormal(0, 0.04, (3, 1))
        matrix[:3, :3] = gains * (saturation * np.eye(3) + (1 - saturation) / 3)
    matrix[3, 3] = 1 / 255
    return matrix * np.float32(min(1.0, np.random.uniform(0.7, 1.3)))


def _warp_sprite(sprite: Sprite, side: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels and the xyxy box of `sprite`, scaled to `side`, and randomly mirrored and rolled."""
    scale = min(side / sprite.side, sprite.entry.max_scale)
    pixels = sprite.pixels
    size = np.array(pixels.shape[1::-1])
    if scale < 0.6:
        reduced_size = np.ceil(1.4 * scale * size).astype(int)
        pixels = cv2.resize(pixels, tuple(reduced_size.tolist()), interpolation=cv2.INTER_AREA)
    is_any_roll = np.random.random() < ANY_ROLL_PROBABILITY
    roll = math.radians(np.random.uniform(0, 360) if is_any_roll else np.random.normal(0, ROLL_STD_DEGREES))
    mirror = 1 if np.random.random() < 0.5 else -1
    rotation = np.array([[math.cos(roll), -math.sin(roll)], [math.sin(roll), math.cos(roll)]])
    linear = rotation * (scale * mirror, scale * np.random.uniform(0.85, 1.2))
    outline = sprite.outline @ linear.T
    low = outline.min(0)
    offset = PADDING + np.random.random(2) - low
    box = np.concatenate([low + offset, outline.max(0) + offset])
    linear = linear * (size / pixels.shape[1::-1])
    # OpenCV counts from the center of the first pixel, and boxes count from its corner.
    matrix = np.column_stack([linear, offset + linear.sum(1) / 2 - 0.5])
    return cv2.warpAffine(pixels, matrix, (int(box[2]) + PADDING + 1, int(box[3]) + PADDING + 1)), box


def _blend_sprite(
    image: np.ndarray, sprite: Sprite, side: float, center: np.ndarray, occupied_boxes: np.ndarray
) -> np.ndarray | None:
    """Blend `sprite` into `image` and return its box, or None where it would not fit or not be recognizable."""
    pixels, box = _warp_sprite(sprite, side)
    height, width = pixels.shape[:2]
    left = int(center[0] - width / 2)
    top = int(center[1] - height / 2)
    extent = np.array([left, top, left + width, top + height])
    if min(left, top) < 0 or (extent[2:] > image.shape[1::-1]).any() or overlaps_any(extent, occupied_boxes):
        return None
    background = image[top : top + height, left : left + width]
    background_std = cv2.meanStdDev(background)[1].mean()
    min_side = MIN_SIDE_IN_CLUTTER if background_std > MAX_PLAIN_STD else 0
    if sprite.entry.label == DISTRACTOR_LABEL:
        min_side = MIN_DISTRACTOR_SIDE
    if (box[2:] - box[:2]).max() < min_side:
        return None
    alpha = pixels[..., 3:]
    blended = (background * (1 - alpha) + pixels[..., :3]).clip(0, 255)
    weights = np.square(alpha)
    contrast = (np.abs(blended - background) * weights).sum() / (3 * weights.sum() + 1e-6)
    if contrast < MIN_CONTRAST + CLUTTER_CONTRAST_FACTOR * background_std:
        return None
    background[:] = blended + 0.5
    return box + np.array([left, top, left, top])
