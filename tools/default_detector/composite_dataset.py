"""Training samples that are composed of crops of real images and of pasted sprites."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mmdet.registry import DATASETS
from pasting import SpritePaster, WeightedSources, overlaps_any
from set_index import CLASSES, ImageEntry, read_indexes

from uav_detr.datasets.image_cache import ImageCache
from uav_detr.datasets.transforms.pipeline import PackSample

MIN_VISIBLE_FRACTION = 0.4
# In sample pixels: no crop reduces its object below this side.
MIN_OBJECT_SIDE = 9
# The probabilities of 1 x 1, 2 x 2 and 3 x 3 cells.
GRID_PROBABILITIES = (0.3, 0.4, 0.3)
# The probability that a cell without objects is replaced, and that a crop is of background.
CELL_PROBABILITY = 0.7
BASE_BACKGROUND_PROBABILITY = 0.35
CELL_BACKGROUND_PROBABILITY = 0.15
# Most crops are near their image's own scale. The others bring their object to any size that the image allows.
ZOOM_RANGE = (0.7, 1.45)
RESCALE_PROBABILITY = 0.25
RESCALE_ZOOM_RANGE = (0.1, 2.5)
# Frames that were stretched to a square are up to 16 / 9 times too tall.
STRETCH_PROBABILITY = 0.08
STRETCH_RANGE = (1.2, 1.9)
BACKGROUND_CANDIDATE_COUNT = 3

Crop = tuple[np.ndarray, np.ndarray, np.ndarray]


def sample_log_uniform(low: float, high: float) -> float:
    return low * (high / low) ** np.random.random()


@DATASETS.register_module()
class CompositeDataset:
    """Square samples of `side` pixels from the set in `directory`. Every sample is random, drawn from `np.random`.

    Args:
        object_sources, background_sources: The weight of each image source, for crops around an object and elsewhere.
        sprite_sources, thermal_sprite_sources: The weight of each sprite source, on color and on gray backgrounds.
        length: The number of samples in an epoch.
        cache_bytes: The memory for decoded images, which the loader's workers share.
    """

    def __init__(
        self,
        directory: str,
        object_sources: Mapping[str, float],
        background_sources: Mapping[str, float],
        sprite_sources: Mapping[str, float],
        thermal_sprite_sources: Mapping[str, float],
        side: int,
        length: int,
        cache_bytes: int,
    ) -> None:
        self.directory = Path(directory)
        self.side = side
        self.length = length
        self.metainfo = {"classes": CLASSES}
        self.images, sprites = read_indexes(self.directory)
        indices = defaultdict(list)
        for index, entry in enumerate(self.images):
            indices[entry.source].append(index)
        self.object_images = WeightedSources(indices, object_sources)
        self.background_images = WeightedSources(indices, background_sources)
        self.paster = SpritePaster(self.directory, sprites, sprite_sources, thermal_sprite_sources)
        self.cache = ImageCache([(entry.height, entry.width, 3) for entry in self.images], cache_bytes)
        self.pack = PackSample()

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> dict[str, Any]:
        image, boxes, labels = self.compose_sample()
        return self.pack({"img": image, "gt_bboxes": boxes.astype(np.float32), "gt_bboxes_labels": labels})

    def compose_sample(self) -> Crop:
        """Return a BGR image, its xyxy boxes and their labels."""
        image, boxes, labels = self._sample_crop(np.array([self.side, self.side]), BASE_BACKGROUND_PROBABILITY)
        cell_count = 1 + np.random.choice(len(GRID_PROBABILITIES), p=GRID_PROBABILITIES)
        if cell_count > 1:
            columns = pairwise(self._sample_cell_edges(cell_count))
            rows = pairwise(self._sample_cell_edges(cell_count))
            for (left, right), (top, bottom) in product(columns, rows):
                if np.random.random() > CELL_PROBABILITY or overlaps_any(np.array([left, top, right, bottom]), boxes):
                    continue
                size = np.array([right - left, bottom - top])
                cell, cell_boxes, cell_labels = self._sample_crop(size, CELL_BACKGROUND_PROBABILITY)
                image[top:bottom, left:right] = cell
                boxes = np.vstack([boxes, cell_boxes + np.array([left, top, left, top])])
                labels = np.concatenate([labels, cell_labels])
        return image, *self.paster.paste_sprites(image, boxes, labels)

    def _sample_cell_edges(self, cell_count: int) -> list[int]:
        edges = np.linspace(0, self.side, cell_count + 1)
        edges[1:-1] += np.random.uniform(-0.25, 0.25, cell_count - 1) * self.side / cell_count
        return edges.astype(int).tolist()

    def _decode_image(self, entry: ImageEntry) -> np.ndarray:
        image = cv2.imread(str(self.directory / entry.path))
        if image is None:
            raise FileNotFoundError(f"cannot read {self.directory / entry.path}")
        return _resize(image, np.array([entry.width, entry.height]))

    def _sample_crop(self, size: np.ndarray, background_probability: float) -> Crop:
        """Return a crop of `size` (width, height), around an object or on a textured part of an image."""
        is_background = np.random.random() < background_probability
        index = (self.background_images if is_background else self.object_images).sample()
        entry = self.images[index]
        image = self.cache.get(index, lambda: self._decode_image(entry))
        image_size = np.array([entry.width, entry.height])
        boxes = np.array(entry.boxes).reshape(-1, 4)
        target = None if is_background or not len(boxes) else boxes[np.random.randint(len(boxes))]

        zoom = _sample_zoom(entry.scale, target, size)
        zoom *= max(1.0, *(size / (zoom * image_size)))
        window_size = np.minimum((size / zoom).round(), image_size).astype(int)
        if target is None:
            corner = _sample_textured_corner(image, window_size)
        else:
            slack = window_size - (target[2:] - target[:2])
            corner = target[:2] - np.random.uniform(0.04, 0.96, 2) * slack
            corner = corner.clip(0, image_size - window_size).astype(int)
        window = image[corner[1] : corner[1] + window_size[1], corner[0] : corner[0] + window_size[0]]

        corners = (boxes.reshape(-1, 2, 2) - corner) * (size / window_size)
        clipped = corners.clip(0, size)
        visible_areas = (clipped[:, 1] - clipped[:, 0]).prod(1)
        is_visible = visible_areas > MIN_VISIBLE_FRACTION * (corners[:, 1] - corners[:, 0]).prod(1)
        return _resize(window, size), clipped.reshape(-1, 4)[is_visible], np.array(entry.labels, np.int64)[is_visible]


def _sample_zoom(scale: float, target: np.ndarray | None, size: np.ndarray) -> np.ndarray:
    """Return the factors (x, y) from an image to a crop of `size` that holds the xyxy box `target`."""
    is_stretched = np.random.random() < STRETCH_PROBABILITY
    aspect = np.random.uniform(*STRETCH_RANGE) if is_stretched else sample_log_uniform(0.9, 1.1)
    stretch = np.array([1.0, aspect])
    if target is None:
        return stretch * scale * sample_log_uniform(0.55, 1.6)
    object_size = target[2:] - target[:2]
    object_side = object_size.max()
    zoom = scale * sample_log_uniform(*ZOOM_RANGE)
    if np.random.random() < RESCALE_PROBABILITY:
        low, high = RESCALE_ZOOM_RANGE
        zoom = sample_log_uniform(max(low, min(scale, MIN_OBJECT_SIDE / object_side)), max(high, scale))
    zoom = max(zoom, min(scale, MIN_OBJECT_SIDE / object_side))
    fitting_zoom = (np.random.uniform(0.6, 1.0) * size / (stretch * object_size)).min()
    return stretch * min(zoom, fitting_zoom)


def _sample_textured_corner(image: np.ndarray, window_size: np.ndarray) -> np.ndarray:
    """Return the corner of the most textured of a few random windows. Plain sky gives no false positives."""

    def measure_texture(corner: np.ndarray) -> float:
        row_samples = image[corner[1] : corner[1] + window_size[1] : 16, corner[0] : corner[0] + window_size[0]]
        return cv2.norm(row_samples[:, 2:], row_samples[:, :-2], cv2.NORM_L1)

    limits = image.shape[1::-1] - window_size + 1
    return max(np.random.randint(limits, size=(BACKGROUND_CANDIDATE_COUNT, 2)), key=measure_texture)


def _resize(window: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Return `window` at `size` (width, height). It is halved in steps, as bilinear sampling would skip pixels."""
    while window.shape[1] > 2 * size[0] and window.shape[0] > 2 * size[1]:
        window = cv2.resize(window, (window.shape[1] // 2, window.shape[0] // 2))
    # Bilinear upscaling, followed by the network's reduction, is blurrier than a small frame is at inference.
    is_cubic = size[0] > 1.5 * window.shape[1] and np.random.random() < 0.5
    return cv2.resize(window, tuple(size.tolist()), interpolation=cv2.INTER_CUBIC if is_cubic else cv2.INTER_LINEAR)
