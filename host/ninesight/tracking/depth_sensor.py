"""The depth of moving cells from the depth sensor, ignoring surfaces outside the working distance."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ninesight.focus.arrays import BoolArray, get_image_size
from ninesight.tracking.motion import CELL_PX
from ninesight.tracking.parameters import DepthSensorParameters
from ninesight_calibration.camera import Camera, Size
from ninesight_calibration.rig import Rig


def measure_sensor_depth_mm(
    depth_map_mm: NDArray[np.uint16],
    rig: Rig,
    ideal_camera: Camera,
    cell_mask: BoolArray,
    parameters: DepthSensorParameters,
) -> float | None:
    """The depth within `cell_mask`, a mask of cells of `ideal_camera`; None if too few samples fall in it."""
    stride, rays = compute_sample_rays(rig.depth_camera, get_image_size(depth_map_mm), parameters.samples_per_row)
    samples_mm = depth_map_mm[::stride, ::stride].reshape(-1, 1)
    points_mm = rays * samples_mm + rig.depth_camera.position_mm
    near_mm, far_mm = rig.working_distance_mm
    points_mm = points_mm[(samples_mm[:, 0] > 0) & (points_mm[:, 2] >= near_mm) & (points_mm[:, 2] <= far_mm)]
    pixels = points_mm[:, :2] / points_mm[:, 2:] * ideal_camera.focal_px + ideal_camera.centre_px
    x, y = ((pixels + 0.5) // CELL_PX).astype(int).T
    inside = (x >= 0) & (y >= 0) & (x < cell_mask.shape[1]) & (y < cell_mask.shape[0])
    depths_mm = points_mm[inside, 2][cell_mask[y[inside], x[inside]]]
    if len(depths_mm) < parameters.min_sample_count:
        return None
    return float(np.sort(depths_mm)[int(parameters.hand_quantile * len(depths_mm))])


@lru_cache(maxsize=2)
def compute_sample_rays(camera: Camera, size: Size, samples_per_row: int) -> tuple[int, NDArray[np.float64]]:
    """The sampling stride in pixels, and the ray of each sample."""
    stride, scaled_camera = max(size[0] // samples_per_row, 1), camera.scale_to_size(size)
    return stride, scaled_camera.unproject_pixels(scaled_camera.make_pixel_grid()[::stride, ::stride]).reshape(-1, 3)
