"""Refocus a capture on its object, excluding occluded rays."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.focus.arrays import get_image_size
from ninesight.focus.geometry import DepthPlanes
from ninesight.focus.refocus import Refocuser, refocus_rectified
from ninesight.objects.capture import Capture
from ninesight_calibration.rig import Rig

PlaneScorer = Callable[[list[NDArray]], NDArray]
# Each is a shift of the outermost view, as a fraction of its width.
_PLANE_SPACING = 0.02
_MAX_SHIFT = 0.3  # the search range without a rig
_OBJECT_SHIFT = 0.1  # of the object in the synthetic rig


def find_best_focus(capture: Capture, score_planes: PlaneScorer) -> NDArray:
    """Return the refocused image with the highest score, among the planes where the object may be."""
    if rig := capture.rig:
        size = get_image_size(capture.images[0])
        spacing_px = _PLANE_SPACING * size[0]
        depths_mm = DepthPlanes(rig, size).sample_depths_mm(*rig.working_distance_mm, spacing_px, max_count=24)
        planes = _refocus_at_depths(capture.views, rig, depths_mm)
    else:
        planes = _refocus_without_rig(capture, score_planes)
    return planes[score_planes(planes).argmax()]


def _refocus_without_rig(capture: Capture, score_planes: PlaneScorer) -> list[NDArray]:
    """Find the object's disparity by mean fusion, then shift the views so that it is 1 m from a synthetic rig."""
    (rows, cols), size = capture.grid, get_image_size(capture.images[0])
    unit_px = size[0] / (max(rows, cols) // 2)
    disparities_px = unit_px * np.arange(-_MAX_SHIFT, _MAX_SHIFT + _PLANE_SPACING / 2, _PLANE_SPACING)
    means = [refocus_rectified(capture.views, capture.grid, disparity_px) for disparity_px in disparities_px]
    object_disparity_px = disparities_px[score_planes(means).argmax()]
    rig = Rig(
        rows=rows,
        cols=cols,
        pitch_mm=(1000 * _OBJECT_SHIFT * unit_px / size[0],) * 2,
        focal_length_mm=1,
        sensor_mm=(1, size[1] / size[0]),
        resolution=size,
        working_distance_mm=(700, 1500),
    )
    planes, offsets = [], np.array([(col - cols // 2, row - rows // 2) for row, col in np.ndindex(rows, cols)])
    for order in 1, -1:  # a microlens inverts its image and a camera does not, so the sign of disparity is unknown
        shifts_px = -offsets * (order * object_disparity_px + _OBJECT_SHIFT * unit_px)
        views = [_shift_view(view, shift_px) for view, shift_px in zip(capture.views[::order], shifts_px, strict=True)]
        planes += _refocus_at_depths(views, rig, np.array([850, 1000, 1200]))
    return planes


def _refocus_at_depths(views: list[NDArray | None], rig: Rig, depths_mm: NDArray) -> list[NDArray]:
    refocuser = Refocuser(rig, "clear")
    return [refocuser(views, depth_mm) for depth_mm in depths_mm]


def _shift_view(view: NDArray | None, shift_px: NDArray) -> NDArray | None:
    matrix = np.column_stack([np.eye(2), shift_px])
    return None if view is None else cv2.warpAffine(view, matrix, get_image_size(view), borderMode=cv2.BORDER_REPLICATE)
