"""Data pipeline transforms.

They read and write MMDetection's keys (`img`, `gt_bboxes` in xyxy pixels, `gt_bboxes_labels`, ...), so stock transforms
can be mixed with them. An ignored region is a box whose `gt_ignore_flags` is true, so it moves as objects do. Random
transforms use `np.random`, which `TrainLoop` seeds for each sample.
"""

from typing import Any

import cv2
import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import BaseBoxes
from mmengine.structures import InstanceData

from ...geometry import PAD_VALUE, ResizeRule
from .corruptions import CORRUPTIONS

Sample = dict[str, Any]
PER_BOX_KEYS = ("gt_bboxes_labels", "gt_ignore_flags")


def get_boxes(sample: Sample) -> np.ndarray:
    """Return the (n, 4) xyxy boxes, whether the sample holds an array or one of MMDetection's box types."""
    boxes = sample["gt_bboxes"]
    return boxes.tensor.numpy() if isinstance(boxes, BaseBoxes) else boxes


def get_ignore_flags(sample: Sample) -> np.ndarray:
    return np.asarray(sample.get("gt_ignore_flags", np.zeros(len(sample["gt_bboxes"]))), bool)


def replace_boxes(sample: Sample, boxes: np.ndarray, keep: np.ndarray | slice = slice(None)) -> Sample:
    """Return `sample` with `boxes[keep]` as its boxes, in its box type, and with the labels of those boxes."""
    changed = {key: sample[key][keep] for key in PER_BOX_KEYS if key in sample}
    box_type = type(sample["gt_bboxes"])
    boxes = boxes[keep].astype(np.float32)
    return sample | changed | {"gt_bboxes": box_type(boxes) if issubclass(box_type, BaseBoxes) else boxes}


@TRANSFORMS.register_module()
class FitImage(BaseTransform):
    """Applies the `ResizeRule` of these arguments. The checkpoint stores this rule."""

    def __init__(self, height: int, width: int, keep_ratio: bool = False) -> None:
        self.rule = ResizeRule(height, width, keep_ratio)

    def transform(self, sample: Sample) -> Sample:
        return self.set_resized_image(sample, self.rule.apply(sample["img"]), sample["img"].shape[:2])

    def set_resized_image(self, sample: Sample, image: np.ndarray, source_shape: tuple[int, ...]) -> Sample:
        """Return `sample` with an `image` that is already resized from `source_shape`, and its boxes scaled to it."""
        scale = self.rule.compute_scale(*source_shape)
        if "gt_bboxes" in sample:
            sample = replace_boxes(sample, get_boxes(sample) * scale)
        total_scale = scale[:2] * sample.get("scale_factor", (1.0, 1.0))
        return sample | {"img": image, "img_shape": image.shape[:2], "scale_factor": tuple(total_scale.tolist())}


@TRANSFORMS.register_module()
class PaintIgnored(BaseTransform):
    """Paints ignored regions gray, except for labeled boxes, so that no model learns their objects as background."""

    def transform(self, sample: Sample) -> Sample:
        if "gt_bboxes" not in sample or not (ignored := get_ignore_flags(sample)).any():
            return sample
        boxes = get_boxes(sample)
        painted = paint_regions(sample["img"], boxes[ignored], boxes[~ignored])
        return replace_boxes(sample, boxes, ~ignored) | {"img": painted}


