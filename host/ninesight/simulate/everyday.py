"""Everyday motion: people who walk, turn, talk with their hands, use a phone, scratch, stretch, carry and fidget.

The poses and timings are written from general knowledge of human movement. No captured motion went into them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from ninesight.simulate.gesture_classes import GestureClass, OtherArm, perform_gesture, sample_gesture_class
from ninesight.simulate.skeleton import HANGING_POSE, ArmKeyframes, Array, Keyframes, Proportions, compute_joints_mm

type Generator = np.random.Generator
type Activity = Callable[[Generator, ArmKeyframes, ArmKeyframes], None]

_POCKET, _HIP, _BEHIND_BACK = (0.03, -0.85, 0.1, 0.4, 0), (0.05, -0.68, 0.05, 0.9, 0), (-0.2, -0.8, -0.25, 0.6, 0)
_CLASPED, _FOLDED, _WAIST = (-0.24, -0.8, 0.3, 0.2, 0), (-0.48, -0.4, 0.32, 0.3, 0), (-0.05, -0.55, 0.48, 0.1, 0)
_PHONE, _EAR, _CHIN = (-0.2, -0.35, 0.48, 0.1, 0.2), (-0.1, 0.1, 0.22, 0, 0.8), (-0.27, -0.03, 0.3, 0, 0.7)
_REST_POSES = np.array([HANGING_POSE, _POCKET, _HIP, _BEHIND_BACK, _CLASPED, _FOLDED, _WAIST, _PHONE])
_REST_PROBABILITIES = (0.46, 0.1, 0.08, 0.05, 0.09, 0.1, 0.07, 0.05)
# Where people touch themselves: chin, nose, forehead, ear, crown, nape, chest, other shoulder, other arm, belly, thigh.
_TOUCH_POSES = np.array(
    [
        _CHIN,
        (-0.25, 0.08, 0.32, 0.1, 0.6),
        (-0.15, 0.28, 0.32, 0.3, 0.4),
        _EAR,
        (-0.05, 0.52, 0.15, 0.7, 0),
        (-0.05, 0.25, -0.05, 0.8, 0),
        (-0.25, -0.25, 0.28, 0.3, 0),
        (-0.5, -0.08, 0.28, 0.2, 0),
        (-0.55, -0.45, 0.3, 0.2, 0),
        (-0.18, -0.6, 0.3, 0.4, 0),
        (0.02, -0.88, 0.15, 0.2, 0),
    ]
)
_POSE_SPREAD = np.array([1, 1, 1, 3, 3])
_MAX_OFFSET_MM = np.array([600.0, 450.0])


@dataclass(frozen=True)
class GestureSpan:
    start_s: float
    end_s: float
    is_left_arm: bool


@dataclass(frozen=True)
class Motion:
    joints_mm: Array  # (frames, 17, 3), as `skeleton` defines them
    proportions: Proportions
    is_holding: NDArray[np.bool_]  # (frames, 2): the right and the left hand hold a phone, a cup or a load
    gestures: list[GestureSpan]


def generate_motion(rng: Generator, duration_s: float, fps: float, gesture_probability: float = 0.0) -> Motion:
    """One restless person near x = z = 0. Each activity is an arbitrary gesture with `gesture_probability`."""
    script = _Script(rng)
    while script.time_s < duration_s:
        if rng.random() < gesture_probability:
            script.add_gesture(sample_gesture_class(rng))
        else:
            script.add_activity()
    return script.render(duration_s, fps)


def generate_performances(rng: Generator, gestures: Sequence[GestureClass], fps: float) -> Motion:
    """One person who performs `gestures` in order, from and to any resting pose, with little or no pause."""
    script = _Script(rng)
    for gesture in gestures:
        script.change_rest_pose()
        script.add_gesture(gesture)
    return script.render(script.time_s + 2, fps)


class _Script:
    """Both arms' keyframes, which always end at the same time."""

    def __init__(self, rng: Generator) -> None:
        self._rng = rng
        self._arms = [ArmKeyframes(pose) for pose in _sample_rest_poses(rng)]
        self._gestures: list[GestureSpan] = []
        self._holds: list[tuple[float, float, list[int]]] = []

    @property
    def time_s(self) -> float:
        return max(arm.times_s[-1] for arm in self._arms)

    def change_rest_pose(self) -> None:
        _add_rest(self._rng, *self._arms)
        self._synchronize_tracks(self._rng.exponential(0.3))

    def add_activity(self) -> None:
        rng, side, start_s = self._rng, int(self._rng.random() < 0.45), self.time_s
        activity, _, holding_count = _ACTIVITIES[rng.choice(len(_ACTIVITIES), p=_ACTIVITY_PROBABILITIES)]
        activity(rng, self._arms[side], self._arms[1 - side])
        self._holds.append((start_s, self.time_s, [side, 1 - side][:holding_count]))
        self._synchronize_tracks(0)
        if rng.random() < 0.7:
            _add_rest(rng, *self._arms)
            self._synchronize_tracks(rng.exponential(0.8))

    def add_gesture(self, gesture: GestureClass) -> None:
        rng, side = self._rng, int(self._rng.random() < 0.5)
        arm, other_arm = self._arms[side], self._arms[1 - side]
        end_poses = np.array([arm.values[-1], other_arm.values[-1]])
        if rng.random() < 0.4 or end_poses[:, 1].max() > -0.2:
            end_poses = _sample_rest_poses(rng)
        self._gestures.append(GestureSpan(*perform_gesture(rng, gesture, arm, other_arm, end_poses), bool(side)))
        if gesture.other_arm is OtherArm.FREE and rng.random() < 0.3:
            other_arm.append(rng.uniform(0.05, 1.5), other_arm.values[-1])
            other_arm.reach(
                rng, 0.7, _perturb_pose(rng, _TOUCH_POSES[0] if rng.random() < 0.15 else end_poses[1], 0.06)
            )
        self._synchronize_tracks(rng.exponential(0.3))

    def render(self, duration_s: float, fps: float) -> Motion:
        rng, times_s = self._rng, np.arange(round(duration_s * fps)) / fps
        torso = _generate_torso(rng, duration_s).interpolate(times_s)
        torso += _generate_drift(rng, torso.shape, 0.7 * fps) * (14, 12, 0.06, 0.02, 0.02, 0)
        # People face the rig and stand upright to gesture, though they may keep walking.
        facing = np.zeros(len(times_s))
        for span in self._gestures:
            facing[max(round((span.start_s - 0.4) * fps), 0) : round((span.end_s + 0.4) * fps)] = 1
        facing = gaussian_filter1d(facing, 0.25 * fps)[:, None]
        upright = _generate_drift(rng, (len(times_s), 4), 2 * fps) * (0.22, 0.05, 0.04, 0)
        torso[:, 2:] += facing * (upright - torso[:, 2:])
        arm_poses = [
            gaussian_filter1d(arm.interpolate(times_s), 0.035 * fps, axis=0)
            + _generate_drift(rng, (len(times_s), 5), 0.35 * fps) * 0.012 * _POSE_SPREAD
            for arm in self._arms
        ]
        is_holding = np.zeros((len(times_s), 2), bool)
        for start_s, end_s, sides in self._holds:
            is_holding[round(start_s * fps) : round(end_s * fps), sides] = True
        proportions = Proportions.sample(rng)
        gestures = [span for span in self._gestures if span.end_s < duration_s]
        return Motion(compute_joints_mm(arm_poses, torso, proportions, fps), proportions, is_holding, gestures)

    def _synchronize_tracks(self, pause_s: float) -> None:
        end_s = self.time_s + pause_s + 0.01
        for arm in self._arms:
            arm.hold_until(end_s)


