"""Finds the tracked arm movement that belongs to a segment of a take."""

from collections.abc import Iterator, Sequence
from itertools import groupby, product

import numpy as np

from ninesight.features.trajectories import (
    HAND_CONFIDENCE,
    WINDOW_DURATIONS_S,
    ArmWindows,
    Trajectory,
    extract_active_windows,
    find_movement,
    measure_hand_spread,
)
from ninesight.tracking.poses import Pose
from ninesight.tracking.segmentation import MotionSegment

_MARGIN_S = 0.5  # of poses around a segment, which show the hand's resting position
_MIN_TRACKED_FRACTION = 0.7  # of a segment
_MIN_HAND_CONFIDENCE = 0.4  # the mean over a movement
_MIN_TWO_ARMED_RATIO = 0.7  # of the two hands' spreads
_BOUNDARY_SHIFTS = np.array(list(product((0, -0.07, 0.07), repeat=2)))  # of the start and end, as duration fractions
_SEARCH_STEP_S = 0.2


def find_gesture_windows(segment: MotionSegment, poses: Sequence[Pose]) -> tuple[ArmWindows, list[Pose]] | None:
    """The largest tracked arm movement during `segment`, with slightly varied boundaries, and its poses."""
    candidates = []
    for track in _iterate_tracks(segment, poses):
        trajectory = Trajectory.from_poses(track)
        if (movement := find_movement(trajectory)) is None:
            continue
        # The segment's limits exclude tracking errors while the body rests.
        start_s, end_s = np.clip(movement[:2], segment.start_s - _SEARCH_STEP_S, segment.end_s + _SEARCH_STEP_S)
        if end_s - start_s < WINDOW_DURATIONS_S[0] / 2:
            continue
        side = movement[2]
        both_arms = trajectory.extract_windows(start_s, end_s, [side, 1 - side]).samples
        spreads = measure_hand_spread(both_arms)
        if both_arms[0, :, HAND_CONFIDENCE].mean() >= _MIN_HAND_CONFIDENCE:
            starts_s, ends_s = ((start_s, end_s) + _BOUNDARY_SHIFTS * (end_s - start_s)).T
            sides = [side, 1 - side] if spreads[1] > _MIN_TWO_ARMED_RATIO * spreads[0] else [side]
            windows = ArmWindows.concatenate([trajectory.extract_windows(starts_s, ends_s, each) for each in sides])
            candidates.append((spreads[0], windows, [pose for pose in track if start_s <= pose.time_s <= end_s]))
    return max(candidates, key=lambda candidate: candidate[0])[1:] if candidates else None


def find_all_windows(segment: MotionSegment, poses: Sequence[Pose]) -> ArmWindows | None:
    """The windows that the spotter would search during `segment`, at a coarser step."""
    ends_s = np.arange(segment.start_s + _MARGIN_S, segment.end_s + _MARGIN_S, _SEARCH_STEP_S)
    parts = [
        extract_active_windows(Trajectory.from_poses(track), ends_s, WINDOW_DURATIONS_S[2:-3])
        for track in _iterate_tracks(segment, poses)
    ]
    return ArmWindows.concatenate(parts) if any(parts) else None


def _iterate_tracks(segment: MotionSegment, poses: Sequence[Pose]) -> Iterator[list[Pose]]:
    nearby = [pose for pose in poses if segment.start_s - _MARGIN_S <= pose.time_s <= segment.end_s + _MARGIN_S]
    for _, group in groupby(sorted(nearby, key=lambda pose: pose.track_id), key=lambda pose: pose.track_id):
        track = list(group)
        tracked_s = min(track[-1].time_s, segment.end_s) - max(track[0].time_s, segment.start_s)
        if tracked_s > _MIN_TRACKED_FRACTION * (segment.end_s - segment.start_s):
            yield track
