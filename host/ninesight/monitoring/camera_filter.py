"""Removes the views of cameras that are dark, saturated, covered or misaligned."""

from dataclasses import replace

from numpy.typing import NDArray

from ninesight.common.frames import FrameSet
from ninesight.monitoring.calibration import CalibrationMonitor
from ninesight.monitoring.environment import NO_DISTURBANCE, Disturbance, EnvironmentMonitor
from ninesight.monitoring.image_quality import REMEDIES, ImageQualityMonitor
from ninesight_calibration.camera import Size
from ninesight_calibration.rig import Rig
from ninesight_edge.resize import downscale_image

_QUALITY_INTERVAL_NS = 200_000_000


class CameraFilter:
    """Its state depends on the rig alone, so it can outlive a change of model."""

    def __init__(self, rig: Rig, view_size: Size, min_cameras: int | None = None) -> None:
        self.min_cameras = min(min_cameras or -(-len(rig.names) // 3), len(rig.names))
        self.calibration_monitor = CalibrationMonitor(rig)
        self.environment_monitor = EnvironmentMonitor(rig.names)
        self._quality_monitors = {name: ImageQualityMonitor() for name in rig.names}
        self._view_size = view_size
        self._next_quality_check_ns = 0

    @property
    def faults(self) -> dict[str, str]:
        """The cause and remedy for each excluded camera, as text that follows its name."""
        return self.calibration_monitor.faults | {
            name: f"is {monitor.defect}; {REMEDIES[monitor.defect]}"
            for name, monitor in self._quality_monitors.items()
            if monitor.defect
        }

    def filter_views(self, frame_set: FrameSet, disturbance: Disturbance = NO_DISTURBANCE) -> FrameSet | None:
        """The set at `view_size`, with None for excluded cameras; or None if under `min_cameras` views remain."""
        views = [None if view is None else self._downscale_view(view) for view in frame_set.views]
        monitored_views = list(zip(views, self._quality_monitors.values(), strict=True))
        if frame_set.time_ns >= self._next_quality_check_ns:
            self._next_quality_check_ns = frame_set.time_ns + _QUALITY_INTERVAL_NS
            for view, monitor in monitored_views:
                if view is not None:
                    monitor.add_view(view, frame_set.time_ns)
        views = [None if monitor.defect else view for view, monitor in monitored_views]
        self.calibration_monitor.process_frame_set(replace(frame_set, views=views), disturbance)
        views = self.calibration_monitor.filter_views(views)
        self.environment_monitor.add_views(views, frame_set.time_ns, disturbance)
        return replace(frame_set, views=views) if sum(view is not None for view in views) >= self.min_cameras else None

    def _downscale_view(self, view: NDArray) -> NDArray:
        return downscale_image(view, self._view_size) if view.shape[1] > self._view_size[0] else view
