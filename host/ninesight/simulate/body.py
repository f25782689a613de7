"""A human figure made of limbs, and the kinematics of its arms and fingers.

The body frame has its origin between the shoulders: x towards the person's right, y up, z forward, in millimetres for a
person 1750 mm tall.
"""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

SHOULDER_HEIGHT_MM = 1420.0
UPPER_ARM_MM, FOREARM_MM = 300.0, 270.0
SIDE_SIGNS = np.array([[1, 1, 1], [-1, 1, 1]])  # the right arm, and its mirror image
DARK_SKIN, LIGHT_SKIN = np.array([112, 72, 52]), np.array([244, 200, 176])

# From the index to the little finger: knuckle position (towards the thumb, along the hand), length, splay.
_FINGERS = np.array([(29, 92, 80, 0.16), (9, 96, 88, 0.03), (-11, 92, 82, -0.1), (-29, 84, 66, -0.27)])
_PHALANX_FRACTIONS = np.array([0.45, 0.31, 0.24])
_FIST_RAD = np.cumsum([1.3, 1.6, 1.0])
HAND_LIMB_COUNT = 19
ARM_LIMB_COUNT = HAND_LIMB_COUNT + 3
KNUCKLE_LIMB = 4  # index of the arm limb that ends at the middle finger's knuckle


