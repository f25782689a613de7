"""Splits the stream into motion segments, each one person's movement from rest to rest."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ninesight.tracking.analyzer import FrameAnalyzer, Observation
from ninesight.tracking.motion import CELL_PX, MIN_REGION_CELLS
from ninesight.tracking.motion_tracks import MotionTrack, MotionTracker, TrackSample
from ninesight.tracking.rest_pose import RestPose

MAX_DURATION_S = 8.0
MAX_HOLD_S = 2.0  # a pose held for longer is not part of a gesture
_MIN_DURATION_S = 0.45
_REST_TIMEOUT_S = 0.19  # without motion ends a movement that has returned to its start
_HOLD_TIMEOUT_S = 0.72  # without motion ends any other movement, which may then resume
_MAX_RETURN_DISTANCE_MM = 250.0
_RANGE_MARGIN = 1.025  # a ratio of depths
_MARGIN_S = 0.3  # of frames kept before a movement
_MIN_MOTION_FRACTION = 0.1  # of a movement's peak cell count
_DEPTH_SMOOTHING_RATE = 0.004  # per moving cell: the focal plane reaches a moving arm in about 0.3 s


@dataclass(frozen=True, eq=False)
class MotionSegment:
    frames: list[Observation]  # with a margin at each end
    samples: list[TrackSample]
    motion_energy: NDArray[np.float64]  # of each sample
    start_s: float
    end_s: float
    depth_mm: float
    centre_px: NDArray[np.float64]  # x and y in the ideal view
    emitted_s: float  # when its end was detected
    parts: tuple[MotionSegment, ...] = ()  # earlier segments, each ended by a held pose, that this one includes
    body_offsets_px: NDArray[np.float64] | None = None  # (samples, 2): how a tracked body moves about `centre_px`

    @property
    def extent_cells(self) -> int:
        """The largest count of simultaneously moving cells, excluding the three largest samples."""
        return min(sorted(sample.cell_count for sample in self.samples)[-4:])


@dataclass
class _TrackState:
    rest_pose: RestPose
    last_motion_s: float | None = None  # the last motion in two consecutive samples, which excludes a flash
    peak_cell_count: int = 0


@dataclass(eq=False)
class _PausedTrack:
    """A movement that paused away from its rest pose. If it returns within MAX_HOLD_S, the parts are one segment."""

    track: MotionTrack
    rest_pose: RestPose
    parts: tuple[MotionSegment, ...]
    last_motion_s: float


class Segmenter:
    """`hold_s` lengthens the pause that ends a segment, for takes known to contain one gesture."""

    def __init__(self, analyzer: FrameAnalyzer, hold_s: float | None = None) -> None:
        self._analyzer = analyzer
        self.depth_mm = 0.0  # the smoothed depth of the most recent movement
        self.has_moved = False
        self._rest_timeout_s, self._hold_timeout_s = hold_s or _REST_TIMEOUT_S, hold_s or _HOLD_TIMEOUT_S
        self._tracker = MotionTracker(self._analyzer)
        self._states: dict[MotionTrack, _TrackState] = {}
        self._paused_tracks: list[_PausedTrack] = []
        self._frames: deque[Observation] = deque()
        self._now_s = 0.0

    @property
    def is_tracking(self) -> bool:
        return bool(self._tracker.active)

    def add_observations(self, observations: list[Observation], now_s: float) -> list[MotionSegment]:
        """The segments that end with these observations. `now_s` is the time of the newest frame set."""
        self._now_s = now_s
        return [segment for observation in observations for segment in self._add_observation(observation)]

    def finish(self) -> list[MotionSegment]:
        """End the active tracks, at the end of the stream."""
        ended = [segment for track in list(self._tracker.active) for segment in self._end_track(track)]
        self._frames.clear()
        self._paused_tracks.clear()
        return ended

    def _add_observation(self, observation: Observation) -> list[MotionSegment]:
        if not self.depth_mm:
            self.depth_mm = self._analyzer.motion_sweep.find_sharpest_depth_mm(
                observation.normalized_views, observation.ray_weights, observation.present
            )
        ended = (
            self.finish()
            if self._frames and not 0 < observation.time_s - self._frames[-1].time_s < self._hold_timeout_s
            else []
        )
        self._frames.append(observation)
        if observation.motion:
            self._tracker.update_tracks(observation, observation.motion)
            self._states = {
                track: self._states.get(track) or _TrackState(self._capture_rest_pose(observation))
                for track in self._tracker.active
            }
            self._update_depth()
            ended += [
                segment
                for track in list(self._tracker.active)
                for segment in self._update_track_state(track, observation)
            ]
        self._evict_history(observation.time_s)
        return ended

    def _evict_history(self, now_s: float) -> None:
        resumed_s = min((track.samples[0].time_s for track in self._tracker.active), default=now_s)
        self._paused_tracks = [
            paused
            for paused in self._paused_tracks
            if resumed_s - paused.last_motion_s < MAX_HOLD_S and now_s - paused.track.samples[0].time_s < MAX_DURATION_S
        ]
        oldest_needed_s = (
            min([resumed_s, *(paused.track.samples[0].time_s for paused in self._paused_tracks)]) - _MARGIN_S
        )
        while self._frames[0].time_s < oldest_needed_s:
            self._frames.popleft()

    def _capture_rest_pose(self, observation: Observation) -> RestPose:
        before = next(frame for frame in self._frames if frame.time_s > observation.time_s - _REST_TIMEOUT_S)
        return RestPose(before, self._analyzer.motion_sweep)

    def _update_depth(self) -> None:
        moving = [track for track in self._tracker.active if self._states[track].last_motion_s is not None]
        if moving:
            sample = max(moving, key=lambda track: track.cell_count).samples[-1]
            rate = min(_DEPTH_SMOOTHING_RATE * sample.cell_count, 0.3) if self.has_moved else 1
            self.depth_mm = 1 / ((1 - rate) / self.depth_mm + rate / sample.depth_mm)
            self.has_moved = True

    def _update_track_state(self, track: MotionTrack, observation: Observation) -> list[MotionSegment]:
        """The segments that end with this observation."""
        state = self._states[track]
        cell_count = min(sample.cell_count for sample in track.samples[-2:]) if len(track.samples) > 1 else 0
        state.peak_cell_count = max(state.peak_cell_count, cell_count)
        if cell_count >= (
            MIN_REGION_CELLS
            if state.last_motion_s is None
            else max(MIN_REGION_CELLS / 2, _MIN_MOTION_FRACTION * state.peak_cell_count)
        ):
            state.last_motion_s = observation.time_s
        if (last_motion_s := state.last_motion_s) is None:
            return self._end_track(track) if len(track.samples) > 1 else []
        is_at_rest = state.rest_pose.match_observation(observation, track)
        pause_s = 0 if track.samples[-1].cell_count >= MIN_REGION_CELLS else observation.time_s - last_motion_s
        if pause_s < self._rest_timeout_s:
            return self._end_track(track) if observation.time_s - track.samples[0].time_s >= MAX_DURATION_S else []
        is_closed = self._has_returned_to_start(track, last_motion_s)
        if is_at_rest and is_closed:
            return self._end_track(track)
        for paused in filter(lambda paused: paused.track.is_continued_by(track), self._paused_tracks):
            combined = paused.track.concatenate_track(track)
            is_at_rest = paused.rest_pose.match_observation(observation, combined)
            if is_at_rest and self._has_returned_to_start(combined, last_motion_s):
                self._paused_tracks.remove(paused)
                # Only the model can distinguish the end of a held gesture from a separate gesture.
                last_part = self._end_track(track)[: int(is_closed)]
                return last_part + self._build_segments(combined, last_motion_s, (*paused.parts, *last_part))
        return self._pause_track(track, state.rest_pose, last_motion_s) if pause_s >= self._hold_timeout_s else []

    def _pause_track(self, track: MotionTrack, rest_pose: RestPose, last_motion_s: float) -> list[MotionSegment]:
        ended = self._end_track(track)
        self._paused_tracks = [
            _PausedTrack(
                paused.track.concatenate_track(track), paused.rest_pose, (*paused.parts, *ended), last_motion_s
            )
            if paused.track.is_continued_by(track)
            else paused
            for paused in self._paused_tracks
        ] + [_PausedTrack(track, rest_pose, tuple(ended), last_motion_s)]
        return ended

    def _has_returned_to_start(self, track: MotionTrack, last_motion_s: float) -> bool:
        """Distinguishes a rest from a held arm of low contrast."""
        amplitudes = [sample.amplitudes for sample in track.samples if sample.time_s <= last_motion_s]
        distance_px = np.hypot(
            *(
                _compute_centroid_px(np.sum(amplitudes[:3], axis=0))
                - _compute_centroid_px(np.sum(amplitudes[-3:], axis=0))
            )
        )
        return bool(
            distance_px * track.position_mm[1] / self._analyzer.planes.ideal_camera.focal_px[0]
            < _MAX_RETURN_DISTANCE_MM
        )

    def _end_track(self, track: MotionTrack) -> list[MotionSegment]:
        self._tracker.active.remove(track)
        end_s = self._states.pop(track).last_motion_s
        return [] if end_s is None else self._build_segments(track, end_s)

    def _build_segments(
        self, track: MotionTrack, end_s: float, parts: tuple[MotionSegment, ...] = ()
    ) -> list[MotionSegment]:
        """The track's segment, unless it is too short or outside the working distance."""
        near_mm, far_mm = self._analyzer.rig.working_distance_mm
        # A depth that stays at an end of the working distance belongs to something just outside it.
        is_in_range = _RANGE_MARGIN * near_mm < track.position_mm[1] < far_mm / _RANGE_MARGIN
        if not is_in_range or end_s - track.samples[0].time_s < _MIN_DURATION_S:
            return []
        samples = [sample for sample in track.samples if sample.time_s <= end_s]
        return [build_segment(self._frames, samples, self._now_s, parts)]


