"""The networks' inputs: occlusion-weighted fusions around a depth plane, resampled to a fixed size in the scene.

Training and tracking both call these functions, so the networks see the same occluder residue in each.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import float32, kernel, uint64
from ninesight.focus.arrays import BoolArray, UInt8Array
from ninesight.focus.geometry import DepthPlanes
from ninesight.focus.sampling import align_views

POSE_CROP_SIZE = (128, 112)  # width, height; centred on the neck, it holds raised and spread arms
POSE_MM_PER_PX = 15.0
DETECTOR_MM_PER_PX = 30.0
HEATMAP_STRIDE = 4  # input pixels per output cell, in both networks
PLANE_OFFSETS_MM = (300.0, 0.0, -270.0, -540.0)  # from the torso; the plane that focuses a hand gives its depth
ARM_PLANE_INDEX = 2
FRAME_LAGS = (1, 3, 9)  # analysed frames before the current one, whose differences show what moves
HISTORY_LENGTH = max(FRAME_LAGS) + 1
MEAN_CHANNEL_COUNT = len(PLANE_OFFSETS_MM) + len(FRAME_LAGS)
POSE_CHANNEL_COUNT = MEAN_CHANNEL_COUNT + len(PLANE_OFFSETS_MM) + 1
DETECTOR_CHANNEL_COUNT = 4
DETECTOR_FRAME_LAG = 3
_DEVIATION_GAIN = 4.0
_MIN_MOTION_LEVELS = 10


@dataclass(frozen=True)
class WeightedViews:
    """One analysed frame: rectified, gain-normalised views, and each ray's weight from 1 (occluded) to 255."""

    time_s: float
    views: UInt8Array
    weights: UInt8Array
    present: BoolArray
    depth_map_mm: NDArray[np.uint16] | None = None  # the depth sensor's frame


@dataclass(frozen=True)
class CropWindow:
    """A rectangle of the reference view, and the depth of the plane that it is focused on."""

    centre_px: tuple[float, float]
    step_px: float  # reference-view pixels per crop pixel
    size: tuple[int, int]  # width, height in crop pixels
    depth_mm: float

    @cached_property
    def origin_px(self) -> NDArray[np.float64]:
        return np.array(self.centre_px) - self.step_px * (np.array(self.size) - 1) / 2

    @cached_property
    def view_from_crop(self) -> NDArray[np.float64]:
        return np.column_stack([self.step_px * np.eye(2), self.origin_px])

    def convert_to_view_px(self, cells: NDArray) -> NDArray[np.float64]:
        """Reference-view x, y of (..., 2) heatmap coordinates."""
        return self.origin_px + self.step_px * (HEATMAP_STRIDE * (cells + 0.5) - 0.5)

    def convert_to_cells(self, points_px: NDArray) -> NDArray[np.float64]:
        return ((points_px - self.origin_px) / self.step_px + 0.5) / HEATMAP_STRIDE - 0.5

    def resample(self, image: UInt8Array) -> UInt8Array:
        """The window's part of a reference-view image, with 0 outside the view."""
        if self.step_px > 1.5:
            image = np.asarray(cv2.GaussianBlur(image, (0, 0), 0.4 * self.step_px), np.uint8)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return np.asarray(cv2.warpAffine(image, self.view_from_crop, self.size, flags=flags), np.uint8)


def make_pose_window(planes: DepthPlanes, neck_px: NDArray, depth_mm: float, body_scale: float) -> CropWindow:
    step_px = POSE_MM_PER_PX * body_scale * planes.ideal_camera.focal_px[0] / depth_mm
    return CropWindow((float(neck_px[0]), float(neck_px[1])), step_px, POSE_CROP_SIZE, depth_mm)


def compute_parallax(planes: DepthPlanes, window: CropWindow) -> float:
    """Crop pixels by which the outermost view moves between adjacent planes: how much they say about depth."""
    return planes.max_parallax_px_mm * PLANE_OFFSETS_MM[0] / window.depth_mm**2 / window.step_px


