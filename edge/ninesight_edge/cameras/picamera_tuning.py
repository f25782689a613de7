"""libcamera's tuning for a Pi camera, without the algorithms that adapt to the scene. No control disables those."""

import subprocess
import sys
from functools import cache
from typing import Any

_QUERY_TIMEOUT_S = 15
_QUERY_SCRIPT = """
import sys, picamera2
with picamera2.Picamera2(int(sys.argv[1])) as camera:
    properties = camera.camera_properties
    is_monochrome = properties.get("ColorFilterArrangement") == 5  # libcamera's MONO
    print(properties["Model"] + "_mono" * is_monochrome + ".json")
"""


def load_fixed_tuning(picamera2: Any, index: int) -> dict[str, Any]:
    """Return the default tuning of camera `index`, with its adaptive parts disabled. Raises RuntimeError."""
    tuning: dict[str, Any] = picamera2.Picamera2.load_tuning_file(query_tuning_filename(index))
    for algorithms in tuning.get("algorithms", [tuning]):  # format 1 has them at the top level
        if "rpi.contrast" in algorithms:
            algorithms["rpi.contrast"]["ce_enable"] = 0
        if "rpi.alsc" in algorithms:
            algorithms["rpi.alsc"]["n_iter"] = 0  # the calibrated lens shading tables still apply
        denoise = algorithms.get("rpi.denoise", {})
        for profile in denoise.values() if "normal" in denoise else [denoise]:
            profile.pop("tdn", None)  # temporal denoise
    return tuning


@cache
def query_tuning_filename(index: int) -> str:
    """Query in a subprocess: libcamera loads the tuning when a process first lists cameras, and ignores a later one."""
    command = [sys.executable, "-P", "-c", _QUERY_SCRIPT, str(index)]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=_QUERY_TIMEOUT_S)
    except subprocess.TimeoutExpired as error:
        raise RuntimeError(f"libcamera did not respond within {_QUERY_TIMEOUT_S} s") from error
    if result.returncode:
        raise RuntimeError(result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}")
    return result.stdout.strip().rpartition("\n")[2]
