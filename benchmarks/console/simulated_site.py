"""A simulated rig that a benchmark controls, with a real daemon and browser. Its nodes are real, and run in threads."""

import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import tomli_w
from playwright.sync_api import sync_playwright

from benchmarks.link.senders import find_free_address
from ninesight.simulate import Simulation
from ninesight_edge.cameras import Capture
from ninesight_edge.node import Node
from ninesight_edge.settings import NodeSettings

CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


class GatedSimulation:
    """An endless stream in which the person waits before each gesture until `trigger_gesture` is called."""

    def __init__(self, scene, rig):
        self.simulation, self._triggers = Simulation(scene, rig), threading.Semaphore(0)
        self.simulation[0]  # compiles the renderer

    def trigger_gesture(self):
        self._triggers.release()

    def __iter__(self):
        simulation, start = self.simulation, 0
        for stop in [*(int(event.start_s * simulation.scene.fps) - 1 for event in simulation.events), len(simulation)]:
            yield from (simulation[index] for index in range(start, stop))
            start, idle_sets = stop, cycle([simulation[stop - offset] for offset in (2, 3, 4, 3, 2, 1)])
            while not self._triggers.acquire(blocking=False):
                yield from (next(idle_sets) for _ in range(6))


class SimulatedArray:
    """Nodes whose cameras return the frame sets that were last passed to `play_stream`."""

    def __init__(self, names, listen):
        self._frame_sets, self._fps, self.latest = iter(()), 15, None
        self.frame_ready, self._is_closed = threading.Condition(), False
        cameras = {name: _SimulatedCamera(self, index) for index, name in enumerate(names)}
        self._nodes = [
            Node(_InjectedCameraSettings(camera=name, source="usb", host=listen, device=camera), lambda _: None)
            for name, camera in (cameras | {"depth": _SimulatedCamera(self, None)}).items()
        ]

    def play_stream(self, frame_sets, fps):
        self._frame_sets, self._fps = iter(frame_sets), fps

    def __enter__(self):
        for target in (self._publish_frames, *(node.run for node in self._nodes)):
            threading.Thread(target=target, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._is_closed = True
        for node in self._nodes:
            node.stop_event.set()

    def _publish_frames(self):
        due_s, frame_set = time.monotonic(), None
        while not self._is_closed:
            frame_set = next(self._frame_sets, frame_set)
            due_s = max(due_s + 1 / self._fps, time.monotonic() - 0.2)
            time.sleep(max(due_s - time.monotonic(), 0))
            with self.frame_ready:
                self.latest = round(due_s * 1e9), frame_set
                self.frame_ready.notify_all()


class _SimulatedCamera:
    """An `index` of None selects the depth sensor."""

    def __init__(self, array, index):
        self._array, self._index, self._previous = array, index, None

    def read_frame(self, timeout_s):
        with self._array.frame_ready:
            if not self._array.frame_ready.wait_for(lambda: self._array.latest is not self._previous, timeout_s):
                return None
            time_ns, frame_set = self._previous = self._array.latest
        if frame_set is None:
            return None
        if self._index is None:
            return Capture(time_ns, frame_set.depth_mm, frame_set.depth_colour)
        return None if frame_set.views[self._index] is None else Capture(time_ns, frame_set.views[self._index])

    def close(self):
        pass


@dataclass(frozen=True)
class _InjectedCameraSettings(NodeSettings):
    def open_camera(self):
        return self.device


def find_free_http_address():
    return find_free_address().removeprefix("tcp://")


@contextmanager
def run_daemon(directory, **settings):
    """Yield the process of `ninesight run` on a site in `directory`, once it has reported its health."""
    (directory / "site.toml").write_text(tomli_w.dumps(settings))
    command = [Path(sys.executable).with_name("ninesight"), "run", "--config", directory / "site.toml", "--json"]
    with (
        (directory / "daemon.log").open("a") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        try:
            process.stdout.readline()
            threading.Thread(target=process.stdout.read, daemon=True).start()
            yield process
        finally:
            process.terminate()


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
