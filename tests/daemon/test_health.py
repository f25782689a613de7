from collections import Counter
from types import SimpleNamespace

import pytest

from ninesight.common.events import Fault, FaultKind, Health
from ninesight.daemon.health import CHECK_INTERVAL_NS, HealthMonitor
from ninesight.daemon.health_debouncer import HealthDebouncer, ReportKind
from ninesight.daemon.resources import RuntimeResources
from ninesight.daemon.settings import Site
from ninesight.ingest.peer import Peer
from ninesight.ingest.synchronizer import FrameQueue
from ninesight.monitoring.environment import SHAKE_TEXT
from tests.loopback import PERIOD_NS, make_small_rig


def check_health(
    inject_fault=lambda receiver: None,
    set_count=8,
    is_triggered=False,
    age_s=0.01,
    is_skipped=None,
    check_count=12,
    pipeline=None,
):
    """The last health record. Before each check, `set_count` frame sets arrive and `inject_fault` runs."""
    peers = {name: Peer(name) for name in make_small_rig().names}
    period_ns = CHECK_INTERVAL_NS // set_count
    synchronizer = SimpleNamespace(period_ns=period_ns, queues={name: FrameQueue(period_ns) for name in peers})
    listener = SimpleNamespace(unenrolled_count=0)
    receiver = SimpleNamespace(
        rig=make_small_rig(),
        peers=peers,
        synchronizer=synchronizer,
        shot_period_ns=period_ns,
        keyring=None,
        drop_counts=Counter(),
        listener=listener,
    )
    monitor = HealthMonitor(receiver, Site(trigger={"port": "tty"} if is_triggered else None))
    for check_index in range(40, 40 + check_count):
        now_ns = check_index * CHECK_INTERVAL_NS
        for index in range(check_index * set_count, (check_index + 1) * set_count):
            if not (is_skipped and is_skipped(index)):
                time_ns = (index - set_count) * period_ns
                monitor.add_processed_set(time_ns, time_ns + round(age_s * 1e9))
                for peer in peers.values():
                    peer.frame_count += 1
                    peer.last_frame_ns, peer.last_message_ns, peer.clock.error_ns = now_ns, now_ns, 1e5
        inject_fault(receiver)
        health = monitor.check_health(now_ns, RuntimeResources(pipeline))
    return health.to_json_object()


def halve_frame_rate(receiver):
    receiver.synchronizer.queues["r0c2"].period_ns = 2 * PERIOD_NS


def add_skew(receiver):
    receiver.synchronizer.queues["r0c2"].skew_ns = -9_000_000


def drop_frames(receiver):
    receiver.peers["r0c2"].frame_count -= 4


def report_undervoltage(receiver):
    receiver.peers["r0c2"].status = receiver.peers["r0c2"].status._replace(warning="has undervoltage")


def stop_trigger(receiver):
    peer = receiver.peers["r0c2"]
    peer.last_frame_ns, peer.status = 0, peer.status._replace(fault="no trigger pulses")


@pytest.mark.parametrize(
    ("inject_fault", "expected_reason"),
    [
        (halve_frame_rate, "is slower"),
        (add_skew, "is skewed"),
        (drop_frames, "loses"),
        (report_undervoltage, "has under"),
        (stop_trigger, "says: no trigger"),
    ],
)
def test_the_faulty_camera_is_named(inject_fault, expected_reason):
    health = check_health(inject_fault, is_triggered=True)
    assert health["state"] == "degraded"
    assert health["reason"].startswith(f"r0c2 {expected_reason}")


def test_an_outdoor_condition_degrades_health():
    camera_filter = SimpleNamespace(
        faults={},
        min_cameras=1,
        calibration_monitor=SimpleNamespace(notes=[]),
        environment_monitor=SimpleNamespace(faults=[SHAKE_TEXT]),
    )
    health = check_health(pipeline=SimpleNamespace(camera_filter=camera_filter, model=None))
    assert (health["state"], health["reason"]) == ("degraded", SHAKE_TEXT)


def test_free_running_skew_is_reported_but_is_no_fault():
    assert {"state": "ok", "skew_ms": 9, "cameras_live": 3, "frame_age_ms": 10}.items() <= check_health(
        add_skew
    ).items()


def test_frames_that_all_cameras_lose_alike_are_a_fault():
    assert "cannot keep up" in check_health(is_skipped=lambda index: index % 2)["reason"]


@pytest.mark.parametrize(
    ("conditions", "state", "reason"),
    [
        ({"set_count": 3}, "ok", ""),
        ({"set_count": 2}, "degraded", "8.0 fps"),
        ({"set_count": 1}, "unavailable", "4.0 fps"),
        ({"is_skipped": lambda index: index % 32 < 14}, "unavailable", "repeated gaps"),
        ({"is_skipped": lambda index: 330 < index < 346}, "ok", ""),
        ({"age_s": 1.2}, "degraded", "1200 ms"),
        ({"is_skipped": lambda index: 40 < index % 160 < 56, "check_count": 56}, "degraded", "intermittent gaps"),
        ({"age_s": 2.8}, "unavailable", "2800 ms"),
    ],
)
def test_ok_needs_a_rate_and_an_age_at_which_gestures_are_delivered(conditions, state, reason):
    health = check_health(**conditions)
    assert health["state"] == state
    assert reason in health["reason"]


def list_logged_states(states):
    debouncer, logged_states = HealthDebouncer(), []
    for index, state in enumerate(states):
        faults = (Fault(FaultKind.FRAME_RATE, state, state == "unavailable", f"{index} fps"),) * (state != "ok")
        if debouncer.classify_report(Health(faults), index * CHECK_INTERVAL_NS) is ReportKind.CHANGE:
            logged_states.append(state)
    return logged_states


def test_transients_are_debounced_and_flapping_is_rate_limited_except_for_unavailability():
    assert list_logged_states(["ok"] * 9 + ["degraded"] + ["ok"] * 9) == ["ok"]
    flapping = (["ok"] * 4 + ["degraded"] * 4) * 300
    assert len(list_logged_states(flapping)) < 35
    assert list_logged_states(flapping + ["unavailable"] * 2 + ["ok"] * 2)[-2:] == ["unavailable", "ok"]
    assert list_logged_states(flapping + ["ok"] * 200)[-1] == "ok"


def test_a_streaming_depth_sensor_has_no_fault_while_the_array_is_down():
    def stop_array(receiver):
        receiver.peers.setdefault("depth", Peer("depth")).last_message_ns = receiver.peers["r0c0"].last_message_ns
        for name in make_small_rig().names:
            receiver.peers[name].last_frame_ns = 0

    reason = check_health(stop_array)["reason"]
    assert "every camera" in reason
    assert "depth" not in reason
