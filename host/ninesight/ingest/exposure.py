"""Auto exposure with one setting for the whole array, because unequal views cause false motion when fused."""

from typing import Annotated, Literal

from pydantic import Field

from ninesight_calibration.toml_file import TomlTable

_MIN_EXPOSURE_US = 30
_START_RATIO, _STOP_RATIO = 1.25, 1.05  # hysteresis: brightness ratios at which adjustment starts and stops
_MAX_SLOW_STEP = 1.06  # ratio per step, below the threshold of motion detection
_FAST_MODE_RATIO = 1.8  # above this brightness ratio the image is unusable, so steps may be large
_MAX_FAST_STEP = 4.0


class AutoExposureController:
    """Call `compute_exposure` about once per second, so that the cameras apply each step before the next."""

    def __init__(self, settings: ExposureSettings) -> None:
        self._settings = settings
        self._total_exposure_us = 0.0  # exposure time times gain
        self._is_adjusting = False

    def compute_exposure(self, brightness: float, applied: float, period_us: float) -> tuple[int, float]:
        """Return exposure_us and gain, given the mean grey level and the `applied` product of exposure and gain."""
        settings = self._settings
        ratio = settings.brightness / max(brightness, 1)
        error = max(ratio, 1 / ratio)
        self._is_adjusting = error > (_STOP_RATIO if self._is_adjusting else _START_RATIO)
        limit = _MAX_FAST_STEP if error > _FAST_MODE_RATIO else _MAX_SLOW_STEP
        if brightness > 240:  # saturated, so the true ratio is unknown
            ratio = 1 / _MAX_FAST_STEP
        step = min(max(ratio, 1 / limit), limit) if self._is_adjusting else 1

        max_exposure_us = max(min(settings.max_us, 0.9 * period_us), _MIN_EXPOSURE_US)
        flicker_us = 500_000 / settings.mains_hz if settings.mains_hz else 1
        if max_exposure_us >= flicker_us:
            max_exposure_us = max_exposure_us // flicker_us * flicker_us
        self._total_exposure_us = min(
            max((self._total_exposure_us or applied) * step, _MIN_EXPOSURE_US), max_exposure_us * settings.max_gain
        )
        exposure_us = min(self._total_exposure_us, max_exposure_us)
        if exposure_us >= flicker_us:  # shorter exposures imply daylight, which does not flicker
            exposure_us = (exposure_us + 0.01) // flicker_us * flicker_us
        return round(exposure_us), round(min(self._total_exposure_us / exposure_us, settings.max_gain), 2)


class ExposureSettings(TomlTable):
    auto: bool = True  # if false, each camera uses its node's settings
    brightness: Annotated[float, Field(ge=20, le=200)] = 110  # target mean grey level
    max_us: Annotated[int, Field(ge=100, le=1_000_000)] = 10_000  # limits motion blur
    max_gain: Annotated[float, Field(ge=1, le=256)] = 16
    mains_hz: Literal[0, 50, 60] = 50  # 0 disables flicker avoidance
