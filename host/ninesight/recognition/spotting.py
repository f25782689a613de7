"""Streaming gesture spotting: sliding windows over each person's arm trajectories, and peak picking over time."""

from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from ninesight.features.trajectories import ArmWindows, Trajectory, extract_active_windows, measure_hand_range
from ninesight.recognition.model import GestureModel
from ninesight.tracking.poses import Keypoint, Pose

_STEP_S = 0.095  # minimum time between window ends: every second analysed frame at 15 Hz
_MIN_STRONG_MARGIN = -3.0  # a weaker peak reaches the default minimum score only with unusually strong STIP evidence
_MIN_WEAK_HAND_RANGE = 1.0  # in torso lengths; weak peaks are proposed only to explain why a movement raised nothing
# A peak is final when no better window ends within one of these times. The longer applies to a weak peak, and while the
# arm keeps moving, since the first part of a gesture can resemble another gesture.
_SHORT_WAIT_S, _LONG_WAIT_S = 0.39, 1.0
_MAX_RAISED_HAND_DROP_MM, _MIN_MOVING_HAND_RANGE_MM = 400.0, 150.0  # below the neck; within the short wait
_MAX_LIFTING_S, _MAX_LOWERING_S = 1.0, 0.45  # from the hand's rest to the window, and back
_MIN_TRACKED_FRACTION = 0.75  # of a window, which may begin before its track does
_MAX_OVERLAP = 0.35  # fraction of the shorter of two windows that separate gestures may share


@dataclass(frozen=True, eq=False)
class Proposal:
    """A window that may hold a gesture."""

    window: ArmWindows  # only one
    poses: list[Pose]  # within the window; once it is final, also while the hand was lifted and lowered
    margin: float  # of the best label's trajectory score over its threshold
    lowered_s: float = -np.inf  # when the hand was last down before the window's middle

    @property
    def start_s(self) -> float:
        return self.poses[0].time_s

    @property
    def end_s(self) -> float:
        return self.poses[-1].time_s

    @property
    def track_id(self) -> int:
        return self.poses[0].track_id

    @property
    def is_strong(self) -> bool:
        return self.margin >= _MIN_STRONG_MARGIN

    def overlaps_proposal(self, other: Proposal) -> bool:
        shared_s = min(self.end_s, other.end_s) - max(self.start_s, other.start_s)
        shorter_s = min(self.end_s - self.start_s, other.end_s - other.start_s)
        return self.track_id == other.track_id and shared_s > _MAX_OVERLAP * shorter_s


@dataclass
class _TrackState:
    poses: deque[Pose] = field(default_factory=deque)
    scored_s: float = -np.inf  # the end of the latest windows
    peak: Proposal | None = None  # not yet final
    last_proposal: Proposal | None = None

    def is_improved_by(self, candidate: Proposal) -> bool:
        last, peak = self.last_proposal, self.peak
        if not candidate.is_strong:
            return not (last and candidate.start_s < last.end_s) and not (peak and peak.margin >= candidate.margin)
        return all(candidate.margin > it.margin for it in (peak, last) if it and candidate.overlaps_proposal(it))

    def is_peak_final(self, peak: Proposal) -> bool:
        age_s = self.scored_s - peak.end_s
        return age_s >= _LONG_WAIT_S or (age_s >= _SHORT_WAIT_S and peak.is_strong and not self._is_arm_active(peak))

    def _is_arm_active(self, peak: Proposal) -> bool:
        recent_poses = [pose for pose in self.poses if pose.time_s >= self.scored_s - _SHORT_WAIT_S]
        offsets_mm = _measure_hand_offsets_mm(peak, recent_poses)
        is_raised = offsets_mm[-2:, 1].min() < _MAX_RAISED_HAND_DROP_MM
        return bool(is_raised and np.ptp(offsets_mm, axis=0).max() > _MIN_MOVING_HAND_RANGE_MM)

    def pop_peak(self) -> list[Proposal]:
        if (peak := self.peak) is None:
            return []
        self.peak, self.last_proposal = None, _extend_to_rest(peak, [*self.poses])
        return [self.last_proposal]


