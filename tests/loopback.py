"""Nodes, frames and wait functions for tests that use real sockets on loopback."""

import socket
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from ninesight_calibration.rig import Rig
from ninesight_edge import wire
from ninesight_edge.cameras import Capture
from ninesight_edge.errors import EdgeError
from ninesight_edge.node import Node
from ninesight_edge.settings import NodeSettings

PERIOD_NS = 33_333_333
TEXTURE = np.kron(np.random.default_rng(0).integers(40, 200, (12, 16)), np.ones((20, 20))).astype(np.uint8)


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def find_free_address():
    return f"tcp://127.0.0.1:{find_free_port()}"


def make_small_rig(cols=3, **changes):
    defaults = {"pitch_mm": (80, 80), "focal_length_mm": 6, "sensor_mm": (4.8, 3.6), "resolution": (320, 240)}
    return Rig(rows=1, cols=cols, working_distance_mm=(1350, 3200), **defaults | changes)


def make_frame(**changes):
    fields = ("r0c0", 1, 1, 0, 0, (8, 6), (), 0, 0.0, (8, 6), "mono8", bytes(48))
    return wire.Frame(*fields)._replace(**changes)


def wait_until(condition, step=lambda: time.sleep(0.01), timeout_s=30):
    """Call `step` until `condition` returns a true value, and return that value."""
    end_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < end_s, "timed out"
        step()
    return value


def wait_for_shot(receiver, condition):
    return wait_until(lambda: (shot := receiver.poll_shot(0.05)) and condition(shot) and shot, step=lambda: None)


class TriggeredCamera:
    """A camera on a shared 30 Hz trigger. `make_image(camera)` may raise, or return None to simulate a stall."""

    def __init__(self, make_image=lambda _: TEXTURE, **fields):
        self.make_image, self.fields, self.open_count = make_image, fields, 0

    def read_frame(self, timeout_s):
        self.pulse_index = time.monotonic_ns() // PERIOD_NS + 1
        time.sleep(max(self.pulse_index * PERIOD_NS - time.monotonic_ns(), 0) / 1e9)
        image = self.make_image(self)
        return None if image is None else Capture(self.pulse_index * PERIOD_NS, image, **self.fields)

    def set_exposure(self, exposure_us, gain):
        self.fields |= {"exposure_us": exposure_us, "gain": gain}

    def close(self):
        pass


@dataclass(frozen=True)
class _InjectedCameraSettings(NodeSettings):
    def open_camera(self):
        self.device.open_count += 1
        return self.device


def make_node_settings(name, host, camera=None, **settings):
    return _InjectedCameraSettings(camera=name, source="usb", host=host, device=camera or TriggeredCamera(), **settings)


@contextmanager
def run_node(name, host, camera=None, **settings):
    """Run a real node in a thread. Its health records accumulate in `.reports`."""
    reports = []
    node = Node(make_node_settings(name, host, camera, **settings), reports.append)
    node.reports = reports

    def run_until_stopped():
        with suppress(EdgeError):
            node.run()

    thread = threading.Thread(target=run_until_stopped)
    thread.start()
    try:
        yield node
    finally:
        node.stop_event.set()
        thread.join()
