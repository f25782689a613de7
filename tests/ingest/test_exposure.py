import numpy as np
import pytest

from ninesight.ingest.exposure import AutoExposureController, ExposureSettings


def simulate_control_loop(ideal_exposures_us, gamma=1.0, **settings):
    """Return brightness, exposure_us and gain per second. Each of `ideal_exposures_us` gives the target brightness."""
    controller, exposure_us, gain, history = AutoExposureController(ExposureSettings(**settings)), 5000, 1.0, []
    for ideal_us in ideal_exposures_us:
        brightness = min(110 * (exposure_us * gain / ideal_us) ** gamma, 255)
        exposure_us, gain = controller.compute_exposure(brightness, exposure_us * gain, 33_333)
        history.append((brightness, exposure_us, gain))
    return np.array(history).T


@pytest.mark.parametrize("gamma", [1, 0.45])
def test_gradual_dimming_is_tracked_in_small_steps(gamma):
    brightness, exposure_us, gain = simulate_control_loop([100] * 40 + [*np.geomspace(100, 150_000, 2000)], gamma)[
        :, 40:
    ]
    assert 85 < brightness.min() < brightness.max() < 140
    assert np.diff(np.log(exposure_us * gain)).max() < 0.07
    assert exposure_us.max() == 10_000
    assert set(gain[exposure_us < 10_000]) == {1}


@pytest.mark.parametrize(("mains_hz", "allowed_us"), [(50, {10_000, 20_000}), (60, {8333, 16_667, 25_000})])
def test_long_exposures_are_multiples_of_the_flicker_period(mains_hz, allowed_us):
    _, exposure_us, _ = simulate_control_loop(np.geomspace(5000, 10**6, 400), max_us=26_000, mains_hz=mains_hz)
    assert set(exposure_us[exposure_us >= min(allowed_us)]) == allowed_us


def test_brightness_step_converges_within_seconds_without_oscillation():
    brightness, exposure_us, gain = simulate_control_loop([10**8] * 100 + [2000] * 40)
    assert gain[99] == 16
    assert 60 < brightness[105] < 200
    assert len(set(exposure_us[125:])) == 1
