"""Joint positions of a person, from keyframed arm and torso parameters.

Joints are in millimetres: x right, y down and z away from the rig, with the floor at y = 0. At yaw 0 the person faces
the rig, so their anatomical right arm is at negative x.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.interpolate import PchipInterpolator

type Array = NDArray[np.float64]

# An arm pose has 5 values. The first 3 are the wrist's offset from the shoulder in arm lengths (outward, up, forward).
# The 4th lifts the elbow outward (0 hanging, 1 level), and the 5th turns the hand from the forearm's axis to upright.
HANGING_POSE = (0.1, -0.97, 0.08, 0.0, 0.0)
_STEP_LENGTH_MM = 600.0


class Joint(IntEnum):
    """Left and right are anatomical."""

    HEAD = 0  # centre of the head
    NECK = 1  # midpoint of the shoulders
    PELVIS = 2
    RIGHT_SHOULDER = 3
    RIGHT_ELBOW = 4
    RIGHT_WRIST = 5
    RIGHT_FINGERTIP = 6
    LEFT_SHOULDER = 7
    LEFT_ELBOW = 8
    LEFT_WRIST = 9
    LEFT_FINGERTIP = 10
    RIGHT_HIP = 11
    RIGHT_KNEE = 12
    RIGHT_ANKLE = 13
    LEFT_HIP = 14
    LEFT_KNEE = 15
    LEFT_ANKLE = 16


@dataclass(frozen=True)
class Proportions:
    """Segment lengths in millimetres."""

    head: float = 200.0  # neck to the centre of the head
    spine: float = 500.0
    half_shoulders: float = 180.0
    upper_arm: float = 295.0
    forearm: float = 260.0
    hand: float = 170.0
    half_hips: float = 90.0
    leg: float = 850.0  # hip to ankle

    @classmethod
    def sample(cls, rng: np.random.Generator) -> Self:
        lengths_mm = np.array(list(vars(cls()).values()))
        return cls(*lengths_mm * rng.uniform(0.86, 1.1) * np.exp(rng.normal(0, 0.05, len(lengths_mm))))


class Keyframes:
    """A vector-valued curve through timed keys. It does not overshoot, so each reversal is a smooth stop."""

    def __init__(self, value: ArrayLike) -> None:
        self.times_s, self.values = [0.0], [np.array(value, float)]

    def append(self, duration_s: float, value: ArrayLike) -> None:
        self.times_s.append(self.times_s[-1] + max(duration_s, 1e-3))
        self.values.append(np.array(value, float))

    def hold_until(self, time_s: float) -> None:
        self.append(time_s - self.times_s[-1], self.values[-1])

    def interpolate(self, times_s: Array) -> Array:
        return PchipInterpolator(self.times_s, self.values)(times_s.clip(0, self.times_s[-1]))


class ArmKeyframes(Keyframes):
    def reach(self, rng: np.random.Generator, duration_s: float, pose: ArrayLike) -> None:
        """Move to `pose` along an arc in front of the body, since a straight path may cross the shoulder or torso."""
        start, end = self.values[-1], np.asarray(pose, float)
        distance = float(np.hypot(*(end - start)[:2]))
        if distance > 0.45:
            middle = (start + end) / 2
            min_reach = rng.uniform(0.7, 1.0) * min(np.linalg.norm(start[:3]), np.linalg.norm(end[:3]))
            middle[0] += rng.normal(0.04, 0.11) * distance
            middle[2] = max(middle[2], 0.35, np.sqrt(max(min_reach**2 - middle[0] ** 2 - middle[1] ** 2, 0)))
            self.append(duration_s / 2, middle)
            duration_s /= 2
        self.append(duration_s, end)


def compute_joints_mm(arm_poses: Sequence[Array], torso: Array, proportions: Proportions, fps: float) -> Array:
    """(frames, 17, 3) joints.

    `arm_poses` holds the right and the left arm's (frames, 5) poses. The columns of `torso` are x_mm, z_mm, yaw_rad,
    forward lean and sideways lean in radians, and crouch from 0 to 1. The gait follows from the distance covered.
    """
    x_mm, z_mm, yaw_rad, pitch_rad, roll_rad, crouch = torso.T
    step_mm = np.hypot(np.gradient(x_mm), np.gradient(z_mm))
    gait_phase_rad = np.pi * np.cumsum(step_mm) / _STEP_LENGTH_MM
    gait_amplitude = np.clip((step_mm * fps - 120) / 700, 0, 1)
    swing = gait_amplitude * np.sin(gait_phase_rad)
    knee_rad = 1.25 * crouch + 0.05

    right_pose, left_pose = arm_poses
    heading = _compute_axes(yaw_rad, 0 * yaw_rad, 0 * yaw_rad)
    # The torso turns with an arm that reaches forward, and leans away from one that reaches out.
    asymmetry = right_pose - left_pose
    axes = _compute_axes(yaw_rad + 0.15 * asymmetry[:, 2], pitch_rad, roll_rad - 0.03 * asymmetry[:, :2].sum(axis=1))
    height_mm = 75 + proportions.leg * np.cos(knee_rad) - 25 * swing**2
    joints = np.empty((len(torso), len(Joint), 3))
    joints[:, Joint.PELVIS] = pelvis = np.stack([x_mm, -height_mm, z_mm], axis=1)
    joints[:, Joint.NECK] = neck = pelvis + proportions.spine * axes[:, 1]
    joints[:, Joint.HEAD] = neck + proportions.head * _normalize_vectors(
        axes[:, 1] + (0.1 + pitch_rad[:, None]) * axes[:, 2]
    )
    for sign, pose, shoulder, hip in (
        (1, right_pose, Joint.RIGHT_SHOULDER, Joint.RIGHT_HIP),
        (-1, left_pose, Joint.LEFT_SHOULDER, Joint.LEFT_HIP),
    ):
        hanging = np.clip((-pose[:, 1] - 0.75) / 0.15, 0, 1)
        swung = pose.copy()
        swung[:, 2] += hanging * (np.sin(pitch_rad) - 0.35 * sign * swing)
        arm = _solve_arm(swung, proportions) * (sign, 1, 1)
        joints[:, shoulder : shoulder + 4] = neck[:, None] + arm @ axes

        thigh_rad = knee_rad + 0.4 * sign * swing
        shin_rad = thigh_rad - 2 * knee_rad - 0.7 * gait_amplitude * np.maximum(sign * np.cos(gait_phase_rad), 0)
        leg = np.zeros((len(torso), 3, 3))
        leg[:, 0, 0] = sign * proportions.half_hips
        for index, angle_rad in ((1, thigh_rad), (2, shin_rad)):
            leg[:, index, 1:] = proportions.leg / 2 * np.stack([-np.cos(angle_rad), np.sin(angle_rad)], axis=1)
        joints[:, hip : hip + 3] = pelvis[:, None] + leg.cumsum(axis=1) @ heading
    return joints


def _solve_arm(pose: Array, proportions: Proportions) -> Array:
    """Two-link inverse kinematics: (frames, 4, 3) shoulder to fingertip, from the neck (outward, up, forward)."""
    upper_mm, fore_mm = proportions.upper_arm, proportions.forearm
    direction = _normalize_vectors(pose[:, :3])
    reach_mm = np.linalg.norm(pose[:, :3], axis=1, keepdims=True).clip(0.25, 0.995) * (upper_mm + fore_mm)
    along_mm = (upper_mm**2 - fore_mm**2 + reach_mm**2) / (2 * reach_mm)
    lift = pose[:, 3:4] + 0.6 * np.maximum(pose[:, 1:2] - 0.2, 0)
    pole = np.array([0.3, -0.9, -0.3]) + lift * np.array([0.7, 0.9, 0.3])
    pole[:, 2] += 0.9 * np.maximum(direction[:, 1], 0) - 0.6 * np.maximum(-direction[:, 1], 0)
    pole = _normalize_vectors(pole - direction * np.sum(pole * direction, axis=1, keepdims=True))
    elbow = direction * along_mm + pole * np.sqrt(np.maximum(upper_mm**2 - along_mm**2, 0))
    wrist, upright = direction * reach_mm, pose[:, 4:5].clip(0, 1)
    hand = _normalize_vectors((1 - 0.8 * upright) * _normalize_vectors(wrist - elbow) + upright * np.array([0, 1, 0]))
    shoulder = np.zeros_like(wrist)
    shoulder[:, 0] = proportions.half_shoulders
    shoulder[:, 1:] = 0.12 * np.maximum(elbow[:, 1:] + (120, 0), 0)  # the shoulder girdle follows a raised elbow
    return shoulder[:, None] + np.stack([0 * wrist, elbow, wrist, wrist + proportions.hand * hand], axis=1)


def _compute_axes(yaw_rad: Array, pitch_rad: Array, roll_rad: Array) -> Array:
    """(frames, 3, 3): the body's right, up and forward unit vectors."""
    sin, cos, zero = np.sin(yaw_rad), np.cos(yaw_rad), np.zeros_like(yaw_rad)
    right, forward = np.stack([-cos, zero, -sin], axis=1), np.stack([sin, zero, -cos], axis=1)
    up = np.array([0.0, -1.0, 0.0])
    sin, cos = np.sin(pitch_rad)[:, None], np.cos(pitch_rad)[:, None]
    up, forward = cos * up + sin * forward, cos * forward - sin * up
    sin, cos = np.sin(roll_rad)[:, None], np.cos(roll_rad)[:, None]
    return np.stack([cos * right - sin * up, cos * up + sin * right, forward], axis=1)


def _normalize_vectors(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
