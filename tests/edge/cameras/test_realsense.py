"""The RealSense source on the real pyrealsense2, replaying a recording of its software device."""

import time
from contextlib import closing

import numpy as np
import pytest

from ninesight_edge.cameras import CameraError
from ninesight_edge.cameras.realsense import Settings, open_camera
from tests.loopback import wait_until

rs = pytest.importorskip("pyrealsense2", reason="needs pyrealsense2, which .ci/devices installs", exc_type=ImportError)
WIDTH, HEIGHT = 64, 48
SMALL = Settings(size=(WIDTH, HEIGHT))


@pytest.fixture
def context(monkeypatch):
    shared_context = rs.context('{"dds": false}')
    monkeypatch.setattr(rs, "context", lambda: shared_context)
    return shared_context


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """A wall at 2 m, in units of 0.25 mm, seen with the colour lens 100 mm to one side."""
    device, lens, streams = rs.software_device(), rs.intrinsics(), []
    lens.width, lens.height, lens.fx, lens.fy, lens.ppx, lens.ppy = WIDTH, HEIGHT, 100, 100, 31.5, 23.5
    depth = np.full((HEIGHT, WIDTH), 8000, np.uint16)
    depth[:, 20:30] = 0
    colour = np.full((HEIGHT, WIDTH, 3), [200, 100, 0], np.uint8)
    for uid, (kind, layout, pixels) in enumerate([("depth", "z16", depth), ("color", "rgb8", colour)]):
        sensor, stream = device.add_sensor(kind), rs.video_stream()
        stream.type, stream.fmt, stream.uid = getattr(rs.stream, kind), getattr(rs.format, layout), uid
        stream.width, stream.height, stream.fps, stream.bpp, stream.intrinsics = (
            WIDTH,
            HEIGHT,
            30,
            pixels.strides[1],
            lens,
        )
        streams.append((sensor, sensor.add_video_stream(stream).as_video_stream_profile(), pixels))
    streams[0][0].add_read_only_option(rs.option.depth_units, 0.00025)
    pose = rs.extrinsics()
    pose.rotation, pose.translation = [1, 0, 0, 0, 1, 0, 0, 0, 1], [0.1, 0, 0]
    streams[0][1].register_extrinsics_to(streams[1][1], pose)
    device.register_info(rs.camera_info.serial_number, "42")
    path = str(tmp_path_factory.mktemp("realsense") / "wall.db3")
    recorder = rs.recorder(path, device)
    for sensor in recorder.query_sensors():
        sensor.open(sensor.get_stream_profiles())
        sensor.start(lambda _: None)
    for number in range(10):
        for sensor, profile, pixels in streams:
            frame = rs.software_video_frame()
            frame.pixels, frame.bpp, frame.stride, frame.profile = pixels, pixels.strides[1], pixels.strides[0], profile
            frame.timestamp, frame.domain = 1.8e12 + number * 33.3, rs.timestamp_domain.system_time
            frame.frame_number, frame.depth_units = number, 0.00025
            sensor.on_video_frame(frame)
        time.sleep(0.03)
    for sensor in recorder.query_sensors():
        sensor.stop()
        sensor.close()
    return path


@pytest.fixture
def connected_device(context, recording):
    return context.load_device(recording)


def test_depth_is_in_millimetres_registered_and_on_the_monotonic_clock(connected_device):
    with closing(open_camera(SMALL)) as camera:
        capture = wait_until(lambda: camera.read_frame(0.05))
        wait_until(lambda: camera.read_frame(0.001) is None)
    assert capture.image[24, [15, 22, 28, 32, 40]].tolist() == [2000, 2000, 0, 0, 2000]  # the hole has moved by 5
    assert capture.colour[0, 0].tolist() == [200, 100, 0]
    assert 0 < time.monotonic_ns() - capture.time_ns < 60e9


def test_missing_device_raises_camera_error(context):
    with pytest.raises(CameraError, match="no RealSense is connected"):
        open_camera(SMALL)


@pytest.mark.parametrize(
    ("settings", "message"), [(Settings(), "check size and fps"), (Settings("7"), "available: 42")]
)
def test_unsupported_settings_raise_camera_error(connected_device, settings, message):
    with pytest.raises(CameraError, match=message):
        open_camera(settings)


def test_unplug_is_reported_without_a_blocking_reconnect(connected_device, monkeypatch):
    for name in ("wait_for_frames", "try_wait_for_frames"):
        monkeypatch.setattr(rs.pipeline, name, lambda *_: pytest.fail("this call blocks for 15 s after an unplug"))
    with closing(open_camera(SMALL)) as camera:
        wait_until(lambda: camera.read_frame(0.05))
        monkeypatch.setattr(rs.device, "is_connected", lambda _: False)
        with pytest.raises(CameraError, match="disconnected"):
            wait_until(lambda: camera.read_frame(0.001) is None)
