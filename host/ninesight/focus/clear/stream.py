"""Feeds a `SceneTracker` with a rig's views, at a reduced size, and maps its results back to the reference view."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.focus.arrays import Float32Array, UInt8Array, downscale_by_area
from ninesight.focus.clear.network import load_networks
from ninesight.focus.clear.tracker import SceneTracker
from ninesight.focus.geometry import DepthPlanes, Views
from ninesight.focus.rectify import Rectifier, build_rectified_camera, compute_mid_depth_mm, compute_size_at_width
from ninesight.focus.warp import BandWarp
from ninesight_calibration.camera import Size
from ninesight_calibration.rig import Rig
from ninesight_edge.pixels import IntensityRange, convert_to_uint8, estimate_intensity_range

MASK_WIDTH_PX = 320  # wider views are classified at this width
_MAX_NEAR_RATIO = 0.95  # of the occluders' depth to the focal plane's
_SHARPENING_TAPS = np.array([-1, 8, -1]) / 6  # a bilinear sample has a mean variance of 1/6 px²


def select_stream(
    stream: ReducedStream | None, rig: Rig, width_px: int, dtype: np.dtype, depth_mm: float
) -> ReducedStream:
    """`stream`, or a new one if the views' format has changed or the focal plane has moved among the occluders."""
    size = compute_size_at_width(rig.ideal, width_px)
    if stream and (stream.tracker.planes.size, stream.dtype) == (size, dtype) and depth_mm > stream.tracker.near_mm:
        return stream
    return ReducedStream(rig, size, dtype, min(rig.working_distance_mm[0], _MAX_NEAR_RATIO * depth_mm))


def _reduce_view(view: NDArray, size: Size) -> Sequence[NDArray]:
    """The channels of `view` at `size`."""
    reduced = downscale_by_area(view, size)
    return cv2.split(reduced) if reduced.ndim == 3 else [reduced]


class ReducedStream:
    def __init__(self, rig: Rig, size: Size, dtype: np.dtype, near_mm: float) -> None:
        self._rig, self.dtype = rig, dtype
        self._rectifier, self._warp = Rectifier(rig, size), None
        valid_mask = self._rectifier.valid_mask
        self.tracker = SceneTracker(DepthPlanes(rig, size), valid_mask, rig.reference, near_mm, load_networks())
        self.channels = valid_mask[None]  # the last frame, rectified
        self.present = np.ones(len(valid_mask), bool)
        self.black_level, self._white_levels = 0, np.array([255])
        self._brightness = np.ones(size[::-1], np.float32)  # of the reference view, relative to its rectified view
        if rig.camera:
            camera = rig.cameras[rig.reference]
            target = camera.scale_to_size(compute_size_at_width(camera, size[0]))
            self._warp = BandWarp(build_rectified_camera(rig, camera, size), target, compute_mid_depth_mm(rig))
            self._brightness = np.float32(64) / self._rectifier.gain_maps[rig.reference]

    def add_views(self, views: Views, depth_mm: float) -> None:
        reduced = {
            index: _reduce_view(view, size)
            for index, (view, size) in enumerate(zip(views, self._rectifier.source_sizes, strict=True))
            if view is not None
        }
        channels = list(zip(*reduced.values(), strict=True))  # (channels, present views)
        if self.dtype == np.uint16:
            channels = self._convert_to_uint8(channels)
        images_by_channel = (dict(zip(reduced, images, strict=True)) for images in channels)
        stacks = [self._rectifier([images.get(index) for index in range(len(views))]) for images in images_by_channel]
        self.channels = np.array([stack for stack, _ in stacks]) if len(stacks) > 1 else stacks[0][0][None]
        self.present = stacks[0][1]
        self.tracker.update_scene(self.channels, self.present, depth_mm)

    def compute_gains(self) -> NDArray[np.float64]:
        """The factors that bring each camera's view to the reference view's brightness."""
        gains = self.tracker.gains * [camera.gain for camera in self._rig.cameras]
        return gains[self._rig.reference] / gains

    def compute_level_scales(self) -> tuple[Float32Array, Float32Array]:
        """Factors for each pixel and for each channel, from the tracker's grey levels to those above `black_level`."""
        scales = (self._white_levels - self.black_level) / 255 * self.tracker.gains[self._rig.reference]
        return self._brightness, np.resize(scales / self.tracker.scale, len(self.channels)).astype(np.float32)

    def sharpen_image(self, image: UInt8Array) -> NDArray:
        """Cancel the blur of interpolating twice: to the rectified view, and back to the reference view."""
        return cv2.sepFilter2D(image, -1, _SHARPENING_TAPS, _SHARPENING_TAPS) if self._warp else image

    def warp_to_reference(self, image: NDArray, outside_value: int) -> NDArray:
        """Register a rectified image with the reference view, at the reduced size. A distorted lens sees further."""
        if not self._warp:
            return image
        warped = self._warp(image)
        return cv2.copyTo(warped, self._warp.valid_mask, np.full_like(warped, outside_value))

    def _convert_to_uint8(self, channels: list[tuple[NDArray, ...]]) -> list[tuple[UInt8Array, ...]]:
        """Few sensors use all 16 bits. The range only grows, so that consecutive frames stay comparable."""
        blacks, whites = np.array([estimate_intensity_range(images) for images in channels]).T
        if len(self._white_levels) == len(whites) and self.tracker.scale:
            blacks, whites = np.minimum(blacks, self.black_level), np.maximum(whites, self._white_levels)
        self.black_level, self._white_levels = int(blacks.min()), whites
        return [
            tuple(convert_to_uint8(image, IntensityRange(self.black_level, white)) for image in images)
            for images, white in zip(channels, whites.tolist(), strict=True)
        ]
