"""Assigns moving cells to tracks by position and depth, with one track for each person in the working distance."""

from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.tracking.analyzer import FrameAnalyzer, Observation
from ninesight.tracking.motion import CELL_PX, MIN_REGION_CELLS, MotionMap, dilate_mask, find_largest_region

_REACH_MM = np.array([800.0, 600.0])  # in x and z: motion within this distance belongs to one person
_SAME_PERSON_FRACTION = 0.55  # of _REACH_MM
_SAME_ARM_FRACTION = 0.9  # of _REACH_MM in depth, from a hand to its shoulder
_MAX_MERGE_AGE_S = 0.5  # an older track is another person, even if it overlaps a track
_MIN_BODY_HEIGHT_MM, _MIN_WALK_DISTANCE_MM = 800.0, 250.0  # the thresholds of walking
_MAX_WALKING_ARM_OFFSET_MM = 400.0  # motion further in front of a walking person belongs to another track
_WALKING_COST_FACTOR = 0.4  # prefers the walking person for a cell that also shows an arm
_HAND_OFFSET_MM = 300.0  # in front of the track's mean depth, which includes the arm and the shoulder
_MAX_DEFOCUS_LOSS = 0.7  # of a cell's energy, at the depth of the track that it is assigned to


@dataclass(frozen=True)
class TrackSample:
    """One analysed frame of one track."""

    time_s: float
    amplitudes: NDArray[np.float32]  # (rows, columns): the change in each of the track's cells, in grey levels
    other_tracks_mask: NDArray[np.bool_]
    cell_count: int
    depth_mm: float


@dataclass(eq=False)
class MotionTrack:
    position_mm: NDArray[np.float64]  # x and z: the mean over its cells so far
    swept_mask: NDArray[np.bool_]  # the union of the samples' cells
    samples: list[TrackSample] = field(default_factory=list)
    cell_count: int = 0  # the sum over the samples
    body_x_history_mm: list[float] = field(default_factory=list)  # of the samples that span a body's height

    @property
    def is_whole_body(self) -> bool:
        return len(self.body_x_history_mm) > len(self.samples) / 2

    @property
    def is_walking(self) -> bool:
        return (
            self.is_whole_body and abs(self.body_x_history_mm[-1] - self.body_x_history_mm[0]) > _MIN_WALK_DISTANCE_MM
        )

    def is_same_person(self, newer: MotionTrack) -> bool:
        """Whether both tracks are parts of one person, such as two arms: adjacent, or overlapping."""
        x_distance, z_distance = abs(newer.position_mm - self.position_mm) / _REACH_MM
        is_new = newer.samples[-1].time_s - newer.samples[0].time_s < _MAX_MERGE_AGE_S
        overlaps = is_new and (dilate_mask(newer.swept_mask, 3) & self.swept_mask).sum() >= MIN_REGION_CELLS
        max_z_distance = _SAME_PERSON_FRACTION if self.is_whole_body or newer.is_whole_body else _SAME_ARM_FRACTION
        return bool(z_distance < max_z_distance and (x_distance < _SAME_PERSON_FRACTION or overlaps))

    def is_continued_by(self, later: MotionTrack) -> bool:
        """Whether `later` is the same person's next movement."""
        z_distance = abs(self.position_mm[1] - later.position_mm[1]) / _REACH_MM[1]
        is_later = self.samples[-1].time_s < later.samples[0].time_s
        return bool(
            is_later
            and z_distance < _SAME_PERSON_FRACTION
            and (self.swept_mask & later.swept_mask).sum() >= MIN_REGION_CELLS
        )

    def concatenate_track(self, later: MotionTrack) -> MotionTrack:
        cell_count = self.cell_count + later.cell_count
        position_mm = (self.position_mm * self.cell_count + later.position_mm * later.cell_count) / cell_count
        return MotionTrack(position_mm, self.swept_mask | later.swept_mask, self.samples + later.samples, cell_count)

    def merge_track(self, newer: MotionTrack) -> None:
        for index, newer_sample in enumerate(newer.samples, -len(newer.samples)):
            older_sample = self.samples[index]
            amplitudes = older_sample.amplitudes + newer_sample.amplitudes
            cell_count = older_sample.cell_count + newer_sample.cell_count
            depth_mm = max(older_sample, newer_sample, key=lambda sample: sample.cell_count).depth_mm
            other_mask = older_sample.other_tracks_mask & (amplitudes == 0)
            self.samples[index] = TrackSample(older_sample.time_s, amplitudes, other_mask, cell_count, depth_mm)
        self.cell_count += newer.cell_count
        self.position_mm += (newer.position_mm - self.position_mm) * newer.cell_count / max(self.cell_count, 1)
        self.swept_mask |= newer.swept_mask


