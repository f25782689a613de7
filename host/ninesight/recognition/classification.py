"""Turns a candidate, which is a motion segment or a proposed window, into a gesture or a rejected movement."""

from collections import deque
from weakref import WeakSet

import numpy as np

from ninesight.common.events import Gesture, Movement, RejectionReason
from ninesight.features.arm_segments import build_arm_segment
from ninesight.features.flow_features import FlowFeatures
from ninesight.features.trajectories import ArmWindows
from ninesight.recognition.model import GestureModel
from ninesight.recognition.rules import EventRules
from ninesight.recognition.spotting import Proposal
from ninesight.tracking.analyzer import FrameAnalyzer, Observation
from ninesight.tracking.segmentation import MAX_HOLD_S, MotionSegment

_REPORTED_PROPOSAL_COUNT = 16  # more than the tracked people can raise within one window


class CandidateClassifier:
    """Call it from one thread at a time. It returns None for a candidate that repeats a gesture or shows no motion."""

    def __init__(self, model: GestureModel, analyzer: FrameAnalyzer, rules: EventRules) -> None:
        self._model, self._analyzer, self._rules = model, analyzer, rules
        self._reported_segments: WeakSet[MotionSegment] = WeakSet()
        self._reported_proposals: deque[tuple[Proposal, str]] = deque(maxlen=_REPORTED_PROPOSAL_COUNT)  # with labels

    def classify_segment(self, segment: MotionSegment) -> Gesture | Movement | None:
        if segment.extent_cells < self._model.min_extent_cells:
            return None
        if any(part in self._reported_segments for part in segment.parts):
            return None
        if not (candidate := self._classify_candidate(segment, None)):
            return None
        if isinstance(event := self._rules.apply_rules(candidate), Gesture):
            self._reported_segments.add(segment)
        return event

    def verify_proposal(
        self, proposal: Proposal, observations: list[Observation], now_s: float
    ) -> Gesture | Movement | None:
        """Score a proposed window by its trajectory and by the STIPs along its arms."""
        if any(proposal.overlaps_proposal(reported) for reported, _ in self._reported_proposals):
            return None
        if (segment := build_arm_segment(proposal.poses, observations, self._analyzer.planes, now_s)) is None:
            return None
        if not (candidate := self._classify_candidate(segment, proposal.window)):
            return None
        near_mm, far_mm = self._analyzer.rig.working_distance_mm
        if candidate.depth_mm and not near_mm <= candidate.depth_mm <= far_mm:  # people are tracked slightly beyond it
            return Movement.from_candidate(candidate, RejectionReason.OUTSIDE_RANGE)
        if self._rules.meets_min_score(candidate) and self._is_continuation(proposal, candidate.label):
            self._reported_proposals.append((proposal, candidate.label))
            return Movement.from_candidate(candidate, RejectionReason.REPEATED)
        if isinstance(event := self._rules.apply_rules(candidate), Gesture):
            self._reported_proposals.append((proposal, event.label))
        return event

    def _is_continuation(self, proposal: Proposal, label: str) -> bool:
        """Whether the hand stayed raised since an event with this label, as in a long wave."""
        return any(
            (reported.track_id, reported_label) == (proposal.track_id, label)
            and proposal.lowered_s < (reported.start_s + reported.end_s) / 2
            and proposal.start_s - reported.end_s < MAX_HOLD_S
            for reported, reported_label in self._reported_proposals
        )

    def _classify_candidate(self, segment: MotionSegment, windows: ArmWindows | None) -> Gesture | None:
        """The best gesture, at any score."""
        features, planes = self._model.features, self._analyzer.planes
        assert not isinstance(features, FlowFeatures)
        if not len(points := features.describe_segment(segment, planes)):
            return None
        label, score = self._model.predict_gesture(points, windows)
        camera_count = int(np.median([frame.present.sum() for frame in segment.frames]))
        camera, position_mm = planes.ideal_camera, None
        if depth_mm := segment.depth_mm if camera_count > 1 else self._read_sensor_depth_mm(segment):
            x_mm, y_mm = (segment.centre_px - camera.centre_px) / camera.focal_px * depth_mm
            position_mm = round(float(x_mm), 0), round(float(y_mm), 0), round(depth_mm, 0)
        times_s, depth_mm = (segment.start_s, segment.end_s, segment.emitted_s), position_mm and position_mm[2]
        return Gesture(label, score, *times_s, depth_mm, camera_count, points, position_mm, windows=windows)

    def _read_sensor_depth_mm(self, segment: MotionSegment) -> float | None:
        observations = {observation.time_s: observation for observation in segment.frames}
        depths_mm = [
            depth_mm
            for sample in segment.samples
            if (observation := observations.get(sample.time_s))
            and (depth_mm := self._analyzer.measure_sensor_depth_mm(observation, sample.amplitudes > 0))
        ]
        return float(np.median(depths_mm)) if depths_mm else None
