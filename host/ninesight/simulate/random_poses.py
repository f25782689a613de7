"""Short random skeleton motions that cover every reachable arm pose and speed, to train the keypoint network.

Joints are (times, 17, 3) in millimetres, with x right, y down and z away. The neck starts near the origin.
"""

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation

from ninesight.simulate.everyday import generate_motion
from ninesight.simulate.skeleton import Array, Joint

ARMS = np.arange(Joint.RIGHT_SHOULDER, Joint.RIGHT_HIP).reshape(2, 4)  # shoulder, elbow, wrist, fingertip
LEGS = np.arange(Joint.RIGHT_HIP, len(Joint)).reshape(2, 3)  # hip, knee, ankle
PALM_FRACTION = 0.45  # from the wrist to the fingertip

# Probability; mean and deviation of the wrist (outward, down, forward, in arm lengths); mean elbow swivel in radians.
_ARM_POSTURES = np.array(
    [
        (0.17, 0.10, 0.98, 0.08, 0.07, 0.05, 0.14, 0.0),  # hanging
        (0.13, 0.20, 0.00, 0.45, 0.60, 0.60, 0.35, 0.2),  # anywhere
        (0.15, 0.35, -0.25, 0.35, 0.28, 0.32, 0.20, 0.0),  # raised
        (0.06, 0.18, -0.98, 0.20, 0.28, 0.10, 0.22, 0.3),  # overhead
        (0.10, -0.10, 0.30, 0.55, 0.28, 0.25, 0.16, 0.1),  # before the chest
        (0.11, -0.68, 0.00, 0.50, 0.17, 0.40, 0.16, 0.3),  # across the body, where it resembles the other hand
        (0.06, -0.05, 0.00, 0.98, 0.28, 0.30, 0.10, 0.1),  # forward
        (0.06, 0.98, 0.10, 0.15, 0.10, 0.45, 0.20, 0.0),  # sideways
        (0.04, -0.22, -0.10, 0.32, 0.10, 0.14, 0.06, 0.0),  # at the face
        (0.02, -0.05, -0.35, 0.10, 0.10, 0.14, 0.10, 0.6),  # at the ear or the hair
        (0.03, 0.04, 0.72, 0.06, 0.05, 0.08, 0.08, 0.9),  # on the hip
        (0.03, -0.42, 0.36, 0.32, 0.08, 0.12, 0.05, 0.2),  # crossed
        (0.015, -0.18, 0.82, -0.30, 0.08, 0.08, 0.04, 0.6),  # behind the back
        (0.025, -0.22, 0.80, 0.32, 0.06, 0.12, 0.06, 0.3),  # clasped
    ]
)


def normalize(vectors: Array) -> Array:
    return vectors / (np.sqrt((vectors * vectors).sum(axis=-1, keepdims=True)) + 1e-9)


