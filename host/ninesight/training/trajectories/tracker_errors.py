"""A statistical model of the keypoint tracker, which turns simulated joints into trajectories without rendering."""

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter
from scipy.special import expit

from ninesight.features.trajectories import Trajectory
from ninesight.simulate.skeleton import Array, Joint
from ninesight.tracking.poses import Keypoint

FPS = 15
_SHOULDERS, _ELBOWS, _HANDS = ([index, index + 3] for index in range(Keypoint.LEFT_SHOULDER, Keypoint.RIGHT_SHOULDER))
_JITTER_MM = np.array([13, 12, 24, 14, 24, 22, 14, 24, 22])[:, None]


def simulate_tracking(rng: np.random.Generator, joints_mm: Array) -> Trajectory:
    """What the tracker reports for (frames, 17, 3) joints at `FPS`, from a random viewpoint and occlusion level."""
    origin_mm = rng.normal(0, 200), rng.uniform(1000, 1800), rng.uniform(2200, 3200)
    return add_tracker_errors(rng, select_keypoints(joints_mm) + origin_mm, difficulty=rng.uniform(0, 1))


def select_keypoints(joints_mm: Array) -> Array:
    """(frames, 9, 3), with the arms in the order of their shoulders in the image."""
    arms = np.stack([joints_mm[:, first : first + 4] for first in (Joint.RIGHT_SHOULDER, Joint.LEFT_SHOULDER)], axis=1)
    arms[:, :, 2] = arms[:, :, 2:].mean(axis=2)
    is_facing_away = arms[:, 0, 0, 0] > arms[:, 1, 0, 0]
    arms[is_facing_away] = arms[is_facing_away, ::-1]
    return np.hstack([joints_mm[:, : Joint.PELVIS + 1], arms[:, 0, :3], arms[:, 1, :3]])


def add_tracker_errors(rng: np.random.Generator, keypoints_mm: Array, difficulty: float) -> Trajectory:
    """Bias, jitter, depth error and runs of lost frames. `difficulty` is 0 in the open and 1 behind dense foliage."""
    count, neck_z_mm = len(keypoints_mm), keypoints_mm[:, [Keypoint.NECK], 2]
    true_mm = keypoints_mm[..., :2] * (neck_z_mm / keypoints_mm[..., 2])[..., None]
    errors = rng.normal(0, 0.8, (9, 2)) + 0.8 * _generate_noise(rng, true_mm.shape, 0.9)
    errors += 0.6 * rng.standard_normal(true_mm.shape)
    tracked_mm = true_mm + (0.6 + 1.2 * difficulty) * _JITTER_MM * errors
    logits = rng.normal(1.9 - difficulty, 0.45) + 0.7 * _generate_noise(rng, (count, 9), 0.7)
    depth_gain = 1.0 if rng.random() < 0.15 else rng.uniform(0.25, 0.7)  # with a depth sensor, or by parallax alone
    forward_mm = (neck_z_mm - keypoints_mm[:, _HANDS, 2]) * depth_gain + rng.normal(40, 50)
    forward_mm += rng.uniform(40, 70 + 50 * difficulty) * _generate_noise(rng, (count, 2), 0.7)

    for side, (shoulder, elbow, hand) in enumerate(zip(_SHOULDERS, _ELBOWS, _HANDS, strict=True)):
        offsets_mm = true_mm[:, hand] - true_mm[:, Keypoint.NECK]
        # A hand is lost most often where it overlaps the torso, and least often where it hangs.
        is_before_torso = (abs(offsets_mm[:, 0]) < 200) & (offsets_mm[:, 1] > -250)
        factors = np.where(offsets_mm[:, 1] > 400, 0.5, 1 + 0.6 * is_before_torso)
        loss_rate = (0.012 + 0.12 * difficulty**1.5) * rng.uniform(0.4, 1.6) * factors
        for start in np.flatnonzero(rng.random(count) < loss_rate).tolist():
            run = slice(start, start + rng.geometric(0.4 if rng.random() < 0.8 else 0.12))
            _lose_hand(rng, tracked_mm[run], true_mm[run], shoulder, elbow, hand)
            logits[run, hand] -= rng.uniform(0.3, 3)
            logits[run, elbow] -= rng.uniform(0, 2)
            forward_mm[run, side] = rng.normal(100, 80)

    for hand, other_hand, outward in ((*_HANDS, -1), (*_HANDS[::-1], 1)):
        # A raised hand that crosses the body's midline is often taken for the other hand, or for both.
        offsets_mm = true_mm[:, hand] - true_mm[:, Keypoint.NECK]
        is_crossing = (outward * offsets_mm[:, 0] < 0) & (offsets_mm[:, 1] < 400)
        is_duplicated = is_crossing & (_generate_noise(rng, (count,), 0.6) > rng.uniform(0.3, 2))
        tracked_mm[is_duplicated, other_hand] = true_mm[is_duplicated, hand] + rng.normal(0, 40, 2)
        logits[is_duplicated, other_hand] -= rng.uniform(0.5, 2)
        is_swapped = is_duplicated & (_generate_noise(rng, (count,), 0.8) + outward * offsets_mm[:, 0] / 200 < -1)
        tracked_mm[is_swapped, hand] = true_mm[is_swapped, other_hand] + rng.normal(0, 90, 2)
        logits[is_swapped, hand] -= rng.uniform(0.5, 2)

    z_mm = np.tile(neck_z_mm, 9)
    z_mm[:, _HANDS] -= forward_mm.clip(-300, 800)
    positions_mm = np.dstack([tracked_mm * (z_mm / neck_z_mm)[..., None], z_mm])
    return Trajectory.from_keypoints(np.arange(count) / FPS, positions_mm, expit(logits))


def _lose_hand(
    rng: np.random.Generator, tracked_mm: Array, true_mm: Array, shoulder: int, elbow: int, hand: int
) -> None:
    """Overwrite a run of `tracked_mm` with one of the tracker's typical failures."""
    choice, other_hand = rng.random(), sum(_HANDS) - hand
    if choice < 0.1:  # stays on occluder residue
        position_mm = tracked_mm[0, hand] + rng.normal(0, 40, 2)
    elif choice < 0.55:  # falls back to the resting arm
        position_mm = true_mm[:, shoulder] + rng.normal((0, 520), (80, 90))
        if rng.random() < 0.3:  # and is taken for the other hand
            tracked_mm[:, other_hand] = tracked_mm[:, hand]
    elif choice < 0.7:  # slips along the forearm
        position_mm = true_mm[:, hand] + rng.uniform(0.4, 1.1) * (true_mm[:, elbow] - true_mm[:, hand])
    elif choice < 0.8:
        position_mm = true_mm[:, other_hand]
    elif choice < 0.85:  # jumps to the head or a leaf
        position_mm = true_mm[:, shoulder] + rng.normal(0, 220, 2)
    else:
        position_mm = true_mm[:, hand] + rng.normal(0, 170, 2)
    tracked_mm[:, elbow] += rng.uniform(0, 0.5) * (position_mm - true_mm[:, hand])
    tracked_mm[:, hand] = position_mm + rng.normal(0, 25, (len(tracked_mm), 2))


def _generate_noise(rng: np.random.Generator, shape: tuple[int, ...], correlation: float) -> NDArray[np.float64]:
    """First-order autoregressive noise of unit variance along axis 0."""
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.standard_normal(shape), axis=0)
