"""Rendering the solid models of aircraft.py as sprites."""

import cv2
import numpy as np
from aircraft import Part, build_airplane, build_bird, build_helicopter, build_multirotor
from scipy.spatial.transform import Rotation

# In the order of the classes: the function that builds a model, its fraction of the sprites, and the standard
# deviation of its pitch and roll in degrees.
MODEL_BUILDERS = (build_multirotor, build_bird, build_airplane, build_helicopter)
CLASS_FRACTIONS = (0.5, 0.18, 0.22, 0.1)
TILT_DEGREES = (8, 25, 8, 7)
MARGIN = 3
SUPERSAMPLING = 2


def render_sprite(label: int, side: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the premultiplied BGRA pixels and the xyxy box of an object of class `label` that is `side` px long."""
    parts = _project_parts(MODEL_BUILDERS[label](rng), TILT_DEGREES[label], rng)
    points = np.vstack([part.points for part in parts])[:, :2]
    origin = points.min(0)
    extent = np.ptp(points, axis=0)
    zoom = side / extent.max()
    size = np.ceil(zoom * extent + 2 * MARGIN).astype(int)
    canvas = np.zeros((*(SUPERSAMPLING * size[::-1]), 4), np.uint8)
    body_color, dark_color = _sample_colors(rng)
    for part in sorted(parts, key=lambda part: -part.points[:, 2].mean()):
        outline = (SUPERSAMPLING * (MARGIN + zoom * (part.points[:, :2] - origin))).astype(np.int32)
        color = (dark_color if part.is_dark else body_color) * rng.uniform(0.8, 1.1)
        _fill_hull(canvas, outline, color, part.opacity)
        if part.opacity == 1:  # the sun is above, so the lower half is shaded
            _fill_hull(canvas, outline[outline[:, 1] >= outline[:, 1].mean()], 0.4 * color, rng.uniform(0.2, 0.7))
    canvas = cv2.GaussianBlur(canvas, (0, 0), SUPERSAMPLING * rng.uniform(0.2, 0.9))
    sprite = cv2.resize(canvas, tuple(size), interpolation=cv2.INTER_AREA)
    return sprite, MARGIN + np.concatenate([(0, 0), zoom * extent])


def _project_parts(parts: list[Part], tilt_degrees: float, rng: np.random.Generator) -> list[Part]:
    """Return `parts` in camera coordinates (right, down, depth), for a camera that mostly looks slightly upward."""
    # A quarter fly straight toward or away from the camera, as at a runway.
    heading = rng.uniform(0, 360) if rng.random() < 0.75 else rng.choice([0, 180]) + rng.normal(0, 12)
    elevation = rng.uniform(-8, 25) if rng.random() < 0.7 else rng.uniform(25, 85)
    attitude = Rotation.from_euler("xyz", [*rng.normal(0, tilt_degrees, 2), heading], degrees=True)
    pose = Rotation.from_euler("y", elevation, degrees=True) * attitude
    return [part._replace(points=pose.apply(part.points)[:, [1, 2, 0]] * (1, -1, 1)) for part in parts]


def _sample_colors(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the BGR colors of the body and of the dark parts."""
    level = rng.uniform(15, 90) if rng.random() < 0.55 else rng.uniform(130, 270)
    tint = rng.normal(0, 45 if rng.random() < 0.15 else 4, 3)
    return (level + tint).clip(0), np.full(3, rng.uniform(10, 70))


def _fill_hull(canvas: np.ndarray, points: np.ndarray, color: np.ndarray, opacity: float) -> None:
    painted = cv2.fillConvexPoly(canvas.copy(), cv2.convexHull(points), (*color, 255))
    cv2.addWeighted(painted, opacity, canvas, 1 - opacity, 0, canvas)