def fuse_plane(planes: DepthPlanes, frame: WeightedViews, depth_mm: float) -> UInt8Array:
    """(3, height, width): the rays' weighted mean and deviation on one plane, and their mean weight."""
    plan = planes.build_shift_plan(depth_mm, frame.present)
    aligned = np.empty((2, len(frame.views), frame.views[0].size), np.uint8)
    align_views(frame.views, frame.weights, plan, aligned)
    moments = np.empty((3, aligned.shape[2]), np.uint8)
    _compute_moments(aligned, len(plan), moments)
    return moments.reshape(3, *frame.views.shape[1:])


def build_pose_input(planes: DepthPlanes, history: Sequence[WeightedViews], window: CropWindow) -> UInt8Array:
    """(POSE_CHANNEL_COUNT, height, width) for the last frame of `history`.

    The channels are the mean on each plane, the earlier frames' means on the arms' plane, the deviation on each plane
    and the coverage.
    """
    depths_mm = [max(window.depth_mm + offset_mm, window.depth_mm / 2) for offset_mm in PLANE_OFFSETS_MM]
    fusions = [fuse_plane(planes, history[-1], depth_mm) for depth_mm in depths_mm]
    earlier = [fuse_plane(planes, _get_earlier(history, lag), depths_mm[ARM_PLANE_INDEX]) for lag in FRAME_LAGS]
    channels = [fusion[0] for fusion in fusions + earlier] + [fusion[1] for fusion in fusions]
    return np.stack([window.resample(channel) for channel in (*channels, fusions[ARM_PLANE_INDEX][2])])


def build_detector_input(planes: DepthPlanes, history: Sequence[WeightedViews], window: CropWindow) -> UInt8Array:
    """(DETECTOR_CHANNEL_COUNT, height, width): the mean, an earlier frame's mean, the deviation and the coverage."""
    mean, deviation, coverage = fuse_plane(planes, history[-1], window.depth_mm)
    earlier = fuse_plane(planes, _get_earlier(history, DETECTOR_FRAME_LAG), window.depth_mm)[0]
    return np.stack([window.resample(channel) for channel in (mean, earlier, deviation, coverage)])


def measure_motion(crop: UInt8Array) -> float:
    """The fraction of a pose input's middle third of columns that has changed over the longest of `FRAME_LAGS`."""
    middle = crop[:, :, crop.shape[2] // 3 : -crop.shape[2] // 3]
    change = cv2.absdiff(*(cv2.blur(middle[index], (3, 3)) for index in (ARM_PLANE_INDEX, MEAN_CHANNEL_COUNT - 1)))
    return float(np.mean(change > _MIN_MOTION_LEVELS))


def _get_earlier(history: Sequence[WeightedViews], lag: int) -> WeightedViews:
    return history[max(len(history) - 1 - lag, 0)]


@kernel
def _compute_moments(aligned: UInt8Array, view_count: int, out: UInt8Array) -> None:
    chunk_size, tiny = 1024, float32(1e-3)
    sums = np.empty((3, chunk_size), np.float32)
    for start in range(0, out.shape[1], chunk_size):
        chunk = slice(start, min(start + chunk_size, out.shape[1]))
        mean, deviation, coverage = out[0, chunk], out[1, chunk], out[2, chunk]
        sums[:] = 0
        weight_sum, level_sum, square_sum = sums[0], sums[1], sums[2]
        for view in range(view_count):
            levels, weights = aligned[0, view, chunk], aligned[1, view, chunk]
            for i in range(uint64(len(mean))):
                weight, level = float32(weights[i]), float32(levels[i])
                weight_sum[i] += weight
                level_sum[i] += weight * level
                square_sum[i] += weight * level * level
        per_view = float32(1 / max(view_count, 1))
        for i in range(uint64(len(mean))):
            per_weight = float32(1) / max(weight_sum[i], tiny)
            level = level_sum[i] * per_weight
            variance = max(square_sum[i] * per_weight - level * level, float32(0))
            mean[i] = np.int32(level + float32(0.5))
            deviation[i] = np.int32(min(float32(_DEVIATION_GAIN) * np.sqrt(variance), float32(255)))
            coverage[i] = np.int32(weight_sum[i] * per_view)
