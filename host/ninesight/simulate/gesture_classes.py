"""Arbitrary deliberate gestures: random classes, and performances of a class in different people's styles.

A class is one or two strokes (a held pose, a line, an oscillation, a circle, a polygon or a free path), placed in the
arm's workspace. Coordinates are those of `skeleton`'s arm poses.
"""

from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np

from ninesight.simulate.skeleton import ArmKeyframes, Array


class Shape(StrEnum):
    HOLD = auto()
    LINE = auto()
    OSCILLATION = auto()
    CIRCLE = auto()
    POLYGON = auto()
    PATH = auto()
    SWING = auto()  # the straight arm rotates about the shoulder


class OtherArm(StrEnum):
    FREE = auto()
    MIRRORED = auto()
    PARALLEL = auto()
    ALTERNATING = auto()


_SHAPE_PROBABILITIES = (0.06, 0.2, 0.22, 0.13, 0.1, 0.21, 0.08)
_OTHER_ARM_PROBABILITIES = (0.72, 0.2, 0.04, 0.04)
# Mean position and its standard deviation, then the probability: before the shoulder, before the chest, beside the
# head, overhead, out to the side, at the waist.
_REGIONS = np.array(
    [
        (0.0, 0.0, 0.62, 0.17, 0.34),
        (-0.2, -0.2, 0.55, 0.13, 0.22),
        (0.3, 0.2, 0.38, 0.15, 0.2),
        (0.15, 0.7, 0.3, 0.16, 0.08),
        (0.7, 0.0, 0.25, 0.18, 0.1),
        (0.1, -0.45, 0.55, 0.14, 0.06),
    ]
)


@dataclass(frozen=True)
class Stroke:
    shape: Shape
    centre: Array
    vertices: Array  # (n, 3) from the centre; a circle's two radius vectors
    repetitions: float
    speed: float  # arm lengths a second


@dataclass(frozen=True)
class GestureClass:
    strokes: tuple[Stroke, ...]
    other_arm: OtherArm
    elbow_lift: float
    upright: float

    @property
    def is_periodic(self) -> bool:
        return self.strokes[-1].repetitions >= 2


def sample_gesture_class(rng: np.random.Generator) -> GestureClass:
    strokes = [_sample_stroke(rng)]
    if rng.random() < 0.12:
        strokes.append(_sample_stroke(rng))
    other_arm = list(OtherArm)[rng.choice(len(OtherArm), p=_OTHER_ARM_PROBABILITIES)]
    return GestureClass(tuple(strokes), other_arm, rng.uniform(0, 0.7) ** 2, rng.uniform(0, 0.8) ** 2)


def perform_gesture(
    rng: np.random.Generator, gesture: GestureClass, arm: ArmKeyframes, other_arm: ArmKeyframes, end_poses: Array
) -> tuple[float, float]:
    """Append one performance, which ends in the (2, 5) `end_poses`. Both arms' keyframes must end at the same time.

    Returns its start and end times, without the slow first and last part of lifting and lowering the hand.
    """
    tempo, variation = np.exp(rng.normal(0, 0.18)), rng.uniform(0.5, 1.4)
    offset = rng.normal(0, variation * np.array([0.1, 0.14, 0.1]))
    style = np.array([gesture.elbow_lift + rng.normal(0, 0.18), gesture.upright + rng.normal(0, 0.2)])
    parts = [_perform_stroke(rng, stroke, variation) for stroke in gesture.strokes]
    positions = np.vstack([positions for positions, _ in parts]) + offset
    positions[:, 2] = np.maximum(positions[:, 2], np.where(positions[:, 0] < 0.1, 0.25, -0.1))
    durations_s = tempo * np.concatenate([durations_s for _, durations_s in parts])
    lift_s, lower_s = tempo * rng.uniform(0.3, 0.65), tempo * rng.uniform(0.35, 0.75)
    first_hold_s, last_hold_s = rng.exponential(0.1, 2) * (rng.random(2) < 0.6)

    paths = [positions]
    if gesture.other_arm is not OtherArm.FREE:
        centre = positions.mean(axis=0)
        signs = {OtherArm.MIRRORED: (1, 1, 1), OtherArm.PARALLEL: (-1, 1, 1), OtherArm.ALTERNATING: (-1, -1, -1)}
        paths.append(centre + (positions - centre) * signs[gesture.other_arm] + rng.normal(0, 0.03, 3))
    start_s = arm.times_s[-1]
    for keyframes, path, end_pose in zip((arm, other_arm), paths, end_poses, strict=False):
        poses = np.hstack([path, np.tile(style, (len(path), 1))])
        keyframes.reach(rng, lift_s, poses[0])
        if first_hold_s > 0.05:
            keyframes.append(first_hold_s, poses[0])
        for duration_s, pose in zip(durations_s[1:], poses[1:], strict=True):
            keyframes.append(duration_s, pose)
        if last_hold_s > 0.05:
            keyframes.append(last_hold_s, poses[-1])
        keyframes.reach(rng, lower_s, end_pose)
    return start_s + 0.2 * lift_s, arm.times_s[-1] - 0.2 * lower_s


