"""Geometry of an ideal camera grid, in which each view of a depth plane differs only by a translation."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ninesight.focus.arrays import BoolArray, get_image_size
from ninesight.focus.sampling import ShiftPlan, plan_shifts
from ninesight_calibration.camera import Size
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig

Views = NDArray | Sequence[NDArray | None]
_NEAREST_OCCLUDER_MM = 500.0
_MAX_OCCLUDER_SHIFT = 0.3  # of the view's width; with less overlap, few cameras share a point of the occluder


def compute_parallax_px_mm(rig: Rig, size: Size) -> NDArray[np.float64]:
    """(cameras, 2) values that, divided by a depth in mm, are the shifts that register that plane in ideal views."""
    return rig.offsets_mm * rig.ideal.scale_to_size(size).focal_px


def compute_defocus_px(rig: Rig, size: Size, first_mm: float, second_mm: float) -> float:
    """The largest shift of any view between two focal planes."""
    return float(abs(compute_parallax_px_mm(rig, size)).max() * abs(1 / first_mm - 1 / second_mm))


def check_views(views: Views, rig: Rig) -> None:
    """Raise InputError unless the count, type and aspect ratio of `views` match `rig`."""
    if len(views) != len(rig.cameras):
        raise InputError(
            f"views: got {len(views)} views, but the rig has {len(rig.cameras)} cameras. "
            "Pass None for a missing camera."
        )
    for view, camera in zip(views, rig.cameras, strict=True):
        if view is None:
            continue
        if view.ndim not in (2, 3) or view.dtype not in (np.uint8, np.uint16) or not view.size:
            raise InputError(
                f"Camera {camera.name}: the view is {view.dtype} with shape {view.shape}; "
                "a non-empty uint8 or uint16 image is required."
            )
        if not camera.has_same_aspect_ratio(get_image_size(view)):
            raise InputError(
                f"Camera {camera.name}: the {view.shape[1]}x{view.shape[0]} image has a different aspect ratio from "
                f"the rig's resolution, {camera.resolution[0]}x{camera.resolution[1]}. "
                "Use the sensor mode that the rig describes."
            )


class DepthPlanes:
    """Converts depths to shifts of rectified views of one size."""

    def __init__(self, rig: Rig, size: Size) -> None:
        self.size, self.ideal_camera = size, rig.ideal.scale_to_size(size)
        self._parallax_px_mm = compute_parallax_px_mm(rig, size)
        self.max_parallax_px_mm = float(abs(self._parallax_px_mm).max())

    def compute_shifts_px(self, depth_mm: float, present: BoolArray) -> NDArray[np.float64]:
        """(cameras, 2) shifts that register the plane at `depth_mm`; NaN where `present` is False."""
        return np.where(present[:, None], self._parallax_px_mm / depth_mm, np.nan)

    def build_shift_plan(self, depth_mm: float, present: BoolArray) -> ShiftPlan:
        return plan_shifts(self.compute_shifts_px(depth_mm, present), self.size[1], self.size[0], 1)

    def compute_nearest_occluder_mm(self, near_mm: float, range_ratio: float) -> float:
        """The limit of an occluder sweep: `near_mm / range_ratio`, or less for a long working distance."""
        overlap_limit_mm = self.max_parallax_px_mm / (_MAX_OCCLUDER_SHIFT * max(self.size))
        return min(near_mm / range_ratio, max(overlap_limit_mm, _NEAREST_OCCLUDER_MM))

    def sample_depths_mm(self, first_mm: float, last_mm: float, step_px: float, max_count: int) -> NDArray[np.float64]:
        """3 to `max_count` depths, uniform in inverse depth, about `step_px` apart in the outermost view."""
        span_px = self.max_parallax_px_mm * abs(1 / first_mm - 1 / last_mm)
        count = np.clip(np.ceil(span_px / step_px) + 1, 3, max_count)
        return 1 / np.maximum(np.linspace(1 / first_mm, 1 / last_mm, int(count)), 1e-12)
