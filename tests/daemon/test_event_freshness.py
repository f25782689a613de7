"""The daemon as a process, with the real pipeline and a stored model: no path delivers an old gesture."""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path

import onnx
import pytest

from ninesight.simulate import Scene, Simulation, simulated_rig
from tests.loopback import PERIOD_NS, TriggeredCamera, find_free_address, run_node, wait_until

RIG = simulated_rig(2, 2, resolution=(160, 120), kinect=False)
MODEL_PATH = Path(__file__).parents[1] / "fixtures" / "gestures-1.onnx"
EXPIRE_S = 2.0


@pytest.fixture(scope="module")
def wave():
    """The views of one wave at 30 fps, and the index of the frame shortly before its end."""
    simulation = Simulation(Scene(subject=1, gestures=("wave",), margin_s=0.8), RIG)
    return [frame_set.views for frame_set in simulation], round(simulation.events[0].end_s * 30) - 9


class LiveSite:
    def __init__(self, directory, frames, stack):
        self.directory, self.frames, self.stack = directory, frames, stack
        self.records, self.listen = [], find_free_address()
        self.start_pulse, self.stop_index, self.frame_step = sys.maxsize, sys.maxsize, 1
        RIG.save(directory / "rig.toml")
        shutil.copy(MODEL_PATH, directory / "gestures.onnx")
        settings = (
            f'listen = "{self.listen}"\nhttp = ""\nmax_age_ms = 10000\ndeadline_ms = 150\nexpire_s = {EXPIRE_S}\n'
        )
        (directory / "site.toml").write_text(settings)
        for index, name in enumerate(RIG.names):
            stack.enter_context(
                run_node(
                    name, self.listen, TriggeredCamera(lambda camera, k=index: self.get_view(camera.pulse_index, k))
                )
            )
        self.command = [
            Path(sys.executable).with_name("ninesight"),
            "run",
            "--config",
            directory / "site.toml",
            "--json",
        ]

    def start_daemon(self, **options):
        self.process = self.stack.enter_context(subprocess.Popen(self.command, stdout=subprocess.PIPE, **options))
        self.stack.callback(self.process.kill)
        self.reader = threading.Thread(target=self.read_records, daemon=True)
        self.reader.start()
        self.wait_for_health(lambda health: health["state"] == "ok", timeout_s=200)

    def stop_daemon(self):
        self.process.terminate()
        self.reader.join()
        assert self.process.wait() == 0

    def read_records(self):
        for line in self.process.stdout:
            self.records.append(json.loads(line) | {"received_s": time.time()})

    def get_view(self, pulse, camera_index):
        if (index := max(pulse - self.start_pulse, 0)) > self.stop_index or pulse % self.frame_step:
            return None
        return self.frames[min(index, len(self.frames) - 1)][camera_index]

    def play_until(self, index):
        self.start_pulse = time.monotonic_ns() // PERIOD_NS
        time.sleep(index * PERIOD_NS / 1e9)

    def list_records(self, event):
        return [record for record in self.records if record["event"] == event]

    def wait_for_health(self, condition, timeout_s=30):
        count = len(self.list_records("health"))
        return wait_until(
            lambda: next(filter(condition, self.list_records("health")[count:]), None), timeout_s=timeout_s
        )

    def perform_wave(self):
        """Returns its record. Repeats it if a stall on a loaded machine invalidates it."""
        count = len(self.list_records("gesture"))
        return wait_until(
            lambda: self.list_records("gesture")[count:], lambda: self.play_until(len(self.frames) + 9), 90
        )[0]


@pytest.fixture
def site(tmp_path, wave):
    with ExitStack() as stack:
        yield LiveSite(tmp_path, wave[0], stack)


def test_time_and_expiry_count_from_capture_and_shutdown_delivers_no_old_gesture(site, wave):
    site.start_daemon()
    record = site.perform_wave()
    time_s, expires_s = (datetime.fromisoformat(record[key]).timestamp() for key in ("time", "expires"))
    assert record["label"] == "wave"
    assert record["emitted_s"] - record["end_s"] <= record["received_s"] - time_s + 0.002
    assert expires_s - time_s == pytest.approx(EXPIRE_S, abs=0.002)

    site.stop_index = wave[1]
    site.play_until(wave[1])
    time.sleep(EXPIRE_S + 0.5)
    site.stop_daemon()
    assert site.list_records("gesture") == [record]


def test_a_gesture_that_expires_while_the_host_is_suspended_is_withheld(site, wave):
    site.start_daemon(stderr=subprocess.PIPE)
    site.play_until(wave[1])
    site.process.send_signal(signal.SIGSTOP)
    time.sleep(EXPIRE_S + 1)
    site.process.send_signal(signal.SIGCONT)
    site.wait_for_health(lambda health: health["state"] != "ok")
    site.wait_for_health(lambda health: health["frame_age_ms"] < 1000)
    assert site.list_records("gesture") == []


def test_a_low_frame_rate_is_unavailable_with_its_figure(site):
    site.start_daemon()
    site.frame_step = 10
    time.sleep(2)
    health = site.wait_for_health(lambda health: 2 < health["fps"] < 4 and health["cameras_live"] == 4)
    assert health["state"] == "unavailable"
    assert f"measured: {health['fps']} fps" in health["reason"]


def test_a_reload_refuses_a_model_whose_labels_do_not_match_its_graph(site):
    site.start_daemon()
    model = onnx.load(MODEL_PATH)
    metadata = json.loads(model.metadata_props[0].value)
    model.metadata_props[0].value = json.dumps(metadata | {"labels": [*metadata["labels"], "extra"]})
    onnx.save(model, site.directory / "gestures.onnx")
    site.process.send_signal(signal.SIGHUP)
    site.wait_for_health(lambda health: "one score for each" in health["reason"], timeout_s=15)
    assert site.perform_wave()["label"] == "wave"


def try_read_lease(file):
    """Blocks other processes' writes. It is refused while one has the file open for writing."""
    with suppress(BlockingIOError):
        return fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK) == 0


def test_a_blocked_log_and_a_full_stderr_pipe_do_not_stop_recognition(site):
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, bytes(fcntl.fcntl(write_descriptor, fcntl.F_SETPIPE_SZ, 4096) - 1024))
    site.start_daemon(stderr=write_descriptor)
    os.set_blocking(filler := os.open(f"/proc/self/fd/{write_descriptor}", os.O_WRONLY), False)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(filler, b"x")
    log_path, handler = site.directory / "data" / "events.jsonl", signal.signal(signal.SIGIO, signal.SIG_IGN)
    with log_path.open() as lease:
        wait_until(lambda: try_read_lease(lease))
        record = site.perform_wave()
        site.wait_for_health(lambda health: "the write is blocked" in health["reason"], timeout_s=15)
    signal.signal(signal.SIGIO, handler)
    site.stop_daemon()
    assert record["id"] in log_path.read_text()
    assert not log_path.stat().st_mode & 0o007
    for descriptor in read_descriptor, write_descriptor, filler:
        os.close(descriptor)


def test_a_second_daemon_on_the_same_data_directory_is_refused(site):
    site.start_daemon()
    (site.directory / "site.toml").write_text(f'listen = "{find_free_address()}"\nhttp = ""\n')
    result = subprocess.run(site.command, capture_output=True, text=True, timeout=30)
    assert result.returncode == 1
    assert "another daemon uses this data_dir" in result.stderr
