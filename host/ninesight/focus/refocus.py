"""Refocusing: fuses the views of one instant into one image that is focused on a depth plane."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from ninesight.focus.arguments import (
    check_depth_mm,
    check_rig,
    check_view_types,
    find_output_size,
    select_present_views,
)
from ninesight.focus.clear.render import render_scene
from ninesight.focus.clear.stream import MASK_WIDTH_PX, ReducedStream, select_stream
from ninesight.focus.fusion import fuse_masked_mean, fuse_mean, fuse_median
from ninesight.focus.geometry import Views, compute_defocus_px
from ninesight.focus.registration import PlaneRegistration
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig

FUSIONS = ("clear", "mean", "median")
_MAX_DEFOCUS_PX = 0.125


def refocus(views: Views, rig: Rig, depth_mm: float, fusion: str = "clear") -> NDArray:
    """Focus on the plane at `depth_mm`. The result is registered with the reference view.

    `views` is (cameras, height, width[, channels]) uint8 or uint16, in row-major camera order; a list may hold None
    for a missing camera. `fusion` is `mean`, `median`, or `clear`, which excludes occluded rays.
    """
    return Refocuser(rig, fusion)(views, depth_mm)


def compute_focal_stack(views: Views, rig: Rig, depths_mm: Iterable[float], fusion: str = "clear") -> NDArray:
    """`refocus` at each of `depths_mm`, as (depths, height, width[, channels])."""
    return np.stack(list(iterate_focal_stack(views, rig, depths_mm, fusion)))


def iterate_focal_stack(views: Views, rig: Rig, depths_mm: Iterable[float], fusion: str) -> Iterator[NDArray]:
    refocuser = Refocuser(rig, fusion)
    if not np.iterable(depths_mm) or not (checked_mm := [check_depth_mm(each, rig) for each in depths_mm]):
        raise InputError(f"depths_mm: got {depths_mm!r}; a list of depths, like [1500, 2000, 2500], is required.")
    return (refocuser(views, depth_mm) for depth_mm in checked_mm)


def sample_working_depths_mm(rig: Rig, count: int) -> NDArray[np.float64]:
    """`count` depths from near to far over the working distance, at equal steps of parallax."""
    near_mm, far_mm = rig.working_distance_mm
    return 1 / np.linspace(1 / near_mm, 1 / far_mm, count)


def refocus_rectified(views: Views, grid: tuple[int, int], disparity_px: float, fusion: str = "mean") -> NDArray:
    """The mean or median of rectified views, focused on the plane with `disparity_px` between adjacent views."""
    camera_indices, images = select_present_views(views, require_same_size=True)
    grid_offsets = np.array(np.divmod(camera_indices, grid[1])).T - np.array(grid) // 2
    fuse_views = fuse_median if fusion == "median" else fuse_mean
    return fuse_views(np.ascontiguousarray(images), -disparity_px * grid_offsets[:, ::-1])


class Refocuser:
    """`refocus` for consecutive frames of one stream. `clear` tracks the occluder and the scene from frame to frame.

    `clear` classifies rays in views of at most `mask_width_px`. A smaller width is faster and less accurate.
    """

    def __init__(self, rig: Rig, fusion: str = "clear", mask_width_px: int = MASK_WIDTH_PX) -> None:
        if fusion not in FUSIONS:
            raise InputError(f"fusion: unknown value '{fusion}'. Use one of {', '.join(FUSIONS)}.")
        if not isinstance(mask_width_px, int) or mask_width_px < 1:
            raise InputError(f"mask_width_px: got {mask_width_px!r}; a positive integer is required.")
        self._rig, self._fusion, self._mask_width_px = check_rig(rig), fusion, mask_width_px
        self._stream: ReducedStream | None = None
        self._depth_mm = np.inf  # of the stream's focal plane

    def __call__(self, views: Views, depth_mm: float) -> NDArray:
        rig = self._rig
        check_view_types(views, rig)
        depth_mm = check_depth_mm(depth_mm, rig)
        camera_indices, images = select_present_views(views, require_same_size=not rig.camera)
        size = find_output_size(rig, camera_indices, images)
        if self._fusion == "clear" and len(camera_indices) > 1:
            # A calibrated rig needs new warps for each plane, so a negligible change is ignored.
            if not self._stream or compute_defocus_px(rig, size, self._depth_mm, depth_mm) > _MAX_DEFOCUS_PX:
                self._depth_mm = depth_mm
            depth_mm = self._depth_mm
            width_px = min(size[0], self._mask_width_px)
            self._stream = select_stream(self._stream, rig, width_px, images[0].dtype, depth_mm)
            self._stream.add_views(views, depth_mm)
            return render_scene(self._stream, images, PlaneRegistration(rig, camera_indices, size, depth_mm))
        registration = PlaneRegistration(rig, camera_indices, size, depth_mm)
        stack, valid_mask = registration.stack_images(images)
        if self._fusion == "median":
            return fuse_median(stack, registration.compute_shifts_px(depth_mm), valid_mask)
        if valid_mask is None:
            return fuse_mean(stack, registration.compute_shifts_px(depth_mm))
        return fuse_masked_mean(stack, valid_mask)
