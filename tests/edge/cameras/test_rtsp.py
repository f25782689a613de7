import time
from contextlib import closing

import numpy as np
import pytest

from ninesight_edge.cameras import CameraError
from ninesight_edge.cameras.rtsp import Settings, open_camera
from ninesight_edge.errors import EdgeError
from ninesight_edge.settings import load_node_settings
from tests.edge.cameras.rtsp_server import serve_rtsp

IMAGES = [np.full((48, 64, 3), (200, 20 * index, 0), np.uint8) for index in range(10)]


def test_frames_have_colour_and_times_that_reveal_a_backlog():
    with serve_rtsp(IMAGES) as server, closing(open_camera(Settings(server.url, latency_ms=100))) as camera:
        captures = [camera.read_frame(1) for _ in range(50)]
        assert time.monotonic_ns() - captures[-1].time_ns >= 100_000_000
        assert np.median(np.diff([capture.time_ns for capture in captures[-10:]])) == pytest.approx(40e6, abs=5e6)
        time.sleep(0.6)
        delayed = camera.read_frame(1)
        assert time.monotonic_ns() - delayed.time_ns > 600_000_000
        assert delayed.image.shape == (48, 64)
        assert delayed.colour[0, 0, [0, 2]] == pytest.approx([200, 0], abs=6)

        server.stop_event.set()
        with pytest.raises(CameraError, match="has stopped"):
            for _ in range(1000):
                camera.read_frame(1)


def test_wrong_password_is_a_transient_error_that_does_not_reveal_it(capfd):
    with serve_rtsp(IMAGES) as server, pytest.raises(CameraError, match="failed to open") as error:
        open_camera(Settings(server.url.replace("s3cret", "wr0ng")))
    assert "wr0ng" not in f"{error.value}{capfd.readouterr()}"


@pytest.mark.parametrize("url", ["http://127.0.0.1/video", "rtsp://", "rtsp://admin:s3/cret@127.0.0.1/"])
def test_invalid_url_is_rejected_without_being_echoed(url):
    with pytest.raises(EdgeError, match="url must be like") as error:
        Settings(url)
    assert "cret" not in str(error.value)


def test_settings_with_a_password_must_be_private(tmp_path):
    path = tmp_path / "node.toml"
    path.write_text('camera = "a"\nhost = "tcp://127.0.0.1:5909"\nsource = "rtsp"\nurl = "rtsp://a:s3cret@127.0.0.1/"')
    path.chmod(0o644)
    with pytest.raises(EdgeError, match="chmod 600"):
        load_node_settings(path)
    path.chmod(0o600)
    assert "s3cret" not in repr(load_node_settings(path))
