import ctypes
import errno
import shutil
import subprocess
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from ninesight_edge.cameras import CameraError, usb, v4l2
from ninesight_edge.cameras.usb import Settings, open_camera
from ninesight_edge.errors import EdgeError
from tests.edge.cameras.fake_webcam import FakeWebcam

SMALL = Settings(size=(64, 48))


@pytest.fixture
def webcam(tmp_path, monkeypatch):
    camera = FakeWebcam(tmp_path / "platform-usb-0:1.1:1.0-video-index0")
    monkeypatch.setattr(usb, "BY_PATH", tmp_path)
    monkeypatch.setattr(usb, "ioctl", camera.ioctl)
    return camera


def test_constants_and_layouts_match_kernel_headers():
    if not (shutil.which("gcc") and Path("/usr/include/linux/videodev2.h").exists()):
        pytest.skip("needs gcc and linux-libc-dev")
    kernel_names = {"CAPTURE": "BUF_TYPE_VIDEO_CAPTURE", "MMAP": "MEMORY_MMAP"}
    expected_values = {
        name if name.startswith("VIDIOC") else f"V4L2_{kernel_names.get(name, name)}": value
        for name, value in vars(v4l2).items()
        if name.isupper()
    }
    nested = {"offset": "m.", "tv_sec": "timestamp.", "tv_usec": "timestamp."}
    nested |= dict.fromkeys(("width", "height", "pixelformat", "bytesperline"), "fmt.pix.")
    nested |= dict.fromkeys(("capability", "capturemode"), "parm.capture.")
    nested |= dict.fromkeys(("numerator", "denominator"), "parm.capture.timeperframe.")
    for structure in (v4l2.Format, v4l2.StreamParm, v4l2.RequestBuffers, v4l2.Buffer, v4l2.Control, v4l2.QueryCtrl):
        c_type = f"struct v4l2_{structure.__name__.lower()}"
        expected_values[f"sizeof({c_type})"] = ctypes.sizeof(structure)
        for name, _ in structure._fields_:
            if not name.startswith("_") and name != "field":
                expected_values[f"offsetof({c_type}, {nested.get(name, '')}{name})"] = getattr(structure, name).offset
    lines = ["#include <stddef.h>", "#include <linux/videodev2.h>"]
    lines += [
        f'_Static_assert({expression} == {value}u, "{expression}");' for expression, value in expected_values.items()
    ]
    subprocess.run(["gcc", "-fsyntax-only", "-xc", "-"], input="\n".join(lines), text=True, check=True)


def test_newest_valid_jpeg_is_forwarded_with_the_driver_timestamp(webcam):
    with closing(open_camera(SMALL)) as camera:
        webcam.deliver_frame(10, 1_000_000)
        newest = webcam.deliver_frame(20, 1_033_000)
        webcam.deliver_frame(30, 1_066_000, v4l2.BUF_FLAG_ERROR)
        capture = camera.read_frame(0.1)
        assert (capture.image, capture.time_ns) == (newest, 1_028_000_000)
        assert (camera.read_frame(0.01), len(webcam.queued)) == (None, 4)
        webcam.deliver_frame(40, 10**15)
        assert camera.read_frame(0.1).time_ns < time.monotonic_ns()


@pytest.mark.parametrize("code", ["GREY", "YUYV"])
def test_raw_formats_give_luma_without_padding(webcam, code):
    webcam.code = code
    with closing(open_camera(SMALL)) as camera:
        webcam.deliver_frame(77, 5)
        assert camera.read_frame(0.1).image.tolist() == [[77] * 64] * 48


def test_controls_are_locked_and_reported_as_applied(webcam):
    with closing(open_camera(SMALL)) as camera:
        camera.set_exposure(120, 4)
        webcam.deliver_frame(10, 5)
        capture = camera.read_frame(0.1)
    assert (capture.exposure_us, capture.gain, webcam.controls[v4l2.CID_GAIN]) == (300, 4, 100)
    assert (webcam.controls[v4l2.CID_EXPOSURE_AUTO], webcam.controls[v4l2.CID_FOCUS_AUTO]) == (v4l2.EXPOSURE_MANUAL, 0)


def test_size_substituted_by_the_driver_is_rejected(webcam):
    with pytest.raises(EdgeError, match=r"does not support size \[640, 480\]; set size to \[64, 48\]"):
        open_camera(Settings())


@pytest.mark.parametrize(
    ("call", "number", "message"),
    [
        (v4l2.VIDIOC_STREAMON, errno.ENOSPC, "USB bandwidth"),
        (v4l2.VIDIOC_S_FMT, errno.EBUSY, "in use"),
        (v4l2.VIDIOC_S_FMT, errno.EACCES, "group video"),
        (v4l2.VIDIOC_DQBUF, errno.ENODEV, "unplugged"),
    ],
)
def test_driver_errors_are_described_and_close_the_device(webcam, call, number, message):
    webcam.failures[call] = number
    with pytest.raises(CameraError, match=message), closing(open_camera(SMALL)) as camera:
        camera.read_frame(0.1)
    assert str(webcam.path) not in [file.path for file in psutil.Process().open_files()]


def test_multiple_cameras_require_a_port_path(webcam, tmp_path):
    (tmp_path / "platform-usbv2-0:1.1:1.0-video-index0").symlink_to(webcam.path)
    assert usb.list_devices() == [webcam.path]
    second_webcam = FakeWebcam(tmp_path / "platform-usb-0:1.2:1.0-video-index0")
    with pytest.raises(EdgeError, match=r"set device to one of .*1\.1:1\.0.*1\.2:1\.0"):
        open_camera(SMALL)
    second_webcam.path.unlink()
    with pytest.raises(CameraError, match="unplugged"):
        open_camera(Settings(second_webcam.path))


def test_pixel_format_selects_yuyv_on_a_camera_that_also_has_mjpeg(webcam, monkeypatch):
    with pytest.raises(EdgeError, match='no pixel_format "YUYV"'):
        open_camera(Settings(size=(64, 48), pixel_format="YUYV"))

    def accept_any_format(descriptor, request, argument):
        if request == v4l2.VIDIOC_S_FMT:
            webcam.code = argument.pixelformat.to_bytes(4, "little").decode()
        webcam.ioctl(descriptor, request, argument)

    monkeypatch.setattr(usb, "ioctl", accept_any_format)
    with closing(open_camera(Settings(size=(64, 48), pixel_format="YUYV"))) as camera:
        webcam.deliver_frame(77, 5)
        assert (webcam.code, camera.read_frame(0.1).image[0, 0]) == ("YUYV", 77)


def test_control_that_fails_is_logged_once(webcam, caplog):
    webcam.failures[v4l2.VIDIOC_S_CTRL] = errno.EIO
    with closing(open_camera(SMALL)) as camera:
        camera.set_exposure(5000, 2)
    assert caplog.text.count(f"cannot set control {v4l2.CID_GAIN:#x}: Input/output error") == 1


def test_restore_controls_resets_them_to_their_defaults_on_close(webcam):
    webcam.ranges[v4l2.CID_EXPOSURE_AUTO] = (0, 3)
    with closing(open_camera(Settings(size=(64, 48), restore_controls=True))):
        assert (webcam.controls[v4l2.CID_EXPOSURE_AUTO], webcam.controls[v4l2.CID_GAIN]) == (v4l2.EXPOSURE_MANUAL, 50)
    assert (webcam.controls[v4l2.CID_EXPOSURE_AUTO], webcam.controls[v4l2.CID_GAIN]) == (0, 0)
