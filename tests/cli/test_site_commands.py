"""The site commands: init, enroll, record, doctor and run."""

import json
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from ninesight.cli.main import app
from ninesight.daemon.service import Daemon
from ninesight.daemon.settings import Site
from ninesight.ingest.keys import Keyring
from ninesight.takes import open_take
from ninesight_calibration.errors import InputError
from ninesight_edge.tickets import parse_ticket
from tests.daemon.harness import DARK_IMAGE, install_stub_pipeline
from tests.loopback import TEXTURE, TriggeredCamera, find_free_address, make_small_rig, run_node, wait_until

NINESIGHT = Path(sys.executable).with_name("ninesight")


def invoke_command(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)


@contextmanager
def start_command(*arguments):
    with subprocess.Popen([NINESIGHT, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        try:
            yield child
        finally:
            child.kill()


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "site.toml"
    path.write_text(f'listen = "{find_free_address()}"\nhttp = ""\nmax_age_ms = 3000\ndeadline_ms = 200\n')
    return path


@contextmanager
def run_nodes(config, **images):
    with ExitStack() as stack:
        for name, image in images.items():
            stack.enter_context(run_node(name, Site.load(config).listen, TriggeredCamera(lambda _, image=image: image)))
        yield


def test_init_writes_settings_that_work_and_never_overwrites(tmp_path):
    path = Path(json.loads(invoke_command("init", tmp_path / "porch", "--json").stdout)["path"])
    assert (Site.load(path).listen, Site.load(path).rig) == ("tcp://127.0.0.1:5909", tmp_path / "porch" / "rig.toml")
    with pytest.raises(InputError, match="already exists"):
        invoke_command("init", tmp_path / "porch")

    title, *lines = path.read_text().splitlines()
    path.write_text("\n".join([title, *(line.removeprefix("# ") for line in lines)]))
    assert Site.load(path).clips.max_mb == 500


def test_settings_accept_editor_variants_and_name_each_error(tmp_path):
    path = tmp_path / "site.toml"
    path.write_text("RIG = 'réglages\\rig.toml'\r\nListen = 'TCP://localhost:7000'\r\n", encoding="utf-8-sig")
    assert (Site.load(path).rig, Site.load(path).listen) == (tmp_path / "réglages" / "rig.toml", "tcp://127.0.0.1:7000")
    for text, expected_message in {
        "datadir = 'd'": "did you mean 'data_dir'",
        "listen = '5909'": "write it like tcp://",
        "[mqtt]\nhots = 'h'": "did you mean 'host'",
        'rig = "new\\rig.toml"': "single quotes",
        "[trigger]\nport = 'p'\npulse_us = 40000": "at most 32833",
    }.items():
        path.write_text(text)
        with pytest.raises(InputError, match=f"site.toml: .*{expected_message}"):
            Site.load(path)


def test_enroll_includes_the_host_name_and_stores_no_board_secret(tmp_path):
    invoke_command("init", tmp_path, "--lan")
    site = ["--config", tmp_path / "site.toml"]
    ticket = parse_ticket(invoke_command("enroll", "r0c0", "--host-name", "porch.local", *site).stdout, "test")
    assert (ticket.host, ticket.cameras) == ("tcp://porch.local:5909", ("r0c0",))
    for path in (tmp_path / "data" / "keys").iterdir():
        assert path.stat().st_mode & 0o077 == 0
        assert ticket.secret_key not in path.read_bytes()

    for arguments, expected_message in (
        (["r0c0"], "--replace"),
        (["../x"], "not a valid camera name"),
        (["r9c9", "--revoke"], "not enrolled"),
    ):
        with pytest.raises(InputError, match=expected_message):
            invoke_command("enroll", *arguments, *site)
    replacement = parse_ticket(invoke_command("enroll", "r0c0", "--replace", *site).stdout, "test")
    assert replacement.host_key == ticket.host_key
    assert replacement.secret_key != ticket.secret_key
    assert json.loads(invoke_command("enroll", "--json", *site).stdout)["camera"] == "r0c0"
    invoke_command("enroll", "r0c0", "--revoke", *site)
    assert not invoke_command("enroll", *site).stdout

    (tmp_path / "data" / "keys" / "host.key").write_text("cut sho")
    with pytest.raises(InputError, match="damaged"):
        invoke_command("enroll", "r0c0", *site)


def test_a_format_1_key_list_still_opens(tmp_path):
    (tmp_path / "enrolled.toml").write_bytes((Path(__file__).parents[1] / "fixtures" / "enrolled-1.toml").read_bytes())
    keys = Keyring(tmp_path)
    keys.reload_cameras()
    assert keys.cameras == {"r0c0": "0" * 40}


def test_record_needs_no_rig_and_stores_full_size_with_depth(config):
    out, depth = config.with_name("wave.mcap"), np.full((240, 320), 2100, np.uint16)
    with (
        run_nodes(config, left=TEXTURE, right=255 - TEXTURE, depth=depth),
        start_command("record", out, "--config", config, "--seconds", "0.5", "--json") as child,
    ):
        summary = json.loads(child.communicate()[0])
    take = open_take(out)
    assert (take.names, len(take)) == (("left", "right"), summary["sets"])
    complete_set = next(
        frame_set
        for frame_set in take.frame_sets()
        if frame_set.views[1] is not None and frame_set.depth_mm is not None
    )
    assert abs(complete_set.views[1].astype(int) - (255 - TEXTURE)).mean() < 2
    assert np.array_equal(complete_set.depth_mm, depth)
    with pytest.raises(InputError, match="already exists"):
        invoke_command("record", out, "--config", config)


def test_doctor_names_each_faulty_camera_and_its_fix(config, monkeypatch):
    install_stub_pipeline(monkeypatch)
    make_small_rig(cols=4).save(config.with_name("rig.toml"))
    with run_nodes(config, r0c0=TEXTURE, r0c1=DARK_IMAGE, r0c2=TEXTURE[:180], stray=TEXTURE):
        result = invoke_command("doctor", "--config", config, "--seconds", 2.5, "--json")
    findings = {finding["subject"]: finding["text"] for finding in map(json.loads, result.stdout.splitlines())}
    assert result.exit_code == 1
    assert "ninesight train" in findings["files"]
    assert "lens cap" in findings["r0c1"]
    assert "restore its mode" in findings["r0c2"]
    assert "check its power" in findings["r0c3"]
    assert "not in the rig" in findings["stray"]


def test_the_daemon_runs_with_no_rig_survives_sighup_and_stops_cleanly(config):
    with run_nodes(config, any=TEXTURE), start_command("run", "--config", config, "--json") as child:
        health = wait_until(lambda: (line := json.loads(child.stdout.readline()))["cameras_live"] and line)
        child.send_signal(signal.SIGHUP)
        wait_until(lambda: "reloaded" in child.stderr.readline())
        child.terminate()
        assert child.wait() == 0
    assert health["state"] == "unavailable"
    assert "ninesight calibrate" in health["reason"]


def test_a_foreign_model_is_a_short_message(config):
    make_small_rig().save(config.with_name("rig.toml"))
    config.with_name("gestures.onnx").write_bytes(b"not a model")
    with pytest.raises(InputError, match=r"gestures\.onnx"):
        Daemon(Site.load(config))


def test_the_daemon_imports_neither_training_nor_calibration_nor_video():
    modules = ", ".join(
        f"ninesight.{name}" for name in ("recognition.model_file", "recognition.pipeline", "console.server")
    )
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"], text=True)
    assert not {"sklearn", "skl2onnx", "joblib", "matplotlib", "scipy.optimize", "av"} & {*loaded.split()}


def test_journald_gets_a_priority_on_every_line(tmp_path):
    script = "from ninesight_edge.systemd import *; configure_logging(); logging.info('a'); logging.error('b\\nc')"
    with (tmp_path / "journal").open("w") as journal:
        status = (tmp_path / "journal").stat()
        environment = {"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino}"}
        subprocess.run([sys.executable, "-c", script], stderr=journal, env=environment, check=True)
    assert (tmp_path / "journal").read_text() == "<6>a\n<3>b\n<3>c\n"
