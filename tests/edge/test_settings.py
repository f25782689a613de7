import json
import subprocess
import sys
from pathlib import Path

import pytest

from ninesight.ingest.keys import Keyring
from ninesight_edge.errors import EdgeError
from ninesight_edge.settings import load_node_settings
from ninesight_edge.tickets import parse_ticket

VALID_SETTINGS = (
    'camera = "r0c0"\nhost = "tcp://127.0.0.1:5909"\nsource = "file"\npath = "prise é/r0c0.avi"\nstart_at = 17\n'
)


def write_and_load_settings(tmp_path, text, encoding="utf-8"):
    (tmp_path / "node.toml").write_bytes(text.encode(encoding))
    return load_node_settings(tmp_path / "node.toml")


def run_node_command(*arguments, stdin=""):
    command = [sys.executable, "-m", "ninesight_edge", *map(str, arguments)]
    return subprocess.run(command, input=stdin, text=True, capture_output=True)


def test_case_line_endings_and_bom_do_not_change_settings(tmp_path):
    clean = write_and_load_settings(tmp_path, VALID_SETTINGS)
    assert clean.device.path == tmp_path / "prise é" / "r0c0.avi"
    saved = VALID_SETTINGS.replace("camera", "Camera").replace('"file"', '"File"').replace("\n", "\r\n\r\n")
    assert (
        write_and_load_settings(tmp_path, saved.replace('"prise é/r0c0.avi"', r"'prise é\r0c0.avi'"), "utf-8-sig")
        == clean
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("start_at", "startat", "unknown key 'startat'; did you mean 'start_at'"),
        ("source", "sorce", "did you mean 'source'"),
        ('source = "file"', "", "source is missing"),
        ('"file"', '"webcam"', "must be one of file, picamera"),
        ("17", '"soon"', "start_at must be a number"),
        ("17", "nan", "start_at must be a number"),
        ("tcp://", "", "write it like tcp://"),
        ("127.0.0.1", "host.local", "requires encryption"),
        ("é/r0c0", "é\\r0c0", "single quotes"),
        ("é/r0c0", "é\\cam", "not valid TOML"),
        ('"file"', "\u201cfile\u201d", "line 3.*straight quotes"),
        ("start_at", "format = 2\nbegin_at", "reads format 1, not 2"),
        ('"r0c0"', '""', "printable"),
    ],
)
def test_invalid_setting_is_named_in_the_error(tmp_path, old, new, message):
    with pytest.raises(EdgeError, match=f"node.toml: .*{message}"):
        write_and_load_settings(tmp_path, VALID_SETTINGS.replace(old, new))


def test_missing_source_file_exits_without_traceback(tmp_path):
    write_and_load_settings(tmp_path, VALID_SETTINGS)
    result = run_node_command("--config", tmp_path / "node.toml")
    assert result.returncode == 1
    assert "r0c0.avi: there is no such file" in result.stderr
    assert "Traceback" not in result.stderr


def test_enrolling_writes_a_private_key_and_keeps_the_settings(tmp_path):
    board, settings = tmp_path / "board", 'camera = "r0c0"\nsource = "file"\npath = "a.avi"\n'
    board.mkdir()
    (board / "r0c0.toml").write_text(settings)
    ticket = Keyring(tmp_path / "keys").enroll_cameras(["r0c0", "depth"], "tcp://porch.local:5909")

    assert "ticket is incomplete" in run_node_command("enroll", "--dir", board, stdin=ticket.format_line()[:-9]).stderr
    result = run_node_command("enroll", "--dir", board, "--json", stdin=ticket.format_line() + "\r\n")
    assert [json.loads(command)["camera"] for command in result.stdout.splitlines()] == ["r0c0", "depth"]
    assert (board / "r0c0.toml").read_text() == settings
    assert "kinect" in (board / "depth.toml").read_text()
    node = load_node_settings(board / "r0c0.toml")
    assert (node.host, node.ticket) == ("tcp://porch.local:5909", ticket)

    (board / "r0c0.key").chmod(0o644)
    with pytest.raises(EdgeError, match="chmod 600"):
        load_node_settings(board / "r0c0.toml")


def test_format_1_settings_load():
    node = load_node_settings(Path(__file__).parents[1] / "fixtures" / "node-1.toml")
    assert (node.camera, node.jpeg_quality, node.device.loop) == ("r0c0", 80, True)


def test_format_1_ticket_parses():
    text = (Path(__file__).parents[1] / "fixtures" / "ticket-1.txt").read_text()
    assert parse_ticket(text, "fixture") == ("tcp://porch.local:5909", b"0" * 40, b"1" * 40, ("r0c0",))


def test_node_imports_no_host_dependencies():
    script = "import sys, ninesight_edge.node, ninesight_edge.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"cv2", "pydantic", "typer", "ninesight", "ninesight_calibration"} & {*loaded}
