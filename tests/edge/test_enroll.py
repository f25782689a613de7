"""Enrolment on a board whose sudo needs a terminal, and the files that it writes."""

import fcntl
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from ninesight.cli.main import app
from ninesight_edge import tickets
from tests.loopback import wait_until

ROOT = Path(__file__).parents[2]
TICKET = tickets.Ticket("tcp://127.0.0.1:5909", b"0" * 40, b"1" * 40, ("r0c0",))
ENROLL_COMMAND = [sys.executable, "-m", "ninesight_edge", "enroll", "--dir"]


@pytest.mark.parametrize(
    "name", ["docs/deployment.md", "systemd/install.sh", "edge/ninesight_edge/cli.py", "host/ninesight/cli/enroll.py"]
)
def test_every_remote_sudo_has_a_terminal_for_its_password(name):
    text = (ROOT / name).read_text()
    commands = re.findall(r"(?:\|\s*)?ssh [^\n]*?sudo", text)
    assert commands
    assert [command for command in commands if not command.startswith("ssh -t ")] == []


def test_host_ticket_can_be_pasted_at_a_terminal_more_than_once(tmp_path):
    CliRunner().invoke(app, ["init", str(tmp_path), "--lan"])
    result = CliRunner().invoke(app, ["enroll", "r0c0", "--config", str(tmp_path / "site.toml")])
    assert "ssh -t BOARD sudo ninesight-node enroll" in result.stderr
    for _ in range(2):
        controller, terminal = os.openpty()
        streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
        with subprocess.Popen([*ENROLL_COMMAND, tmp_path / "board"], start_new_session=True, **streams) as process:
            assert b"Paste the ticket" in os.read(controller, 4096)
            os.write(controller, result.stdout.encode())
        assert process.returncode == 0
        assert tickets.PREFIX.encode() not in os.read(controller, 4096)
        os.close(controller)
        os.close(terminal)
        assert (tmp_path / "board/r0c0.key").read_text() == result.stdout


def test_enrolment_waits_for_the_directory_lock_and_keeps_settings_written_under_it(tmp_path):
    descriptor = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    with subprocess.Popen([*ENROLL_COMMAND, tmp_path], stdin=subprocess.PIPE, text=True) as process:
        try:
            process.stdin.write(TICKET.format_line())
            process.stdin.close()
            wait_until(lambda: process.poll() is not None or has_open_directory(process.pid, tmp_path))
            assert not [*tmp_path.iterdir()]
            (tmp_path / "r0c0.toml").write_text("# existing settings\n")
        finally:
            os.close(descriptor)
    assert (tmp_path / "r0c0.toml").read_text() == "# existing settings\n"
    assert (tmp_path / "r0c0.key").stat().st_mode & 0o777 == 0o600


def has_open_directory(pid, directory):
    try:
        return any(link.readlink() == directory for link in Path(f"/proc/{pid}/fd").iterdir())
    except FileNotFoundError:  # the descriptor was closed after it was listed
        return False


@pytest.mark.parametrize(("mode", "expected_mode"), [(0o400, 0o400), (0o644, 0o600)])
def test_replacing_a_key_keeps_its_owner_and_its_private_mode(tmp_path, mode, expected_mode):
    path = tmp_path / "r0c0.key"
    path.touch()
    path.chmod(mode)
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    before = path.stat()
    tickets.write_private_file(path, "secret")
    after = path.stat()
    assert (after.st_uid, after.st_gid, after.st_mode & 0o777) == (before.st_uid, before.st_gid, expected_mode)


def test_failed_write_leaves_no_temporary_copy_of_the_secret(tmp_path):
    (tmp_path / "r0c0.key").mkdir()
    with pytest.raises(IsADirectoryError):
        tickets.write_private_file(tmp_path / "r0c0.key", "secret")
    assert [path.name for path in tmp_path.iterdir()] == ["r0c0.key"]