def _sample_direction(rng: np.random.Generator) -> Array:
    """A unit vector, most often near one of the body's axes."""
    direction = rng.normal(0, 1, 3) * (1, 1, 0.6)
    if rng.random() < 0.65:
        direction = 0.12 * direction + np.eye(3)[rng.choice(3, p=(0.45, 0.27, 0.28))] * rng.choice((-1, 1))
    return direction / np.linalg.norm(direction)


def _sample_stroke(rng: np.random.Generator) -> Stroke:
    shape = list(Shape)[rng.choice(len(Shape), p=_SHAPE_PROBABILITIES)]
    region = _REGIONS[rng.choice(len(_REGIONS), p=_REGIONS[:, 4])]
    centre, repetitions = rng.normal(region[:3], region[3] * np.array([1, 1, 0.6])), 1.0
    radius, speed = rng.uniform(0.22, 0.65), np.exp(rng.normal(1.0, 0.3))
    match shape:
        case Shape.HOLD:
            vertices = np.zeros((2, 3))
        case Shape.LINE:
            direction = _sample_direction(rng) * radius * 1.2
            vertices = np.array([-direction, rng.normal(0, 0.07, 3), direction])
            if rng.random() < 0.3:
                vertices = vertices[[0, 2, 0]]
        case Shape.OSCILLATION:
            direction = _sample_direction(rng) * rng.uniform(0.06, 0.33)
            vertices, repetitions = np.array([-direction, direction]), rng.uniform(1.5, 3.4)
        case Shape.CIRCLE:
            axes = np.eye(3)[[(0, 1), (2, 1), (0, 2)][rng.choice(3, p=(0.76, 0.14, 0.1))], :]
            axes[0] *= rng.choice((-1, 1))
            phase_rad = rng.uniform(0, 2 * np.pi)
            sin, cos = np.sin(phase_rad), np.cos(phase_rad)
            vertices = radius * np.array([[cos, sin], [-sin, cos]]) @ axes
            repetitions = rng.choice((0.6, 1.0, 1.0, 1.0, 2.0, 2.5))
        case Shape.POLYGON:
            count = rng.integers(3, 5)
            angles_rad = rng.integers(8) * np.pi / 4 + rng.choice((-1, 1)) * np.linspace(0, 2 * np.pi, count + 1)
            vertices = 1.15 * radius * np.stack([np.cos(angles_rad), np.sin(angles_rad), 0 * angles_rad], axis=1)
        case Shape.PATH:
            count = rng.integers(3, 6)
            cells = rng.choice(9, count, replace=False)
            vertices = radius * np.stack([cells % 3 - 1, cells // 3 - 1, rng.normal(0, 0.4, count)], axis=1)
        case Shape.SWING:
            azimuth_rad, top_rad = rng.uniform(-0.3, 1.7), rng.uniform(1.3, 2.9)
            angles_rad = np.linspace(0.6, top_rad, 3)[[(0, 1, 2, 2, 1, 0), (0, 1, 2), (2, 1, 0)][rng.integers(3)],]
            horizontal = np.sin(angles_rad)
            path = np.stack([horizontal * np.sin(azimuth_rad), -np.cos(angles_rad), horizontal * np.cos(azimuth_rad)])
            centre, vertices = path.mean(axis=1), path.T - path.mean(axis=1)
    return Stroke(shape, centre, vertices, repetitions, speed)


def _perform_stroke(rng: np.random.Generator, stroke: Stroke, variation: float) -> tuple[Array, Array]:
    """(n, 3) positions and the (n,) times taken to reach each. `variation` scales the deviation from the class."""
    vertices, min_duration_s = stroke.vertices, 0.12
    if stroke.shape is Shape.OSCILLATION:
        count = max(round(2 * stroke.repetitions * np.exp(rng.normal(0, 0.25 * variation))), 3)
        vertices = vertices[(np.arange(count) + (rng.random() < 0.3)) % 2]
    elif stroke.shape is Shape.CIRCLE:
        first_rad, extra_rad = rng.normal(0, 0.5 * variation, 2) + (rng.random() < 0.15) * rng.normal(0, 1.3, 2)
        sweep_rad = max(2 * np.pi * stroke.repetitions + extra_rad, 2.5)
        angles_rad = first_rad + np.linspace(0, sweep_rad, round(sweep_rad * 1.3) + 1)
        vertices, min_duration_s = np.stack([np.cos(angles_rad), np.sin(angles_rad)], axis=1) @ vertices, 0.01
    spread = 0.4 if stroke.shape is Shape.SWING else 1.0
    size = np.exp(rng.normal(0, (0.4 if stroke.shape is Shape.OSCILLATION else 0.24) * variation * spread))
    vertices = size * vertices @ (np.eye(3) + rng.normal(0, 0.13 * variation * spread, (3, 3)))
    noise = 0.1 * np.abs(vertices).max() * (0.5 if stroke.shape is Shape.CIRCLE else 1.0) * spread + 0.008
    vertices += rng.normal(0, noise * variation, vertices.shape)
    lengths = np.linalg.norm(np.diff(vertices, axis=0), axis=1) / size**0.7  # larger strokes are also faster
    durations_s = (min_duration_s + lengths / stroke.speed * 0.75) * np.exp(rng.normal(0, 0.12, len(lengths)))
    if stroke.shape is Shape.HOLD:
        durations_s += rng.uniform(0, 1) ** 2
    return stroke.centre + vertices, np.r_[0.45, durations_s]
