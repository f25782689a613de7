"""Runs the two shipped networks. `ninesight.training.keypoints` defines and trains them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from ninesight.common.onnx_file import create_session
from ninesight.focus.geometry import DepthPlanes
from ninesight.tracking.crops import (
    DETECTOR_MM_PER_PX,
    CropWindow,
    WeightedViews,
    build_detector_input,
    build_pose_input,
    compute_parallax,
    measure_motion,
)

_MIN_DETECTION_SCORE = 0.1
_MAX_DETECTOR_SIDE_PX = 512


@dataclass(frozen=True)
class Detection:
    score: float
    neck_px: NDArray[np.float64]
    depth_mm: float


@dataclass(frozen=True)
class PoseEstimate:
    """The keypoint network's output for one window of one frame."""

    window: CropWindow
    heatmaps: NDArray[np.float32]  # (keypoints, rows, columns), each with a sum of 1
    depth_maps_mm: NDArray[np.float32]  # of the keypoint behind the neck, if it is in that cell
    presence: float  # probability that a neck is near the window's centre
    depth_error_mm: float  # of the neck behind the window's plane
    log_scale_error: float  # positive if the body is larger than the window assumes
    motion: float  # `measure_motion` of the input


@cache
def _load_session(name: str) -> Any:
    return create_session((files("ninesight.tracking") / "weights" / f"{name}.onnx").read_bytes())


def detect_people(planes: DepthPlanes, history: Sequence[WeightedViews], depths_mm: NDArray) -> list[Detection]:
    """Candidate necks in the last frame, the best first. One person may be found on several planes."""
    detections = []
    for depth_mm in depths_mm:
        step_px = DETECTOR_MM_PER_PX * planes.ideal_camera.focal_px[0] / depth_mm
        width, height = (min(8 * int(side / step_px / 8 + 2), _MAX_DETECTOR_SIDE_PX) for side in planes.size)
        window = CropWindow(planes.ideal_camera.centre_px, step_px, (width, height), depth_mm)
        crop = build_detector_input(planes, history, window)
        scores = expit(_load_session("detector").run(None, {"crop": crop[None]})[0][0])
        is_peak = (scores >= _MIN_DETECTION_SCORE) & (scores == cv2.dilate(scores, np.ones((3, 3), np.uint8)))
        for row, column in np.argwhere(is_peak):
            neck_px = window.convert_to_view_px(np.array([column, row]))
            detections.append(Detection(float(scores[row, column]), neck_px, float(depth_mm)))
    return sorted(detections, key=lambda detection: -detection.score)


def estimate_pose(planes: DepthPlanes, history: Sequence[WeightedViews], window: CropWindow) -> PoseEstimate:
    parallax = np.array([compute_parallax(planes, window)], np.float32)
    crop = build_pose_input(planes, history, window)
    outputs = _load_session("keypoints").run(None, {"crop": crop[None], "parallax": parallax})
    log_heatmaps, depths_m, (presence_logit, depth_error_m, log_scale_error) = (output[0] for output in outputs)
    return PoseEstimate(
        window=window,
        heatmaps=np.exp(np.maximum(log_heatmaps, -25)),  # denormal numbers would slow the smoothing
        depth_maps_mm=1000 * depths_m,
        presence=float(expit(presence_logit)),
        depth_error_mm=1000 * float(depth_error_m),
        log_scale_error=float(log_scale_error),
        motion=measure_motion(crop),
    )
