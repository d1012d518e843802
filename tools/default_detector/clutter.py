"""Synthetic images full of small objects that are not drones.

A network soon memorizes a few dozen photographs. These images put blocks, lines, lights and patches of real texture
on rotated and recolored photographs, so that a small object among many similar ones is not detected as a drone.
"""

import string

import cv2
import numpy as np

# The width and height, at the scale of a training sample.
IMAGE_SIZE = np.array([896, 704])
DISTRACTOR_SIDE = 40
STREET_PROBABILITY = 0.4


def render_clutter_image(background: np.ndarray, texture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a view of the image `background`, covered with shapes of which some are cut from `texture`."""
    image = _warp_randomly(background, rng)
    texture = _warp_randomly(texture, rng)
    main_angle = rng.uniform(0, 180)
    for _ in range(rng.integers(6)):
        _draw_surface(image, texture, main_angle, rng)
    is_street = rng.random() < STREET_PROBABILITY
    median_side = 8 * 7 ** rng.random()
    for _ in range(int(rng.uniform(0.2, 1) * 1800 / median_side)):
        is_aligned = rng.random() < 0.6
        angle = main_angle + 90 * rng.integers(2) + rng.normal(0, 5) if is_aligned else rng.uniform(0, 180)
        side = median_side * rng.lognormal(0, 0.45)
        center = rng.random(2) * IMAGE_SIZE
        if is_street and rng.random() < 0.5:
            _draw_vehicle(image, center, side, angle, rng)
        elif is_street and rng.random() < 0.6:
            _draw_pedestrian(image, center, 0.7 * side, rng)
        else:
            _draw_object(image, texture, center, side, angle, rng)
    for _ in range(rng.integers(5)):
        _draw_text(image, rng)
    if rng.random() < 0.15:
        image = _add_night_lights(image, rng)
    return cv2.GaussianBlur(image, (0, 0), rng.uniform(0.5, 1.4))


def render_distractor(texture: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the premultiplied BGRA pixels and the xyxy box of one clutter object."""
    side = 3 * DISTRACTOR_SIDE
    texture = cv2.cvtColor(cv2.resize(texture, tuple(IMAGE_SIZE)), cv2.COLOR_BGR2BGRA)
    canvas = np.zeros((side, side, 4), np.uint8)
    _draw_object(canvas, texture, np.full(2, side / 2), DISTRACTOR_SIDE, rng.uniform(0, 180), rng)
    left, top, width, height = cv2.boundingRect(canvas[..., 3].copy())
    sprite = cv2.copyMakeBorder(canvas[top : top + height, left : left + width], 3, 3, 3, 3, cv2.BORDER_CONSTANT)
    return cv2.GaussianBlur(sprite, (0, 0), rng.uniform(0.5, 1.2)), 3.0 + np.array([0, 0, width, height])


def _warp_randomly(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `image` at a random angle and scale, mirrored at its borders."""
    center = rng.random(2) * image.shape[1::-1]
    matrix = cv2.getRotationMatrix2D(tuple(center), rng.uniform(0, 360), 0.5 * 3.5 ** rng.random())
    matrix[:, 2] += IMAGE_SIZE / 2 - center
    warped = cv2.warpAffine(image, matrix, tuple(IMAGE_SIZE), borderMode=cv2.BORDER_REFLECT)
    return np.ascontiguousarray(warped[..., rng.permutation(3)]) if rng.random() < 0.3 else warped


def _sample_color(rng: np.random.Generator) -> list[float]:
    """Return an opaque BGRA color. Most man-made objects are nearly black, gray or white."""
    color_std = 60 if rng.random() < 0.3 else 8
    return [*(255 * rng.beta(0.7, 0.7) + rng.normal(0, color_std, 3)).clip(0, 255).tolist(), 255]


def _compute_corners(center: np.ndarray, size: np.ndarray, angle: float) -> np.ndarray:
    return cv2.boxPoints((tuple(center), tuple(size), angle)).round().astype(np.int32)


def _draw_surface(image: np.ndarray, texture: np.ndarray, main_angle: float, rng: np.random.Generator) -> None:
    """Draw a road, roof or wall: a nearly plain rectangle with up to four dashed or solid lines."""
    center = rng.random(2) * IMAGE_SIZE
    size = rng.uniform((0.3, 0.05), (2, 0.5)) * IMAGE_SIZE[0]
    angle = main_angle + 90 * rng.integers(2) + rng.normal(0, 8)
    mask = cv2.fillConvexPoly(np.zeros(image.shape[:2], np.uint8), _compute_corners(center, size, angle), 1)
    base_color = rng.uniform(40, 190) + rng.normal(0, 8, 3)
    texture_weight = rng.uniform(0.02, 0.25)
    surface = cv2.add(cv2.convertScaleAbs(texture, alpha=texture_weight), (*(1 - texture_weight) * base_color, 0))
    cv2.copyTo(surface, mask, image)
    direction = np.array([np.cos(np.radians(angle)), np.sin(np.radians(angle))])
    for _ in range(rng.integers(5)):
        start = center + rng.uniform(-0.5, 0.5) * size[1] * direction[::-1] * (1, -1)
        period = rng.uniform(15, 120)
        color = _sample_color(rng)
        dash_size = np.array([period * rng.choice([0.1, 0.4, 1.0]), rng.uniform(1, 8)])
        for distance in np.arange(-size[0] / 2, size[0] / 2, period):
            cv2.fillConvexPoly(image, _compute_corners(start + distance * direction, dash_size, angle), color)


def _draw_object(
    image: np.ndarray, texture: np.ndarray, center: np.ndarray, side: float, angle: float, rng: np.random.Generator
) -> None:
    """Draw a cluster of up to five rectangles, ellipses, lines and texture patches, sometimes with a shadow."""
    size = side * np.array([1, rng.uniform(0.25, 0.9)])
    if rng.random() < 0.4:
        shadow = _compute_corners(center + rng.normal(0, 0.2 * side, 2), size, angle + rng.normal(0, 20))
        cv2.fillConvexPoly(image, shadow, [*[rng.uniform(10, 60)] * 3, 255])
    for part_index in range(rng.integers(1, 6)):
        part_center = center + rng.normal(0, 0.22 * side, 2) if part_index else center
        part_size = size * rng.uniform(0.2, 0.7, 2) if part_index else size
        selector = rng.random()
        if selector < 0.3:
            cv2.fillConvexPoly(image, _compute_corners(part_center, part_size, angle), _sample_color(rng))
        elif selector < 0.6:
            cv2.ellipse(image, (tuple(part_center), tuple(part_size), angle), _sample_color(rng), cv2.FILLED)
        elif selector < 0.7:
            line_size = np.array([side * rng.uniform(0.5, 2), rng.uniform(1, 4)])
            cv2.fillConvexPoly(image, _compute_corners(part_center, line_size, rng.uniform(0, 180)), _sample_color(rng))
        else:
            _draw_texture_patch(image, texture, _compute_corners(part_center, part_size, angle), rng)


def _draw_vehicle(image: np.ndarray, center: np.ndarray, length: float, angle: float, rng: np.random.Generator) -> None:
    """Draw a car as seen from above: its shadow, body, windows and roof."""
    size = length * np.array([1, rng.uniform(0.4, 0.65)])
    body_color = _sample_color(rng)
    dark_color = [rng.uniform(10, 70)] * 3
    cv2.fillConvexPoly(image, _compute_corners(center + rng.normal(0, 0.08 * length, 2), size, angle), dark_color)
    cv2.fillConvexPoly(image, _compute_corners(center, 0.88 * size, angle), body_color)
    cv2.ellipse(image, (tuple(center), tuple(1.05 * size), angle), body_color, cv2.FILLED)
    cabin_center = center + rng.normal(0, 0.04 * length, 2)
    cv2.fillConvexPoly(image, _compute_corners(cabin_center, size * (0.62, 0.78), angle), dark_color)
    roof_size = size * rng.uniform((0.25, 0.55), (0.45, 0.8))
    cv2.fillConvexPoly(image, _compute_corners(cabin_center, roof_size, angle), body_color)


def _draw_pedestrian(image: np.ndarray, center: np.ndarray, height: float, rng: np.random.Generator) -> None:
    """Draw an upright figure of four ellipses: two legs, a torso and a head."""
    leg_color = _sample_color(rng)
    parts = [
        ((-0.07, 0.25), (0.12, 0.5), leg_color),
        ((0.07, 0.25), (0.12, 0.5), leg_color),
        ((0, -0.12), (rng.uniform(0.25, 0.45), 0.45), _sample_color(rng)),
        ((0, -0.42), (0.17, 0.17), [rng.uniform(10, 80)] * 3),
    ]
    for offset, size, color in parts:
        ellipse = (tuple(center + height * np.array(offset)), tuple(height * np.array(size)), rng.normal(0, 14))
        cv2.ellipse(image, ellipse, color, cv2.FILLED)


def _draw_text(image: np.ndarray, rng: np.random.Generator) -> None:
    """Draw random characters, as on a sign or in a camera's overlay."""
    characters = list(string.ascii_letters + string.digits + string.punctuation + " " * 20)
    text = "".join(rng.choice(characters, rng.integers(1, 14)))
    origin = rng.integers(IMAGE_SIZE).tolist()
    font_scale = rng.uniform(0.5, 1.8)
    cv2.putText(image, text, origin, int(rng.integers(5)), font_scale, _sample_color(rng), int(rng.integers(1, 4)))


def _draw_texture_patch(image: np.ndarray, texture: np.ndarray, corners: np.ndarray, rng: np.random.Generator) -> None:
    corners = corners.clip(0, np.subtract(image.shape[1::-1], 1)).astype(np.int32)
    left, top, width, height = cv2.boundingRect(corners)
    mask = cv2.fillConvexPoly(np.zeros((height, width), np.uint8), corners - np.int32([left, top]), 1) > 0
    x, y = rng.integers(IMAGE_SIZE - (width, height) + 1)
    image[top : top + height, left : left + width][mask] = texture[y : y + height, x : x + width][mask]


def _add_night_lights(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    lights = np.zeros_like(image)
    for _ in range(rng.integers(10, 90)):
        x, y = rng.random(2) * IMAGE_SIZE
        radius = int(rng.integers(1, 7))
        color = rng.uniform(100, 255, 3).tolist()
        for lamp_index in range(rng.integers(1, 3)):
            cv2.circle(lights, (int(x + 4 * radius * lamp_index), int(y)), radius, color, cv2.FILLED)
    darkened = cv2.convertScaleAbs(image, alpha=rng.uniform(0.15, 0.5))
    return cv2.add(darkened, cv2.addWeighted(lights, 1, cv2.GaussianBlur(lights, (0, 0), 4), 1.5, 0))
