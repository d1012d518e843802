"""Mosaic augmentation from crops around objects.

A drone covers under a thousandth of its frame, so most of the computation on a whole frame teaches little. A mosaic
has many objects, at about the size that they have in the network's input.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise, product
from typing import Any

import cv2
import numpy as np

from ...geometry import ResizeRule, to_height_width
from ...structures import Record
from .crop import CropLabels, Cropper
from .hard_examples import HardExamples
from .sample_weights import SampleWeights

SCRAMBLED_ZOOM = 2.0


class ObjectMosaic:
    """Makes a base crop of one image, and fills the grid cells that hold none of its objects with other crops.

    Args:
        until: The fraction of the run that trains on mosaics. Whole frames follow.
        side: The side of a square mosaic, or its height and width.
        grid: The minimum and maximum number of rows.
        spared: The fraction of the free cells that keep the base crop, so that objects are also seen in wide context.
        hard: The fraction of the cells that show one of the model's recent errors, which `HardExampleHook` finds.
        clutter: The fraction of the other cells that show clutter and are not placed around an object.
        scrambled: The fraction of the clutter that is rotated, channel-shuffled and zoomed further.
        grey: The fraction of the crops that become grayscale. Half of those are inverted, as in thermal images.
        balance, rare: As for `SampleWeights`.
        read_image, crop_options: As for `Cropper`.
    """

    def __init__(
        self,
        records: Sequence[Record],
        rule: ResizeRule,
        read_image: Callable[[int], np.ndarray],
        until: float = 0.8,
        side: int | Sequence[int] = 256,
        grid: Sequence[int] = (2, 5),
        spared: float = 0.0,
        hard: float = 0.0,
        clutter: float = 0.3,
        scrambled: float = 0.0,
        grey: float = 0.0,
        balance: float | Mapping[str, float] = 0.0,
        rare: float = 0.0,
        **crop_options: Any,
    ) -> None:
        self.until = until
        self.grid = grid
        self.keep_probability = spared
        self.hard_probability = hard
        self.hard_examples = HardExamples()
        self.clutter_probability = clutter
        self.scramble_probability = scrambled
        self.grayscale_probability = grey
        self.cropper = Cropper(records, rule, read_image, **crop_options)
        self.weights = SampleWeights(records, rule, balance, rare)
        canvas = ResizeRule(*to_height_width(side))
        self.size = np.array([canvas.width, canvas.height])
        self.pixel_fraction = canvas.height * canvas.width / (rule.height * rule.width)

    def resample_index(self, index: int) -> int:
        """Return the image to train on for the sampler's `index`: the same one, unless sampling is balanced."""
        return self.weights.sample_object_image() if self.weights.is_balanced else index

    def make_sample(self, index: int) -> dict[str, Any]:
        """Return a mosaic whose base crop is of image `index`. It uses `np.random`."""
        canvas, base_labels = self._crop_object(index, self.size)
        canvas = self._apply_grayscale(canvas)
        all_labels = [base_labels]
        occupied = np.concatenate([base_labels.boxes, base_labels.ignored])
        row_count = np.random.randint(self.grid[0], self.grid[1] + 1)
        column_count = max(1, round(row_count * self.size[0] / self.size[1]))
        column_edges = _sample_edges(self.size[0], column_count)
        row_edges = _sample_edges(self.size[1], max(1, row_count))
        for (left, right), (top, bottom) in product(pairwise(column_edges), pairwise(row_edges)):
            overlaps = (occupied[:, :2] < (right, bottom)) & (occupied[:, 2:] > (left, top))
            if overlaps.all(1).any() or _sample_bernoulli(self.keep_probability):
                continue
            cell, labels = self._crop_cell(np.array([right - left, bottom - top]))
            canvas[top:bottom, left:right] = self._apply_grayscale(cell)
            offset = np.array([left, top] * 2)
            all_labels.append(CropLabels(labels.boxes + offset, labels.classes, labels.ignored + offset))
        boxes, classes, ignored = map(np.concatenate, zip(*all_labels, strict=True))
        return {
            "img": canvas,
            "img_shape": canvas.shape[:2],
            "ori_shape": canvas.shape[:2],
            "scale_factor": (1.0, 1.0),
            "gt_bboxes": boxes.astype(np.float32),
            "gt_bboxes_labels": classes,
            "gt_ignore_flags": np.zeros(len(classes), bool),
            "ignored_regions": ignored,
        }

    def _crop_cell(self, size: np.ndarray) -> tuple[np.ndarray, CropLabels]:
        if _sample_bernoulli(self.hard_probability) and len(self.hard_examples):
            index, box = self.hard_examples.sample()
            return self.cropper.crop(index, size, box)
        if _sample_bernoulli(self.clutter_probability):
            return self._crop_clutter(self.weights.sample_clutter_image(), size)
        return self._crop_object(self.weights.sample_object_image(), size)

    def _crop_object(self, index: int, size: np.ndarray) -> tuple[np.ndarray, CropLabels]:
        object_index = self.weights.sample_object(index)
        if object_index is None:
            return self._crop_clutter(index, size)
        return self.cropper.crop(index, size, self.cropper.records[index].boxes[object_index])

    def _crop_clutter(self, index: int, size: np.ndarray) -> tuple[np.ndarray, CropLabels]:
        if _sample_bernoulli(self.scramble_probability):
            quarter_turns = np.random.randint(4)
            zoom = SCRAMBLED_ZOOM ** np.random.uniform(-1, 0.5)
            image, labels = self.cropper.crop(index, size[::-1] if quarter_turns % 2 else size, extra_zoom=zoom)
            if not len(labels.boxes) + len(labels.ignored):
                channels = np.random.permutation(3) if _sample_bernoulli(0.5) else np.arange(3)
                return np.ascontiguousarray(np.rot90(image, quarter_turns)[..., channels]), labels
        return self.cropper.crop(index, size)

    def _apply_grayscale(self, image: np.ndarray) -> np.ndarray:
        if not _sample_bernoulli(self.grayscale_probability):
            return image
        gray = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        if _sample_bernoulli(0.5):
            gray = 255 - gray
        return cv2.cvtColor(gray, cv2.COLOR_GRAY2BGR)


def _sample_edges(length: int, cell_count: int) -> np.ndarray:
    """Return the `cell_count + 1` jittered cell edges along one side."""
    edges = np.linspace(0, length, cell_count + 1)
    edges[1:-1] += np.random.uniform(-0.2, 0.2, cell_count - 1) * length / cell_count
    return edges.astype(int)


def _sample_bernoulli(probability: float) -> bool:
    return probability > 0 and np.random.random() < probability