def _normalize_vectors(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


def _orthonormalize_vectors(vectors: Array, axis: Array) -> Array:
    return _normalize_vectors(vectors - axis * np.sum(vectors * axis, axis=-1, keepdims=True))


def _compute_hand_limbs(index_curl: Array, other_curl: Array) -> Array:
    """(..., HAND_LIMB_COUNT, 2, 3) relative to the wrist. Axes: towards the thumb, along the hand, out of the palm."""
    curl = np.stack([index_curl, other_curl, other_curl, other_curl], axis=-1)[..., None]
    bend, splay = curl * _FIST_RAD, (1 - curl) * _FINGERS[:, 3:]
    bones = np.stack([splay * np.cos(bend), np.cos(bend), np.sin(bend)], axis=-1)
    joints = np.zeros((*curl.shape[:-1], 5, 3))
    joints[..., :2] = _FINGERS[:, None, :2]
    joints[..., 0, :2] *= (0.45, 0.12)
    joints[..., 2:, :] += np.cumsum(bones * (_FINGERS[:, 2:3] * _PHALANX_FRACTIONS)[..., None], axis=-2)
    fingers = np.stack([joints[..., :-1, :], joints[..., 1:, :]], axis=-2).swapaxes(-3, -4)

    extended_thumb = np.array([(12, 12, 4), (44, 42, 10), (66, 66, 14), (80, 88, 14)])
    flexed_thumb = np.array([(12, 12, 4), (36, 44, 22), (28, 72, 40), (6, 84, 46)])
    joints = extended_thumb + other_curl[..., None, None] * (flexed_thumb - extended_thumb)
    thumb = np.stack([joints[..., :-1, :], joints[..., 1:, :]], axis=-2)
    return np.concatenate([fingers.reshape(*index_curl.shape, 16, 2, 3), thumb], axis=-3)


def _compute_arm_limbs(pose: Array) -> Array:
    """(..., ARM_LIMB_COUNT, 2, 3) of a right arm relative to its shoulder, for (..., 7) poses (see `movements`)."""
    wrist_direction = _normalize_vectors(pose[..., :3])
    reach_mm = np.clip(np.linalg.norm(pose[..., :3], axis=-1, keepdims=True), 0.2, 0.995) * (UPPER_ARM_MM + FOREARM_MM)
    wrist = wrist_direction * reach_mm
    # Two-bone inverse kinematics, with the elbow on the lower, outer side.
    elbow_projection_mm = (UPPER_ARM_MM**2 - FOREARM_MM**2 + reach_mm**2) / (2 * reach_mm)
    elbow = wrist_direction * elbow_projection_mm + _orthonormalize_vectors(
        np.array([0.45, -0.75, -0.5]), wrist_direction
    ) * np.sqrt(UPPER_ARM_MM**2 - elbow_projection_mm**2)

    upright, palm_angle_rad = pose[..., 3:4], pose[..., 4:5] * np.pi / 2
    forearm = _normalize_vectors(wrist - elbow)
    finger_axis = _normalize_vectors((1 - 0.8 * upright) * forearm + upright * (0, 1, 0))
    hinge = _orthonormalize_vectors(
        _normalize_vectors(np.cross(elbow, forearm)) - (3, 0, 0), finger_axis
    )  # inward, nearly the elbow's axis
    hinge_normal = np.cross(finger_axis, hinge)
    thumb_axis, palm_axis = (
        np.cos(palm_angle_rad) * hinge - np.sin(palm_angle_rad) * hinge_normal,
        np.cos(palm_angle_rad) * hinge_normal + np.sin(palm_angle_rad) * hinge,
    )
    axes = np.stack([thumb_axis, finger_axis, palm_axis], axis=-2)[..., None, :, :]
    hand = wrist[..., None, None, :] + _compute_hand_limbs(pose[..., 5].clip(0, 1), pose[..., 6].clip(0, 1)) @ axes

    bones = np.stack([0 * elbow, 0.55 * elbow, 0.5 * elbow, elbow, elbow, wrist - 14 * forearm], axis=-2)
    return np.concatenate([bones.reshape(*wrist_direction.shape[:-1], 3, 2, 3), hand], axis=-3)


class Body:
    """One subject's build and clothes. Limb order: right arm, left arm, legs, trunk and head."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.scale = rng.uniform(0.9, 1.06)
        girth = rng.uniform(0.88, 1.15)
        self._shoulder = np.array([172 * girth**0.7, -12, 0])
        skin = DARK_SKIN + rng.uniform() * (LIGHT_SKIN - DARK_SKIN)
        shirt = rng.uniform(50, 190) * rng.uniform(0.55, 1.3, 3)
        trousers = rng.uniform(40, 110) * np.array([0.9, 1, rng.uniform(0.8, 1.5)])
        hair = rng.uniform(25, 95) * np.array([1.25, 0.9, 0.65])
        sleeve = shirt * 0.92 if rng.uniform() < 0.5 else skin
        stripes, hair_mm = rng.choice([0.1, 0.2, 0.9]), rng.choice([0, 0, 30, 130])
        chest, waist, leg = 158 * girth, 142 * girth**1.4, 84 * girth

        # Each row is an RGB colour followed by a `raster.Shapes.style` row.
        arm = [
            (*shirt, 54 * girth, 48 * girth, 1, stripes / 2, 3),
            (*sleeve, 42 * girth, 40 * girth, 1, 0, 0),
            (*sleeve, 40 * girth, 26, 1, 0, 0),
            *[(*skin, 17, 13, 0.8, 0, 0)] * 4,
            *[(*skin, radius, radius - 0.8, 1, 0, 0) for radius in (10, 9.2, 8.4) for _ in range(4)],
            *[(*skin, *radii, 1, 0, 0) for radii in ((20, 14), (13, 11), (11, 9))],
        ]
        legs = [(*trousers, leg, 58 * girth, 1, 0.1, 3), (*trousers, 58 * girth, 44, 1, 0.1, 3)] * 2
        width = self._shoulder[0]
        trunk_limbs = [
            ((0, -150, 0), (0, -410, 0), (*shirt, chest, waist, 0.62, stripes, 5)),
            ((0, -490, -8), (0, -520, -8), (*trousers, waist + 8, waist + 12, 0.62, 0, 0)),
            ((0, -20, -5), (0, 110, 0), (*skin * 0.85, 52, 46, 1, 0, 0)),
            ((0, 205, 15), (0, 140, 28), (*skin, 76, 60, 1, 0, 0)),
            ((0, 226, -4), (0, 215 - hair_mm, -40), (*hair, 84, 84, 1, 0, 0)),
            ((0, 188, 92), (0, 160, 100), (*skin, 7, 12, 1, 0, 0)),
            ((-17, 125, 88), (17, 125, 88), (*skin * (0.75, 0.55, 0.55), 5, 5, 1, 0, 0)),
        ]
        for side in (-1, 1):
            trunk_limbs += [
                ((side * 30, -8, -5), (side * (width - 15), -18, 0), (*shirt, 62, 52 * girth, 0.9, 0, 0)),
                ((side * 24, 192, 88), (side * 36, 192, 84), (36, 36, 40, 6, 6, 1, 0, 0)),
                ((side * 18, 213, 91), (side * 45, 212, 80), (*hair, 4, 3.5, 1, 0, 0)),
                ((side * 76, 188, 10), (side * 72, 168, 14), (*skin, 11, 9, 1, 0, 0)),
            ]
        self._trunk = np.array([limb[:2] for limb in trunk_limbs], float)
        self._hip_mm = waist + 10 - leg
        appearance = np.array([*arm, *arm, *legs, *(limb[2] for limb in trunk_limbs)], np.float32)
        appearance[:, 3:5] *= self.scale
        self.colour, self.style = appearance[:, :3], appearance[:, 3:]

    def compute_limbs(self, poses: Array, stride_rad: Array) -> Array:
        """(times, limbs, 2, 3) from (times, 2, 7) poses of the arms and the right thigh's forward swing."""
        arms = (_compute_arm_limbs(poses) + self._shoulder) * SIDE_SIGNS[:, None, None]
        swing = stride_rad[:, None] * SIDE_SIGNS[:, 0]
        hips = np.broadcast_to(SIDE_SIGNS * (self._hip_mm, -560, -8), (*swing.shape, 3))
        knees = hips + 420 * np.stack([0 * swing, -np.cos(swing), np.sin(swing)], axis=-1)
        ankles = knees + 400 * np.stack([0 * swing, -np.cos(swing), np.minimum(np.sin(1.5 * swing), 0)], axis=-1)
        legs = np.stack([hips, knees, knees, ankles], axis=-2)
        trunk = np.broadcast_to(self._trunk, (len(poses), *self._trunk.shape))
        return np.concatenate([part.reshape(len(poses), -1, 2, 3) for part in (arms, legs, trunk)], axis=1) * self.scale
