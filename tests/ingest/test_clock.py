import numpy as np
import pytest

from ninesight.ingest.clock import ClockEstimator

HOUR_NS = 3600 * 10**9
MS = 10**6


def simulate_round_trip(clock, to_node_ns, host_ns, out_ns, back_ns):
    clock.add_round_trip(host_ns, to_node_ns(host_ns + out_ns), host_ns + out_ns + back_ns)


@pytest.mark.parametrize("ppm", [-100, 0, 100, 400])
def test_offset_and_drift_are_estimated_despite_jitter_and_bursts(ppm):
    rng, clock = np.random.default_rng(1), ClockEstimator()

    def to_node_ns(host_ns):
        return host_ns - 7 * HOUR_NS + round(host_ns * ppm * 1e-6)

    for step in range(600):
        host_ns = step * 500 * MS
        burst_ns = 200 * MS if 20 <= step % 40 < 26 else 0  # asymmetric delay is the worst case
        simulate_round_trip(
            clock, to_node_ns, host_ns, int(rng.uniform(0, 5 * MS)), int(rng.uniform(0, 5 * MS)) + burst_ns
        )
        if step >= 5:
            assert clock.is_usable
            assert abs(clock.to_host_ns(to_node_ns(host_ns)) - host_ns) < (3 if step < 200 else 0.6) * MS
    assert -clock.drift * 1e6 == pytest.approx(ppm, abs=15)


def test_high_latency_makes_the_estimate_unusable():
    clock = ClockEstimator()
    for step in range(20):
        simulate_round_trip(clock, lambda host_ns: host_ns + HOUR_NS, step * 500 * MS, MS, 200 * MS)
    assert not clock.is_usable


@pytest.mark.parametrize("jump_ns", [-HOUR_NS, -50 * MS, 50 * MS, HOUR_NS])
def test_clock_step_resets_the_estimate(jump_ns):
    clock = ClockEstimator()
    for step in range(20):
        simulate_round_trip(clock, lambda host_ns: host_ns, step * 500 * MS, MS, MS)
    for step in range(20, 26):
        simulate_round_trip(clock, lambda host_ns: host_ns + jump_ns, step * 500 * MS, MS, MS)
        assert clock.is_usable == (step == 25)
    assert abs(clock.to_host_ns(13_000 * MS + jump_ns) - 13_000 * MS) < MS
