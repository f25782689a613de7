from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ninesight.ingest.clock import ClockEstimator
from ninesight.ingest.synchronizer import Synchronizer, TimestampedFrame
from tests.loopback import PERIOD_NS, make_frame

MS = 10**6
NAMES = [f"r{row}c{col}" for row in range(3) for col in range(3)]


def make_stream(name, count, period_ns=PERIOD_NS, phase_ns=0, latency_ns=3 * MS, skip=(), boot=1):
    times = {number: round(phase_ns + number * period_ns) for number in range(count) if number not in skip}
    return [
        TimestampedFrame(t, t + latency_ns, make_frame(camera=name, sequence=n, time_ns=t, boot=boot))
        for n, t in times.items()
    ]


def run_synchronizer(frames):
    """Return each group with its output time, and the drop counts."""
    synchronizer, groups = Synchronizer(70 * MS, Counter(), "r1c1"), []
    for timestamped in [*sorted(frames, key=lambda timestamped: timestamped.arrived_ns), None]:
        while synchronizer.wake_ns is not None and (not timestamped or synchronizer.wake_ns <= timestamped.arrived_ns):
            groups += [
                (group, now_ns) for now_ns in [synchronizer.wake_ns] for group in synchronizer.pop_ready_groups(now_ns)
            ]
        if timestamped:
            synchronizer.add_frame(timestamped)
            groups += [
                (group, timestamped.arrived_ns) for group in synchronizer.pop_ready_groups(timestamped.arrived_ns)
            ]
    return groups, synchronizer.drop_counts


def get_sequence_numbers(group):
    return {timestamped.frame.sequence for name, timestamped in group.frames.items() if name != "depth"}


