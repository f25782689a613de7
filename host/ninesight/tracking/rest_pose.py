"""Detects whether a person has returned to the pose from before a movement."""

from functools import cached_property

import cv2
import numpy as np

from ninesight.focus.arrays import UInt8Array, stack_vertically
from ninesight.tracking.analyzer import Observation
from ninesight.tracking.motion import MotionSweep, dilate_mask
from ninesight.tracking.motion_tracks import MotionTrack

_MAX_CHANGED_FRACTION = 0.3  # of the peak count of changed cells
_SWAY_KERNEL = np.ones((3, 5), np.uint8)  # pixels by which a standing person drifts


class RestPose:
    """The reference frame from before a movement, and the peak count of cells that have since differed from it."""

    def __init__(self, reference: Observation, sweep: MotionSweep) -> None:
        self._reference, self._sweep, self._peak_changed_count = reference, sweep, 0

    def match_observation(self, observation: Observation, track: MotionTrack) -> bool:
        """Update the peak, and return whether few of the track's cells differ from the reference relative to it."""
        reference, views, (min_views, max_views) = self._reference, observation.normalized_views, self._intensity_range
        expected = np.minimum(np.maximum(views, min_views), max_views)
        weights = np.minimum(reference.ray_weights, observation.ray_weights)
        present = reference.present & observation.present
        energy = self._sweep.compute_energy(views, expected, weights, present, track.position_mm[1:])[0]
        other_mask = track.samples[0].other_tracks_mask | track.samples[-1].other_tracks_mask
        mask = track.swept_mask & ~dilate_mask(other_mask, 5)
        changed_count = int(((energy > 3 * self._sweep.parameters.min_energy) & mask).sum())
        self._peak_changed_count = max(self._peak_changed_count, changed_count)
        return changed_count < _MAX_CHANGED_FRACTION * self._peak_changed_count

    @cached_property
    def _intensity_range(self) -> list[UInt8Array]:
        """Each reference ray's minimum and maximum over `_SWAY_KERNEL`."""
        views = self._reference.normalized_views
        return [
            np.asarray(operator(stack_vertically(views), _SWAY_KERNEL), np.uint8).reshape(views.shape)
            for operator in (cv2.erode, cv2.dilate)
        ]