def sample_joints(rng: np.random.Generator, times_s: Array) -> Array:
    """Everyday motion gives the network a realistic prior, and random motion covers what that leaves out."""
    joints = (_sample_everyday_joints if rng.random() < 0.25 else _sample_random_joints)(rng, times_s)
    return joints - joints[len(joints) // 4, Joint.NECK]


def _sample_everyday_joints(rng: np.random.Generator, times_s: Array) -> Array:
    duration_s, fps = 10.0, 30.0
    joints = generate_motion(rng, duration_s, fps, gesture_probability=0.5).joints_mm
    frames = fps * (times_s + rng.uniform(1, duration_s - 1 - times_s.max()))
    return np.asarray(make_interp_spline(np.arange(len(joints)), joints, k=1)(frames), np.float64)


def _sample_random_joints(rng: np.random.Generator, times_s: Array) -> Array:
    """One person of random proportions, who stands, walks, turns, bends or sits while the arms move."""
    shoulder_mm, spine_mm = rng.uniform(135, 215), rng.uniform(420, 560)
    arm_mm, hand_mm = rng.uniform(480, 610), rng.uniform(140, 195)
    is_walking, liveliness = rng.random() < 0.2, rng.choice([0, 0.3, 1, 2.5], p=[0.15, 0.4, 0.35, 0.1])
    stride_rad = is_walking * rng.uniform(0.2, 0.45) * np.sin(rng.uniform(4, 7) * times_s + rng.uniform(0, 7))

    def sample_drift(deviation: float) -> Array:
        return liveliness * rng.normal(0, deviation) * np.sin(rng.uniform(0.7, 4) * times_s + rng.uniform(0, 7))

    joints = np.zeros((len(times_s), len(Joint), 3))
    joints[:, Joint.HEAD] = rng.normal((0, -rng.uniform(150, 235), -25), (20, 0, 28))
    joints[:, Joint.HEAD, 0] += sample_drift(15)
    joints[:, Joint.PELVIS, 1] = spine_mm
    trajectory = _sample_arm_trajectory(rng, times_s)
    is_symmetric, is_sitting = rng.random() < 0.25, not is_walking and rng.random() < 0.07
    for arm, leg, side in zip(ARMS, LEGS, (-1, 1), strict=True):
        if side > 0 and is_symmetric:
            trajectory = trajectory + rng.normal(0, 0.04, trajectory.shape[1])
        elif side > 0:
            trajectory = _sample_arm_trajectory(rng, times_s)
        swung = trajectory.copy()
        swung[:, 2] += side * stride_rad * swung[:, 1].clip(0, 1)
        joints[:, arm] = _solve_arm(swung, shoulder_mm, arm_mm, hand_mm, rng.uniform(0.5, 0.56)) * (side, 1, -1)
        thigh_rad = side * stride_rad + (1.4 if is_sitting else rng.normal(0, 0.08))
        shin_rad, splay = np.minimum(1.5 * side * stride_rad, 0), side * rng.uniform(-0.03, 0.15)
        bones = [np.stack([splay + 0 * rad, np.cos(rad), -np.sin(rad)], axis=-1) for rad in (thigh_rad, shin_rad)]
        hip_mm = np.array([side * 0.45 * shoulder_mm, spine_mm + 40, 0])
        joints[:, leg] = hip_mm + 420 * np.stack([0 * bones[0], bones[0], bones[0] + bones[1]], axis=1)

    bend_rad = rng.uniform(0.2, 1.2) if rng.random() < 0.07 else rng.normal(0.02, 0.06)
    angles_rad = [rng.normal(0, 0.18) + sample_drift(0.15), bend_rad + sample_drift(0.06)]
    angles_rad.append(rng.normal(0, 0.06) + sample_drift(0.04))
    trunk = Rotation.from_euler("yxz", np.stack(angles_rad, axis=-1)).as_matrix()
    upper_body, pelvis_mm = slice(0, LEGS.min()), joints[:, [Joint.PELVIS]]
    joints[:, upper_body] = (joints[:, upper_body] - pelvis_mm) @ trunk.swapaxes(1, 2) + pelvis_mm

    heading_rad = rng.uniform(-np.pi, np.pi) if rng.random() < (0.7 if is_walking else 0.22) else rng.normal(0, 0.3)
    camera_rad = np.tile(rng.normal((0.03, 0), (0.12, 0.03)), (len(times_s), 1))  # the rig's pitch and roll
    body = Rotation.from_euler("yxz", np.column_stack([heading_rad + sample_drift(0.25), camera_rad])).as_matrix()
    joints = joints @ body.swapaxes(1, 2)
    velocity_mm_s = is_walking * rng.uniform(200, 1300) * np.array([-np.sin(heading_rad), 0, -np.cos(heading_rad)])
    sway_mm = np.stack([sample_drift(35), sample_drift(8) + 40 * abs(stride_rad), sample_drift(35)], axis=-1)
    path_mm = sway_mm + velocity_mm_s * (times_s - times_s.mean())[:, None]
    return joints + path_mm[:, None]


def _sample_arm_trajectory(rng: np.random.Generator, times_s: Array) -> Array:
    """(times, 7): the wrist as in `_ARM_POSTURES`, the elbow's swivel, and the hand's deviation from the forearm."""
    key_count = 8
    postures = _ARM_POSTURES[rng.choice(len(_ARM_POSTURES), key_count, p=_ARM_POSTURES[:, 0])]
    wrists, swivels = rng.normal(postures[:, 1:4], postures[:, 4:7]), rng.normal(postures[:, 7], 0.3)
    keys = np.column_stack([wrists, swivels, rng.normal(0, 0.28, (key_count, 3))])
    keys[:, 5] -= rng.uniform(0, 1.3, key_count) * (wrists[:, 1] < 0.3)  # raised hands tend to point up
    for key in range(1, key_count):
        if rng.random() < (0.7 if keys[key - 1, 1] > 0.65 else 0.4):
            keys[key] = keys[key - 1] + rng.normal(0, rng.choice([0.005, 0.03, 0.12]), 7)
    key_times_s = times_s.min() - rng.uniform(0.3, 1.2) + np.cumsum(rng.uniform(0.3, 1.0, key_count))
    position = np.interp(times_s, key_times_s, np.arange(key_count)).clip(0, key_count - 1.001)
    index = position.astype(int)
    fraction, change = (position - index)[:, None], keys[index + 1] - keys[index]
    trajectory = keys[index] + change * fraction**2 * (3 - 2 * fraction)
    # A long vertical move arcs around the shoulder, not through it.
    arc = np.sin(np.pi * fraction) * change[:, 1:2] ** 2 * rng.uniform(0.1, 0.3)
    arc_rad = rng.uniform(-0.2, 1.6)
    trajectory[:, :3] += arc * (np.sin(arc_rad), 0, np.cos(arc_rad))
    if rng.random() < 0.4:
        rate_rad_s = rng.uniform(3, 18)
        amplitudes = rng.normal(0, 1, 3) * (1.3, 1, 0.6) * min(1.5 / rate_rad_s, 0.3)
        waves = np.sin(rate_rad_s * times_s[:, None] + rng.uniform(0, 7, 3))
        trajectory[:, :3] += amplitudes * waves * (1.6 * (0.95 - trajectory[:, 1:2])).clip(0, 1)
    return trajectory


def _solve_arm(trajectory: Array, shoulder_mm: float, arm_mm: float, hand_mm: float, upper_fraction: float) -> Array:
    """(times, 4, 3) joints from the neck (outward, down, forward), by two-bone inverse kinematics."""
    target = trajectory[:, :3].copy()
    # Keep the wrist out of the torso and the head.
    clearance = 0.3 * np.sqrt((1 - (target[:, 0] * arm_mm / shoulder_mm + 1).clip(-1, 1) ** 2).clip(0))
    is_behind = (target[:, 2] < -0.15) & (target[:, 1] > 0.5)
    target[:, 2] = np.where(is_behind | (clearance == 0), target[:, 2], np.maximum(target[:, 2], clearance))
    aim = normalize(target)
    reach = np.linalg.norm(target, axis=-1, keepdims=True).clip(0.27, 0.998)
    along = (2 * upper_fraction - 1 + reach**2) / (2 * reach)
    pole = np.array([0.3, 0.8, -0.4]) + trajectory[:, 3:4] * np.array([0.9, -0.45, 0.1])
    pole[:, 2] += 0.9 * (-aim[:, 1] - 0.2 * aim[:, 0]).clip(0) + 0.9 * (-aim[:, 0]).clip(0)
    pole = normalize(pole - aim * (pole * aim).sum(axis=-1, keepdims=True))
    elbow = (aim * along + pole * np.sqrt((upper_fraction**2 - along**2).clip(0))) * arm_mm
    wrist = aim * reach * arm_mm
    fingertip = wrist + hand_mm * normalize(
        normalize(wrist - elbow) + trajectory[:, 4:] * (1.1 - aim[:, 1:2].clip(0, 0.6))
    )
    shrug_mm = (-elbow[:, 1:2] / arm_mm + 0.1).clip(0) * np.array([-35, -90, 0])
    return np.stack([0 * elbow, elbow, wrist, fingertip], axis=1) + (shrug_mm + np.array([shoulder_mm, 0, 0]))[:, None]
