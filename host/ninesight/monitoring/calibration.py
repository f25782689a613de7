"""Checks the calibration against the live scene, alternating a patch check and a motion check once a second."""

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from ninesight.common.frames import FrameSet
from ninesight.monitoring.alignment import AlignmentMonitor
from ninesight.monitoring.environment import NO_DISTURBANCE, Disturbance
from ninesight.monitoring.motion_depth import find_motion_depths_mm
from ninesight.monitoring.patch_matching import OptionalViews, PatchMatcher
from ninesight.monitoring.scene_range import SceneRangeMonitor
from ninesight_calibration.rig import Rig

_CYCLE_NS = 2_000_000_000  # each cycle starts with a patch check
_MOTION_START_NS, _MOTION_END_NS = 900_000_000, 1_050_000_000  # in a cycle: the two sets of the motion check
_PATCH_COUNT = 40
_MAX_SHAKE_PX, _MAX_SHADOW_CONTRAST = 0.1, 0.05  # beyond either, the whole scene appears to move
_SHAKE_SPAN_RATIO = 3.0  # to the RMS shake: how far apart it can put cameras that expose at different times


class _NextStep(Enum):
    STORE_VIEWS = auto()
    CHECK_MOTION = auto()
    CHECK_PATCHES = auto()


class CalibrationMonitor:
    """Takes every frame set including the views of faulty cameras, so that it also detects their recovery."""

    def __init__(self, rig: Rig) -> None:
        self._names, self._matcher = rig.names, PatchMatcher(rig)
        self._alignment = AlignmentMonitor(self._matcher, rig.names)
        self._scene_range = SceneRangeMonitor(rig.working_distance_mm, self._matcher.size)
        self._cycle_start_ns, self._check_count = -_CYCLE_NS, 0
        self._earlier_views: Sequence[NDArray | None] = ()
        self._next_step = _NextStep.CHECK_PATCHES

    @property
    def faults(self) -> dict[str, str]:
        """The cause and remedy for each camera to exclude, as text that follows its name."""
        return {self._names[camera]: fault for camera, fault in sorted(self._alignment.faults.items())}

    @property
    def notes(self) -> list[str]:
        """Messages about movement outside the working distance, and occluders inside it."""
        return self._scene_range.notes

    def compile_kernels(self) -> None:
        views = [np.full(self._matcher.size[::-1], 100, np.uint8)] * len(self._names)
        self._matcher.match_patches(self._matcher.stack_views(views), 0, 1)
        find_motion_depths_mm(self._matcher, views, views)

    def filter_views(self, views: OptionalViews) -> list[NDArray | None]:
        """The views, with None for each faulty camera."""
        return [None if camera in self._alignment.faults else view for camera, view in enumerate(views)]

    def process_frame_set(self, frame_set: FrameSet, disturbance: Disturbance = NO_DISTURBANCE) -> None:
        elapsed_ns, views = frame_set.time_ns - self._cycle_start_ns, frame_set.views
        self._alignment.tolerance_px = _SHAKE_SPAN_RATIO * disturbance.shake_px
        self._alignment.advance_diagnosis()
        if not 0 <= elapsed_ns < _CYCLE_NS:
            self._cycle_start_ns, self._next_step = frame_set.time_ns, _NextStep.CHECK_PATCHES
            usable_cameras = [camera for camera, view in enumerate(self.filter_views(views)) if view is not None]
            if len(usable_cameras) > 1:
                self._check_count, self._next_step = self._check_count + 1, _NextStep.STORE_VIEWS
                self._check_patches(views, anchor=usable_cameras[self._check_count % len(usable_cameras)])
        elif self._next_step is _NextStep.STORE_VIEWS and elapsed_ns >= _MOTION_START_NS:
            self._earlier_views = [view if view is None else view.copy() for view in self.filter_views(views)]
            self._next_step = _NextStep.CHECK_MOTION
        elif self._next_step is _NextStep.CHECK_MOTION and elapsed_ns >= _MOTION_END_NS:
            self._next_step = _NextStep.CHECK_PATCHES
            if disturbance.shake_px < _MAX_SHAKE_PX and disturbance.shadow_contrast < _MAX_SHADOW_CONTRAST:
                self._scene_range.add_motion_depths(find_motion_depths_mm(self._matcher, views, self._earlier_views))

    def _check_patches(self, views: OptionalViews, anchor: int) -> None:
        matches = self._matcher.match_patches(self._matcher.stack_views(views), anchor, _PATCH_COUNT)
        self._alignment.add_matches(matches, views)
        self._scene_range.add_matches(matches)


def measure_motion_depths_mm(rig: Rig, views: OptionalViews, earlier_views: OptionalViews) -> list[float]:
    """The depths of the cells that changed between two frame sets."""
    return list(find_motion_depths_mm(PatchMatcher(rig), views, earlier_views))
