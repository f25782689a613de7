"""Calibration through HTTP, with real nodes and the real wizard in its child process."""

import psutil
import pytest

from ninesight import Rig
from ninesight.simulate.calibration_board import compute_misregistration_px
from tests.console.harness import CALIBRATION_SETTINGS, TRUE_RIG
from tests.loopback import wait_until


def test_completed_calibration_is_saved_and_activated(site):
    client = site.start_console()
    site.start_board_nodes()
    client.post("/api/calibration", json=CALIBRATION_SETTINGS).raise_for_status()
    site.advance_wizard("aim")
    for index in range(6):
        site.show_board(index)
        site.wait_for_wizard(pose_count=index + 1)
    for step in ("poses", "verify", "distance"):
        site.advance_wizard(step)
    result = wait_until(lambda: site.get_state("calibration")["result"], timeout_s=120)

    assert (result["is_active"], result["warnings"]) == (True, [])
    assert Rig.load(result["backup_path"]).cols == 3
    rig = Rig.load(site.directory / "rig.toml")
    assert compute_misregistration_px(rig, TRUE_RIG) < 0.3
    assert wait_until(lambda: site.get_state("rig"))["pitch_mm"] == pytest.approx(rig.pitch_mm)
    assert "Magnification" in client.get("/api/calibration/report").text
    options = client.get("/api/calibration").json()
    assert (options["saved_poses"], options["settings"]) == (None, None)
    site.wait_for_state("ok")


def test_calibration_pauses_recognition_until_it_is_stopped(site):
    client, settings = site.start_console(), CALIBRATION_SETTINGS | {"cols": 3}
    site.start_nodes()
    assert "'chess'" in client.post("/api/calibration", json=settings | {"board": "chess"}).json()["error"]
    site.wait_for_state("ok")
    client.post("/api/calibration", json=settings).raise_for_status()
    site.wait_for_state("unavailable", "being calibrated")
    assert [camera["size"] for camera in site.wait_for_wizard(step="aim")["cameras"]] == [[320, 240]] * 3
    assert "being calibrated" in client.post("/api/recording", json={"gesture": "a", "person": "b"}).json()["error"]
    site.daemon.request_reload().result()
    assert site.daemon.receiver.requested_size is None
    client.delete("/api/calibration")
    site.wait_for_state("ok")
    assert site.daemon.receiver.requested_size == (160, 120)
    assert site.perform_gesture()["label"] == "wave"


def test_wizard_without_viewers_stops_and_recognition_resumes(site, monkeypatch):
    monkeypatch.setattr("ninesight.console.calibration_run._VIEWER_TIMEOUT_S", 0)
    site.start_console().post("/api/calibration", json=CALIBRATION_SETTINGS).raise_for_status()
    wait_until(lambda: "No page was open" in site.get_state("calibration")["error"] and site.get_state("rig"))


def test_killed_wizard_process_is_reported_and_recognition_resumes(site):
    site.start_board_nodes()
    site.start_console().post("/api/calibration", json=CALIBRATION_SETTINGS).raise_for_status()
    psutil.Process(site.daemon.shot_listeners[0].__self__.sessions.calibration._child.pid).kill()
    wait_until(lambda: "was killed" in site.get_state("calibration")["error"] and site.get_state("rig"))


def test_board_is_served_as_pdf(site):
    assert site.start_console().get("/api/board.pdf?paper=a3").content.startswith(b"%PDF")
