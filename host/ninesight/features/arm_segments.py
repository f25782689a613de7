"""Turns a span of one person's poses into a segment, whose STIPs are then taken in the body's frame."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.polynomial import polynomial
from numpy.typing import NDArray

from ninesight.focus.arrays import UInt8Array
from ninesight.focus.geometry import DepthPlanes
from ninesight.tracking.analyzer import Observation
from ninesight.tracking.motion import CELL_PX, find_largest_region
from ninesight.tracking.motion_tracks import TrackSample
from ninesight.tracking.poses import Keypoint, Pose
from ninesight.tracking.segmentation import MotionSegment, build_segment

_ARM_KEYPOINTS = np.arange(Keypoint.LEFT_SHOULDER, Keypoint.RIGHT_HAND + 1).reshape(2, 3)  # shoulder, elbow, hand
_ARM_RADIUS_MM = 200.0  # covers the fingers and the tracker's usual error
_MIN_SPREAD_RATIO = 0.55  # an arm takes no part if its hand moves less than this, relative to the other
_MIN_MOVING_SAMPLE_COUNT = 4
_MIN_TRUSTED_CONFIDENCE = 0.5
_BODY_PATH_DEGREE = 2  # a polynomial fit, since the neck's jitter would appear as motion


def build_arm_segment(
    poses: Sequence[Pose], observations: Sequence[Observation], planes: DepthPlanes, now_s: float
) -> MotionSegment | None:
    """The motion along the moving arms. None if the images show none there, as when a keypoint jumps to a leaf."""
    times_s = np.array([pose.time_s for pose in poses])
    keypoints_px = np.array([pose.keypoints_px for pose in poses])
    coefficients = polynomial.polyfit(times_s - times_s[0], keypoints_px[:, Keypoint.NECK], _BODY_PATH_DEGREE)
    body_offsets_px = polynomial.polyval(times_s - times_s[0], coefficients).T
    body_offsets_px -= body_offsets_px.mean(axis=0)
    keypoints_px = keypoints_px - body_offsets_px[:, None]
    spreads_px = np.linalg.norm(keypoints_px[:, _ARM_KEYPOINTS[:, -1]].std(axis=0), axis=1)
    arms = _ARM_KEYPOINTS[spreads_px >= _MIN_SPREAD_RATIO * spreads_px.max()]
    # The area that the arms sweep over the whole span also covers the frames in which the tracker lost a hand.
    swept_area = _draw_arms(keypoints_px[:, arms].reshape(-1, 3, 2), poses[0].depth_mm, planes)

    motions = {observation.time_s: observation.motion for observation in observations}
    samples, sample_offsets_px = [], []
    for pose, offset_px in zip(poses, body_offsets_px, strict=True):
        if motion := motions.get(pose.time_s):
            translation = np.c_[np.eye(2), offset_px / CELL_PX]
            cells = motion.moving_mask & (cv2.warpAffine(swept_area, translation, swept_area.shape[::-1]) > 0)
            depth_mm = float(pose.keypoints_mm[arms[:, -1], 2].mean() + pose.depth_mm) / 2
            amplitudes = np.sqrt(motion.peak_energy.clip(0)) * cells
            samples.append(TrackSample(pose.time_s, amplitudes, np.zeros_like(cells), int(cells.sum()), depth_mm))
            sample_offsets_px.append(offset_px)
    if np.mean([pose.keypoint_confidences[arms[:, -1]] for pose in poses], axis=0).max() >= _MIN_TRUSTED_CONFIDENCE:
        has_motion = np.array([sample.amplitudes.any() for sample in samples], bool)
    else:  # an uncertain hand may be jumping between scattered flickers on something that is no person
        has_motion = np.array([find_largest_region(sample.amplitudes > 0) is not None for sample in samples], bool)
    if (has_motion[1:] & has_motion[:-1]).sum() < _MIN_MOVING_SAMPLE_COUNT:
        return None
    return replace(build_segment(observations, samples, now_s), body_offsets_px=np.array(sample_offsets_px))


def _draw_arms(arms_px: NDArray, depth_mm: float, planes: DepthPlanes) -> UInt8Array:
    """A mask over the motion cells."""
    mask = np.zeros((planes.size[1] // CELL_PX, planes.size[0] // CELL_PX), np.uint8)
    thickness = 2 * _ARM_RADIUS_MM * planes.ideal_camera.focal_px[0] / depth_mm / CELL_PX
    cv2.polylines(mask, list((arms_px // CELL_PX).astype(np.int32, order="C")), False, 1, max(round(thickness), 1))
    return mask
