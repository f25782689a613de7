"""Resamples a motion segment to a refocused volume of fixed length and physical scale, centred on the movement.

This removes the effects of speed, distance, position and frame rate. The volume moves with a tracked body.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.features.parameters import VolumeParameters
from ninesight.focus.arrays import UInt8Array, stack_vertically
from ninesight.focus.fusion import fuse_weighted_mean
from ninesight.focus.geometry import DepthPlanes
from ninesight.focus.occlusion import scale_views
from ninesight.tracking.motion import CELL_PX, dilate_mask
from ninesight.tracking.segmentation import MotionSegment

VOLUME_SHAPE = (64, 104, 112)  # frames, height, width
_SQRT_TABLE = np.rint(np.sqrt(255 * np.arange(256))).astype(np.uint8)


@dataclass(frozen=True)
class Augmentation:
    """A change to how a segment is sampled. The defaults are the identity."""

    progress: NDArray[np.float64] = field(default_factory=lambda: np.linspace(0, 1, VOLUME_SHAPE[0]))  # of each frame
    matrix: NDArray[np.float64] = field(default_factory=lambda: np.eye(2))
    offsets_px: NDArray[np.float64] = field(default_factory=lambda: np.zeros((VOLUME_SHAPE[0], 2)))  # of each frame
    frame_interval_s: float = 0.0  # simulates a lower frame rate


@dataclass(frozen=True)
class NormalizedVolume:
    video: UInt8Array
    motion_mask: UInt8Array  # 255 in and around the person's movement, fading to 0 elsewhere


class RefocusedSegment:
    """A segment fused on one plane with one set of cameras, so that a change of either does not appear as motion."""

    def __init__(self, segment: MotionSegment, planes: DepthPlanes, parameters: VolumeParameters) -> None:
        self._centre_px, self._px_per_mm = segment.centre_px, np.array(planes.ideal_camera.focal_px) / segment.depth_mm
        self._frame_times_s = np.array([frame.time_s for frame in segment.frames])
        self._sample_times_s = np.array([sample.time_s for sample in segment.samples])
        offsets_px = segment.body_offsets_px
        self._body_offsets_px = np.zeros((len(segment.samples), 2)) if offsets_px is None else offsets_px
        self._images = _fuse_frames(segment, planes, parameters)
        self._motion_masks = _build_motion_masks(segment, parameters)
        self._time_warp = _build_time_warp(segment, self._sample_times_s, parameters)

    def sample_volume(self, mm_per_px: float, augmentation: Augmentation) -> NormalizedVolume:
        times_s, size = np.interp(augmentation.progress, *self._time_warp), np.array(VOLUME_SHAPE[:0:-1])
        view_from_volume = np.diag(self._px_per_mm * mm_per_px) @ augmentation.matrix
        origins_px = self._centre_px + (augmentation.offsets_px - (size - 1) / 2) @ view_from_volume.T
        origins_px += np.transpose([np.interp(times_s, self._sample_times_s, each) for each in self._body_offsets_px.T])
        interval_s = max(augmentation.frame_interval_s, 1e-3)
        frame_indices = np.unique(self._frame_times_s // interval_s, return_index=True)[1]
        images = [self._images[index] for index in frame_indices]
        positions = np.interp(times_s, self._frame_times_s[frame_indices], np.arange(len(images)))
        sample_indices = np.minimum(np.searchsorted(self._sample_times_s, times_s), len(self._sample_times_s) - 1)
        video, motion_mask = np.empty(VOLUME_SHAPE, np.uint8), np.empty(VOLUME_SHAPE, np.uint8)
        for k, (position, origin_px) in enumerate(zip(positions, origins_px, strict=True)):
            matrix = np.c_[view_from_volume, origin_px]
            _warp_affine(interpolate_frame(images, position), matrix, video[k])
            cell_matrix = (matrix - [0, 0, (CELL_PX - 1) / 2]) / CELL_PX
            _warp_affine(self._motion_masks[sample_indices[k]], cell_matrix, motion_mask[k])
        return NormalizedVolume(video, motion_mask)


def interpolate_frame(images: Sequence[UInt8Array], position: float) -> NDArray:
    """Blend the two images next to a fractional index."""
    return cv2.addWeighted(images[int(position)], 1 - position % 1, images[int(np.ceil(position))], position % 1, 0)


def _warp_affine(image: NDArray, matrix: NDArray, out: NDArray) -> None:
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    cv2.warpAffine(image, matrix, out.shape[::-1], out, flags, cv2.BORDER_REPLICATE)


def _build_time_warp(
    segment: MotionSegment, sample_times_s: NDArray, parameters: VolumeParameters
) -> tuple[NDArray, NDArray]:
    """The knots of the piecewise linear map from progress (0 to 1 over the trimmed movement) to time."""
    # A sample's energy accumulated since the previous sample. The margins add almost no energy.
    period_s = np.median(np.diff(sample_times_s))
    times_s = np.r_[sample_times_s[0] - np.array([4, 1]) * period_s, sample_times_s, segment.end_s + 3 * period_s]
    energy = np.cumsum(np.r_[0, 0, segment.motion_energy, 0]) / segment.motion_energy.sum() + 1e-9 * np.arange(
        len(times_s)
    )
    start_s, end_s = np.interp([parameters.trim_fraction, 1 - parameters.trim_fraction], energy, times_s)
    weight = parameters.energy_time_weight
    return weight * energy + (1 - weight) * (times_s - start_s) / (end_s - start_s), times_s


def _build_motion_masks(segment: MotionSegment, parameters: VolumeParameters) -> list[NDArray]:
    """For each sample, a soft mask of the cells in which the person moves at about that time."""
    cells, radius, masks = (
        np.array([sample.amplitudes > 0 for sample in segment.samples]),
        parameters.mask_radius_steps,
        [],
    )
    for index, sample in enumerate(segment.samples):
        nearby = dilate_mask(
            cells[max(index - radius, 0) : index + radius + 1].max(axis=0), parameters.mask_dilation_cells
        )
        mask = nearby & ~dilate_mask(sample.other_tracks_mask, 3) | cells[index]
        masks.append(cv2.GaussianBlur(mask.view(np.uint8) * 255, (3, 3), 0))
    return masks


def _fuse_frames(segment: MotionSegment, planes: DepthPlanes, parameters: VolumeParameters) -> list[UInt8Array]:
    frames, present = segment.frames, np.array([frame.present for frame in segment.frames])
    presence = present.mean(axis=0)
    shifts_px = planes.compute_shifts_px(segment.depth_mm, presence >= parameters.min_camera_presence * presence.max())
    # Fill a dropped frame with that camera's previous frame, which changes the fused image less than omitting it.
    sources = np.maximum.accumulate(np.where(present, np.arange(len(frames))[:, None], present.argmax(axis=0)))
    analyzed_indices = [index for index, frame in enumerate(frames) if frame.motion]
    weights = _stabilize_weights(
        [np.stack([frames[i].ray_weights[k] for k, i in enumerate(sources[index])]) for index in analyzed_indices]
    )
    images = []
    for index, position in enumerate(np.interp(np.arange(len(frames)), analyzed_indices, np.arange(len(weights)))):
        views = np.array([frames[i].rectified_views[k] for k, i in enumerate(sources[index])])
        scales = np.array([frames[i].scales[k] for k, i in enumerate(sources[index])])
        frame_weights = np.minimum(weights[int(position)], weights[int(np.ceil(position))])
        images.append(fuse_weighted_mean(scale_views(views, scales), shifts_px, frame_weights))
    return images


def _stabilize_weights(weights: list[UInt8Array]) -> list[NDArray]:
    """The geometric mean of each frame's ray weights and their mean over time. Per-frame weights alone flicker."""
    total = np.zeros(stack_vertically(weights[0]).shape, np.float32)
    for each in weights:
        cv2.accumulate(stack_vertically(each), total)
    sqrt_mean = cv2.convertScaleAbs(cv2.sqrt(total * (255 / len(weights))))
    return [cv2.multiply(cv2.LUT(stack_vertically(each), _SQRT_TABLE), sqrt_mean, scale=1 / 255) for each in weights]
