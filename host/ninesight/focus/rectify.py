"""Rectification: warps each view to one ideal pinhole model, after which a depth plane is registered by a shift."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import kernel, uint16, uint64
from ninesight.focus.arrays import BoolArray, UInt8Array
from ninesight.focus.geometry import Views, check_views
from ninesight.focus.parameters import DEFAULT_VIEW_SIZE, ViewSizeParameters
from ninesight.focus.warp import PlaneWarp
from ninesight_calibration.camera import Camera, Size
from ninesight_calibration.rig import Rig
from ninesight_edge.resize import downscale_image


def compute_mid_depth_mm(rig: Rig) -> float:
    """The geometric mean of the working distance, at which the relative scale error is equal at both ends."""
    return (rig.working_distance_mm[0] * rig.working_distance_mm[1]) ** 0.5


def compute_size_at_width(camera: Camera, width: int) -> Size:
    """The camera's image size scaled to `width`, but at most its native size."""
    native_width, native_height = camera.resolution
    if native_width <= width:
        return native_width, native_height
    return width, max(round(width * native_height / native_width), 1)


def compute_view_size(rig: Rig, parameters: ViewSizeParameters = DEFAULT_VIEW_SIZE) -> Size:
    """The smallest view size that recognition needs. The host requests this size from the nodes."""
    width = rig.resolution[0] * compute_mid_depth_mm(rig) / rig.ideal.focal_px[0] / parameters.mm_per_px
    width = np.clip(np.ceil(width / 32) * 32, parameters.min_width_px, parameters.max_width_px)
    return compute_size_at_width(rig.ideal, int(width))


def build_rectified_camera(rig: Rig, camera: Camera, size: Size) -> Camera:
    """The rig's ideal pinhole camera at the x and y position of `camera`."""
    return rig.ideal.scale_to_size(size).model_copy(update={"position_mm": (*camera.position_mm[:2], 0)})


def convert_to_grey_uint8(views: Views) -> list[NDArray | None]:
    """Convert views to 8-bit grey. Few sensors use all 16 bits, so 16-bit views are scaled by their common maximum."""
    grey_views = [view if view is None or view.ndim == 2 else _convert_to_grey(view) for view in views]
    uint16_views = [view for view in grey_views if view is not None and view.dtype == np.uint16]
    if not uint16_views:
        return grey_views
    scale = 255 / max(int(max(view.max() for view in uint16_views)), 1)
    return [None if view is None else cv2.convertScaleAbs(view, alpha=scale) for view in grey_views]


def resize_image(image: NDArray, size: Size) -> NDArray:
    """Downscale with the nodes' area filter, or upscale bilinearly."""
    is_downscale = image.shape[1] >= size[0] and image.shape[0] >= size[1]
    return downscale_image(image, size) if is_downscale else cv2.resize(image, size)


class Rectifier:
    """Resizes views to `size`, and corrects each calibrated camera's distortion, rotation, gain and vignetting."""

    def __init__(self, rig: Rig, size: Size) -> None:
        self._rig = rig
        calibrated_sizes = [compute_size_at_width(camera, size[0]) for camera in rig.camera]
        self.source_sizes = calibrated_sizes or [size] * len(rig.cameras)
        self._warps, self.gain_maps = [], []
        for camera, source_size in zip(rig.camera, calibrated_sizes, strict=True):
            # Exact on the middle plane. On others, a few millimetres of z offset cause far less than a pixel of error.
            source = camera.scale_to_size(source_size)
            self._warps.append(PlaneWarp(source, build_rectified_camera(rig, camera, size), compute_mid_depth_mm(rig)))
            squared_radius = (((source.make_pixel_grid() - source.centre_px) / source.focal_px) ** 2).sum(axis=-1)
            brightness = camera.gain * np.maximum(1 + camera.vignetting * squared_radius, 0.25)
            self.gain_maps.append(np.clip(np.rint(64 / brightness), 1, 255).astype(np.uint8))
        self.valid_mask = np.full((len(rig.cameras), *size[::-1]), 255, np.uint8)  # 0 where a camera has no ray
        for valid_mask, warp in zip(self.valid_mask, self._warps, strict=False):
            valid_mask[:] = warp.valid_mask

    def __call__(self, views: Views) -> tuple[UInt8Array, BoolArray]:
        """Rectify 8-bit grey views. Returns their stack, with zeros for missing cameras, and which are present."""
        check_views(views, self._rig)
        stack = np.empty_like(self.valid_mask)
        for k, view in enumerate(self.resize_views(views)):
            if view is not None and self._warps:
                self._warps[k](_apply_gain_map(view, self.gain_maps[k]), stack[k])
            else:
                stack[k] = 0 if view is None else view
        return stack, np.array([view is not None for view in views])

    def resize_views(self, views: Views) -> list[NDArray | None]:
        """The views at the sizes that the warps take as input."""
        sizes = self.source_sizes
        return [None if view is None else resize_image(view, size) for view, size in zip(views, sizes, strict=True)]


def _convert_to_grey(view: NDArray) -> NDArray:
    return cv2.cvtColor(view, cv2.COLOR_RGB2GRAY) if view.shape[2] >= 3 else np.ascontiguousarray(view[..., 0])


@kernel
def _apply_gain_map(view: UInt8Array, gain_map: UInt8Array) -> UInt8Array:
    """`gain_map` is fixed point, with 64 for a gain of 1."""
    out = np.empty_like(gain_map)
    for y in range(len(out)):
        for x in range(uint64(out.shape[1])):
            out[y, x] = min(uint16(uint16(view[y, x] * gain_map[y, x] + 32) >> 6), uint16(255))
    return out
