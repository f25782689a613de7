"""The Kinect source in a real node process, against Debian's fakenect."""

import ctypes
import json
import os
import re
import runpy
import subprocess
import sys
import sysconfig
import tarfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from ninesight.ingest.receiver import FrameReceiver
from ninesight_edge.cameras import CameraError, kinect
from ninesight_edge.cameras.kinect import Kinect, Settings
from tests.loopback import find_free_address, run_node, wait_for_shot

SLIM_PYTHON = Path(__file__).parents[3] / ".venv/slim/bin/python"


def make_fakenect_environment(recording):
    libraries = next(Path("/usr/lib").glob("*/fakenect"), None)
    if not libraries:
        pytest.skip("needs libfreenect0.5, which holds fakenect")
    return os.environ | {"FAKENECT_PATH": str(recording), "LD_LIBRARY_PATH": str(libraries)}


@pytest.fixture
def recording(tmp_path):
    """One minute of a wall at raw 922 (2 m), with invalid depth in one corner. The tick counter wraps at frame 5."""
    raw = np.full((480, 640), 922, "<u2")
    raw[:120, :160] = 2047
    (tmp_path / "d").write_bytes(b"P5 640 480 65535\n" + raw.tobytes())
    (tmp_path / "r").write_bytes(b"P6 640 480 255\n" + bytes([200, 100, 0]) * raw.size)
    names = []
    for frame in range(1800):
        for kind, suffix in (("r", "ppm"), ("d", "pgm")):
            names.append(f"{kind}-{1000 + frame / 30:.6f}-{(frame - 5) * 2_002_155 % 2**32}.{suffix}")
            (tmp_path / names[-1]).symlink_to(kind)
    (tmp_path / "INDEX.txt").write_text("\n".join(names) + "\n")
    return tmp_path


@contextmanager
def run_node_process(python, recording, address):
    config = recording / "depth.toml"
    config.write_text(f'camera = "depth"\nsource = "kinect"\nregistered = false\nhost = "{address}"\n')
    with subprocess.Popen(
        [python, "-I", "-m", "ninesight_edge", "--config", config], env=make_fakenect_environment(recording)
    ) as process:
        try:
            yield
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.parametrize("python", [sys.executable, SLIM_PYTHON], ids=["full", "slim wheel"])
def test_depth_and_colour_reach_the_host(recording, python):
    if not Path(python).exists():
        pytest.skip("needs the board's environment, which .ci/devices makes")
    address = find_free_address()
    with (
        FrameReceiver(address, colour=True, max_age_ms=5000) as receiver,
        run_node("a", address),
        run_node_process(python, recording, address),
    ):
        shot = wait_for_shot(receiver, lambda shot: shot.depth_colour is not None)
    depth_mm = shot.pictures["depth"]
    assert (depth_mm[0, 0], depth_mm[-1, -1], depth_mm.dtype) == (0, 2002, np.uint16)
    assert shot.depth_colour[0, 0] == pytest.approx([200, 100, 0], abs=3)


def test_real_recording_plays_to_its_end(real_data, tmp_path):
    environment = make_fakenect_environment(tmp_path / "kinect-fakenect")
    with tarfile.open(real_data / "kinect-fakenect.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    script = """
import json, numpy as np
from ninesight_edge.cameras import CameraError, kinect
camera, seen = kinect.open_camera(kinect.Settings(registered=False)), []
try:
    while capture := camera.read_frame(30):
        seen.append([capture.time_ns, np.median(capture.image[capture.image > 0]), np.mean(capture.image == 0)])
except CameraError:
    camera.close()
print(json.dumps(seen))
"""
    output = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True).stdout
    times_ns, medians_mm, holes = np.array(json.loads(output.splitlines()[-1])).T
    assert len(times_ns) == 30
    assert (np.diff(times_ns) > 0).all()
    assert ((medians_mm > 800) & (medians_mm < 5000) & (holes > 0) & (holes < 0.5)).all()


class MockFreenect(Mock):
    """Mock of libfreenect, for the cases that fakenect cannot simulate."""

    def _get_child_mock(self, **options):
        return Mock(return_value=1, **options)


def test_opens_camera_subdevice_with_registered_depth_and_times_out():
    library = MockFreenect()
    assert Kinect(library, Settings()).read_frame(0.02) is None
    assert library.freenect_select_subdevices.call_args.args[1] == 2
    library.freenect_find_depth_mode.assert_called_once_with(1, 4)


@pytest.mark.parametrize(
    ("call", "code", "message"),
    [
        ("num_devices", 0, "12 V supply"),
        ("open_device", -3, "group plugdev"),
        ("start_video", -1, "video stream failed to start"),
        ("process_events_timeout", -4, "was disconnected"),
    ],
)
def test_library_errors_raise_transient_camera_error(call, code, message):
    library = MockFreenect()
    getattr(library, f"freenect_{call}").return_value = code
    with pytest.raises(CameraError, match=message):
        Kinect(library, Settings()).read_frame(1)


@pytest.mark.parametrize("time_t_size", [4, 8], ids=["Debian 12", "Debian 13"])
def test_timeval_follows_time_t_on_a_32_bit_system(monkeypatch, time_t_size):
    monkeypatch.setattr(ctypes, "c_long", ctypes.c_int32)
    monkeypatch.setattr(sysconfig, "get_config_var", {"SIZEOF_TIME_T": time_t_size}.get)
    assert ctypes.sizeof(runpy.run_path(kinect.__file__)["_Timeval"]) == 2 * time_t_size


def test_missing_library_names_the_debian_13_package(monkeypatch):
    monkeypatch.setattr(kinect, "LIBRARY", "libabsent.so")
    with pytest.raises(ValueError, match=r"apt install libfreenect0\.5t64"):
        kinect.open_camera(Settings())


def test_udev_rule_has_every_product_id_that_libfreenect_opens():
    rules = (Path(__file__).parents[3] / "systemd/70-ninesight.rules").read_text()
    product_ids = re.search(r'"045e", ATTR\{idProduct\}=="(.*?)"', rules)[1].split("|")
    assert {*product_ids} >= {"02ad", "02ae", "02b0", "02bb", "02be", "02bf", "02c3"}
