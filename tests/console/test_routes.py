"""The API through HTTP, against a running daemon with real nodes and a stub pipeline."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

from ninesight.cli.main import app
from ninesight.takes import open_take, read_annotations
from ninesight_calibration.errors import InputError
from tests.console.stub_training import read_take_after_its_deletion, train_stub_model
from tests.daemon.harness import POINTS
from tests.loopback import wait_until


def wait_for_training(site):
    return wait_until(lambda: (status := site.get_state("training"))["phase"] != "running" and status, timeout_s=120)


def run_training(site):
    site.client.post("/api/training").raise_for_status()
    return wait_for_training(site)


def add_missing_take(site):
    (site.directory / "data" / "takes").mkdir(parents=True)
    (site.directory / "data" / "takes" / "clips.csv").write_text("path,label,subject\ngone.mcap,push,Ana\n")


def test_previews_are_rendered_only_while_requested(site):
    client = site.start_console()
    site.start_nodes()
    site.wait_for_state("ok")
    renderer = site.daemon.shot_listeners[0].__self__.preview
    assert renderer.sequence == 0

    def fetch_focused_pair():
        client.put("/api/focus", json={"depth_mm": 1500, "show_stips": False})
        preview = client.get(f"/api/preview?after={renderer.sequence}").json()
        return len(preview["tiles"]) == 3 and preview["pair"]["depth_mm"] == 1500 and preview["pair"]

    assert wait_until(fetch_focused_pair)["refocused_image"].startswith("data:image/jpeg")
    wait_until(lambda: client.get("/api/image?camera=r0c1").json().get("url", "").startswith("data:image/jpeg"))
    wait_until(lambda: renderer.focus.depth_mm is None)  # reset once the last viewer has left
    sequence = renderer.sequence
    for _ in range(3):
        site.perform_gesture()
    assert renderer.sequence <= sequence + 2  # those already queued


def test_relabelled_event_becomes_training_data_without_images(site):
    client = site.start_console()
    site.start_nodes()
    site.wait_for_state("ok")
    event = site.perform_gesture()
    assert site.get_state("events")[0] == event == wait_until(lambda: client.get("/api/history").json()["events"])[0]
    client.put(f"/api/events/{event['id']}/label", json={"label": "none"}).raise_for_status()
    (annotation,) = read_annotations(site.directory / "data" / "takes" / "clips.csv")
    assert annotation.label == "none" and np.array_equal(np.load(annotation.path), POINTS)
    assert "no longer kept" in client.put("/api/events/other/label", json={"label": "none"}).json()["error"]
    (take,) = client.get("/api/takes").json()["takes"]
    client.delete(f"/api/takes/{take['key']}").raise_for_status()
    assert not annotation.path.exists()


def test_model_is_deployed_and_rolled_back_without_restart(site, monkeypatch):
    monkeypatch.setattr("ninesight.console.training_run.train_in_child", train_stub_model)
    client = site.start_console()
    site.start_nodes()
    assert "no takes yet" in client.post("/api/training").json()["error"]
    assert "no earlier model" in client.post("/api/models/roll-back").json()["error"]
    add_missing_take(site)
    key = run_training(site)["model_key"]
    assert site.get_state("labels") == ["wave", "none"]
    client.post(f"/api/models/{key}/deploy").raise_for_status()
    site.wait_for_state("ok")
    assert site.perform_gesture()["label"] == "push"
    client.post("/api/models/roll-back").raise_for_status()
    assert site.get_state("labels") == ["wave", "none"]
    assert (site.directory / "gestures.onnx").read_text() == "labels wave none"


def test_take_deleted_during_training_keeps_its_file_until_the_run_ends(site, monkeypatch):
    monkeypatch.setattr("ninesight.console.training_run.train_in_child", read_take_after_its_deletion)
    add_missing_take(site)
    (take_path := site.directory / "data" / "takes" / "gone.mcap").touch()
    client = site.start_console()
    client.post("/api/training").raise_for_status()
    (take,) = client.get("/api/takes").json()["takes"]
    client.delete(f"/api/takes/{take['key']}").raise_for_status()
    assert client.get("/api/takes").json()["takes"] == []
    assert wait_for_training(site)["phase"] == "succeeded"
    wait_until(lambda: not take_path.exists())


def test_failed_deployment_keeps_the_active_model(site):
    (directory := site.directory / "data" / "models").mkdir(parents=True)
    shutil.copy(Path(__file__).parents[1] / "fixtures" / "model-card-1.json", directory / "abc.json")
    (directory / "abc.onnx").write_text("damaged")
    client = site.start_console()
    assert client.get("/api/models").json()["models"][0]["held_out"]["accuracy"] == 0.75
    assert "abc.onnx" in client.post("/api/models/abc/deploy").json()["error"]
    (directory / "abc.onnx").write_text("labels push none")
    (site.directory / "rig.toml").write_text("rows = ")
    assert "rig.toml" in client.post("/api/models/abc/deploy").json()["error"]
    assert (site.directory / "gestures.onnx").read_text() == "labels wave none"


def test_real_training_can_be_stopped_and_reports_a_missing_take(site):
    add_missing_take(site)
    client = site.start_console()
    client.post("/api/training").raise_for_status()
    client.delete("/api/training")
    assert wait_for_training(site)["phase"] == "stopped"
    status = run_training(site)
    assert status["phase"] == "failed" and "gone.mcap" in status["message"]


@pytest.mark.parametrize("has_daemon", [True, False])
def test_record_command_prompts_for_takes_with_or_without_the_daemon(site, monkeypatch, has_daemon):
    module = "ninesight.workflows.recording_session"
    monkeypatch.setattr(f"{module}.review_take", lambda *_: SimpleNamespace(start_s=0.5, end_s=0.6))
    monkeypatch.setattr(f"{module}._MAX_GAP_NS", 10**10)  # a stall on a loaded machine must not discard a take
    monkeypatch.setenv("ALL_PROXY", "unsupported://127.0.0.1")  # raises in a client that reads the environment
    if has_daemon:
        site.start_console('http_names = ["porch.example"]\n[clips]\nmax_mb = 0.001')
    site.start_nodes()
    arguments = ["record", "--config", str(site.config_path), "--gesture", "[b]ow", "--person", "Zoë", "--repeats", "2"]
    result = CliRunner().invoke(
        app, [*arguments, "--seconds", "0.6", "--countdown-s", "0.3", "--json"], catch_exceptions=False
    )
    assert json.loads(result.stdout)["takes"] == 2
    assert "Now: [b]ow" in result.stderr
    if has_daemon:  # its disk quota deletes every event clip, and must not delete the takes
        site.perform_gesture()
        wait_until(lambda: (clips := site.directory / "data" / "clips").exists() and not any(clips.iterdir()))
    annotations = read_annotations(json.loads(result.stdout)["clips"])
    assert [(row.label, row.subject, len(open_take(row.path).names)) for row in annotations] == [
        ("[b]ow", "Zoë", 3)
    ] * 2
    with pytest.raises(InputError, match="--repeats"):
        CliRunner().invoke(app, [*arguments, "--repeats", "0"], catch_exceptions=False)
