"""Registers the views of one instant on a depth plane: by shifts for an ideal grid, by warps for a calibrated rig."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.focus.arrays import get_image_size, stack_vertically
from ninesight.focus.geometry import compute_parallax_px_mm
from ninesight.focus.warp import BandWarp
from ninesight_calibration.camera import Camera, Size
from ninesight_calibration.rig import Rig

Images = NDArray | list[NDArray]
type _SizedCamera = tuple[Camera, Size]  # a camera and the size of its image


@dataclass(frozen=True)
class PlaneRegistration:
    rig: Rig
    camera_indices: list[int]  # of the cameras that have an image
    size: Size  # of the result, which is registered with the reference view
    depth_mm: float

    def stack_images(self, images: Images) -> tuple[NDArray, NDArray | None]:
        """The images as one array. For a calibrated rig they are warped, and have a validity mask."""
        if not self.rig.camera:
            return np.ascontiguousarray(images), None
        stack = np.empty((len(images), *self.size[::-1], *images[0].shape[2:]), images[0].dtype)
        cameras, sizes = self.rig.cameras, map(get_image_size, images)
        sources = tuple((cameras[index], size) for index, size in zip(self.camera_indices, sizes, strict=True))
        target = cameras[self.rig.reference], self.size
        warps, valid_mask = _build_warps(sources, target, self.depth_mm, stack.shape[3:])
        for warp, image, out in zip(warps, images, stack, strict=True):
            warp(image, out)
        return stack, valid_mask

    def compute_shifts_px(self, depth_mm: float) -> NDArray[np.float64]:
        """The residual shifts that register a stack on the plane at `depth_mm`."""
        warped_inverse_depth = 1 / self.depth_mm if self.rig.camera else 0
        return compute_parallax_px_mm(self.rig, self.size)[self.camera_indices] * (1 / depth_mm - warped_inverse_depth)


@lru_cache(maxsize=3)  # a whole take is often refocused on one plane
def _build_warps(
    sources: tuple[_SizedCamera, ...], target: _SizedCamera, depth_mm: float, channels: tuple[int, ...]
) -> tuple[list[BandWarp], NDArray]:
    """Each source's warp, and their validity mask in the shape of the warped stack."""
    source_cameras = [camera.scale_to_size(size) for camera, size in sources]
    target_camera = target[0].scale_to_size(target[1])
    valid_mask = np.empty((len(sources), *target_camera.resolution[::-1]), np.uint8)
    warps = [BandWarp(each, target_camera, depth_mm, out) for each, out in zip(source_cameras, valid_mask, strict=True)]
    if channels:
        return warps, cv2.merge([stack_vertically(valid_mask)] * channels[0]).reshape(*valid_mask.shape, -1)
    return warps, valid_mask
