"""Synthetic images with exact ground truth, for the demo and tests: sky, terrain, buildings, birds and quadcopters."""

from pathlib import Path

import cv2
import numpy as np

from ...structures import Record
from ...utils import track_progress
from ..writers.voc import write_annotation

CLASS_NAME = "drone"
# Shapes are drawn this many times larger and then downscaled, for antialiasing.
SUPERSAMPLING = 4


def _sample_noise(rng: np.random.Generator, height: int, width: int, cell_count: int) -> np.ndarray:
    """Return smooth noise with a standard deviation near 1, and `cell_count` features across the width."""
    coarse = rng.standard_normal((max(2, cell_count * height // width), cell_count), np.float32)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def draw_background(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Return a (height, width, 3) uint8 BGR image of a cloudy sky above hills and buildings."""
    zenith_color = rng.uniform((190, 130, 70), (250, 200, 170))
    haze_color = rng.uniform(190, 240) + rng.uniform(-12, 12, 3)
    sky = np.linspace(zenith_color, haze_color, height, dtype=np.float32)[:, None]
    cloud = sum(_sample_noise(rng, height, width, cells) * 4 / cells for cells in (4, 10, 28)) + rng.uniform(-1, 0.3)
    image = sky + np.clip(cloud, 0, 1)[..., None] * (rng.uniform(205, 250) - sky)

    horizon = height * (rng.uniform(0.7, 0.95) + 0.03 * _sample_noise(rng, 2, width, 7)[0])
    is_land = np.arange(height)[:, None] > horizon
    texture = 7 * _sample_noise(rng, height, width, 40) + 5 * _sample_noise(rng, height, width, 120)
    image[is_land] = rng.uniform((70, 110, 80), (120, 160, 140)) + texture[is_land][:, None]
    for _ in range(rng.integers(6)):
        left = rng.integers(width)
        right = left + int(width * rng.uniform(0.03, 0.1))
        base = int(horizon[left])
        top = max(0, base - int(height * rng.uniform(0.03, 0.2)))
        image[top : base + height // 30, left:right] = rng.uniform(110, 190) + rng.uniform(-10, 10, 3)
    return image.clip(0, 255).astype(np.uint8)


def _blend_mask(image: np.ndarray, mask: np.ndarray, center: np.ndarray, span: float, color: np.ndarray) -> np.ndarray:
    """Blend a supersampled `mask` into `image`, `span` pixels wide and within its borders. Return the xyxy box."""
    x, y, width, height = cv2.boundingRect(mask)
    size = np.maximum(2, np.round([span, span * height / width])).astype(int)
    opacity = cv2.resize(mask[y : y + height, x : x + width], tuple(size), interpolation=cv2.INTER_AREA)
    left, top = np.clip(np.round(center - size / 2), 0, np.array(image.shape[1::-1]) - size).astype(int)
    patch = image[top : top + size[1], left : left + size[0]]
    patch[:] = patch + opacity[..., None] / 255 * (color - patch)
    return np.array([left, top, left + size[0], top + size[1]], np.float64)


def draw_drone(image: np.ndarray, rng: np.random.Generator, center: np.ndarray, span: float) -> np.ndarray:
    """Draw a quadcopter `span` pixels wide near `center` (x, y), in place. Return its xyxy box.

    Its appearance depends only on `rng`, so equal generators draw the same aircraft at any position and size.
    """
    unit = max(12, round(span * SUPERSAMPLING / 2))
    mask = np.zeros((4 * unit, 4 * unit), np.uint8)
    heading = rng.uniform(0, np.pi / 2)
    tilt = rng.uniform(0.35, 0.8)
    roll = rng.uniform(-0.3, 0.3)
    rotation = np.array([[np.cos(roll), -np.sin(roll)], [np.sin(roll), np.cos(roll)]])

    def to_pixel(x: float, y: float) -> tuple[int, int]:
        column, row = (unit * (2 + rotation @ (x, y))).astype(int).tolist()
        return column, row

    def draw_ellipse(x: float, y: float, radius_x: float, radius_y: float, opacity: int) -> None:
        axes = (int(radius_x * unit), int(radius_y * unit))
        cv2.ellipse(mask, to_pixel(x, y), axes, np.degrees(roll), 0, 360, opacity, -1)

    hubs = [(0.7 * np.cos(angle), 0.7 * np.sin(angle) * tilt) for angle in heading + np.arange(4) * np.pi / 2]
    for x, y in hubs:
        draw_ellipse(x, y - 0.1, 0.36, 0.36 * tilt, 150)
    for x, y in hubs:
        cv2.line(mask, to_pixel(0, 0), to_pixel(x, y), 255, max(1, unit // 7))
        draw_ellipse(x, y - 0.04, 0.11, 0.13, 255)
    draw_ellipse(0, 0, 0.32, 0.22, 255)
    draw_ellipse(0, 0.28, 0.13, 0.14, 255)
    return _blend_mask(image, mask, center, span, rng.uniform(10, 55) + rng.uniform(0, 20, 3))


def draw_bird(image: np.ndarray, rng: np.random.Generator, center: np.ndarray, span: float) -> None:
    """Draw a small, dark distractor in place."""
    mask = np.zeros((100, 100), np.uint8)
    lift = rng.uniform(8, 22)
    wings = np.array([(5, 50 - lift / 2), (28, 50 - lift), (50, 52), (72, 50 - lift), (95, 50 - lift / 2)])
    cv2.polylines(mask, [(wings + rng.uniform(-3, 3, (5, 2))).astype(np.int32)], False, 255, 6)
    _blend_mask(image, mask, center, span, np.full(3, rng.uniform(20, 90)))


def make_scene(
    rng: np.random.Generator, height: int, width: int, spans: tuple[float, float], max_drones: int = 4
) -> tuple[np.ndarray, np.ndarray]:
    """Return an image and the (n, 4) boxes of its 1 to `max_drones` drones, with pixel widths in the range `spans`."""
    image = draw_background(rng, height, width)
    size = np.array([width, height])
    for _ in range(rng.integers(3)):
        draw_bird(image, rng, rng.uniform(0, 1, 2) * size * (1, 0.7), rng.uniform(*spans) / 2)
    drones: list[tuple[np.ndarray, float]] = []
    for _ in range(rng.integers(1, max_drones + 1)):
        span = float(np.exp(rng.uniform(*np.log(spans))))
        center = rng.uniform(span / 2, size - span / 2)
        if all(np.abs(center - other_center).max() > (span + other_span) / 2 for other_center, other_span in drones):
            drones.append((center, span))
    boxes = np.array([draw_drone(image, rng, center, span) for center, span in drones])
    return (image + 2 * rng.standard_normal((height, width, 1), np.float32)).clip(0, 255).astype(np.uint8), boxes


def write_scenes(
    directory: Path,
    counts: dict[str, int],
    height: int,
    width: int,
    spans: tuple[float, float],
    max_drones: int = 4,
    seed: int = 0,
) -> None:
    """Write `counts[split]` scenes to DIRECTORY/SPLIT/img and DIRECTORY/SPLIT/xml, each from a different seed."""
    jobs = [(split, index) for split, count in counts.items() for index in range(count)]
    for split, index in track_progress(jobs, "Generating scenes"):
        rng = np.random.default_rng([seed, index, *split.encode()])
        image, boxes = make_scene(rng, height, width, spans, max_drones)
        image_path = directory / split / "img" / f"{index:05d}.jpg"
        annotation_path = directory / split / "xml" / f"{index:05d}.xml"
        for path in (image_path, annotation_path):
            path.parent.mkdir(parents=True, exist_ok=True)
        image_path.write_bytes(cv2.imencode(".jpg", image)[1].tobytes())
        labels = np.zeros(len(boxes), np.int64)
        record = Record(index, image_path, width, height, boxes, labels, difficult=np.zeros(len(boxes), bool))
        write_annotation(annotation_path, record, [CLASS_NAME])
