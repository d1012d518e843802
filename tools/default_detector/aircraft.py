"""Coarse solid models of drones and their look-alikes, with random proportions. x is forward, y left and z up.

The clips show a few airplanes from a few directions. At the size that a camera sees them only their silhouettes can
be learned, and these models give silhouettes from every direction.
"""

from typing import NamedTuple

import numpy as np

SIGNS = (1, -1)
# 48 points on the unit sphere, along a Fibonacci spiral.
_AZIMUTHS = np.arange(48) * 2.4
_HEIGHTS = np.linspace(-1, 1, 48)
_RADII = np.sqrt(1 - _HEIGHTS**2)
UNIT_SPHERE = np.column_stack([_RADII * np.cos(_AZIMUTHS), _RADII * np.sin(_AZIMUTHS), _HEIGHTS])


class Part(NamedTuple):
    """The convex hull of (n, 3) `points`. A spinning rotor has an `opacity` below 1. A dark part has its own color."""

    points: np.ndarray
    is_dark: bool = False
    opacity: float = 1.0


def make_ellipsoid(center: tuple, radii: tuple) -> np.ndarray:
    return np.add(center, UNIT_SPHERE * radii)


def make_rod(start: tuple, end: tuple, radius: float, end_radius: float | None = None) -> np.ndarray:
    return np.vstack([make_ellipsoid(start, (radius,) * 3), make_ellipsoid(end, (end_radius or radius,) * 3)])


def make_wing(root: tuple, tip: tuple, chord: float, tip_chord: float, thickness: float = 0.15) -> np.ndarray:
    ends = (root, chord), (tip, tip_chord)
    return np.vstack(
        [make_ellipsoid(center, np.array([1, thickness, thickness]) * length / 2) for center, length in ends]
    )


def build_multirotor(rng: np.random.Generator) -> list[Part]:
    arm_count = rng.choice([4, 6, 8], p=[0.82, 0.14, 0.04])
    width = rng.uniform(0.2, 0.4)
    depth = rng.uniform(0.12, 0.3)
    rise = rng.uniform(-0.03, 0.15)
    parts = [Part(make_ellipsoid((0, 0, 0), (width * rng.uniform(1, 2), width, depth)))]
    thickness = rng.uniform(0.035, 0.1)
    motor = rng.uniform(0.06, 0.12)
    rotor_opacity = rng.uniform(0.04, 0.3)
    has_dark_rotors = rng.random() < 0.5
    rotor = rng.uniform(0.65, 0.95) * np.sin(np.pi / arm_count)
    has_feet = rng.random() < 0.4
    has_visible_blades = rng.random() < 0.35
    for angle in (np.arange(arm_count) + 0.5) * 2 * np.pi / arm_count:
        x = np.cos(angle)
        y = np.sin(angle)
        top = rise + 2 * motor
        parts.append(Part(make_rod((0, 0, 0), (x, y, rise), 1.4 * thickness, thickness)))
        parts.append(Part(make_rod((x, y, rise), (x, y, rise + motor), motor), has_dark_rotors))
        parts.append(Part(make_ellipsoid((x, y, top), (rotor, rotor, 0.02)), has_dark_rotors, rotor_opacity))
        if has_visible_blades:
            blade_angle = rng.uniform(0, np.pi)
            hub = np.array([x, y, top])
            blade = rotor * np.array([np.cos(blade_angle), np.sin(blade_angle), 0])
            parts.append(Part(make_rod(hub - blade, hub + blade, 0.03), has_dark_rotors, 0.7))
        if has_feet:
            parts.append(Part(make_rod((x, y, rise), (x, y, rise - 0.28), 0.04, 0.025)))
    if not has_feet and rng.random() < 0.75:
        height = rng.uniform(0.5, 1.0)
        stance = rng.uniform(0.35, 0.6)
        length = rng.uniform(0.25, 0.5)
        for sign in SIGNS:
            front, back = ((end * length, sign * stance, -height) for end in SIGNS)
            parts.append(Part(make_rod(front, back, 0.025)))
            parts += [Part(make_rod((0.6 * foot[0], 0.5 * foot[1], 0), foot, 0.03)) for foot in (front, back)]
    if rng.random() < 0.7:
        parts.append(
            Part(make_ellipsoid((rng.uniform(0, 0.3), 0, -depth - 0.12), (rng.uniform(0.1, 0.2),) * 3), is_dark=True)
        )
    return parts


