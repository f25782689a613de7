import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import ninesight_edge

ROOT = Path(__file__).parents[2]
needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")


@needs_systemd
@pytest.mark.parametrize("unit", ["ninesight.service", "ninesight-node@r0c0.service"])
def test_units_pass_verification_and_the_security_threshold(tmp_path, unit):
    name = unit.replace("r0c0", "")
    text = (ROOT / "systemd" / name).read_text()
    (tmp_path / name).write_text(text.replace("/opt/ninesight/current/bin", str(Path(sys.executable).parent)))
    result = subprocess.run(["systemd-analyze", "verify", tmp_path / unit], capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
    subprocess.run(["systemd-analyze", "security", "--offline=yes", "--threshold=30", tmp_path / unit], check=True)


def test_full_and_slim_wheels_have_the_same_version():
    full, slim = (
        tomllib.loads((directory / "pyproject.toml").read_text())["project"] for directory in (ROOT, ROOT / "edge")
    )
    assert slim["version"] == full["version"] == ninesight_edge.__version__
    assert slim["scripts"].items() <= full["scripts"].items()
