"""Hand gestures through foliage and fences, by integral imaging."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ninesight.evaluation.api import evaluate_gestures
    from ninesight.focus.depth_map import estimate_depth_map
    from ninesight.focus.refocus import compute_focal_stack, refocus
    from ninesight.recognition.recognizer import Recognizer
    from ninesight.stips.detect import Stips, detect_stips
    from ninesight.training.api import train_gestures
    from ninesight_calibration.errors import InputError
    from ninesight_calibration.rig import Rig

# onnxruntime reads this when it is imported; otherwise it stores a device id and uploads usage events.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__all__ = [
    "InputError",
    "Recognizer",
    "Rig",
    "Stips",
    "compute_focal_stack",
    "detect_stips",
    "estimate_depth_map",
    "evaluate_gestures",
    "refocus",
    "train_gestures",
]

_MODULE_BY_NAME = {
    "InputError": "ninesight_calibration.errors",
    "Recognizer": "ninesight.recognition.recognizer",
    "Rig": "ninesight_calibration.rig",
    "Stips": "ninesight.stips.detect",
    "compute_focal_stack": "ninesight.focus.refocus",
    "detect_stips": "ninesight.stips.detect",
    "estimate_depth_map": "ninesight.focus.depth_map",
    "evaluate_gestures": "ninesight.evaluation.api",
    "refocus": "ninesight.focus.refocus",
    "train_gestures": "ninesight.training.api",
}


def __getattr__(name: str) -> Any:
    # On first use, so that `ninesight --help` waits for neither Numba nor OpenCV.
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'ninesight' has no attribute '{name}'")
    globals()[name] = getattr(import_module(_MODULE_BY_NAME[name]), name)
    return globals()[name]
