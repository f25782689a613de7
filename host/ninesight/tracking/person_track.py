"""One tracked person: the state that positions their window, and the frames that await smoothing."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ninesight.focus.arrays import Float32Array
from ninesight.focus.geometry import DepthPlanes
from ninesight.tracking.crops import WeightedViews, make_pose_window
from ninesight.tracking.heatmaps import compute_likelihood, compute_posterior, locate_keypoints, propagate_belief
from ninesight.tracking.networks import Detection, PoseEstimate, estimate_pose
from ninesight.tracking.poses import Keypoint, Pose
from ninesight.tracking.sensed_depth import SensedPoints

LOOKAHEAD_FRAME_COUNT = 1
_ARM_KEYPOINTS = [Keypoint.LEFT_ELBOW, Keypoint.LEFT_HAND, Keypoint.RIGHT_ELBOW, Keypoint.RIGHT_HAND]
_MIN_MOTION = 0.01  # about a hand
_STILLNESS_TIMEOUT_S = 10.0  # furniture that somebody walked past then counts as still again
_BODY_SCALE_RANGE = (0.55, 1.35)
# Gains of the exponential filters, for each analysed frame. A new track starts with running means.
_DEPTH_GAIN, _SCALE_GAIN, _PRESENCE_GAIN, _VELOCITY_GAIN = 0.4, 0.06, 0.2, 0.3
_TORSO_RADIUS_MM, _HAND_RADIUS_MM = 120.0, 45.0
_TORSO_HALF_DEPTH_MM, _HAND_HALF_DEPTH_MM = 100.0, 20.0  # the depth sensor sees surfaces, not joints
_HAND_GATE_MM = 300.0  # a sensed surface farther than this from the network's estimate is not the hand


@dataclass(frozen=True)
class _PendingFrame:
    time_s: float
    estimate: PoseEstimate
    likelihood: Float32Array
    filtered: Float32Array  # the forward belief
    sensed: SensedPoints | None
    depth_mm: float
    is_depth_measured: bool
    body_scale: float
    presence: float


class PersonTrack:
    def __init__(self, track_id: int, planes: DepthPlanes, detection: Detection) -> None:
        self.track_id, self._planes = track_id, planes
        self.neck_px, self.depth_mm = detection.neck_px, detection.depth_mm
        self.presence, self._body_scale = 0.0, 1.0
        self.has_moved = False  # within `_STILLNESS_TIMEOUT_S`
        self._motion_time_s = -np.inf
        self.arm_points_px = np.empty((0, 2))  # confident elbows and hands of the last frame
        self.detector_score = detection.score  # running mean of the best score near the neck
        self._velocity_px = np.zeros(2)  # for each frame
        self._frame_count, self._is_depth_measured = 0, False
        self._belief: Float32Array | None = None
        self._pending: deque[_PendingFrame] = deque()

    def refine_window(self, history: Sequence[WeightedViews], sensed: SensedPoints | None) -> PoseEstimate:
        """Run the network on the last frame, and correct the position, depth and size by its output."""
        window = make_pose_window(self._planes, self.neck_px + self._velocity_px, self.depth_mm, self._body_scale)
        estimate = estimate_pose(self._planes, history, window)
        cells, _, confidences = locate_keypoints(estimate.heatmaps, estimate.heatmaps, estimate.depth_maps_mm)
        # Occluder residue can resemble a torso, but seldom has a distinct head and neck.
        presence = estimate.presence * float(confidences[Keypoint.HEAD] * confidences[Keypoint.NECK])
        min_gain = 1 / (self._frame_count + 1)
        self.presence += max(_PRESENCE_GAIN, min_gain) * (presence - self.presence)
        trust = min(2 * estimate.presence, 1)  # coast while the person is hidden

        keypoints_px = window.convert_to_view_px(cells)
        self.arm_points_px = keypoints_px[_ARM_KEYPOINTS][confidences[_ARM_KEYPOINTS] > 0.3]
        innovation_px = trust * (keypoints_px[Keypoint.NECK] - window.centre_px)
        self.neck_px = window.centre_px + 0.8 * innovation_px
        if self._frame_count:
            self._velocity_px = 0.85 * self._velocity_px + _VELOCITY_GAIN * innovation_px

        depth_error_mm = self._measure_depth_error_mm(estimate, keypoints_px, history[-1], sensed)
        self._is_depth_measured = depth_error_mm is not None
        depth_gain, scale_gain = trust * max(_DEPTH_GAIN, min_gain), trust * max(_SCALE_GAIN, min_gain)
        if depth_error_mm is None:
            self.depth_mm *= np.exp(-depth_gain * estimate.log_scale_error)
        else:
            measured_scale = self._body_scale * np.exp(estimate.log_scale_error) * (1 + depth_error_mm / self.depth_mm)
            self._body_scale += scale_gain * (np.clip(measured_scale, *_BODY_SCALE_RANGE) - self._body_scale)
            self.depth_mm += depth_gain * depth_error_mm
        return estimate

    def add_frame(self, history: Sequence[WeightedViews], sensed: SensedPoints | None) -> None:
        estimate = self.refine_window(history, sensed)
        self._frame_count += 1
        if estimate.motion >= _MIN_MOTION:
            self._motion_time_s = history[-1].time_s
        self.has_moved = history[-1].time_s - self._motion_time_s < _STILLNESS_TIMEOUT_S
        likelihood = compute_likelihood(estimate.heatmaps)
        self._belief = likelihood * (1 if self._belief is None else propagate_belief(self._belief))
        state = float(self.depth_mm), self._is_depth_measured, float(self._body_scale), self.presence
        self._pending.append(_PendingFrame(history[-1].time_s, estimate, likelihood, self._belief, sensed, *state))

    def pop_poses(self, lookahead_frame_count: int = LOOKAHEAD_FRAME_COUNT) -> list[Pose]:
        """The poses of the frames that have at least `lookahead_frame_count` frames after them."""
        poses = []
        while len(self._pending) > lookahead_frame_count:
            frame = self._pending.popleft()
            posterior = compute_posterior(frame.filtered, [later.likelihood for later in self._pending])
            poses.append(self._make_pose(frame, posterior))
        return poses

    def _measure_depth_error_mm(
        self, estimate: PoseEstimate, keypoints_px: NDArray, frame: WeightedViews, sensed: SensedPoints | None
    ) -> float | None:
        has_parallax = frame.present.sum() > 1
        if sensed:
            chest_px = 0.7 * keypoints_px[Keypoint.NECK] + 0.3 * keypoints_px[Keypoint.PELVIS]
            tolerance_mm = self.depth_mm * (0.2 if has_parallax else 0.45)
            range_mm = self.depth_mm - tolerance_mm, self.depth_mm + tolerance_mm
            if surface_mm := sensed.measure_depth_mm(chest_px, _TORSO_RADIUS_MM, range_mm, quantile=0.7):
                return surface_mm + _TORSO_HALF_DEPTH_MM - self.depth_mm
        max_error_mm = 0.3 * self.depth_mm
        return float(np.clip(estimate.depth_error_mm, -max_error_mm, max_error_mm)) if has_parallax else None

    def _make_pose(self, frame: _PendingFrame, posterior: Float32Array) -> Pose:
        estimate, ideal = frame.estimate, self._planes.ideal_camera
        cells, offsets_mm, confidences = locate_keypoints(estimate.heatmaps, posterior, estimate.depth_maps_mm)
        keypoints_px, depths_mm = estimate.window.convert_to_view_px(cells), frame.depth_mm + offsets_mm
        for hand in (Keypoint.LEFT_HAND, Keypoint.RIGHT_HAND):
            range_mm = depths_mm[hand] - _HAND_GATE_MM, depths_mm[hand] + _HAND_GATE_MM
            if frame.sensed and (
                surface_mm := frame.sensed.measure_depth_mm(keypoints_px[hand], _HAND_RADIUS_MM, range_mm, quantile=0.3)
            ):
                depths_mm[hand] = surface_mm + _HAND_HALF_DEPTH_MM
        rays = np.column_stack([(keypoints_px - ideal.centre_px) / ideal.focal_px, np.ones(len(Keypoint))])
        return Pose(
            track_id=self.track_id,
            time_s=frame.time_s,
            depth_mm=frame.depth_mm,
            is_depth_measured=frame.is_depth_measured,
            confidence=frame.presence,
            keypoints_px=keypoints_px.astype(np.float32),
            keypoints_mm=(rays * depths_mm[:, None]).astype(np.float32),
            keypoint_confidences=(confidences * estimate.presence).astype(np.float32),
            body_scale=frame.body_scale,
        )
