"""Finds people behind the occluder, and follows each one's arms at their own depth."""

from collections import deque
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from ninesight.focus.geometry import DepthPlanes
from ninesight.tracking.crops import HISTORY_LENGTH, WeightedViews
from ninesight.tracking.motion import MIN_REGION_CELLS
from ninesight.tracking.networks import Detection, detect_people
from ninesight.tracking.person_track import PersonTrack
from ninesight.tracking.poses import Pose
from ninesight.tracking.sensed_depth import SensedPoints
from ninesight_calibration.rig import Rig

MAX_TRACK_COUNT = 4
_MAX_GAP_S = 0.5  # a track does not continue between frames that are further apart
_IDLE_DETECTION_PERIOD_S, _TRACKING_DETECTION_PERIOD_S = 0.19, 0.32
_EXPLAINED_DETECTION_PERIOD_S = 0.65  # while all motion is within the reach of tracked people
_REJECTION_TIMEOUT_S = 1.0  # while somebody is tracked, a rejected candidate is not verified again for this long
_STILL_SEARCH_PERIOD_S = 3.0  # in between, only candidates near motion are verified
_REACH_MM = 900.0  # from the neck; motion within this may be that person's
_STARTUP_FRAME_COUNT = 4  # each runs the detector, as a take may begin just before its gesture
_MAX_VERIFICATION_COUNT = 2  # candidates that the keypoint network checks in one frame
_PLANE_RATIO = 1.25  # between the depths of adjacent detector planes
# Both networks must agree on a person: the keypoint network alone converges on whatever residue looks most like one.
_MIN_CANDIDATE_PRESENCE, _MIN_START_PRESENCE, _MIN_PRESENCE = 0.4, 0.8, 0.45
_MIN_STILL_START_PRESENCE, _MIN_STILL_PRESENCE = 0.9, 0.87  # of what has not moved, which may be furniture
_MIN_START_SCORE, _MIN_SCORE, _SCORE_GAIN = 0.45, 0.22, 0.25
# Between necks, across the line of sight.
_MATCH_DISTANCE_MM, _DUPLICATE_DISTANCE_MM, _EXCLUSION_DISTANCE_MM = 170.0, 170.0, 300.0
_ARM_DISTANCE_MM = 220.0
_OCCLUSION_DEPTH_MM = 300.0
# Factors on the working distance. Apparent size gives a far less certain depth than parallax does.
_DEPTH_MARGIN, _SINGLE_CAMERA_DEPTH_MARGIN = 1.12, 1.6


