"""Names the outdoor conditions that cost gestures: strong shake, moving shadows, noise and an obstructed lens."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.monitoring.patch_matching import OptionalViews

_CHECK_INTERVAL_NS = 1_000_000_000
_SMOOTHING_RATE = 0.15  # for each check, so a passing disturbance is no fault
_CLEAR_RATIO = 0.75  # a fault clears below this fraction of its limit
_MAX_SHAKE_PX = 8.0
_MAX_SHADOW_CONTRAST = 0.05
_MAX_NOISE_RATIO = 0.15  # of the mean level
_MAX_OBSTRUCTED_FRACTION = 0.08
_DETAIL_GRID = (12, 9)
_MIN_DETAIL_RATIO = 0.03  # to the mean level; a bare wall and sensor noise stay below this
_OBSTRUCTED_DETAIL_RATIO = 0.4  # to the third least detail that a camera has in the same tile
_MIN_COMPARED_CAMERAS = 4
_NOISE_BLOCK_PX, _NOISE_QUANTILE = 8, 0.2
_NOISE_QUANTILE_RATIO = 0.67  # of a block's mean absolute coefficient to the standard deviation, for normal noise

SHAKE_TEXT = "the mount shakes too much, so gestures may be missed; brace it, or shelter it from the wind"
SHADOW_TEXT = "shadows move across the scene, so gestures may be missed; shade the place where people stand"
NOISE_TEXT = "the images are too noisy, so gestures may be missed; add light, or raise exposure.max_us"
OBSTRUCTION_TEXT = "is partly obstructed, as by a drop or an insect; clear its lens"


@dataclass(frozen=True)
class Disturbance:
    """What frame analysis measures of the last few seconds."""

    shake_px: float = 0.0  # the RMS displacement, in the views that are analysed
    shadow_contrast: float = 0.0  # of a moving pattern of light, as a standard deviation of log brightness
    are_shadows_removed: bool = False


NO_DISTURBANCE = Disturbance()


class EnvironmentMonitor:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._messages = [SHAKE_TEXT, SHADOW_TEXT, NOISE_TEXT, *(f"{name} {OBSTRUCTION_TEXT}" for name in names)]
        self._limits = np.array(
            [_MAX_SHAKE_PX, _MAX_SHADOW_CONTRAST, _MAX_NOISE_RATIO, *[_MAX_OBSTRUCTED_FRACTION] * len(names)]
        )
        self._severities = np.zeros(len(self._messages))  # each smoothed measurement over its limit
        self._is_faulty = np.zeros(len(self._messages), bool)
        self._checked_ns = -_CHECK_INTERVAL_NS

    @property
    def faults(self) -> list[str]:
        """The cause and remedy of each condition that is beyond its limit."""
        return [self._messages[index] for index in np.flatnonzero(self._is_faulty)]

    def add_views(self, views: OptionalViews, time_ns: int, disturbance: Disturbance) -> None:
        """`views` are 8-bit grey, at the size that is analysed."""
        present_views = [view for view in views if view is not None]
        if abs(time_ns - self._checked_ns) < _CHECK_INTERVAL_NS or not present_views:
            return
        self._checked_ns = time_ns
        shadow_contrast = 0 if disturbance.are_shadows_removed else disturbance.shadow_contrast
        noise_ratio = measure_noise_ratio(present_views[time_ns // _CHECK_INTERVAL_NS % len(present_views)])
        measurements = [disturbance.shake_px, shadow_contrast, noise_ratio, *measure_obstructed_fractions(views)]
        # The bound makes even the worst condition last for several checks before it is a fault.
        self._severities += _SMOOTHING_RATE * (np.minimum(measurements / self._limits, 2) - self._severities)
        self._is_faulty = self._severities > np.where(self._is_faulty, _CLEAR_RATIO, 1)


def measure_noise_ratio(view: NDArray) -> float:
    """The noise's standard deviation over the mean level, from the flattest blocks' diagonal Haar coefficients."""
    levels = view[: len(view) // 2 * 2, : view.shape[1] // 2 * 2].astype(np.float32)
    coefficients = (levels[::2, ::2] - levels[::2, 1::2] - levels[1::2, ::2] + levels[1::2, 1::2]) / 2
    grid_size = max(view.shape[1] // _NOISE_BLOCK_PX, 1), max(len(view) // _NOISE_BLOCK_PX, 1)
    block_means = cv2.resize(abs(coefficients), grid_size, interpolation=cv2.INTER_AREA)
    return float(np.quantile(block_means, _NOISE_QUANTILE) / _NOISE_QUANTILE_RATIO / max(levels.mean(), 1))


def measure_obstructed_fractions(views: OptionalViews) -> NDArray[np.float64]:
    """For each view, the largest connected area that lacks the detail that nearly all other views have there.

    Anything on a lens is far out of focus. Before a scene without detail, nothing is detected.
    """
    fractions = np.zeros(len(views))
    details = {index: _measure_detail(view) for index, view in enumerate(views) if view is not None}
    if len(details) >= _MIN_COMPARED_CAMERAS:
        expected_detail = np.sort([*details.values()], axis=0)[2]
        for index, detail in details.items():
            is_obstructed = (detail < _OBSTRUCTED_DETAIL_RATIO * expected_detail) & (
                expected_detail > _MIN_DETAIL_RATIO
            )
            statistics = cv2.connectedComponentsWithStats(is_obstructed.view(np.uint8), connectivity=4)[2]
            fractions[index] = statistics[1:, cv2.CC_STAT_AREA].max(initial=0) / is_obstructed.size
    return fractions


def _measure_detail(view: NDArray) -> NDArray:
    """Each tile's mean absolute deviation from a local mean, over the view's mean level."""
    deviations = cv2.absdiff(view, cv2.blur(view, (5, 5))).astype(np.float32)
    return cv2.resize(deviations, _DETAIL_GRID, interpolation=cv2.INTER_AREA) / max(cv2.mean(view)[0], 1)
