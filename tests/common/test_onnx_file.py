import os
import subprocess
import sys
from pathlib import Path

import pytest

ISOLATE = ["unshare", "--net", "--map-root-user"]


def test_running_a_model_writes_no_telemetry(tmp_path):
    if subprocess.run([*ISOLATE, "true"]).returncode:
        pytest.skip("network namespaces are unavailable")
    model_path = Path(__file__).parents[1] / "fixtures" / "gestures-1.onnx"
    script = f"from ninesight.recognition.model_file import load_model; load_model({str(model_path)!r})"
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("ORT_", "XDG_", "CI"))}
    subprocess.run([*ISOLATE, sys.executable, "-c", script], env=environment | {"HOME": str(tmp_path)}, check=True)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