def _measure_hand_offsets_mm(proposal: Proposal, poses: list[Pose]) -> NDArray:
    """(poses, 2): x and y of the proposal's hand, from the neck."""
    hand = (Keypoint.LEFT_HAND, Keypoint.RIGHT_HAND)[proposal.window.sides[0]]
    return np.array([pose.keypoints_mm[hand, :2] - pose.keypoints_mm[Keypoint.NECK, :2] for pose in poses])


def _extend_to_rest(peak: Proposal, poses: list[Pose]) -> Proposal:
    """The best window may omit the hand's lifting and lowering, which a take and an event's times include."""
    is_down = _measure_hand_offsets_mm(peak, poses)[:, 1] > _MAX_RAISED_HAND_DROP_MM
    times_s = np.array([pose.time_s for pose in poses])
    # In two consecutive frames, since a lost hand often drops for one.
    rest_starts_s, rest_ends_s = (each[is_down[:-1] & is_down[1:]] for each in (times_s[:-1], times_s[1:]))
    lowered_s = rest_ends_s[rest_ends_s < (peak.start_s + peak.end_s) / 2].max(initial=-np.inf)
    start_s = rest_starts_s[rest_starts_s <= peak.start_s].max(initial=-np.inf)
    end_s = rest_ends_s[rest_ends_s >= peak.end_s].min(initial=np.inf)
    start_s = start_s if peak.start_s - start_s <= _MAX_LIFTING_S else peak.start_s
    end_s = end_s if end_s - peak.end_s <= _MAX_LOWERING_S else peak.end_s
    return replace(peak, poses=[pose for pose in poses if start_s <= pose.time_s <= end_s], lowered_s=lowered_s)


class GestureSpotter:
    """Needs no rest before or after a gesture. A proposal overlaps the one before only if its margin is higher."""

    def __init__(self, model: GestureModel) -> None:
        self._model, self._durations_s = model, np.array(model.window_durations_s)
        self._tracks: dict[int, _TrackState] = {}
        self.history_s = float(self._durations_s.max()) + _LONG_WAIT_S + 2 * _STEP_S  # that a proposal may need

    def add_poses(self, poses: Iterable[Pose], live_track_ids: Collection[int]) -> list[Proposal]:
        """The peaks that are now final. A track that is not in `live_track_ids` has ended."""
        proposals = []
        for pose in poses:
            state = self._tracks.setdefault(pose.track_id, _TrackState())
            state.poses.append(pose)
            while pose.time_s - state.poses[0].time_s > self.history_s:
                state.poses.popleft()
            if pose.time_s - state.scored_s >= _STEP_S:
                proposals += self._update_peak(state)
        for track_id in sorted(self._tracks.keys() - live_track_ids):
            state = self._tracks.pop(track_id)
            proposals += self._update_peak(state) + state.pop_peak()
        return proposals

    def _update_peak(self, state: _TrackState) -> list[Proposal]:
        state.scored_s, proposals = state.poses[-1].time_s, []
        if (candidate := self._find_best_window(state)) and state.is_improved_by(candidate):
            if state.peak and state.peak.is_strong and not candidate.overlaps_proposal(state.peak):
                proposals += state.pop_peak()
            state.peak = candidate
        if state.peak and state.is_peak_final(state.peak):
            proposals += state.pop_peak()
        return proposals

    def _find_best_window(self, state: _TrackState) -> Proposal | None:
        end_s = state.poses[-1].time_s
        durations_s = self._durations_s[self._durations_s * _MIN_TRACKED_FRACTION <= end_s - state.poses[0].time_s]
        if not len(durations_s):
            return None
        windows = extract_active_windows(Trajectory.from_poses(state.poses), [end_s], durations_s)
        if not windows:
            return None
        margins = self._model.compute_margins(windows).max(axis=1)
        margins[(margins < _MIN_STRONG_MARGIN) & (measure_hand_range(windows.samples) < _MIN_WEAK_HAND_RANGE)] = -np.inf
        if margins[best := int(margins.argmax())] == -np.inf:
            return None
        poses = [pose for pose in state.poses if pose.time_s >= end_s - windows.durations_s[best]]
        return Proposal(windows[[best]], poses, float(margins[best]))
