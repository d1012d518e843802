"""Count the drones that a model detects in rotated, darkened and reframed copies of labeled 16:9 frames."""

import argparse
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from uav_detr import Detector
from uav_detr.datasets.catalog import read_dataset
from uav_detr.geometry.tiling import box_iou
from uav_detr.media.images import read_image

MIN_IOU = 0.5
NOISE_STD = 4
# A BGR image and its xyxy boxes.
Frame = tuple[np.ndarray, np.ndarray]


def rotate_frame(frame: Frame, quarter_turns: int) -> Frame:
    image, boxes = frame
    for _ in range(quarter_turns):
        left, top, right, bottom = boxes.T
        boxes = np.column_stack([top, image.shape[1] - right, bottom, image.shape[1] - left])
        image = cv2.rotate(image, cv2.ROTATE_90_COUNTERCLOCKWISE)
    return image, boxes


def darken_frame(frame: Frame, gain: float) -> Frame:
    image, boxes = frame
    noise = NOISE_STD * np.random.default_rng(0).standard_normal(image.shape, np.float32)
    return (np.float32(gain) * image + noise).round().clip(0, 255).astype(np.uint8), boxes


def crop_to_portrait(frame: Frame) -> Frame:
    """Return a 9:16 crop of the frame's full height around its first drone."""
    image, boxes = frame
    width = image.shape[0] * 9 // 16
    left = int(np.clip((boxes[0, 0] + boxes[0, 2] - width) / 2, 0, image.shape[1] - width))
    return np.ascontiguousarray(image[:, left : left + width]), boxes - (left, 0, left, 0)


def pad_to_double_size(frame: Frame) -> Frame:
    image, boxes = frame
    return cv2.copyMakeBorder(image, 0, image.shape[0], 0, image.shape[1], cv2.BORDER_REPLICATE), boxes


CONDITIONS: dict[str, Callable[[Frame], Frame]] = {
    "upright": lambda frame: frame,
    "upside down": lambda frame: rotate_frame(frame, 2),
    "rotated by 90 degrees": lambda frame: rotate_frame(frame, 1),
    "cropped to portrait": crop_to_portrait,
    "0.15 of the light": lambda frame: darken_frame(frame, 0.15),
    "0.06 of the light": lambda frame: darken_frame(frame, 0.06),
    "on a canvas of twice the size": pad_to_double_size,
}


def count_detected(ground_truth: np.ndarray, detections: np.ndarray) -> int:
    """Return how many xyxy `ground_truth` boxes have a detection with an IoU of at least `MIN_IOU`."""
    return int((box_iou(ground_truth[:, None], detections) >= MIN_IOU).any(1).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="a dataset with a val split")
    args = parser.parse_args()

    detector = Detector(args.model)
    records = [record for record in read_dataset(args.data, splits=["val"]).splits["val"] if len(record.boxes)]
    counts = dict.fromkeys(CONDITIONS, 0)
    for record in records:
        frame = read_image(record.path), record.boxes
        for name, transform in CONDITIONS.items():
            image, boxes = transform(frame)
            counts[name] += count_detected(boxes, detector(image).boxes)
    for name, count in counts.items():
        print(f"{name}: {count} of {sum(len(record.boxes) for record in records)}")


if __name__ == "__main__":
    main()
