import json
import logging
import socket
import time
from datetime import UTC, datetime
from itertools import pairwise

import httpx
import pytest
import zmq
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from ninesight.cli.main import app
from ninesight.console.client import fetch_health_report
from ninesight.daemon.diagnostics import run_diagnostics
from ninesight.daemon.service import Daemon
from ninesight.daemon.settings import Site
from ninesight.takes import open_take
from ninesight_calibration.errors import InputError
from tests.daemon.harness import DARK_IMAGE, GESTURE_IMAGE, StubPipeline
from tests.loopback import TEXTURE, find_free_address, make_small_rig, wait_until

GESTURE_FIELDS = {
    "event",
    "label",
    "score",
    "start_s",
    "end_s",
    "emitted_s",
    "depth_mm",
    "cameras",
    "position_mm",
    "zones",
}
HEALTH_FIELDS = {"event", "state", "reason", "fps", "frame_age_ms", "cameras_live", "dropped"}


def read_log(site):
    return [json.loads(line) for line in (site.directory / "data" / "events.jsonl").read_text().splitlines()]


def read_metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_gestures_reach_every_output_and_replay_gives_the_same(site):
    publish = find_free_address()
    site.write_settings(f'publish = "{publish}"\n[clips]\nmax_mb = 50\nmargin_s = 0.1')
    with site.run_daemon(site.directory / "live.mcap"), zmq.Context() as context, context.socket(zmq.SUB) as subscriber:
        site.start_nodes()
        subscriber.subscribe("")
        subscriber.connect(publish)
        assert site.wait_for_state("ok").keys() >= HEALTH_FIELDS
        assert subscriber.recv_multipart()[0] == b"health"
        event = site.perform_gesture()
        assert (
            json.loads(next(body for topic, body in iter(subscriber.recv_multipart, 0) if topic == b"gesture")) == event
        )

    assert event.keys() > GESTURE_FIELDS
    assert (event["label"], event["site"]) == ("wave", "porch #1")
    assert abs((datetime.now(UTC) - datetime.fromisoformat(event["time"])).total_seconds()) < 60
    assert event in read_log(site)
    assert read_log(site)[-1]["reason"] == "the daemon has stopped"
    assert len(open_take(site.directory / "data" / "clips" / f"{event['id']}.mcap", make_small_rig())) > 1

    files = ["--rig", site.directory / "rig.toml", "--model", site.directory / "gestures.onnx"]
    result = CliRunner().invoke(app, [*map(str, ["replay", site.directory / "live.mcap", *files, "--json"])])
    (replayed,) = map(json.loads, result.stdout.splitlines())
    assert replayed == {key: event[key] for key in GESTURE_FIELDS}


def test_a_gesture_in_progress_when_the_daemon_starts_raises_no_event(site, monkeypatch):
    monkeypatch.setattr("ninesight.daemon.service._MID_STREAM_SEQUENCE", 0)
    site.images |= dict.fromkeys(site.images, GESTURE_IMAGE)
    site.start_nodes()
    with site.run_daemon() as daemon:
        wait_until(lambda: daemon.resources.pipeline.now_s > 0.8)
        assert site.perform_gesture()["start_s"] > 0.8


def test_a_crash_is_the_last_state_in_the_log(site, monkeypatch):
    def raise_error(*_):
        raise RuntimeError("injected")

    monkeypatch.setattr(StubPipeline, "process_frame_set", raise_error)
    site.start_nodes()
    with Daemon(Site.load(site.config_path)) as daemon, pytest.raises(SystemExit):
        daemon.run_frame_loop()
    assert read_log(site)[-1]["state"] == "unavailable"
    assert "crashed: RuntimeError('injected')" in read_log(site)[-1]["reason"]


def test_a_calibration_discards_the_movement_in_progress(site):
    site.start_nodes()
    with site.run_daemon() as daemon:
        site.wait_for_state("ok")
        site.show_image(GESTURE_IMAGE)
        daemon.submit_call(lambda: daemon.pause_recognition("calibrating")).result()
        site.wait_for_state("unavailable", "calibrating")
    assert site.output.list_records("gesture") == []


def test_a_new_site_names_each_next_step_and_stores_no_images(site):
    for name in ("rig.toml", "gestures.onnx"):
        (site.directory / name).rename(site.directory / f"later-{name}")
    site.start_nodes()
    with site.run_daemon():
        for name, step in (("rig.toml", "ninesight calibrate"), ("gestures.onnx", "ninesight train")):
            site.wait_for_state("unavailable", step)
            (site.directory / f"later-{name}").rename(site.directory / name)
        site.wait_for_state("ok")
        site.perform_gesture()
    assert {path.name for path in (site.directory / "data").rglob("*")} == {"events.jsonl", "daemon.lock"}