class MotionTracker:
    """The caller removes a track from `active` when its movement is over."""

    def __init__(self, analyzer: FrameAnalyzer) -> None:
        self._analyzer, self.active = analyzer, list[MotionTrack]()
        ideal, columns = analyzer.planes.ideal_camera, np.arange(analyzer.motion_sweep.grid_size[0])
        self._tangents = ((columns + 0.5) * CELL_PX - 0.5 - ideal.centre_px[0]) / ideal.focal_px[0]

    def update_tracks(self, observation: Observation, motion: MotionMap) -> None:
        if not self.active and not motion.has_motion():
            return
        assignments, amplitudes = self._assign_cells(motion), np.sqrt(motion.peak_energy.clip(0))
        for index, track in enumerate(self.active):
            mask = assignments == index
            if (other_mask := (assignments >= 0) & ~mask).any():  # isolated cells inside another track are noise
                mask &= _count_neighbours(mask) >= _count_neighbours(other_mask)
            cell_count, depth_mm = int(mask.sum()), track.position_mm[1]
            if cell_count:
                depth_mm = self._measure_depth_mm(observation, motion.energy, mask)
                track.cell_count += cell_count
                track.swept_mask |= mask
                position_mm = self._compute_position_mm(mask, depth_mm)
                track.position_mm += (position_mm - track.position_mm) * cell_count / track.cell_count
                height_mm = mask.any(axis=1).sum() * CELL_PX * depth_mm / self._analyzer.planes.ideal_camera.focal_px[1]
                if height_mm > _MIN_BODY_HEIGHT_MM:
                    track.body_x_history_mm.append(position_mm[0])
            track.samples.append(
                TrackSample(observation.time_s, amplitudes * mask, (assignments >= 0) & ~mask, cell_count, depth_mm)
            )
        self._merge_duplicate_tracks()

    def _assign_cells(self, motion: MotionMap) -> NDArray[np.int64]:
        """Each cell's track index, or -1. The largest unassigned region starts a new track."""
        assignments = self._find_nearest_tracks(motion.moving_mask, motion.smoothed_energy)
        if (region := find_largest_region(motion.in_range_mask & (assignments < 0))) is None:
            return assignments
        depth_mm = self._analyzer.motion_sweep.estimate_depth_mm(motion.smoothed_energy[:, region])
        self.active.append(MotionTrack(self._compute_position_mm(region, depth_mm), region))
        return self._find_nearest_tracks(motion.moving_mask, motion.smoothed_energy)

    def _find_nearest_tracks(self, moving_mask: NDArray[np.bool_], energy: NDArray[np.float32]) -> NDArray[np.int64]:
        profiles, tangents = energy[:, moving_mask], self._tangents[np.nonzero(moving_mask)[1]]
        depths_mm = self._analyzer.motion_sweep.locate_peaks_mm(np.sqrt(profiles.clip(0)))
        costs, peak_energy = [np.full(len(tangents), 9.0)], np.maximum(profiles.max(axis=0), 1)  # index 0 is no track
        for track in self.active:
            x_mm, z_mm = track.position_mm
            if track.is_walking:
                x_mm, defocus = track.body_x_history_mm[-1], (z_mm - depths_mm) / _MAX_WALKING_ARM_OFFSET_MM
            else:
                hand_mm = max(z_mm - _HAND_OFFSET_MM, 0.8 * z_mm)
                body_energy, hand_energy = (self._interpolate_energy(profiles, each) for each in (z_mm, hand_mm))
                defocus = (1 - np.maximum(body_energy, hand_energy) / peak_energy) / _MAX_DEFOCUS_LOSS
            x_distance = abs(tangents * z_mm - x_mm) / _REACH_MM[0]
            if track.samples:  # cells adjacent to the previous sample stay assignable at any distance
                is_adjacent = dilate_mask(track.samples[-1].amplitudes > 0, 5)[moving_mask]
                x_distance = np.where(is_adjacent, np.minimum(x_distance, 0.99) / 2, x_distance)
            cost = abs(depths_mm - z_mm) / _REACH_MM[1] + x_distance / 2
            cost *= _WALKING_COST_FACTOR if track.is_walking else 1
            costs.append(np.where(np.maximum(defocus, x_distance) < 1, cost, np.inf))
        assignments = np.full(moving_mask.shape, -1)
        assignments[moving_mask] = np.argmin(costs, axis=0) - 1
        return assignments

    def _interpolate_energy(self, energy: NDArray[np.float32], depth_mm: float) -> NDArray[np.float32]:
        plane_index = float(np.interp(1 / depth_mm, 1 / self._analyzer.motion_sweep.depths_mm, np.arange(len(energy))))
        return energy[int(plane_index)] * (1 - plane_index % 1) + energy[int(np.ceil(plane_index))] * (plane_index % 1)

    def _compute_position_mm(self, mask: NDArray[np.bool_], depth_mm: float) -> NDArray[np.float64]:
        return np.array([np.average(self._tangents, weights=mask.sum(axis=0)) * depth_mm, depth_mm])

    def _measure_depth_mm(
        self, observation: Observation, energy: NDArray[np.float32], mask: NDArray[np.bool_]
    ) -> float:
        sensed_mm = self._analyzer.measure_sensor_depth_mm(observation, mask)
        return sensed_mm or self._analyzer.motion_sweep.estimate_depth_mm(energy[:, mask])

    def _merge_duplicate_tracks(self) -> None:
        kept: list[MotionTrack] = []
        for track in self.active:  # oldest first
            if older := next((older for older in kept if older.is_same_person(track)), None):
                older.merge_track(track)
            else:
                kept.append(track)
        self.active = kept


def _count_neighbours(mask: NDArray[np.bool_]) -> NDArray:
    return cv2.boxFilter(mask.view(np.uint8), -1, (5, 5), normalize=False)
