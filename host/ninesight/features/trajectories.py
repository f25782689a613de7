"""Arm trajectories in the body's frame, and the fixed-length windows of them that the encoder reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import median_filter

from ninesight.focus.arrays import Float32Array
from ninesight.tracking.poses import Keypoint, Pose

# A sample holds the image-left arm, the image-right arm, and then the head's x, y and the neck's velocity in x, y.
# An arm holds these columns. Positions are from the neck, in torso lengths; x is outward, y down and z forward.
HAND_X, HAND_Y, HAND_Z, ELBOW_X, ELBOW_Y, SHOULDER_X, SHOULDER_Y, HAND_CONFIDENCE, ELBOW_CONFIDENCE = range(9)
ARM_COLUMNS = 9
COLUMNS = 2 * ARM_COLUMNS + 4
WINDOW_SHAPE = (32, COLUMNS + 1)  # the last column is the logarithm of the duration in seconds
TORSO_MM = 500.0  # neck to pelvis, for an average adult
WINDOW_DURATIONS_S = 0.6 * 1.2 ** np.arange(15)  # 0.6 to 7.7 s
MIN_HAND_RANGE = 0.4  # in torso lengths: a smaller movement is within the tracker's errors

_DEPARTURE_FRACTION, _DEPARTURE_S = 0.2, 0.12  # a hand this far on its way left its rest this long before
_VELOCITY_COLUMNS = slice(COLUMNS - 2, COLUMNS)
_MIRROR_ORDER = np.r_[ARM_COLUMNS : 2 * ARM_COLUMNS, :ARM_COLUMNS, 2 * ARM_COLUMNS : COLUMNS]
_MIRROR_SIGNS = np.r_[np.ones(2 * ARM_COLUMNS), -1, 1, -1, 1].astype(np.float32)
_ARMS = (
    (-1, Keypoint.LEFT_HAND, Keypoint.LEFT_ELBOW, Keypoint.LEFT_SHOULDER),
    (1, Keypoint.RIGHT_HAND, Keypoint.RIGHT_ELBOW, Keypoint.RIGHT_SHOULDER),
)


@dataclass(frozen=True, eq=False)
class ArmWindows:
    """Spans of a trajectory, each resampled to a fixed length with one arm first."""

    samples: Float32Array  # (n, *WINDOW_SHAPE)
    sides: NDArray[np.int64]  # of the first arm: 0 image left, 1 image right

    def __len__(self) -> int:
        return len(self.sides)

    def __getitem__(self, indices: NDArray | list[int]) -> Self:
        return type(self)(self.samples[indices], self.sides[indices])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(np.vstack([part.samples for part in parts]), np.concatenate([part.sides for part in parts]))

    @property
    def durations_s(self) -> Float32Array:
        return np.exp(self.samples[:, 0, COLUMNS])

    def reverse_time(self) -> Self:
        samples = self.samples[:, ::-1].copy()
        samples[..., _VELOCITY_COLUMNS] *= -1
        return type(self)(samples, self.sides)


@dataclass(frozen=True, eq=False)
class Trajectory:
    times_s: NDArray[np.float64]  # increasing, at least two
    samples: Float32Array  # (len(times_s), COLUMNS)

    @classmethod
    def from_keypoints(cls, times_s: NDArray[np.float64], keypoints_mm: NDArray, confidences: NDArray) -> Self:
        """From (frames, 9, 3) keypoints in the rig's frame and their (frames, 9) confidences."""
        neck_z_mm = keypoints_mm[:, [Keypoint.NECK], 2:]
        # Projected onto the torso's plane, so that the error of a hand's depth stays out of its x and y.
        projected_mm = keypoints_mm[..., :2] * (neck_z_mm / keypoints_mm[..., 2:])
        neck_mm = projected_mm[:, Keypoint.NECK]
        offsets_mm = projected_mm - neck_mm[:, None]
        lengths_mm = np.linalg.norm(offsets_mm[:, [Keypoint.HEAD, Keypoint.PELVIS]], axis=2).sum(axis=1)
        # The geometric mean with the average torso, as clothes and posture make the measured length uncertain.
        torso_mm = np.sqrt(TORSO_MM * max(np.percentile(lengths_mm, 60) / 1.4, 0.3 * TORSO_MM))
        offsets = offsets_mm / torso_mm
        columns = []
        for sign, hand, elbow, shoulder in _ARMS:
            forward = (neck_z_mm[:, 0] - keypoints_mm[:, hand, 2:]) / torso_mm
            outward = offsets * (sign, 1)
            columns += [outward[:, hand], forward, outward[:, elbow], outward[:, shoulder]]
            columns.append(confidences[:, [hand, elbow]])
        velocity = np.gradient(neck_mm, times_s, axis=0) / (4 * torso_mm)
        samples = np.hstack([*columns, offsets[:, Keypoint.HEAD], velocity])
        return cls(times_s, samples.clip(-3, 3).astype(np.float32))

    @classmethod
    def from_poses(cls, poses: Sequence[Pose]) -> Self:
        return cls.from_keypoints(
            np.array([pose.time_s for pose in poses]),
            np.array([pose.keypoints_mm for pose in poses]),
            np.array([pose.keypoint_confidences for pose in poses]),
        )

    def interpolate(self, times_s: NDArray[np.float64]) -> Float32Array:
        """(*times_s.shape, COLUMNS). The first and last samples extend outward."""
        positions = np.interp(times_s, self.times_s, np.arange(len(self.times_s)))
        indices = np.minimum(positions.astype(int), len(self.times_s) - 2)
        before = self.samples[indices]
        return before + (positions - indices).astype(np.float32)[..., None] * (self.samples[indices + 1] - before)

    def extract_windows(self, start_s: ArrayLike, end_s: ArrayLike, side: ArrayLike) -> ArmWindows:
        """The arguments broadcast."""
        start_s, end_s, side = np.broadcast_arrays(np.atleast_1d(start_s), end_s, side)
        windows = np.empty((len(side), *WINDOW_SHAPE), np.float32)
        samples = self.interpolate(np.linspace(start_s, end_s, WINDOW_SHAPE[0], axis=1))
        samples[side == 1] = mirror_samples(samples[side == 1])
        windows[..., :COLUMNS], windows[..., COLUMNS] = samples, np.log(end_s - start_s)[:, None]
        return ArmWindows(windows, side.copy())


