import numpy as np
import pytest

from ninesight_edge.cameras.device_clock import DeviceClock


@pytest.mark.parametrize("step_s", [0, -71.6, 3600], ids=["steady", "wrap", "wall clock set"])
def test_conversion_tolerates_jitter_drift_and_clock_steps(step_s):
    true_ns = np.arange(600) * 33_366_667
    latency_ns = np.random.default_rng(0).exponential(4e6, 600)
    device_ns = true_ns * (1 + 100e-6) + 5e11 + step_s * 1e9 * (np.arange(600) >= 300)
    clock = DeviceClock()
    converted_ns = np.array(
        [clock.to_monotonic_ns(int(a), int(b)) for a, b in zip(device_ns, true_ns + latency_ns, strict=True)]
    )
    assert (abs(converted_ns - true_ns) <= latency_ns + 0.3e6).all()
    assert abs(converted_ns - true_ns)[np.r_[30:300, 330:600]].max() < 1e6
