"""Measures a moving pattern of light, and divides it out of the views if it covers the occluder too.

The log ratio of each ray to its lit level is fused on the plane where the pattern is sharpest. A moving arm also
changes that ratio, often by less than a shadow does, so the correction uses only occluded rays, which no arm can
change. Shadows that fall only behind the occluder are measured and left in the views.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import float32, kernel, uint64
from ninesight.focus.arrays import BoolArray, Float32Array, UInt8Array, stack_vertically
from ninesight.focus.fusion import fuse_weighted_mean
from ninesight.focus.geometry import DepthPlanes
from ninesight.tracking.half_size import halve_views

_UPDATE_INTERVAL_S = 0.18
# The lit level follows the corrected views. It also rises quickly in a sun patch, and falls slowly in a shadow.
_FOLLOW_TIME_CONSTANT_S, _RISE_TIME_CONSTANT_S, _FALL_TIME_CONSTANT_S = 1.2, 0.5, 20.0
_STATISTICS_TIME_CONSTANT_S = 1.0
_LOG_SCALE, _LOG_OFFSET = 100.0, 128  # a log ratio is stored in 8 bits
_LOG_TABLE = (_LOG_SCALE * np.log(np.arange(256) + 1)).astype(np.float32)
_MAX_GAIN = 2.0
_GAIN_TABLE = np.exp((_LOG_OFFSET - np.arange(256, dtype=np.float32)) / _LOG_SCALE).clip(1 / _MAX_GAIN, _MAX_GAIN)
_UNOCCLUDED_TABLE = np.interp(np.arange(256), (5, 25), (1, 255)).astype(np.uint8)  # a bare wall has low ray weights too
_NOISE_VARIANCE = (0.025 * _LOG_SCALE) ** 2
# The contrast is the standard deviation of the log ratio that three quarters of the tiles reach.
_TILE_GRID, _TILE_QUANTILE = (4, 3), 1 / 4
_START_CONTRAST, _STOP_CONTRAST = 0.045, 0.03
_START_RESPONSE, _STOP_RESPONSE = 0.7, 0.6
_MIN_OCCLUDED_FRACTION = 0.15
_PLANE_STEP_PX, _MAX_PLANE_COUNT = 1.0, 16
_MIN_INTERIOR_PX = 16


class IlluminationEqualizer:
    """For rectified, stabilised views. It returns them unchanged unless a pattern moves over most of the view."""

    def __init__(self, planes: DepthPlanes, near_mm: float) -> None:
        self._planes = planes
        self._depths_mm = planes.sample_depths_mm(np.inf, near_mm, _PLANE_STEP_PX, _MAX_PLANE_COUNT)
        self._plane_index = len(self._depths_mm) // 2
        self._margin_px = int(planes.max_parallax_px_mm / near_mm) + 2
        self._interior = (slice(self._margin_px // 2 + 1, -self._margin_px // 2),) * 2  # of a half-size fusion
        self._is_enabled = planes.max_parallax_px_mm > 0 and min(planes.size) // 2 - self._margin_px > _MIN_INTERIOR_PX
        self._updated_s = -np.inf
        self._lit_levels = self._variances = np.empty(0, np.float32)
        self._occluded_weights = np.empty(0, np.uint8)
        self._occluder_response = 0.0  # the regression slope of the occluded rays' log ratios on the others'
        self.contrast = 0.0  # of the moving pattern, as a standard deviation of log brightness
        self.is_correcting = False

    def equalize_views(self, time_s: float, views: UInt8Array, present: BoolArray, weights: UInt8Array) -> UInt8Array:
        """`weights` are the ray weights of a recent result. Times need not increase."""
        output, interval_s = self.preview_views(views, present), abs(time_s - self._updated_s)
        if self._is_enabled and interval_s >= _UPDATE_INTERVAL_S and present.sum() > 1:
            self._updated_s = time_s
            log_levels, log_means = _compute_log_levels(views)
            unoccluded = _look_up(halve_views(weights), _UNOCCLUDED_TABLE)
            if self._lit_levels.size:
                self._update_statistics(self._compute_log_ratios(log_levels), present, unoccluded, interval_s)
            else:
                self._lit_levels, self._variances = log_levels.copy(), np.zeros_like(log_levels)
            corrected_levels = log_levels if output is views else _look_up(halve_views(output), _LOG_TABLE) - log_means
            self._update_lit_levels(log_levels, corrected_levels, present, unoccluded, interval_s)
        return output

    def preview_views(self, views: UInt8Array, present: BoolArray) -> UInt8Array:
        """Like `equalize_views`, but it changes no state. Any thread may call this."""
        if not self.is_correcting:
            return views
        ratios, plane_index = self._compute_log_ratios(_compute_log_levels(views)[0]), self._plane_index
        pattern = self._fuse_log_ratios(ratios, present, self._occluded_weights, plane_index)
        pattern[pattern == 0] = _LOG_OFFSET  # where no camera has a ray
        gains, margin_px = cv2.resize(cv2.LUT(pattern, _GAIN_TABLE), self._planes.size), self._margin_px
        gains = cv2.copyMakeBorder(gains, margin_px, margin_px, margin_px, margin_px, cv2.BORDER_REPLICATE)
        shifts_px = self._planes.compute_shifts_px(self._depths_mm[plane_index], np.ones_like(present))
        output, (width, height) = np.empty_like(views), self._planes.size
        for view, out, (x, y) in zip(views, output, np.rint(shifts_px + margin_px).astype(int), strict=True):
            cv2.multiply(view, gains[y : y + height, x : x + width], out, dtype=cv2.CV_8U)
        return output

    def _compute_log_ratios(self, log_levels: Float32Array) -> UInt8Array:
        current, lit = stack_vertically(log_levels), stack_vertically(self._lit_levels)
        ratios = cv2.addWeighted(current, 1, lit, -1, _LOG_OFFSET, dtype=cv2.CV_8U)
        return np.asarray(ratios, np.uint8).reshape(log_levels.shape)

    def _fuse_log_ratios(self, ratios: UInt8Array, present: BoolArray, weights: UInt8Array, index: int) -> NDArray:
        shifts_px = self._planes.compute_shifts_px(self._depths_mm[index], present) / 2
        return cv2.GaussianBlur(fuse_weighted_mean(ratios, shifts_px, weights), (3, 3), 0.6)

    def _fuse_camera_groups(self, ratios: UInt8Array, present: BoolArray, weights: UInt8Array, index: int) -> list:
        """The pattern as two disjoint groups of cameras see it. Noise and swaying leaves are not common to both."""
        is_first = np.cumsum(present) <= present.sum() // 2
        groups = present & is_first, present & ~is_first
        return [self._fuse_log_ratios(ratios, group, weights, index)[self._interior] for group in groups]

    def _update_statistics(
        self, ratios: UInt8Array, present: BoolArray, unoccluded: UInt8Array, interval_s: float
    ) -> None:
        rate, index = min(interval_s / _STATISTICS_TIME_CONSTANT_S, 1), self._plane_index
        patterns = self._fuse_camera_groups(ratios, present, unoccluded, index)
        contrast = _measure_common_contrast(*patterns)
        self.contrast += rate * (contrast - self.contrast)
        if max(self.contrast, contrast) < _STOP_CONTRAST:
            self.is_correcting, self._occluder_response, self._plane_index = False, 0.0, len(self._depths_mm) // 2
            return
        occluded_pattern = self._fuse_log_ratios(ratios, present, self._occluded_weights, index)[self._interior]
        covariances = np.cov([each.ravel() for each in (*patterns, occluded_pattern)])[0]
        has_occluder = np.mean(unoccluded[present] < 255) > _MIN_OCCLUDED_FRACTION
        response = has_occluder * np.clip(covariances[2] / max(covariances[1], 1), 0, 1)
        self._occluder_response += rate * (response - self._occluder_response)
        if self.is_correcting:
            self.is_correcting = bool(self._occluder_response > _STOP_RESPONSE)
        else:
            self.is_correcting = bool(self._occluder_response > _START_RESPONSE and self.contrast > _START_CONTRAST)
        weights = self._occluded_weights if self.is_correcting else unoccluded
        self._plane_index = max(  # one step of hill climbing
            range(max(index - 2, 0), min(index + 3, len(self._depths_mm))),
            key=lambda each: _measure_common_contrast(*self._fuse_camera_groups(ratios, present, weights, each)),
        )

    def _update_lit_levels(
        self,
        log_levels: Float32Array,
        corrected_levels: Float32Array,
        present: BoolArray,
        unoccluded: UInt8Array,
        interval_s: float,
    ) -> None:
        time_constants_s = _FOLLOW_TIME_CONSTANT_S, _RISE_TIME_CONSTANT_S, _FALL_TIME_CONSTANT_S
        rates = tuple(np.float32(min(interval_s / each_s, 1)) for each_s in time_constants_s)
        weights = np.ones_like(unoccluded)
        for k in np.flatnonzero(present):
            state = self._lit_levels[k], self._variances[k]
            _update_levels(log_levels[k], corrected_levels[k], unoccluded[k], rates, *state, weights[k])
        self._occluded_weights = weights


def _look_up(views: UInt8Array, table: NDArray) -> NDArray:
    return cv2.LUT(stack_vertically(views), table).reshape(views.shape)


def _compute_log_levels(views: UInt8Array) -> tuple[Float32Array, Float32Array]:
    """The levels at half size relative to each view's mean, so that exposure does not matter; and those means."""
    log_levels = _look_up(halve_views(views), _LOG_TABLE)
    log_means = log_levels.mean(axis=(1, 2), keepdims=True)
    return log_levels - log_means, log_means


