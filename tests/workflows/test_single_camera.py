import threading
from pathlib import Path

import pytest

from ninesight import InputError, Rig
from ninesight.workflows.single_camera import open_trial_site, parse_source, probe_image_size, run_local_node
from ninesight_edge.cameras import usb
from ninesight_edge.errors import EdgeError
from tests.edge.cameras.rtsp_server import serve_rtsp
from tests.edge.cameras.test_rtsp import IMAGES
from tests.loopback import find_free_address

MODEL_PATH = Path(__file__).parents[1] / "fixtures" / "gestures-1.onnx"


def test_source_errors_name_the_option(tmp_path, monkeypatch):
    monkeypatch.setattr(usb, "BY_PATH", tmp_path)
    for source, message in ((None, "no webcam is connected"), (str(tmp_path / "a.mp4"), "no such video or webcam")):
        with pytest.raises(InputError, match=f"{message}.*--source"):
            parse_source(source)


def test_character_device_is_a_webcam_whose_controls_are_restored():
    assert parse_source("/dev/null").device == usb.Settings(Path("/dev/null"), restore_controls=True)


def test_rtsp_stream_is_probed_for_its_size():
    with serve_rtsp(IMAGES) as server:
        assert probe_image_size(parse_source(server.url)) == (64, 48)


def test_site_is_exclusive_and_keeps_settings_and_trained_model(tmp_path):
    (tmp_path / "gestures.onnx").write_text("trained in the console")
    with open_trial_site(tmp_path, (640, 480), MODEL_PATH, None) as site:
        assert site.model != MODEL_PATH and site.model.read_bytes() == MODEL_PATH.read_bytes()
        with pytest.raises(InputError, match="--data-dir"), open_trial_site(tmp_path, (640, 480), None, None):
            pass
    (tmp_path / "try.toml").write_text("expire_s = 7\n")
    with open_trial_site(tmp_path, (90, 160), None, "") as site:
        assert (site.expire_s, site.model.read_text(), site.http) == (7, "trained in the console", "")
        assert Rig.load(site.rig).resolution == (90, 160)


def test_node_failure_stops_the_daemon_and_is_raised(tmp_path):
    (path := tmp_path / "a.mp4").write_bytes(bytes(99))
    stop_event = threading.Event()
    with (
        pytest.raises(EdgeError, match="not a video"),
        run_local_node(parse_source(str(path)), find_free_address(), stop_event),
    ):
        assert stop_event.wait(30)
