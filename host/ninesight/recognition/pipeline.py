"""The one pipeline from frame sets to gestures. It reads no clock, so the daemon, `replay` and training agree."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ninesight.common.events import Gesture, Movement, RejectionReason
from ninesight.common.frames import FrameSet
from ninesight.features.flow_features import FlowFeatures
from ninesight.focus.fusion import fuse_weighted_mean
from ninesight.monitoring.camera_filter import CameraFilter
from ninesight.monitoring.frame_rate import MAX_GAP_NS, FrameRateMonitor
from ninesight.recognition.classification import CandidateClassifier
from ninesight.recognition.flow_stage import FlowStage
from ninesight.recognition.model import GestureModel
from ninesight.recognition.pose_stage import PoseStage
from ninesight.recognition.rules import EventRules
from ninesight.recognition.spotting import GestureSpotter
from ninesight.recognition.unexplained_motion import UnexplainedMotionMonitor
from ninesight.stips.detect import detect_stips
from ninesight.tracking.analyzer import FrameAnalyzer, Observation
from ninesight.tracking.parameters import DEFAULT_ANALYSIS, AnalysisParameters
from ninesight.tracking.poses import Pose
from ninesight.tracking.segmentation import MotionSegment, Segmenter
from ninesight_calibration.rig import Rig

_MAX_PENDING_COUNT = 4  # beyond this the caller waits, so that an overload drops frames and shows in health
_ARM_PLANE_OFFSET_MM = 150.0  # before the torso, so that both it and the hands are nearly in focus


@dataclass(frozen=True)
class PipelineOutput:
    segments: list[MotionSegment]  # the rest-to-rest movements that ended with this frame set
    events: list[Gesture | Movement]
    poses: list[Pose] = field(default_factory=list)

    @property
    def gestures(self) -> list[Gesture]:
        return [event for event in self.events if isinstance(event, Gesture)]


class Pipeline:
    """Takes every frame set, in time order.

    A model with arm trajectories spots gestures in the tracked poses, and one of flow features in the reference view's
    optical flow. Any other classifies movements from rest to rest.
    Without a model the pipeline only finds those movements and, with `track_people`, the poses.

    With a single-thread `executor`, classification runs there, and a later call returns its gesture.
    `parameters` apply only without a model, since a model runs with those that it stores. `hold_s` is the Segmenter's.
    """

    def __init__(
        self,
        rig: Rig,
        model: GestureModel | None,
        min_cameras: int | None = None,
        executor: Executor | None = None,
        *,
        parameters: AnalysisParameters = DEFAULT_ANALYSIS,
        hold_s: float | None = None,
        rules: EventRules | None = None,
        track_people: bool = False,
    ) -> None:
        self.rig, self.model, self._executor = rig, model, executor
        self.rules = rules or EventRules()
        needs_rests = model is None or model.needs_rests
        self._analyzer = FrameAnalyzer(rig, model.features.analysis if model else parameters, needs_rests)
        self.planes, self.view_size = self._analyzer.planes, self._analyzer.planes.size
        self._spotter = GestureSpotter(model) if model and model.window_durations_s else None
        self._flow_stage = (
            FlowStage(model, model.features, self.rules) if model and isinstance(model.features, FlowFeatures) else None
        )
        self._segmenter = Segmenter(self._analyzer, hold_s) if needs_rests else None
        history_s = self._spotter.history_s if self._spotter else 0
        self._pose_stage = PoseStage(rig, self.planes, history_s) if self._spotter or track_people else None
        self._classifier = (
            CandidateClassifier(model, self._analyzer, self.rules) if model and not self._flow_stage else None
        )
        self._unexplained_motion = UnexplainedMotionMonitor()
        self.camera_filter = CameraFilter(rig, self.view_size, min_cameras)
        self.depth_mm = 0.0  # the focal plane, which follows the nearest person or the most recent movement
        self._frame_rate = FrameRateMonitor()
        self._is_latest_set_usable, self._now_s, self._unusable_s = False, 0.0, -np.inf
        self._pending: deque[Future[Gesture | Movement | None]] = deque()

    def process_frame_set(self, frame_set: FrameSet) -> PipelineOutput:
        """Run the stages in order: camera filter, frame analysis, tracking, spotting, classification, rules."""
        usable_set = self.camera_filter.filter_views(frame_set, self._analyzer.disturbance)
        self._is_latest_set_usable = usable_set is not None
        if usable_set is None:
            self._unusable_s = frame_set.time_ns / 1e9
            return PipelineOutput([], self.collect_events())
        self._frame_rate.add_time(usable_set.time_ns)
        self._now_s = usable_set.time_ns / 1e9
        is_tracking = any(stage.is_tracking for stage in (self._pose_stage, self._segmenter) if stage)
        is_vacant = bool(self._spotter and self._pose_stage and not self._pose_stage.track_ids)
        observations = self._analyzer.analyze_frame_set(usable_set, is_tracking, is_vacant)
        poses = self._pose_stage.add_observations(observations) if self._pose_stage else []
        segments = self._segmenter.add_observations(observations, self._now_s) if self._segmenter else []
        if self._flow_stage and (view := usable_set.views[self.rig.reference]) is not None:
            self._submit_flow_candidate(self._flow_stage.add_image(self._now_s, view))
        self._update_focal_plane(observations)
        self._submit_candidates(poses, segments)
        events = self.collect_events()
        return PipelineOutput(segments, [*events, *self._explain_motion(observations)], poses)

    def process_stream(self, frame_sets: Iterable[FrameSet]) -> Iterator[Gesture | Movement]:
        for frame_set in frame_sets:
            yield from self.process_frame_set(frame_set).events
        yield from self.end_stream().events

    def end_stream(self) -> PipelineOutput:
        """End the movements in progress, and wait for every pending classification."""
        poses = self._pose_stage.end_tracks() if self._pose_stage else []
        segments = self._segmenter.finish() if self._segmenter else []
        self._submit_flow_candidate(self._flow_stage.end_stream() if self._flow_stage else None)
        self._submit_candidates(poses, segments)
        events = self.collect_events(max_pending_count=0)
        return PipelineOutput(
            segments, [*events, *self._unexplained_motion.pop_movements(self._now_s, is_stream_ended=True)], poses
        )

    @property
    def latest_poses(self) -> list[Pose]:
        """One for each tracked person. Any thread may read this."""
        return [*self._pose_stage.latest_poses.values()] if self._pose_stage and self._is_latest_set_usable else []

    @property
    def has_pending_classifications(self) -> bool:
        return bool(self._pending)

    def collect_events(self, max_pending_count: int = _MAX_PENDING_COUNT) -> list[Gesture | Movement]:
        """The finished classifications, after waiting until at most `max_pending_count` remain."""
        events = []
        while self._pending and (self._pending[0].done() or len(self._pending) > max_pending_count):
            if event := self._pending.popleft().result():
                events.append(event)
        self._unexplained_motion.add_events(events)
        return events

    def render_refocused_image(self, depth_mm: float) -> NDArray[np.uint8] | None:
        """The see-through view of the latest frame set; None if that had too few cameras. Any thread may call this."""
        if not self._is_latest_set_usable or (observation := self._analyzer.get_latest_observation()) is None:
            return None
        return self._fuse_observation(observation, depth_mm)

    def compile_kernels(self) -> None:
        """Compile or load every kernel, so that no live frame waits for one."""
        rng = np.random.default_rng(0)
        views = rng.integers(0, 256, (len(self.rig.cameras), *self.view_size[::-1]), np.uint8)
        analyzer = FrameAnalyzer(self.rig, self._analyzer.parameters)  # a separate one, so that no state changes
        (observation,) = analyzer.analyze_frame_set(FrameSet(0, list(views)), is_tracking=True)
        analyzer.compile_correction_kernels(observation)
        depth_mm = analyzer.motion_sweep.find_sharpest_depth_mm(views, observation.ray_weights, observation.present)
        self._fuse_observation(observation, depth_mm)
        if self._pose_stage:
            PoseStage(self.rig, self.planes, 0).add_observations([observation])
        self.camera_filter.calibration_monitor.compile_kernels()
        detect_stips(rng.integers(0, 2, (12, 8, 8), np.uint8).repeat(5, 1).repeat(5, 2) * 255)

    def _fuse_observation(self, observation: Observation, depth_mm: float) -> NDArray[np.uint8]:
        shifts_px = self.planes.compute_shifts_px(depth_mm, observation.present)
        return fuse_weighted_mean(observation.normalized_views, shifts_px, observation.ray_weights)

    def _update_focal_plane(self, observations: list[Observation]) -> None:
        if self._segmenter:
            self.depth_mm = self._segmenter.depth_mm
        elif poses := self.latest_poses:
            self.depth_mm = min(pose.depth_mm for pose in poses) - _ARM_PLANE_OFFSET_MM
        elif observations and not self.depth_mm:
            first, sweep = observations[0], self._analyzer.motion_sweep
            self.depth_mm = sweep.find_sharpest_depth_mm(first.normalized_views, first.ray_weights, first.present)

    def _explain_motion(self, observations: list[Observation]) -> list[Movement]:
        reason = None
        if self._spotter:
            reason = RejectionReason.NO_ARM_MOVEMENT if self.latest_poses else RejectionReason.NO_PERSON
        for each in observations:
            if self.model and each.motion:
                self._unexplained_motion.add_motion(each.time_s, each.motion, reason)
        return [] if self._pending else self._unexplained_motion.pop_movements(self._now_s)

    def _submit_candidates(self, poses: list[Pose], segments: list[MotionSegment]) -> None:
        if not (classifier := self._classifier):
            return
        for segment in segments:
            self._submit_job(segment.start_s, segment.end_s, partial(classifier.classify_segment, segment))
        if self._spotter and (stage := self._pose_stage):
            for proposal in self._spotter.add_poses(poses, stage.track_ids):
                job = partial(classifier.verify_proposal, proposal, [*stage.observations], self._now_s)
                self._submit_job(proposal.start_s, proposal.end_s, job)

    def _submit_flow_candidate(self, candidate: Gesture | None) -> None:
        if candidate:
            self._submit_job(candidate.start_s, candidate.end_s, partial(self.rules.apply_rules, candidate))

    def _submit_job(self, start_s: float, end_s: float, job: Callable[[], Gesture | Movement | None]) -> None:
        # A movement that overlaps an outage or a period of low frame rate is stale, or a fragment.
        if start_s < self._frame_rate.valid_from_s:
            lacked_cameras = self._unusable_s > start_s - MAX_GAP_NS / 1e9
            reason = RejectionReason.TOO_FEW_CAMERAS if lacked_cameras else RejectionReason.MISSING_FRAMES
            job = partial(Movement, None, 0.0, reason, start_s, end_s, self._now_s)
        if self._executor:
            self._pending.append(self._executor.submit(job))
        else:
            self._pending.append(Future())
            self._pending[-1].set_result(job())