def test_a_reload_accepts_valid_files_and_keeps_the_previous_model_otherwise(site):
    site.start_nodes()
    with site.run_daemon() as daemon:
        (site.directory / "gestures.onnx").write_text("lab")
        with pytest.raises(InputError):
            daemon.request_reload().result()
        site.wait_for_state("degraded", "gestures.onnx: this is no model")
        assert site.perform_gesture()["label"] == "wave"

        (site.directory / "gestures.onnx").write_text("labels point")
        daemon.request_reload().result()
        assert site.perform_gesture()["label"] == "point"
        site.wait_for_state("ok")


def test_an_unavailable_rig_is_reported_once_on_every_interface(site, caplog):
    caplog.set_level(logging.INFO)
    site.write_settings(http=True)
    site.start_nodes(["r0c0", "r0c2"])
    with site.run_daemon(), httpx.Client(base_url=f"http://{site.http}", timeout=30, trust_env=False) as web:
        assert site.wait_for_state("degraded", "r0c1 is missing")["reason"].count("r0c") == 1
        answer = wait_until(lambda: (response := web.get("/healthz")).json()["state"] == "degraded" and response)
        assert answer.status_code == 200
        samples = read_metrics(web)
        assert samples["ninesight_gestures_total", "wave"] == samples["ninesight_dropped_total", "forbidden"] == 0
        assert site.perform_gesture()["cameras"] == 2

        site.images["r0c0"] = DARK_IMAGE
        site.wait_for_state("unavailable", "r0c0 is dark")
        answer = wait_until(lambda: (got := web.get("/healthz")) and "r0c0 is dark" in got.json()["reason"] and got)
        assert answer.status_code == 503
        initial_series, samples = samples.keys(), read_metrics(web)
        assert samples.keys() == initial_series
        assert samples["ninesight_reason", "too_few_cameras"] == 1
        assert samples["ninesight_state", "unavailable"] == samples["ninesight_gestures_total", "wave"] == 1
        assert samples["ninesight_camera_live", "r0c1"] == 0

        findings = run_diagnostics(Site.load(site.config_path), 1, fetch_health_report)
        faults = {finding.subject: finding.text for finding in findings if not finding.ok}
        assert "lens cap" in faults["r0c0"]
        assert "power" in faults["r0c1"]

        count = len(site.output.records)
        wait_until(lambda: len(site.output.records) > count)
    changes = [(record["state"], record["reason"]) for record in read_log(site) if record["event"] == "health"]
    assert all(before != after for before, after in pairwise(changes))
    assert {record.levelno for record in caplog.records if "r0c0 is dark" in record.message} == {logging.ERROR}


def test_a_busy_http_port_and_an_unwritable_log_do_not_stop_recognition(site):
    site.write_settings(http=True)
    (site.directory / "data").write_text("in the way")
    site.start_nodes()
    with socket.create_server(("127.0.0.1", int(site.http.split(":")[1]))), site.run_daemon():
        event = site.perform_gesture()
        site.wait_for_state("degraded", "events wait in memory")
        (site.directory / "data").unlink()
        site.wait_for_state("ok")
    assert event in read_log(site)


def test_exposure_is_set_for_all_cameras_and_the_trigger(site):
    site.write_settings('[trigger]\nport = "/nonexistent/tty"')
    site.images |= dict.fromkeys(site.images, TEXTURE // 6)
    site.start_nodes(exposure_us=4000, gain=1.0)
    with site.run_daemon() as daemon:
        shots = []
        daemon.shot_listeners.append(shots.append)
        wait_until(lambda: shots and [t.frame.exposure_us for t in shots[-1].frames.values()] == [10_000] * 3)
        assert daemon.receiver.trigger.pulse_us == 10_000
        site.wait_for_state("degraded", "the trigger on /nonexistent/tty is unplugged")


def test_the_watchdog_is_notified_only_while_the_loop_runs(site, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{site.listen}")
        systemd.settimeout(30)
        monkeypatch.setenv("NOTIFY_SOCKET", f"@{site.listen}")

        def block_loop():
            systemd.settimeout(0.6)
            start_s = time.monotonic()
            with pytest.raises(TimeoutError):
                while time.monotonic() - start_s < 5:
                    systemd.recv(1024)
            systemd.settimeout(30)

        with site.run_daemon() as daemon:
            assert systemd.recv(1024) == b"READY=1"
            wait_until(lambda: systemd.recv(1024).startswith(b"STATUS=unavailable: too few cameras"))
            daemon.submit_call(block_loop).result()
            wait_until(lambda: systemd.recv(1024) == b"WATCHDOG=1")