def _generate_drift(rng: Generator, shape: tuple[int, ...], sigma_frames: float) -> Array:
    """Smooth noise of unit variance."""
    noise = gaussian_filter1d(rng.standard_normal(shape), sigma_frames, axis=0, mode="wrap", truncate=3)
    return noise * np.sqrt(2 * np.sqrt(np.pi) * sigma_frames)


def _generate_torso(rng: Generator, duration_s: float) -> Keyframes:
    """Keyframes of the torso parameters that `compute_joints_mm` takes."""
    torso = Keyframes([*rng.uniform(-0.6, 0.6, 2) * _MAX_OFFSET_MM, rng.normal(0, 0.5), 0, 0, 0])
    while torso.times_s[-1] < duration_s:
        state, choice = torso.values[-1].copy(), rng.random()
        state[3:] = 0
        if choice < 0.2:  # walk
            target_mm = rng.uniform(-1, 1, 2) * _MAX_OFFSET_MM
            dx_mm, dz_mm = target_mm - state[:2]
            state[2] = np.arctan2(dx_mm, -dz_mm)
            torso.append(0.3 + 0.25 * abs(state[2] - torso.values[-1][2]), state)
            state[:2] = target_mm
            torso.append(0.4 + np.hypot(dx_mm, dz_mm) / rng.uniform(450, 1100), state)
            state[2] = rng.normal(0, 0.7)
            torso.append(0.4 + 0.25 * abs(state[2] - torso.values[-1][2]), state)
        elif choice < 0.3:  # bend, squat or sit
            state[3:] = rng.uniform(0.1, 1.1), rng.normal(0, 0.1), rng.uniform(0, 1)
            torso.append(rng.uniform(0.6, 1.3), state)
            torso.append(rng.exponential(0.8) + 0.1, state)
            state[3:] = 0
            torso.append(rng.uniform(0.6, 1.3), state)
        else:  # shift the weight, or turn on the spot
            state[:2] = (state[:2] + rng.normal(0, 70, 2)).clip(-_MAX_OFFSET_MM, _MAX_OFFSET_MM)
            state[2:5] = rng.normal(0, (0.9 if choice < 0.45 else 0.3, 0.05, 0.05))
            torso.append(rng.uniform(0.7, 1.8), state)
        torso.append(rng.exponential(1.5) + 0.1, state)
    return torso