def _measure_common_contrast(first: UInt8Array, second: UInt8Array) -> float:
    images = first.astype(np.float32), second.astype(np.float32), first * second.astype(np.float32)
    first_means, second_means, products = (
        cv2.resize(each, _TILE_GRID, interpolation=cv2.INTER_AREA) for each in images
    )
    covariances = np.sort(products - first_means * second_means, axis=None)
    return float(max(covariances[int(_TILE_QUANTILE * len(covariances))], 0) ** 0.5 / _LOG_SCALE)


@kernel
def _update_levels(
    log_levels: Float32Array,
    corrected_levels: Float32Array,
    unoccluded: UInt8Array,
    rates: tuple[np.float32, ...],
    lit_levels: Float32Array,
    variances: Float32Array,
    occluded_weights: UInt8Array,
) -> None:
    """Update one view's `lit_levels` and `variances`, and weight its occluded rays by their inverse variance."""
    follow_rate, rise_rate, fall_rate = rates
    for y in range(len(log_levels)):
        for x in range(uint64(log_levels.shape[1])):
            light, error = log_levels[y, x] - corrected_levels[y, x], corrected_levels[y, x] - lit_levels[y, x]
            lit_levels[y, x] += follow_rate * error + (rise_rate if light > 0 else fall_rate) * light
            variances[y, x] += rise_rate * (error * error - variances[y, x])
            reliability = float32(_NOISE_VARIANCE) / (float32(_NOISE_VARIANCE) + variances[y, x])
            occluded_weights[y, x] = np.int32(float32(1) + float32(255 - unoccluded[y, x]) * reliability)
