import errno
import json
import time

import numpy as np
import pytest

from ninesight.ingest.receiver import FrameReceiver
from ninesight_edge import board, doctor
from ninesight_edge.cameras import Capture, usb, v4l2
from ninesight_edge.settings import NodeSettings
from tests.edge.cameras.fake_webcam import FakeWebcam
from tests.loopback import find_free_address


@pytest.fixture
def run_doctor(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(doctor, "CAPTURE_DURATION_S", 0.3)
    monkeypatch.setattr(doctor, "CONNECT_TIMEOUT_S", 0.1)
    monkeypatch.setattr(doctor, "FIRST_FRAME_TIMEOUT_S", 0.3)
    monkeypatch.setattr(board, "SYSFS", tmp_path)

    def run_doctor(address=None, **cameras):
        for name, keys in (cameras or {"a": ""}).items():
            text = (
                f'camera = "{name}"\nsource = "usb"\nhost = "{address or find_free_address()}"\nsize = [64, 48]\n{keys}'
            )
            (tmp_path / f"{name}.toml").write_text(text)
        status = doctor.print_findings([*doctor.run_diagnostics(tmp_path)], as_json=True)
        findings = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
        return status, "\n".join(
            f"{finding['subject']}: {finding['text']}" for finding in findings if not finding["ok"]
        )

    return run_doctor


class FixedRateCamera:
    def __init__(self, image, fps=30):
        self.captures = [Capture(round(n * 1e9 / fps), image) for n in range(0 if image is None else 3)]

    def read_frame(self, timeout_s):
        return self.captures.pop(0) if self.captures else time.sleep(0.01)

    def close(self):
        pass


def make_uniform_image(level, dtype=np.uint8):
    return np.full((48, 64), level, dtype)


def test_healthy_board_has_no_faults(run_doctor, monkeypatch):
    monkeypatch.setattr(doctor, "CONNECT_TIMEOUT_S", 30)
    monkeypatch.setattr(NodeSettings, "open_camera", lambda _: FixedRateCamera(make_uniform_image(100)))
    address = find_free_address()
    with FrameReceiver(address):
        assert run_doctor(address) == (0, "")


def test_late_first_frame_is_no_fault(run_doctor, monkeypatch):
    camera = FixedRateCamera(make_uniform_image(100))
    camera.captures[:0] = [None]
    read_frame = camera.read_frame
    camera.read_frame = lambda timeout_s: read_frame(timeout_s) or time.sleep(0.4)
    monkeypatch.setattr(doctor, "FIRST_FRAME_TIMEOUT_S", 30)
    monkeypatch.setattr(NodeSettings, "open_camera", lambda _: camera)
    assert "a: " not in run_doctor()[1]


@pytest.mark.parametrize(
    ("image", "fps", "fault"),
    [
        (make_uniform_image(100), 15, "a: slow, 64x48 at 15.0 fps of 30"),
        (make_uniform_image(3), 30, "a: dark"),
        (make_uniform_image(255), 30, "a: saturated"),
        (make_uniform_image(0, np.uint16), 30, "almost no depth"),
        (b"\xff\xd8 cut", 30, 'set pixel_format = "YUYV"'),
        (None, 30, "delivers no frames"),
    ],
    ids=["slow", "dark", "saturated", "no depth", "garbled", "silent"],
)
def test_camera_fault_and_absent_host_are_reported(run_doctor, monkeypatch, image, fps, fault):
    monkeypatch.setattr(NodeSettings, "open_camera", lambda _: FixedRateCamera(image, fps))
    status, faults = run_doctor()
    assert status == 1
    assert fault in faults
    assert "does not answer" in faults


def test_shared_usb_bandwidth_fault_is_reported(run_doctor, monkeypatch, tmp_path):
    webcam = FakeWebcam(tmp_path / "video0")

    def limit_to_one_stream(fd, request, argument):
        webcam.ioctl(fd, request, argument)
        if request == v4l2.VIDIOC_STREAMON:
            webcam.failures[request] = errno.ENOSPC

    monkeypatch.setattr(usb, "ioctl", limit_to_one_stream)
    faults = run_doctor(a='device = "video0"', b='device = "video0"', c="gian = 2")[1]
    assert f"b: {webcam.path} is out of USB bandwidth" in faults
    assert "use /dev/v4l/by-path" in faults
    assert "did you mean 'gain'" in faults


def test_undervoltage_and_throttling_are_reported(run_doctor, monkeypatch, tmp_path):
    monkeypatch.setattr(NodeSettings, "open_camera", lambda _: FixedRateCamera(make_uniform_image(100)))
    assert (board.read_temperature_c(), board.read_warnings()) == (None, [])
    files = {"hwmon/hwmon1/name": "rpi_volt", "hwmon/hwmon1/in0_lcrit_alarm": "1"}
    files |= {"thermal/thermal_zone0/type": "cpu-thermal", "thermal/thermal_zone0/temp": "82300"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    faults = run_doctor()[1]
    assert "board: has undervoltage" in faults
    assert "board: is throttled" in faults
    assert board.read_temperature_c() == 82.3
