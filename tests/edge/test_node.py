import os
import threading
import time
from contextlib import ExitStack

import pytest

from ninesight.ingest.receiver import FrameReceiver
from ninesight_edge import node as node_module
from ninesight_edge.cameras import CameraError
from ninesight_edge.errors import EdgeError
from tests.loopback import (
    TEXTURE,
    TriggeredCamera,
    find_free_address,
    make_node_settings,
    run_node,
    wait_for_shot,
    wait_until,
)


def test_node_without_host_keeps_capturing_and_reports_unavailable():
    with run_node("a", find_free_address()) as node:
        health = wait_until(lambda: node.reports)[0]
    assert health.state == "unavailable"
    assert "no answer from" in health.reason
    assert health.dropped["no_host"] > 0


def test_full_send_queue_drops_frames_without_blocking_capture(monkeypatch):
    monkeypatch.setattr(node_module, "HOST_TIMEOUT_S", 60)
    address, large_image = find_free_address(), TEXTURE.repeat(2, 0).repeat(2, 1).astype("u2")
    with (
        FrameReceiver(address, max_age_ms=5000) as receiver,
        run_node("depth", address, TriggeredCamera(lambda _: large_image)) as node,
    ):
        wait_until(lambda: node.reports and node.reports[-1].state == "ok", lambda: receiver.poll_shot(0.02))
        wait_until(lambda: node.reports[-1].dropped.get("unsent", 0) > 3)


@pytest.mark.parametrize("fault", [CameraError("the cable\nis out"), None], ids=["unplugged", "stalled"])
def test_failed_camera_is_reported_and_reopened(monkeypatch, fault):
    monkeypatch.setattr(node_module, "STALL_TIMEOUT_S", 0.3)
    broken = threading.Event()

    def make_image(_):
        if broken.is_set() and fault:
            raise fault
        return None if broken.is_set() else TEXTURE

    address, camera = find_free_address(), TriggeredCamera(make_image)
    with FrameReceiver(address, max_age_ms=5000) as receiver, run_node("a", address, camera):
        wait_for_shot(receiver, bool)
        broken.set()
        wait_until(
            lambda: "cable" in receiver.peers["a"].status.fault and camera.open_count > 1,
            lambda: receiver.poll_shot(0.02),
        )
        broken.clear()
        restored_ns = time.monotonic_ns()
        wait_for_shot(receiver, lambda shot: shot.time_ns > restored_ns)
        wait_until(lambda: not receiver.peers["a"].status.fault, lambda: receiver.poll_shot(0.02))


def test_stopped_node_does_not_report_end_of_file():
    address = find_free_address()
    with FrameReceiver(address, max_age_ms=5000) as receiver:
        with run_node("a", address):
            wait_for_shot(receiver, bool)
        wait_until(lambda: not receiver.poll_shot(0.2))
        assert not receiver.has_ended


def test_blocked_driver_call_raises_after_timeout(monkeypatch):
    monkeypatch.setattr(node_module, "DRIVER_TIMEOUT_S", 0.2)
    released = threading.Event()
    hung = node_module.Node(
        make_node_settings("depth", find_free_address(), TriggeredCamera(lambda _: released.wait() and None))
    )
    with pytest.raises(EdgeError, match="driver has hung"):
        hung.run()
    released.set()


def test_board_temperature_and_warnings_reach_the_host(monkeypatch):
    monkeypatch.setattr(node_module.board, "read_temperature_c", lambda: 83)
    monkeypatch.setattr(node_module.board, "read_warnings", lambda: ["has undervoltage"])
    address = find_free_address()
    with FrameReceiver(address) as receiver, run_node("a", address):
        wait_until(
            lambda: "a" in receiver.peers and receiver.peers["a"].status.warning, lambda: receiver.poll_shot(0.02)
        )
        assert receiver.peers["a"].status.temperature_c == 83


def test_wall_clock_step_drops_no_frames(monkeypatch):
    address, wall_ns = find_free_address(), time.time_ns
    with FrameReceiver(address, max_age_ms=5000) as receiver, run_node("a", address):
        before = wait_for_shot(receiver, bool)
        monkeypatch.setattr(time, "time_ns", lambda: wall_ns() - 10**15)
        monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9)
        receiver.drop_counts.clear()
        wait_for_shot(receiver, lambda shot: shot.time_ns > before.time_ns + 600_000_000)
        assert not receiver.drop_counts["clock"]


def test_descriptor_leak_in_a_driver_ends_the_node(monkeypatch):
    monkeypatch.setattr(node_module, "BACKOFF_S", (0, 0))

    def leak_descriptor(camera):
        stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        if camera.open_count > 200:
            leaking_node.stop_event.set()
        raise CameraError("no camera number 0 found")

    camera = TriggeredCamera()
    camera.read_frame = lambda _: leak_descriptor(camera)
    leaking_node = node_module.Node(make_node_settings("a", find_free_address(), camera))
    with ExitStack() as stack, pytest.raises(EdgeError, match=r"no camera number 0.*leaked \d+ file descriptors"):
        leaking_node.run()


def test_first_frame_may_take_longer_than_the_stall_timeout(monkeypatch):
    monkeypatch.setattr(node_module, "STALL_TIMEOUT_S", 0.2)
    is_streaming = threading.Event()
    address, camera = find_free_address(), TriggeredCamera(lambda _: TEXTURE if is_streaming.is_set() else None)
    with FrameReceiver(address, max_age_ms=5000) as receiver, run_node("a", address, camera):
        wait_until(lambda: "a" in receiver.peers and receiver.peers["a"].status.fault, lambda: receiver.poll_shot(0.02))
        assert "first frame" in receiver.peers["a"].status.fault
        assert camera.open_count == 1
        is_streaming.set()
        wait_for_shot(receiver, bool)


def test_node_that_cannot_decode_any_frame_reports_a_fault(monkeypatch):
    monkeypatch.setattr(node_module, "STALL_TIMEOUT_S", 0.2)
    address = find_free_address()
    with FrameReceiver(address) as receiver, run_node("a", address, TriggeredCamera(lambda _: b"no JPEG")):
        wait_until(
            lambda: "a" in receiver.peers and "YUYV" in receiver.peers["a"].status.fault,
            lambda: receiver.poll_shot(0.02),
            10,
        )
