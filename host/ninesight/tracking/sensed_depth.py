"""The depth sensor's measurements of a torso and of hands, where the occluder lets it see them."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ninesight.focus.arrays import get_image_size
from ninesight.tracking.depth_sensor import compute_sample_rays
from ninesight_calibration.camera import Camera

_SAMPLES_PER_ROW = 160
_MIN_SAMPLE_COUNT = 3


class SensedPoints:
    """A depth frame as points of the reference view, without those nearer than `min_depth_mm`: the occluder's."""

    def __init__(self, depth_mm: NDArray[np.uint16], sensor: Camera, reference: Camera, min_depth_mm: float) -> None:
        self._depth_map_mm, self._sensor = depth_mm, sensor
        self._reference, self._min_depth_mm = reference, min_depth_mm

    @cached_property
    def _samples(self) -> tuple[NDArray, NDArray, NDArray]:
        """Each sample's ray, range and z. Computed on first use, as a frame without people needs none."""
        step, rays = compute_sample_rays(self._sensor, get_image_size(self._depth_map_mm), _SAMPLES_PER_ROW)
        ranges_mm = self._depth_map_mm[::step, ::step].ravel()
        return rays, ranges_mm, (rays[:, 2] * ranges_mm + self._sensor.position_mm[2]) * (ranges_mm > 0)

    def measure_depth_mm(
        self, point_px: NDArray, radius_mm: float, range_mm: tuple[float, float], quantile: float
    ) -> float | None:
        """A quantile of the depths within `range_mm` around a point of the view, or None if there are too few."""
        rays, ranges_mm, depths_mm = self._samples
        indices = np.flatnonzero((depths_mm > max(range_mm[0], self._min_depth_mm)) & (depths_mm < range_mm[1]))
        rays, ranges_mm, depths_mm = rays.take(indices, axis=0), ranges_mm[indices], depths_mm[indices]
        tangents = (point_px - self._reference.centre_px) / self._reference.focal_px
        x_mm, y_mm = (rays[:, k] * ranges_mm + self._sensor.position_mm[k] - tangents[k] * depths_mm for k in (0, 1))
        depths_mm = np.sort(depths_mm[x_mm**2 + y_mm**2 < radius_mm**2])
        return float(depths_mm[int(quantile * len(depths_mm))]) if len(depths_mm) >= _MIN_SAMPLE_COUNT else None