def build_segment(
    observations: Iterable[Observation],
    samples: list[TrackSample],
    emitted_s: float,
    parts: tuple[MotionSegment, ...] = (),
) -> MotionSegment:
    """The segment that spans `samples`, with the `observations` that lie within its margins."""
    start_s, end_s, amplitudes = (
        samples[0].time_s,
        samples[-1].time_s,
        np.stack([sample.amplitudes for sample in samples]),
    )
    raw_energy = np.pad(amplitudes.sum(axis=(1, 2), dtype=float), 1, mode="reflect")
    # Suppresses single-sample spikes.
    motion_energy = np.minimum(raw_energy[1:-1], np.maximum(raw_energy[:-2], raw_energy[2:]))
    # Compressed, so that the centre is that of the area swept, wherever the contrast happens to be high.
    swept = np.tensordot(motion_energy / np.maximum(raw_energy[1:-1], 1e-9), amplitudes, 1)
    swept = np.sqrt(np.maximum(swept - 0.1 * swept.max(), 0))
    depth_mm = float(np.average([sample.depth_mm for sample in samples], weights=motion_energy))
    frames = [frame for frame in observations if start_s - _MARGIN_S <= frame.time_s <= end_s + _MARGIN_S]
    return MotionSegment(
        frames, samples, motion_energy, start_s, end_s, depth_mm, _compute_centroid_px(swept), emitted_s, parts
    )


def _compute_centroid_px(cells: NDArray[np.floating]) -> NDArray[np.float64]:
    centre = [np.average(np.arange(len(sums)), weights=sums) for sums in (cells.sum(axis=0), cells.sum(axis=1))]
    return (np.array(centre) + 0.5) * CELL_PX - 0.5