class PeopleTracker:
    """Give it every analysed frame, about 15 a second, in time order; 5 a second do without `has_moving_person`."""

    def __init__(self, rig: Rig, planes: DepthPlanes) -> None:
        self._rig, self._planes = rig, planes
        margin = _DEPTH_MARGIN if planes.max_parallax_px_mm else _SINGLE_CAMERA_DEPTH_MARGIN
        self._depth_range_mm = rig.working_distance_mm[0] / margin, rig.working_distance_mm[1] * margin
        plane_count = int(np.ceil(np.log(self._depth_range_mm[1] / self._depth_range_mm[0]) / np.log(_PLANE_RATIO)))
        self._detector_depths_mm = np.geomspace(*self._depth_range_mm, 2 * plane_count + 1)[1::2]
        self._history: deque[WeightedViews] = deque(maxlen=HISTORY_LENGTH)
        self._tracks: list[PersonTrack] = []
        self._next_track_id, self._detection_time_s, self._still_search_time_s = 0, -np.inf, -np.inf
        self._moving_px = np.empty((0, 2))  # since the last detection
        self._rejections: list[tuple[float, NDArray]] = []  # times and necks of candidates

    @property
    def track_ids(self) -> list[int]:
        return [track.track_id for track in self._tracks]

    @property
    def has_moving_person(self) -> bool:
        return any(track.has_moved for track in self._tracks)

    def add_frame(self, frame: WeightedViews, moving_px: NDArray) -> list[Pose]:
        """The poses that `frame` completes, which are `LOOKAHEAD_FRAME_COUNT` frames old, and an ended track's last.

        `moving_px` holds the x, y of each of the frame's moving cells.
        """
        is_continuous = not self._history or 0 < frame.time_s - self._history[-1].time_s <= _MAX_GAP_S
        poses = [] if is_continuous else self.end_tracks()
        self._history.append(frame)
        sensed = None
        if frame.depth_map_mm is not None:
            sensed = SensedPoints(
                frame.depth_map_mm, self._rig.depth_camera, self._planes.ideal_camera, self._depth_range_mm[0]
            )
        for track in self._tracks:
            track.add_frame(self._history, sensed)
        self._moving_px = np.vstack([self._moving_px, moving_px])
        self._run_detector_if_due(frame.time_s, sensed)
        ended = self._find_ended_tracks()
        for track in self._tracks:
            poses += track.pop_poses(0) if track in ended else track.pop_poses()
        self._tracks = [track for track in self._tracks if track not in ended]
        return poses

    def end_tracks(self) -> list[Pose]:
        """End every track, and return the poses that were waiting for later frames."""
        poses = [pose for track in self._tracks for pose in track.pop_poses(0)]
        self._tracks.clear()
        self._history.clear()
        return poses

    def _run_detector_if_due(self, time_s: float, sensed: SensedPoints | None) -> None:
        includes_still = (
            len(self._history) <= _STARTUP_FRAME_COUNT or time_s - self._still_search_time_s >= _STILL_SEARCH_PERIOD_S
        )
        if not includes_still and time_s - self._detection_time_s < self._compute_detection_period_s():
            return
        detections = detect_people(self._planes, self._history, self._detector_depths_mm)
        self._update_scores(detections)
        candidates = [it for it in detections if it.score >= _MIN_START_SCORE]
        self._start_tracks(candidates if includes_still else [*filter(self._is_near_motion, candidates)], sensed)
        self._detection_time_s, self._moving_px = time_s, np.empty((0, 2))
        if includes_still:
            self._still_search_time_s = time_s

    def _compute_detection_period_s(self) -> float:
        if not self.has_moving_person:
            return _IDLE_DETECTION_PERIOD_S if len(self._moving_px) else np.inf
        is_explained = np.zeros(len(self._moving_px), bool)
        for track in self._tracks:
            reach_px = self._compute_reach_px(track.depth_mm)
            offsets_px = self._moving_px - track.neck_px
            is_explained |= (abs(offsets_px[:, 0]) < reach_px) & (offsets_px[:, 1] > -reach_px)  # includes the legs
        has_other_motion = (~is_explained).sum() >= MIN_REGION_CELLS
        return _TRACKING_DETECTION_PERIOD_S if has_other_motion else _EXPLAINED_DETECTION_PERIOD_S

    def _compute_reach_px(self, depth_mm: float) -> float:
        return _REACH_MM * self._planes.ideal_camera.focal_px[0] / depth_mm

    def _is_near_motion(self, detection: Detection) -> bool:
        """Whether a hand's area of motion is within reach, and nearer to it than to every tracked person."""
        necks_px = np.array([detection.neck_px, *(track.neck_px for track in self._tracks)])
        distances_px = np.linalg.norm(self._moving_px - necks_px[:, None], axis=2)
        reach_px = self._compute_reach_px(detection.depth_mm)
        return bool(((distances_px[0] < reach_px) & (distances_px.argmin(axis=0) == 0)).sum() >= MIN_REGION_CELLS)

    def _update_scores(self, detections: list[Detection]) -> None:
        for track in self._tracks:
            scores = (
                it.score
                for it in detections
                if self._measure_distance_mm(track, track.neck_px, it.neck_px) < _MATCH_DISTANCE_MM
            )
            track.detector_score += _SCORE_GAIN * (max(scores, default=0) - track.detector_score)

    def _start_tracks(self, detections: list[Detection], sensed: SensedPoints | None) -> None:
        time_s, timeout_s = self._history[-1].time_s, _REJECTION_TIMEOUT_S * self.has_moving_person
        self._rejections = [each for each in self._rejections if 0 <= time_s - each[0] < timeout_s]
        max_rejection_count = len(self._rejections) + _MAX_VERIFICATION_COUNT
        for detection in detections:
            if len(self._tracks) >= MAX_TRACK_COUNT or len(self._rejections) >= max_rejection_count:
                return
            track = PersonTrack(self._next_track_id, self._planes, detection)
            known_px = [*(neck_px for _, neck_px in self._rejections), *(other.neck_px for other in self._tracks)]
            if any(
                self._measure_distance_mm(track, track.neck_px, neck_px) < _EXCLUSION_DISTANCE_MM
                for neck_px in known_px
            ):
                continue
            if self._is_on_tracked_arm(track):
                continue
            # Two passes converge from the detector's coarse plane and cell.
            if all(track.refine_window(self._history, sensed).presence >= _MIN_CANDIDATE_PRESENCE for _ in range(2)):
                track.add_frame(self._history, sensed)
            is_new = all(
                self._measure_distance_mm(track, track.neck_px, it.neck_px) >= _DUPLICATE_DISTANCE_MM
                for it in self._tracks
            )
            min_presence = _MIN_START_PRESENCE if track.has_moved else _MIN_STILL_START_PRESENCE
            if track.presence >= min_presence and is_new and self._is_plausible(track):
                self._tracks.append(track)
                self._next_track_id += 1
            else:
                self._rejections.append((time_s, detection.neck_px))

    def _find_ended_tracks(self) -> set[PersonTrack]:
        ended = {track for track in self._tracks if not self._is_plausible(track)}
        for older, newer in combinations([track for track in self._tracks if track not in ended], 2):
            if self._measure_distance_mm(older, older.neck_px, newer.neck_px) < _DUPLICATE_DISTANCE_MM:
                # Both windows now show whoever is in front.
                ended.add(older if older.depth_mm > newer.depth_mm + _OCCLUSION_DEPTH_MM else newer)
        return ended

    def _is_on_tracked_arm(self, candidate: PersonTrack) -> bool:
        """A raised forearm and hand resemble a distant person's torso and head."""
        return any(
            self._measure_distance_mm(track, point_px, candidate.neck_px) < _ARM_DISTANCE_MM
            for track in self._tracks
            for point_px in track.arm_points_px
        )

    def _is_plausible(self, track: PersonTrack) -> bool:
        return bool(
            track.presence >= (_MIN_PRESENCE if track.has_moved else _MIN_STILL_PRESENCE)
            and track.detector_score >= _MIN_SCORE
            and self._depth_range_mm[0] <= track.depth_mm <= self._depth_range_mm[1]
            and (track.neck_px > -1).all()
            and (track.neck_px < self._planes.size).all()
        )

    def _measure_distance_mm(self, track: PersonTrack, first_px: NDArray, second_px: NDArray) -> float:
        """Across the line of sight, at the depth of `track`."""
        return float(np.linalg.norm(first_px - second_px)) * track.depth_mm / self._planes.ideal_camera.focal_px[0]