def paint_regions(image: np.ndarray, regions: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return `image` with the xyxy `regions` painted gray, except inside the xyxy `boxes`."""
    if not len(regions):
        return image
    painted = image.copy()
    for x0, y0, x1, y1 in regions.clip(0).round().astype(int):
        painted[y0:y1, x0:x1] = PAD_VALUE
    outer_boxes = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])])
    for x0, y0, x1, y1 in outer_boxes.clip(0).astype(int):
        painted[y0:y1, x0:x1] = image[y0:y1, x0:x1]
    return painted


@TRANSFORMS.register_module()
class JitterHSV(BaseTransform):
    """Shifts the hue by up to `hue` of its range, and scales saturation and value by up to these fractions."""

    def __init__(self, hue: float = 0.015, saturation: float = 0.7, value: float = 0.4) -> None:
        self.limits = np.array([hue, saturation, value])

    def transform(self, sample: Sample) -> Sample:
        hue_shift, *gains = np.random.uniform(-self.limits, self.limits)
        levels = np.arange(256.0)
        columns = [(levels + 180 * hue_shift).round() % 180]
        columns += [(levels * (1 + gain)).round().clip(0, 255) for gain in gains]
        table = np.stack(columns, 1).astype(np.uint8)[None]
        hsv = cv2.LUT(cv2.cvtColor(sample["img"], cv2.COLOR_BGR2HSV), table)
        return sample | {"img": cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)}


@TRANSFORMS.register_module()
class BadConditions(BaseTransform):
    """Applies low light, glare, haze or motion blur with this `probability`, at a random strength."""

    def __init__(self, probability: float = 0.2) -> None:
        self.probability = probability

    def transform(self, sample: Sample) -> Sample:
        if np.random.random() >= self.probability:
            return sample
        rng = np.random.default_rng(np.random.randint(2**31))
        corrupt = list(CORRUPTIONS.values())[rng.integers(len(CORRUPTIONS))]
        return sample | {"img": corrupt(sample["img"], rng, rng.random())}


@TRANSFORMS.register_module()
class ShiftScaleFlip(BaseTransform):
    """Applies one affine warp: a zoom of 1 ± `scale` about the center, a shift of up to `shift` of each side, and a
    horizontal flip with probability `flip`. A box of any size is kept if `min_visible` of it stays in the image.
    """

    def __init__(self, shift: float = 0.1, scale: float = 0.5, flip: float = 0.5, min_visible: float = 0.2) -> None:
        self.shift = shift
        self.scale = scale
        self.flip = flip
        self.min_visible = min_visible

    def transform(self, sample: Sample) -> Sample:
        height, width = sample["img"].shape[:2]
        size = np.array([width, height])
        zoom = np.random.uniform(1 - self.scale, 1 + self.scale)
        gain = np.array([-zoom if np.random.random() < self.flip else zoom, zoom])
        offset = size * (0.5 - gain / 2 + np.random.uniform(-self.shift, self.shift, 2))
        # OpenCV counts from the center of the first pixel, boxes from its corner.
        matrix = np.column_stack([np.diag(gain), offset + (gain - 1) / 2])
        image = cv2.warpAffine(sample["img"], matrix, (width, height), borderValue=(PAD_VALUE,) * 3)

        corners = np.sort(get_boxes(sample).reshape(-1, 2, 2) * gain + offset, axis=1)
        clipped = corners.clip(0, size)
        areas = np.diff(corners, axis=1).prod((1, 2))
        visible_areas = np.diff(clipped, axis=1).prod((1, 2))
        keep = ((visible_areas >= self.min_visible * areas) | get_ignore_flags(sample)) & (visible_areas > 0)
        return replace_boxes(sample, clipped.reshape(-1, 4), keep) | {"img": image}


@TRANSFORMS.register_module()
class PackSample(BaseTransform):
    """Packs a sample as mmdet's PackDetInputs does, but the (3, H, W) image is a view, not a transposed copy."""

    META_KEYS = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor", "flip", "flip_direction")

    def transform(self, sample: Sample) -> Sample:
        packed = DetDataSample(metainfo={key: sample[key] for key in self.META_KEYS if key in sample})
        if "gt_bboxes" in sample:
            pack_boxes(packed, sample)
        image = torch.from_numpy(np.ascontiguousarray(sample["img"]))
        return {"inputs": image.permute(2, 0, 1), "data_samples": packed}


def pack_boxes(packed: DetDataSample, sample: Sample) -> None:
    """Set `gt_instances` and `ignored_instances` of `packed` from the sample's boxes."""
    boxes = get_boxes(sample)
    labels = sample["gt_bboxes_labels"]
    ignored = get_ignore_flags(sample)

    def select_instances(mask: np.ndarray) -> InstanceData:
        return InstanceData(bboxes=torch.from_numpy(boxes[mask]), labels=torch.from_numpy(labels[mask]))

    packed.gt_instances = select_instances(~ignored)
    packed.ignored_instances = select_instances(ignored)