def _perturb_pose(rng: Generator, pose: Sequence[float] | Array, spread: float) -> Array:
    return pose + rng.standard_normal(5) * spread * _POSE_SPREAD


def _sample_rest_poses(rng: Generator) -> Array:
    indices = rng.choice(len(_REST_POSES), 2, p=_REST_PROBABILITIES)
    return np.array([_perturb_pose(rng, _REST_POSES[index], 0.04) for index in indices[[0, int(rng.random() < 0.3)]]])


def _hold_pose(rng: Generator, arm: ArmKeyframes, duration_s: float, spread: float, interval_s: float) -> None:
    """Irregular small movements about the current pose."""
    pose, count = arm.values[-1], max(round(duration_s / interval_s), 1)
    for offset, factor in zip(rng.normal(0, spread, (count, 5)), rng.uniform(0.6, 1.4, count), strict=True):
        arm.append(interval_s * factor, pose + offset)


def _add_rest(rng: Generator, arm: ArmKeyframes, other_arm: ArmKeyframes) -> None:
    for keyframes, pose in zip((arm, other_arm), _sample_rest_poses(rng), strict=True):
        keyframes.reach(rng, rng.uniform(0.5, 1.2), pose)


def _add_fidget(rng: Generator, arm: ArmKeyframes, other_arm: ArmKeyframes) -> None:
    duration_s, spread = rng.uniform(1, 4), rng.uniform(0.01, 0.08)
    for keyframes in (arm, other_arm):
        _hold_pose(rng, keyframes, duration_s, spread, rng.uniform(0.25, 0.8))


def _touch_body(rng: Generator, arm: ArmKeyframes, other_arm: ArmKeyframes) -> None:
    """Scratch, rub the face, or adjust hair, glasses or clothes."""
    arms = (arm, other_arm)[: 1 + (rng.random() < 0.2)]
    for index in rng.integers(len(_TOUCH_POSES), size=rng.choice((1, 1, 2, 3))):
        reach_s, dwell_s = rng.uniform(0.45, 1.1), rng.exponential(1.0)
        for keyframes in arms:
            keyframes.reach(rng, reach_s, _perturb_pose(rng, _TOUCH_POSES[index], 0.05))
            _hold_pose(rng, keyframes, dwell_s, rng.uniform(0.005, 0.04), rng.uniform(0.15, 0.4))


def _add_talking(rng: Generator, arm: ArmKeyframes, other_arm: ArmKeyframes) -> None:
    """Beats and sweeps before the torso, at the rhythm of speech."""
    spread, is_symmetric, is_two_handed = rng.uniform(0.05, 0.17), rng.random() < 0.5, rng.random() < 0.6
    centre = _perturb_pose(rng, (0.05, -0.42, 0.5, 0.15, 0.15), 0.1)
    for index in range(rng.integers(3, 12)):
        duration_s, pose = rng.uniform(0.25, 0.7) + 0.3 * (index == 0), _perturb_pose(rng, centre, spread)
        arm.reach(rng, duration_s, pose)
        if is_two_handed:
            other_arm.reach(
                rng, duration_s, _perturb_pose(rng, pose, 0.04) if is_symmetric else _perturb_pose(rng, centre, spread)
            )


