"""The installer's own logic, under --root, with a Python and a uv that install nothing."""

import os
import subprocess
from pathlib import Path

import pytest

INSTALLER = Path(__file__).parents[2] / "systemd" / "install.sh"
PYTHON = """#!/bin/bash
case "$*" in
    *"-m venv"*) mkdir -p "${!#}/bin" && cp "$0" "${!#}/bin/python" && echo "$*" > "${!#}/venv" ;;
    *"-m pip"*) echo "$*" >> "$(dirname "$0")/../pip" && exit "$PIP_STATUS" ;;
    *numpy*) echo numpy==1.24.2 ;;
    *"import pyrealsense2"*) exit 1 ;;
    *"import picamera2"*) exit "${PICAMERA2_STATUS:-1}" ;;
    --version) echo Python 3.11.2 ;;
esac
"""
UV = """#!/bin/bash
case "$*" in
    "python find"*--managed-python) echo "$UV_PYTHON_INSTALL_DIR/python3" ;;
    "python find"*) [[ $FOUND_PYTHON ]] && echo "$FOUND_PYTHON" ;;
    "python install"*) mkdir -p "$UV_PYTHON_INSTALL_DIR" ;;
    sync*) cd "$UV_PROJECT_ENVIRONMENT" && echo "$*" > uv && mkdir bin && cp /bin/true bin/ninesight ;;
esac
"""


@pytest.fixture
def run_installer(tmp_path):
    for name, script in (("python", PYTHON), ("uv", UV)):
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)

    def run_installer(*arguments, pip_status=0, **variables):
        environment = os.environ | {"PYTHON": str(tmp_path / "python"), "PIP_STATUS": str(pip_status)} | variables
        environment["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
        return subprocess.run([INSTALLER, *(arguments or ["node"]), "--root", tmp_path], env=environment).returncode

    return run_installer


def test_upgrade_keeps_keys_system_numpy_and_the_previous_release(run_installer, tmp_path):
    opt, key = tmp_path / "opt/ninesight", tmp_path / "etc/ninesight/r0c0.key"
    assert run_installer() == 0
    key.write_text("secret")
    assert run_installer() == 0
    second = (opt / "current").resolve()
    assert run_installer() == 0
    assert (opt / "previous").resolve() == second != (opt / "current").resolve()
    assert len(list(opt.glob("release-*"))) == 2
    assert key.read_text() == "secret"
    assert "numpy==1.24.2" in (opt / "current/pip").read_text()
    assert (tmp_path / "etc/systemd/system/ninesight-node@.service").exists()


def test_failed_upgrade_changes_nothing(run_installer, tmp_path):
    run_installer()
    before = {path: path.resolve() for path in (tmp_path / "opt/ninesight").iterdir()}
    assert run_installer(pip_status=1) != 0
    assert {path: path.resolve() for path in (tmp_path / "opt/ninesight").iterdir()} == before


@pytest.mark.parametrize("role", ["node", "host"])
def test_missing_realsense_wheel_is_named_with_its_remedy(run_installer, tmp_path, capfd, role):
    assert run_installer(role, "--realsense", pip_status=1) != 0
    assert "no pyrealsense2 wheel for Python 3.11.2" in capfd.readouterr().err
    assert not [*(tmp_path / "opt/ninesight").iterdir()]


def test_nodes_on_a_host_get_a_separate_environment_with_system_packages(run_installer, tmp_path):
    current = tmp_path / "opt/ninesight/current"
    (tmp_path / "opt/ninesight/release-1/lib/python3.11/site-packages/pyrealsense2").mkdir(parents=True)
    current.symlink_to("release-1")  # a host with one environment for both commands
    assert run_installer("host") == 0
    assert "--system-site-packages" in (current / "node/venv").read_text()
    assert all(name in (current / "node/pip").read_text() for name in ("pyrealsense2", "edge[opencv]", "numpy==1.24.2"))
    assert (tmp_path / "usr/local/bin/ninesight-node").resolve() == current.resolve() / "node/bin/ninesight-node"
    assert "--locked" in (current / "uv").read_text()


@pytest.mark.parametrize(("found_path", "is_used"), [("/bin/true", True), ("/home/python3", False), ("", False)])
def test_daemon_interpreter_is_readable_in_the_sandbox(run_installer, tmp_path, found_path, is_used):
    assert run_installer("host", FOUND_PYTHON=found_path) == 0
    expected_path = found_path if is_used else tmp_path / "opt/ninesight/python/python3"
    assert f"--python {expected_path} " in (tmp_path / "opt/ninesight/current/uv").read_text()


def test_unsupported_system_python_fails_a_host_only_if_it_has_picamera2(run_installer, tmp_path, capfd):
    assert run_installer("host", pip_status=1, PICAMERA2_STATUS="0") != 0
    assert run_installer("host", pip_status=1) == 0
    assert "will use the daemon's Python" in capfd.readouterr().err
    assert not (tmp_path / "opt/ninesight/current/node").exists()