def mirror_samples(samples: Float32Array) -> Float32Array:
    """The same movement by the other arm."""
    return samples[..., _MIRROR_ORDER] * _MIRROR_SIGNS


def extract_active_windows(trajectory: Trajectory, ends_s: ArrayLike, durations_s: ArrayLike) -> ArmWindows:
    """Every combination of end, duration and arm in which the hand moves."""
    end_s, duration_s, side = (grid.ravel() for grid in np.meshgrid(ends_s, durations_s, (0, 1), indexing="ij"))
    windows = trajectory.extract_windows(end_s - duration_s, end_s, side)
    return windows[measure_hand_range(windows.samples) >= MIN_HAND_RANGE]


def find_movement(trajectory: Trajectory) -> tuple[float, float, int] | None:
    """The start, end and side of the one arm movement in a cut trajectory. None if neither hand moves far enough."""
    smoothed = median_filter(trajectory.samples, (3, 1), mode="nearest")
    sides = np.stack([smoothed, mirror_samples(smoothed)])
    side = int(measure_hand_spread(sides).argmax())
    if measure_hand_range(sides[side]) < MIN_HAND_RANGE:
        return None
    hand = sides[side, :, HAND_X : HAND_Y + 1]
    from_first, from_last = (np.linalg.norm(hand - np.median(rest, axis=0), axis=1) for rest in (hand[:3], hand[-3:]))
    start_s = trajectory.times_s[from_first > _DEPARTURE_FRACTION * from_first.max()][0] - _DEPARTURE_S
    end_s = trajectory.times_s[from_last > _DEPARTURE_FRACTION * from_last.max()][-1] + _DEPARTURE_S
    padding_s = max(WINDOW_DURATIONS_S[0] - (end_s - start_s), 0) / 2
    return float(start_s - padding_s), float(end_s + padding_s), side


def measure_hand_spread(windows: Float32Array) -> Float32Array:
    """The RMS distance of each window's first hand from its mean. Tracking errors affect it less than the range."""
    return np.sqrt(windows[..., HAND_X : HAND_Y + 1].var(axis=-2).sum(axis=-1))


def measure_hand_range(windows: Float32Array) -> Float32Array:
    """The diagonal of the bounding box of each window's first hand, in torso lengths."""
    return np.linalg.norm(np.ptp(windows[..., HAND_X : HAND_Y + 1], axis=-2), axis=-1).astype(np.float32)
