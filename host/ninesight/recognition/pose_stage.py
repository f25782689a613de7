"""The pipeline's stage that tracks people, and buffers the observations on which a proposal is verified."""

from collections import deque

import numpy as np

from ninesight.focus.geometry import DepthPlanes
from ninesight.tracking.analyzer import Observation
from ninesight.tracking.crops import WeightedViews
from ninesight.tracking.motion import CELL_PX
from ninesight.tracking.people import PeopleTracker
from ninesight.tracking.poses import Pose
from ninesight_calibration.rig import Rig

_POSE_DELAY_S = 0.5  # covers the tracker's look-ahead


class PoseStage:
    """`history_s` is how long before the newest pose the observations are kept."""

    def __init__(self, rig: Rig, planes: DepthPlanes, history_s: float) -> None:
        self._tracker, self._history_s = PeopleTracker(rig, planes), history_s
        self.observations: deque[Observation] = deque()
        self.latest_poses: dict[int, Pose] = {}  # by track; replaced and never modified, so any thread may read it

    @property
    def track_ids(self) -> list[int]:
        return self._tracker.track_ids

    @property
    def is_tracking(self) -> bool:
        return self._tracker.has_moving_person

    def add_observations(self, observations: list[Observation]) -> list[Pose]:
        poses, history_s = [], _POSE_DELAY_S + (self._history_s if self.track_ids else 0)
        for each in observations:
            if not (motion := each.motion):  # a frame between analysed ones
                continue
            self.observations.append(each)
            while each.time_s - self.observations[0].time_s > history_s:
                self.observations.popleft()
            views = WeightedViews(each.time_s, each.normalized_views, each.ray_weights, each.present, each.depth_map_mm)
            cells = np.argwhere(motion.in_range_mask & motion.has_motion())
            poses += self._tracker.add_frame(views, CELL_PX * (cells[:, ::-1] + 0.5))
        latest_poses = self.latest_poses | {pose.track_id: pose for pose in poses}
        self.latest_poses = {key: pose for key, pose in latest_poses.items() if key in self.track_ids}
        return poses

    def end_tracks(self) -> list[Pose]:
        self.latest_poses = {}
        return self._tracker.end_tracks()
