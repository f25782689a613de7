"""The paper's depth-based filtering: keeps the STIPs of the depth sensor's video that cluster at the hand's depth."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import kernel
from ninesight.features.paper_settings import DepthFilterSettings
from ninesight.focus.arrays import BoolArray, UInt8Array
from ninesight.focus.rectify import compute_size_at_width, resize_image
from ninesight_calibration.camera import Camera
from ninesight_edge.resize import downscale_depth

DepthMap = NDArray[np.uint16]  # millimetres; 0 is unknown
_PAPER_NEIGHBOUR_COUNT, _PAPER_SIDE_PX = 15, 20.0
_RADIUS_PX, _SPATIAL_SIGMA_PX, _RANGE_SIGMA_LEVELS = 5, 3.0, 10.0  # of the cross-bilateral filter
_OFFSETS_PX = np.mgrid[-_RADIUS_PX : _RADIUS_PX + 1, -_RADIUS_PX : _RADIUS_PX + 1]
_SPATIAL_WEIGHTS = np.exp(-(_OFFSETS_PX**2).sum(0) / (2 * _SPATIAL_SIGMA_PX**2))
_RANGE_WEIGHTS = np.exp(-(np.arange(256) ** 2) / (2 * _RANGE_SIGMA_LEVELS**2))  # by grey level difference


class PlaneCrop:
    """Crops and resizes images of the `source` camera to the `target` camera's view of the plane at `depth_mm`."""

    def __init__(self, source: Camera, target: Camera, depth_mm: float) -> None:
        width = round(source.resolution[0] * target.focal_px[0] / source.focal_px[0])
        self._size = compute_size_at_width(source, width)
        points_mm = target.unproject_pixels(target.make_pixel_grid()) * depth_mm
        self._map = np.nan_to_num(source.scale_to_size(self._size).project_points(points_mm), nan=-1).astype(np.float32)

    def crop_image(self, image: UInt8Array) -> UInt8Array:
        return self._remap_image(resize_image(image, self._size), cv2.INTER_LINEAR)

    def crop_depth_map(self, depth_map: DepthMap) -> DepthMap:
        return self._remap_image(downscale_depth(depth_map, self._size), cv2.INTER_NEAREST)

    def _remap_image(self, image: NDArray, interpolation: int) -> NDArray:
        return cv2.remap(image, self._map[..., 0], self._map[..., 1], interpolation, borderMode=cv2.BORDER_REPLICATE)


def fill_holes(depth_map: DepthMap, guide: UInt8Array) -> DepthMap:
    """Fill unknown depths by a cross-bilateral filter over the grey image `guide`.

    Holes are filled from the boundary inward. Pixels with a similar neighbour go first; the required weight is lowered
    only when none is left.
    """
    filled, guide = depth_map.copy(), np.ascontiguousarray(guide)
    for min_weight in (1.0, 0.01, 0.0):
        while _fill_boundary(filled.copy(), guide, _SPATIAL_WEIGHTS, _RANGE_WEIGHTS, min_weight, filled):
            pass
    return filled


@kernel
def _fill_boundary(
    depth_map: DepthMap,
    guide: UInt8Array,
    spatial_weights: NDArray,
    range_weights: NDArray,
    min_weight: float,
    out: DepthMap,
) -> int:
    """Fill the unknown pixels whose known neighbours weigh more than `min_weight`. Returns their count."""
    (rows, cols), radius, count = depth_map.shape, len(spatial_weights) // 2, 0
    for y in range(rows):
        for x in range(cols):
            if depth_map[y, x]:
                continue
            total = total_weight = 0.0
            for v in range(max(y - radius, 0), min(y + radius + 1, rows)):
                for u in range(max(x - radius, 0), min(x + radius + 1, cols)):
                    if depth_map[v, u]:
                        range_weight = range_weights[abs(np.int64(guide[v, u]) - np.int64(guide[y, x]))]
                        weight = spatial_weights[v - y + radius, u - x + radius] * range_weight
                        total += weight * depth_map[v, u]
                        total_weight += weight
            if total_weight > min_weight:
                out[y, x] = round(total / total_weight)
                count += 1
    return count


def compute_neighbourhood(settings: DepthFilterSettings, density: float) -> tuple[int, float]:
    """The required neighbour count and the side of the square, for `density` points per pixel and frame.

    The paper's 15 points in 20 px apply if such a square holds 15 on average. At lower densities the count is reduced
    and the square is enlarged by equal factors, so that an average square still holds the count.
    """
    relative_density = min(density * _PAPER_SIDE_PX**2 / _PAPER_NEIGHBOUR_COUNT, 1)
    neighbour_count = max(round(_PAPER_NEIGHBOUR_COUNT * relative_density**0.5), 1)
    side_px = settings.side_px or max((neighbour_count / density) ** 0.5, _PAPER_SIDE_PX)
    return neighbour_count if settings.neighbours is None else settings.neighbours, side_px


def select_hand_points(
    points: NDArray,
    get_depth_map: Callable[[int], DepthMap],
    voxel_count: int,
    hand_depth_mm: float,
    settings: DepthFilterSettings,
) -> BoolArray:
    """A mask of the (t, y, x) points that have enough neighbours at the hand's depth in their frame.

    `get_depth_map(t)` returns a frame's depth map without holes. `voxel_count` is the size of the video.
    """
    keep = np.zeros(len(points), bool)
    if not len(points):
        return keep
    neighbour_count, side_px = compute_neighbourhood(settings, len(points) / voxel_count)
    for frame in np.unique(points[:, 0]):
        in_frame = points[:, 0] == frame
        yx = points[in_frame, 1:3]
        depths_mm = get_depth_map(int(frame))[tuple(np.rint(yx).astype(int).T)]
        on_hand = abs(depths_mm - float(hand_depth_mm)) <= settings.tolerance_mm
        is_neighbour = abs(yx[:, None] - yx[on_hand]).max(axis=2) <= side_px / 2
        keep[in_frame] = is_neighbour.sum(axis=1) - on_hand >= neighbour_count
    return keep
