"""Per-frame analysis: rectified and stabilised views, ray weights and motion by depth."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ninesight.common.frames import FrameSet
from ninesight.focus.arrays import BoolArray, Float32Array, UInt8Array
from ninesight.focus.geometry import DepthPlanes, check_views
from ninesight.focus.occlusion import OccluderTracker, scale_views
from ninesight.focus.rectify import Rectifier, compute_view_size
from ninesight.monitoring.environment import Disturbance
from ninesight.tracking.depth_sensor import measure_sensor_depth_mm
from ninesight.tracking.illumination import IlluminationEqualizer
from ninesight.tracking.motion import CELL_PX, MotionMap, MotionSweep
from ninesight.tracking.parameters import DEFAULT_ANALYSIS, AnalysisParameters
from ninesight.tracking.shear_warp import warp_views
from ninesight.tracking.stabilizer import Stabilizer
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig


@dataclass(frozen=True)
class Observation:
    time_s: float
    rectified_views: UInt8Array
    scales: NDArray[np.float64]  # the gain normalisation of each view
    present: BoolArray
    ray_weights: UInt8Array  # from the latest analysed frame
    motion: MotionMap | None = None  # only on analysed frames
    depth_map_mm: NDArray[np.uint16] | None = None

    @property
    def normalized_views(self) -> UInt8Array:
        """Computed on access, to save memory: several seconds of observations are buffered."""
        return scale_views(self.rectified_views, self.scales)


class FrameAnalyzer:
    """In idle mode it analyses only periodic probe frames. When one has motion, it processes the skipped sets too.

    With `keeps_intermediate`, the sets between analysed ones also give observations, which have no motion map.
    """

    def __init__(
        self, rig: Rig, parameters: AnalysisParameters = DEFAULT_ANALYSIS, keeps_intermediate: bool = True
    ) -> None:
        self.rig, self.parameters, self._keeps_intermediate = rig, parameters, keeps_intermediate
        self.planes = DepthPlanes(rig, compute_view_size(rig, parameters.view_size))
        if min(self.planes.size) < CELL_PX:
            raise InputError(f"The rig's resolution, {list(rig.resolution)}, is too small to see a hand. Correct it.")
        self.motion_sweep = MotionSweep(self.planes, rig.working_distance_mm, len(rig.cameras), parameters.motion)
        self._rectifier = Rectifier(rig, self.planes.size)
        self._stabilizer = Stabilizer(self._rectifier.valid_mask.shape)
        near_mm = rig.working_distance_mm[0]
        self._equalizer = IlluminationEqualizer(self.planes, near_mm)
        self._occluders = OccluderTracker(self.planes, self._rectifier.valid_mask, near_mm, parameters.occlusion)
        self._history: tuple[tuple[Observation, UInt8Array], ...] = ()  # analysed frames, with normalised views
        self._backlog: list[FrameSet] = []
        self._is_catching_up = False
        self._latest_set: FrameSet | None = None

    @property
    def disturbance(self) -> Disturbance:
        return Disturbance(self._stabilizer.shake_px, self._equalizer.contrast, self._equalizer.is_correcting)

    def analyze_frame_set(self, frame_set: FrameSet, is_tracking: bool, is_vacant: bool = False) -> list[Observation]:
        """The observations that become available, in time order.

        `is_tracking` disables idle mode. `is_vacant`, for a scene without people, halves its rate of probes.
        """
        check_views(frame_set.views, self.rig)
        schedule, time_s = self.parameters.schedule, frame_set.time_ns / 1e9
        interval_s = time_s - self._latest_set.time_ns / 1e9 if self._latest_set else np.inf
        if 0 <= interval_s < schedule.min_frame_interval_s or all(view is None for view in frame_set.views):
            return []
        if not 0 < interval_s < schedule.max_gap_s:
            self._history, self._backlog = (), []
            self._stabilizer = Stabilizer(self._rectifier.valid_mask.shape)
        self._latest_set, history = frame_set, self._history
        self._backlog.append(frame_set)
        if is_tracking or self._is_catching_up or not history:
            due_sets, self._backlog = self._backlog[: schedule.catch_up_count], self._backlog[schedule.catch_up_count :]
            self._is_catching_up = bool(self._backlog)
            return [
                self._build_observation(each) for each in due_sets if self._keeps_intermediate or self._is_due(each)
            ]
        if time_s - history[-1][0].time_s < schedule.idle_interval_s * (2 if is_vacant else 1):
            return []
        probe = self._build_observation(frame_set)
        if len(self._backlog) > 1 and probe.motion and probe.motion.has_motion(schedule.wake_energy_factor):
            self._history, self._is_catching_up = history, True
            return []
        self._backlog = []
        return [probe]

    def compile_correction_kernels(self, observation: Observation) -> None:
        """Compile or load the kernels that a first frame does not reach. It changes the analyser's state."""
        views = observation.rectified_views
        warp_views(views, np.ones(3) / 100, views.copy())
        self._equalizer.equalize_views(observation.time_s, views, observation.present, observation.ray_weights)

    def get_latest_observation(self) -> Observation | None:
        """The latest set, even if idle mode skipped it. Any thread may call this."""
        frame_set, history = self._latest_set, self._history
        return self._build_intermediate_observation(frame_set, history[-1][0]) if frame_set and history else None

    def measure_sensor_depth_mm(self, observation: Observation, cell_mask: BoolArray) -> float | None:
        """The depth sensor's reading within `cell_mask`, or None if it has none."""
        if (depth_map_mm := observation.depth_map_mm) is None:
            return None
        camera, parameters = self.planes.ideal_camera, self.parameters.depth_sensor
        return measure_sensor_depth_mm(depth_map_mm, self.rig, camera, cell_mask, parameters)

    def _is_due(self, frame_set: FrameSet) -> bool:
        interval_s = frame_set.time_ns / 1e9 - self._history[-1][0].time_s if self._history else np.inf
        return interval_s >= self.parameters.schedule.analysis_interval_s

    def _build_observation(self, frame_set: FrameSet) -> Observation:
        if not self._is_due(frame_set):
            return self._build_intermediate_observation(frame_set, self._history[-1][0])
        schedule, time_s = self.parameters.schedule, frame_set.time_ns / 1e9
        rectified, present = self._rectifier(frame_set.views)
        previous_weights = self._history[-1][0].ray_weights if self._history else None
        rectified = self._stabilizer.stabilize_views(time_s, rectified, present, previous_weights)
        if previous_weights is not None:
            rectified = self._equalizer.equalize_views(time_s, rectified, present, previous_weights)
        views, weights = self._occluders.update_weights(rectified, present)
        motion = self.motion_sweep.classify_cells(self._compute_motion_energy(views, present, weights))
        scales = self._occluders.scales
        observation = Observation(time_s, rectified, scales, present, weights, motion, frame_set.depth_mm)
        self._history = (*self._history, (observation, views))[-schedule.history_length :]
        return observation

    def _build_intermediate_observation(self, frame_set: FrameSet, previous: Observation) -> Observation:
        """An observation without motion, which reuses the ray weights of the `previous` analysed frame."""
        rectified, present = self._rectifier(frame_set.views)
        rectified = self._stabilizer.preview_views(rectified, present)
        rectified = self._equalizer.preview_views(rectified, present)
        scales = self._occluders.compute_scales(rectified, present)
        return Observation(frame_set.time_ns / 1e9, rectified, scales, present & previous.present, previous.ray_weights)

    def _compute_motion_energy(self, views: UInt8Array, present: BoolArray, weights: UInt8Array) -> Float32Array:
        sweep = self.motion_sweep
        if not self._history:
            return np.zeros((len(sweep.depths_mm), *sweep.grid_size[::-1]), np.float32)
        previous, previous_views = self._history[-1]
        minimum, maximum = previous_views.copy(), previous_views.copy()
        for earlier, earlier_views in self._history[:-1]:
            for k in np.flatnonzero(earlier.present):
                np.minimum(minimum[k], earlier_views[k], out=minimum[k])
                np.maximum(maximum[k], earlier_views[k], out=maximum[k])
        # Only brightness outside a ray's recent range counts as change. Jitter and flicker stay inside that range.
        expected_views = np.minimum(np.maximum(views, minimum), maximum)
        weights, present = np.minimum(weights, previous.ray_weights), present & previous.present
        return sweep.compute_energy(views, expected_views, weights, present, sweep.depths_mm)