def build_bird(rng: np.random.Generator) -> list[Part]:
    radius = rng.uniform(0.07, 0.13)
    neck = rng.uniform(0.25, 0.5)
    tail = rng.uniform(0.35, 0.6)
    chord = rng.uniform(0.18, 0.4)
    parts = [
        Part(make_ellipsoid((0, 0, 0), (0.3, radius, radius))),
        Part(make_rod((0.1, 0, 0), (neck, 0, 0), 0.7 * radius, 0.04)),
    ]
    parts.append(
        Part(
            np.vstack(
                [
                    make_ellipsoid((-0.2, 0, 0), (0.05,) * 3),
                    make_ellipsoid((-tail, 0, 0), (0.03, rng.uniform(0.04, 0.16), 0.02)),
                ]
            )
        )
    )
    flap_angle = rng.uniform(-0.9, 1.2)
    tip_length = rng.uniform(0.35, 0.7)
    tip_angle = flap_angle - rng.uniform(0, 0.8)
    for sign in SIGNS:
        wrist = np.array([rng.uniform(0.02, 0.12), 0.4 * sign * np.cos(flap_angle), 0.4 * np.sin(flap_angle)])
        tip = np.add(
            wrist, (-rng.uniform(0.1, 0.3), tip_length * sign * np.cos(tip_angle), tip_length * np.sin(tip_angle))
        )
        parts += [Part(make_wing((0, 0, 0), wrist, chord, chord)), Part(make_wing(wrist, tip, chord, 0.3 * chord))]
    return parts


def build_airplane(rng: np.random.Generator) -> list[Part]:
    is_jet = rng.random() < 0.55
    radius = rng.uniform(0.09, 0.14)
    span = rng.uniform(0.85, 1.05) if is_jet else rng.uniform(0.95, 1.4)
    sweep = rng.uniform(0.35, 0.6) if is_jet else rng.uniform(0, 0.08)
    wing_height = radius * (-0.6 if is_jet else rng.choice([-0.6, 0.9, 0.9]))
    parts = [
        Part(make_rod((0.8, 0, 0), (-0.4, 0, 0), radius)),
        Part(make_rod((0.8, 0, 0), (0.97, 0, -0.02), radius, 0.03)),
    ]
    parts.append(Part(make_rod((-0.4, 0, 0), (-0.98, 0, 0.06), radius, 0.03)))
    fin_top = (-rng.uniform(0.9, 1.05), 0, rng.uniform(0.33, 0.5))
    parts.append(Part(make_wing((-0.75, 0, 0.06), fin_top, rng.uniform(0.28, 0.42), 0.14), rng.random() < 0.4))
    tail_root = np.array(fin_top if rng.random() < 0.35 else (-0.88, 0, 0.07))
    dihedral = rng.uniform(0.01, 0.14)
    has_wheels = rng.random() < 0.6
    engines = [[], [0.33], [0.35, 0.62]][rng.choice(3, p=[0.2, 0.72, 0.08])]
    for sign in SIGNS:
        root = np.array([0.1, 0, wing_height])
        tip = np.array([0.1 - sweep, sign * span, wing_height + dihedral])
        parts.append(Part(make_wing(root, tip, 0.4 if is_jet else 0.25, 0.1)))
        parts.append(Part(make_wing(tail_root, np.add(tail_root, (-0.4 * sweep, sign * 0.35, 0.02)), 0.2, 0.08)))
        for span_fraction in engines:
            center = root + span_fraction * (tip - root) + (0.17, 0, -0.07 if is_jet else -0.03)
            parts.append(Part(make_ellipsoid(center, (0.15, 0.6 * radius, 0.6 * radius)), rng.random() < 0.3))
        if has_wheels:
            parts.append(Part(make_rod((0, sign * 0.17, -radius), (0, sign * 0.17, -radius - 0.09), 0.012, 0.03), True))
    return parts


def build_helicopter(rng: np.random.Generator) -> list[Part]:
    depth = rng.uniform(0.15, 0.22)
    mast = np.array([0, 0, depth + 0.12])
    end = np.array([-rng.uniform(0.95, 1.2), 0, 0.08])
    parts = [Part(make_ellipsoid((0.08, 0, 0), (rng.uniform(0.36, 0.55), rng.uniform(0.12, 0.17), depth)))]
    parts.append(Part(make_ellipsoid((-0.05, 0, depth - 0.03), (0.25, 0.09, 0.08))))
    parts += [
        Part(make_rod((-0.2, 0, 0.05), end, rng.uniform(0.06, 0.11), 0.03)),
        Part(make_rod((0, 0, 0), mast, 0.025), True),
    ]
    parts.append(Part(make_wing(end - (0, 0, 0.08), np.add(end, (-0.1, 0, rng.uniform(0.15, 0.3))), 0.15, 0.08)))
    blade_count = rng.integers(2, 6)
    rotor_opacity = rng.uniform(0.1, 0.8)
    for angle in rng.uniform(0, np.pi) + np.arange(blade_count) * 2 * np.pi / blade_count:
        parts.append(
            Part(
                make_rod(mast, mast + 0.9 * np.array([np.cos(angle), np.sin(angle), 0.04]), 0.014), True, rotor_opacity
            )
        )
    for sign in SIGNS if rng.random() < 0.6 else ():
        parts.append(
            Part(make_rod((0.35, sign * 0.17, -depth - 0.08), (-0.2, sign * 0.17, -depth - 0.08), 0.012), True)
        )
    return parts