def _use_phone(rng: Generator, arm: ArmKeyframes, other_arm: ArmKeyframes) -> None:
    """Also checking a watch."""
    if rng.random() < 0.5:
        arm.reach(rng, 0.7, _perturb_pose(rng, _POCKET, 0.04))
    pose, duration_s = _perturb_pose(rng, _PHONE, 0.08), rng.uniform(0.5, 4)
    for keyframes in (arm, other_arm)[: rng.integers(1, 3)]:
        keyframes.reach(rng, rng.uniform(0.5, 1.1), _perturb_pose(rng, pose, 0.03))
        _hold_pose(rng, keyframes, duration_s, 0.015, 0.5)
    if rng.random() < 0.4:
        arm.reach(rng, 0.8, _perturb_pose(rng, _EAR, 0.03))
        _hold_pose(rng, arm, rng.uniform(2, 5), 0.01, 0.8)


def _add_drinking(rng: Generator, arm: ArmKeyframes, other_arm: ArmKeyframes) -> None:
    for pose in (_WAIST, (-0.2, 0.08, 0.38, 0.4, 0.3), _WAIST):
        arm.reach(rng, rng.uniform(0.6, 1.1), _perturb_pose(rng, pose, 0.04))
        _hold_pose(rng, arm, rng.uniform(0.4, 1.6), 0.01, 0.5)


def _add_stretch(rng: Generator, arm: ArmKeyframes, other_arm: ArmKeyframes) -> None:
    poses = ((0.05, 0.92, 0.1, 0.6, 0), (0.85, 0.25, -0.1, 0.3, 0), (-0.08, 0.3, -0.05, 1, 0), (-0.2, 0, 0.95, 0.3, 0))
    arms = (arm, other_arm)[: 1 + (rng.random() < 0.8)]
    for index in rng.integers(len(poses), size=rng.integers(1, 3)):
        pose, reach_s, dwell_s = _perturb_pose(rng, poses[index], 0.1), rng.uniform(0.9, 1.8), rng.uniform(0.7, 2.5)
        for keyframes in arms:
            keyframes.reach(rng, reach_s, _perturb_pose(rng, pose, 0.04))
            _hold_pose(rng, keyframes, dwell_s, 0.03, 0.7)


def _add_carrying(rng: Generator, arm: ArmKeyframes, other_arm: ArmKeyframes) -> None:
    for pose in ((0, -0.7, 0.65, 0.1, 0), _WAIST, (0, -0.5, 0.75, 0.1, 0)):
        varied, reach_s, dwell_s = _perturb_pose(rng, pose, 0.08), rng.uniform(0.6, 1.1), rng.exponential(1.0)
        for keyframes in (arm, other_arm):
            keyframes.reach(rng, reach_s, varied)
            keyframes.append(dwell_s, _perturb_pose(rng, varied, 0.015))


def _handle_object(rng: Generator, arm: ArmKeyframes, other_arm: ArmKeyframes) -> None:
    """Reach for a door, a shelf or a bag, or point at something."""
    for _ in range(rng.integers(1, 4)):
        direction = rng.normal((0.15, -0.35, 0.7), (0.4, 0.4, 0.15))
        position = direction / np.linalg.norm(direction) * rng.uniform(0.6, 1.0)
        arm.reach(rng, rng.uniform(0.45, 1.1), (*position, rng.uniform(0, 0.4), 0))
        _hold_pose(rng, arm, rng.exponential(0.6), 0.025, 0.4)


def _swing_arms(rng: Generator, arm: ArmKeyframes, other_arm: ArmKeyframes) -> None:
    """Idle swinging, or the arms of someone who jogs."""
    is_jogging, interval_s = rng.random() < 0.3, rng.uniform(0.3, 0.65)
    centre = np.array(_WAIST if is_jogging else HANGING_POSE)
    amplitude = np.array([rng.normal(0, 0.15), 0.15 * is_jogging, rng.uniform(0.1, 0.4), 0, 0])
    other_sign = -1 if is_jogging else rng.choice((-1, 1))
    for index in range(rng.integers(3, 10)):
        arm.append(interval_s, _perturb_pose(rng, centre + (-1) ** index * amplitude, 0.03))
        other_arm.append(interval_s, _perturb_pose(rng, centre + (-1) ** index * other_sign * amplitude, 0.03))


# Each activity, its probability, and the number of hands that hold something.
_ACTIVITIES: tuple[tuple[Activity, float, int], ...] = (
    (_add_rest, 0.12, 0),
    (_add_fidget, 0.1, 0),
    (_touch_body, 0.28, 0),
    (_add_talking, 0.17, 0),
    (_use_phone, 0.08, 1),
    (_add_drinking, 0.03, 1),
    (_add_stretch, 0.04, 0),
    (_add_carrying, 0.04, 2),
    (_handle_object, 0.09, 1),
    (_swing_arms, 0.05, 0),
)
_ACTIVITY_PROBABILITIES = [probability for _, probability, _ in _ACTIVITIES]
