"""Classifies a take that holds one gesture."""

from pathlib import Path

from ninesight.features.flow_features import FlowFeatures, describe_cells
from ninesight.features.paper import PaperFeatures
from ninesight.focus.geometry import DepthPlanes
from ninesight.focus.rectify import compute_view_size
from ninesight.recognition.model import NONE_LABEL, GestureModel
from ninesight.takes import Annotation
from ninesight.takes.sidecar_rig import load_take_rig
from ninesight.tracking.poses import Pose
from ninesight.training.arm_movements import find_gesture_windows
from ninesight.training.extraction import find_main_segment
from ninesight.training.flow_extraction import read_gesture_cells
from ninesight.training.paper_extraction import extract_array_descriptors
from ninesight_calibration.rig import Rig


def classify_take(path: Path, model: GestureModel, rig: Rig | None, fps: float | None = None) -> tuple[str, float]:
    """The best gesture and its score; `none` only if no movement is detected in the working distance."""
    annotation, rig, features = Annotation(path, NONE_LABEL, ""), load_take_rig(path, rig), model.features
    if isinstance(features, PaperFeatures):  # describes the whole take, as its training does
        (descriptors,) = extract_array_descriptors(annotation, rig, fps, (features,))
        return model.predict_gesture(descriptors) if len(descriptors) else (NONE_LABEL, 1.0)
    if isinstance(features, FlowFeatures):
        cells = read_gesture_cells(annotation, rig, fps, features)
        return (NONE_LABEL, 1.0) if cells is None else model.predict_gesture(describe_cells(cells))
    poses: list[Pose] = []
    segment = find_main_segment(annotation, rig, fps, features.analysis, poses if model.window_durations_s else None)
    if segment is None:
        return NONE_LABEL, 1.0
    planes = DepthPlanes(rig, compute_view_size(rig, features.analysis.view_size))
    windows, _ = find_gesture_windows(segment, poses) or (None, None)
    return model.predict_gesture(features.describe_segment(segment, planes), windows)
