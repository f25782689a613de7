"""Removes the shake of the mount, or of a hand-held camera, from rectified views."""

import numpy as np

from ninesight.focus.arrays import BoolArray, UInt8Array
from ninesight.tracking.image_motion import MIN_SIDE_PX, ImageMotion, ImageMotionEstimator, ImagePyramid
from ninesight.tracking.shear_warp import warp_views

_REFERENCE_INTERVAL_S, _REFERENCE_TIME_CONSTANT_S = 0.18, 0.5
_MEAN_TIME_CONSTANT_S = 4.0  # slower motion is followed and not removed, so the output cannot drift from the input
_MAX_CORRECTION_PX = 16.0  # a pan that exceeds this is followed at once
_MAX_MEAN_PX = 6.0  # beyond this the reference is replaced, as its patches leave the view
# An occluder that sways as a whole also moves most of the view, but slowly: shake is a larger step between two frames.
_MIN_STEP_PX, _MAX_SWAY_PX_S = 0.25, 4.0
_MIN_VOTE_RATIO = 4.0
_MIN_TILE_FRACTION = 0.7  # more of the view than a person moves
_HOLD_S = 5.0  # after the last evidence of shake
_SHAKE_TIME_CONSTANT_S = 3.0
_NEGLIGIBLE_PX = 0.1


class Stabilizer:
    """For (cameras, height, width) views of `shape`. It returns them unchanged until the whole view moves at once.

    Times need not increase, so skipped frames can be given after a later one.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape
        self._px_per_unit = np.array([1, 1, np.hypot(shape[1], shape[2]) / 12**0.5])  # roll counts at the RMS radius
        self._estimator = ImageMotionEstimator(shape)
        self._motion = self._mean_motion = self.correction = np.zeros(3)
        self._time_s = self._reference_s = self._shaken_s = -np.inf
        self._output: UInt8Array | None = None
        self._mean_squared_shake_px = 0.0

    @property
    def is_shaking(self) -> bool:
        return abs(self._time_s - self._shaken_s) < _HOLD_S

    @property
    def shake_px(self) -> float:
        """The RMS displacement of the last few seconds; it decays to 0 on a steady rig."""
        return float(self._mean_squared_shake_px**0.5)

    def stabilize_views(
        self, time_s: float, views: UInt8Array, present: BoolArray, ray_weights: UInt8Array | None = None
    ) -> UInt8Array:
        """`ray_weights` are those of a recent result, if known: from 1 (occluded) to 255."""
        if min(self._shape[1:]) < MIN_SIDE_PX:
            return views
        pyramid, interval_s, self._time_s = ImagePyramid(views, present), abs(time_s - self._time_s), time_s
        previous_motion, self._motion = self._motion, self._estimate_motion(pyramid)
        is_fast = self._measure_px(self._motion - previous_motion) > _MIN_STEP_PX + _MAX_SWAY_PX_S * interval_s
        if is_fast and abs(time_s - self._shaken_s) > _HOLD_S / 5 and self._has_whole_view_moved(pyramid):
            self._shaken_s = time_s
        self._update_correction(interval_s)
        if abs(time_s - self._reference_s) >= _REFERENCE_INTERVAL_S:
            self._update_reference(pyramid, ray_weights)
        self._output = self._warp_views(views, self.correction)
        return self._output

    def preview_views(self, views: UInt8Array, present: BoolArray) -> UInt8Array:
        """Like `stabilize_views`, but it changes no state and detects no onset of shake. Any thread may call this."""
        if not self.is_shaking:
            return self._warp_views(views, self.correction)
        return self._warp_views(views, self._estimate_motion(ImagePyramid(views, present)) - self._mean_motion)

    def _estimate_motion(self, pyramid: ImagePyramid) -> ImageMotion:
        # Vibration returns to the mean, and a hand-held camera stays near its last pose.
        return self._estimator.estimate_motion(pyramid, (self._motion + self._mean_motion) / 2)

    def _measure_px(self, motion: ImageMotion) -> float:
        return float(np.linalg.norm(motion * self._px_per_unit))

    def _has_whole_view_moved(self, pyramid: ImagePyramid) -> bool:
        moved, static = self._estimator.count_votes(pyramid, self._motion, self._mean_motion + self.correction)
        return bool(moved.sum() > _MIN_VOTE_RATIO * static.sum() and np.mean(moved > 2 * static) > _MIN_TILE_FRACTION)

    def _update_correction(self, interval_s: float) -> None:
        offset = self._motion - self._mean_motion if self.is_shaking else self.correction
        offset_px = self._measure_px(offset)
        kept_fraction = min(np.exp(-interval_s / _MEAN_TIME_CONSTANT_S), _MAX_CORRECTION_PX / max(offset_px, 1e-9))
        self.correction = offset * kept_fraction * (self.is_shaking or offset_px > _NEGLIGIBLE_PX)
        self._mean_motion = self._mean_motion + offset - self.correction
        rate = min(interval_s / _SHAKE_TIME_CONSTANT_S, 1)
        self._mean_squared_shake_px += rate * (self.is_shaking * offset_px**2 - self._mean_squared_shake_px)

    def _update_reference(self, pyramid: ImagePyramid, ray_weights: UInt8Array | None) -> None:
        rate = min(abs(self._time_s - self._reference_s) / _REFERENCE_TIME_CONSTANT_S, 1.0)
        self._reference_s = self._time_s
        if self._measure_px(self._mean_motion) > _MAX_MEAN_PX:
            self._estimator = ImageMotionEstimator(self._shape)
            self._motion, self._mean_motion = self._motion - self._mean_motion, np.zeros(3)
        self._estimator.update_reference(pyramid, self._mean_motion + self.correction, rate)
        if ray_weights is not None:
            self._estimator.update_priors(ray_weights, self._mean_motion, rate)

    def _warp_views(self, views: UInt8Array, correction: ImageMotion) -> UInt8Array:
        """Where a view has no pixel the previous output stays, since a replicated border would appear to move."""
        if not correction.any() or self._output is None:
            return views
        output = self._output.copy()
        warp_views(views, correction, output)
        return output