@pytest.mark.parametrize("fps", [30, 60])
def test_clock_offset_and_drift_cause_no_misgrouped_frames(fps):
    """100 ppm either way, 5 ms of jitter each way, 2% loss and any start order, for a minute."""
    rng, period_ns, frames = np.random.default_rng(fps), 10**9 // fps, []
    for name in NAMES:
        offset_ns, drift, clock = int(rng.uniform(-9, 9) * 3600e9), rng.choice([-100e-6, 100e-6]), ClockEstimator()

        def to_node_ns(host_ns, offset_ns=offset_ns, drift=drift):
            return host_ns + offset_ns + round(host_ns * drift)

        for number in range(rng.integers(2 * fps), 60 * fps):
            true_ns, (out_ns, back_ns, trip_ns) = number * period_ns, map(int, rng.uniform(0, 5 * MS, 3))
            if number % (fps // 2) == 0 or not clock.is_usable:
                clock.add_round_trip(true_ns - out_ns - back_ns, to_node_ns(true_ns - back_ns), true_ns)
            arrived_ns = true_ns + 2 * MS + trip_ns
            clock.add_message(to_node_ns(true_ns + 2 * MS), arrived_ns)
            if clock.is_usable and rng.random() > 0.02:
                sent = make_frame(camera=name, sequence=number, time_ns=to_node_ns(true_ns))
                frames.append(TimestampedFrame(clock.to_host_ns(sent.time_ns), arrived_ns, sent))
    groups, drop_counts = run_synchronizer(frames)
    assert all(len(get_sequence_numbers(group)) == 1 for group, _ in groups)
    assert len({min(get_sequence_numbers(group)) for group, _ in groups}) == len(groups)
    assert sum(len(group.frames) for group, _ in groups) == len(frames) - drop_counts.total()
    assert drop_counts.total() <= len(NAMES)  # a camera's first frame may arrive just after its group's deadline


def test_complete_group_is_immediate_and_partial_group_waits_for_the_deadline():
    groups, _ = run_synchronizer(
        [timestamped for name in NAMES for timestamped in make_stream(name, 30, skip=[20] * (name == "r1c1"))]
    )
    assert [len(group.frames) for group, _ in groups] == [9] * 20 + [8] + [9] * 9
    assert [group.time_ns for group, _ in groups] == [number * PERIOD_NS for number in range(30)]
    assert groups[10][1] - groups[10][0].time_ns == 3 * MS
    assert groups[20][1] - groups[20][0].time_ns <= 73 * MS


def test_silent_camera_stops_delaying_groups():
    groups, _ = run_synchronizer(
        [timestamped for name in NAMES for timestamped in make_stream(name, 10 if name == "r1c1" else 40)]
    )
    assert len(groups) == 40
    assert {out_ns - group.time_ns for group, out_ns in groups[20:]} == {3 * MS}


@pytest.mark.parametrize("dead", [None, "r1c1"])
def test_free_running_cameras_are_grouped_within_half_a_period(dead):
    rng, names = np.random.default_rng(3), [name for name in NAMES if name != dead]
    rates = {name: PERIOD_NS * rng.uniform(0.997, 1.003) for name in names}  # so that their phases drift
    groups, _ = run_synchronizer(
        [t for name in names for t in make_stream(name, 900, rates[name], rng.uniform(0, PERIOD_NS))]
    )
    steady = [group for group, _ in groups[3:-8]]
    assert len(groups) == pytest.approx(900, abs=5)
    assert all(len(group.frames) == len(names) for group in steady)
    assert max(abs(t.time_ns - group.time_ns) for group in steady for t in group.frames.values()) < 0.56 * PERIOD_NS
    assert np.ptp(np.diff([group.time_ns for group in steady])) < MS


@pytest.mark.parametrize("depth_fps", [6, 15, 29.97, 90])
def test_depth_contributes_its_nearest_frame_at_any_rate(depth_fps):
    period_ns = 1e9 / depth_fps
    depth = make_stream("depth", round(4 * depth_fps), period_ns, phase_ns=11 * MS)
    groups, _ = run_synchronizer([timestamped for name in NAMES for timestamped in make_stream(name, 90)] + depth)
    assert [len(group.frames) for group, _ in groups[10:]] == [10] * 80
    errors_ns = [abs(group.frames["depth"].time_ns - group.time_ns) for group, _ in groups[10:]]
    assert max(errors_ns) <= (period_ns if depth_fps < 29 else 0.56 * period_ns)


def test_frames_are_grouped_by_capture_time_not_arrival_time():
    latencies_ns = {"r0c0": 3 * MS + PERIOD_NS}
    groups, drop_counts = run_synchronizer(
        [t for name in NAMES for t in make_stream(name, 30, latency_ns=latencies_ns.get(name, 3 * MS))]
    )
    assert [(len(group.frames), *get_sequence_numbers(group)) for group, _ in groups] == [
        (9, number) for number in range(30)
    ]
    assert not drop_counts


def test_camera_past_the_deadline_is_counted_late():
    latencies_ns = {"r0c0": 150 * MS}
    groups, drop_counts = run_synchronizer(
        [t for name in NAMES for t in make_stream(name, 30, latency_ns=latencies_ns.get(name, 3 * MS))]
    )
    assert {len(group.frames) for group, _ in groups} == {8}
    assert drop_counts == {"late": 30}


def test_half_rate_camera_is_in_every_group():
    frames = [timestamped for name in NAMES[1:] for timestamped in make_stream(name, 60)] + make_stream(
        "r0c0", 30, 2 * PERIOD_NS
    )
    groups, _ = run_synchronizer(frames)
    assert [len(group.frames) for group, _ in groups[4:]] == [9] * 56


def test_backward_timestamps_do_not_stall_grouping():
    repeated_frames = [
        timestamped._replace(arrived_ns=timestamped.arrived_ns + 10 * PERIOD_NS)
        for timestamped in make_stream("r1c1", 5, boot=2)
    ]
    groups, drop_counts = run_synchronizer(
        [timestamped for name in NAMES for timestamped in make_stream(name, 30)] + repeated_frames
    )
    assert [(len(group.frames), *get_sequence_numbers(group)) for group, _ in groups] == [
        (9, number) for number in range(30)
    ]
    assert drop_counts.total() == 5


def test_queues_are_bounded():
    synchronizer = Synchronizer(70 * MS, Counter())
    for timestamped in make_stream("r0c0", 1000):
        synchronizer.add_frame(timestamped)
    assert len(synchronizer.queues["r0c0"].pending) + synchronizer.drop_counts["overflow"] == 1000
    assert synchronizer.drop_counts["overflow"] > 800


@given(st.lists(st.tuples(st.sampled_from(["r0c0", "r1c1", "depth"]), st.integers(0, 300), st.integers(0, 40))))
def test_group_times_increase_for_any_arrival_order(arrivals):
    frames = [
        TimestampedFrame(time_ms * MS, index * 7 * MS, make_frame(camera=name, sequence=number, time_ns=time_ms * MS))
        for index, (name, time_ms, number) in enumerate(arrivals)
    ]
    times_ns = [group.time_ns for group, _ in run_synchronizer(frames)[0]]
    assert times_ns == sorted(set(times_ns))
