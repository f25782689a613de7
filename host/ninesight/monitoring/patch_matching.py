"""Matches textured patches of one view in all other views, which gives their depths and each camera's inliers.

A patch appears at `centre - parallax / depth` in each rectified view. A few cameras therefore determine its position
in all the others, for any scene and without a reference image.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import kernel
from ninesight.focus.arrays import BoolArray, Float32Array
from ninesight.focus.geometry import compute_parallax_px_mm
from ninesight.focus.rectify import Rectifier
from ninesight_calibration.camera import Size
from ninesight_calibration.rig import Rig

type OptionalViews = Sequence[NDArray | None]

_WIDTH_PX = 160  # all pixel tolerances in this package are for this view width
_PATCH_RADIUS_PX, _SEARCH_RADIUS_PX = 3, 2
_MIN_CORRELATION = 0.7
_MAX_RESIDUAL_PX = 0.6
_MIN_CONTRAST_LEVELS = 3.0
_MAX_DEPTH_MM = 1e9
# Pairs of matched cameras that each give a hypothesis. No two faulty cameras are in all of them.
_HYPOTHESIS_PAIRS = np.array([(0, 1), (0, 2), (1, 3), (2, 3), (1, 4), (2, 5)])


@dataclass(frozen=True)
class PatchMatches:
    """The patches that have enough inlier cameras."""

    corners_px: NDArray[np.intp]  # (n, 2) x and y in the anchor view
    expected_px: NDArray[np.float64]  # (n, cameras, 2) the fitted position in each view
    depths_mm: NDArray[np.float64]  # NaN where a periodic pattern matches at several depths
    tested_mask: BoolArray  # (n, cameras) whether that position is inside the view
    inlier_mask: BoolArray  # (n, cameras) whether the patch was found there


class PatchMatcher:
    def __init__(self, rig: Rig) -> None:
        self.size: Size = _WIDTH_PX, round(_WIDTH_PX * rig.resolution[1] / rig.resolution[0])
        self.ideal_camera, self._rectifier = rig.ideal.scale_to_size(self.size), Rectifier(rig, self.size)
        self.parallax_px_mm = compute_parallax_px_mm(rig, self.size)
        self._nan_mask = np.where(self._rectifier.valid_mask, 0, np.nan).astype(np.float32)
        self._pairs = _HYPOTHESIS_PAIRS[_HYPOTHESIS_PAIRS.max(axis=1) < len(rig.cameras)]
        # In steps of one pixel of disparity across the array, from infinity to a disparity of half the view.
        span_px_mm = max(float(np.ptp(self.parallax_px_mm, axis=0).max()), 1e-6)
        self.inverse_depths = np.arange(0, _WIDTH_PX / 2, 1.0) / span_px_mm

    def stack_views(self, views: OptionalViews) -> Float32Array:
        """(cameras, height, width) rectified views, NaN where a camera has no ray."""
        rectified, present = self._rectifier(views)
        stack: Float32Array = rectified + self._nan_mask
        stack[~present] = np.nan
        return stack

    def match_patches(self, stack: Float32Array, anchor: int, max_count: int) -> PatchMatches:
        """Match up to `max_count` patches of the view with index `anchor`."""
        corners_px = _detect_corners(stack[anchor], max_count)
        parallax_px_mm = self.parallax_px_mm[anchor] - self.parallax_px_mm
        matched_px, is_ambiguous = _search_patches(stack, anchor, corners_px, parallax_px_mm, self.inverse_depths)
        consensus_mask = self._find_consensus(matched_px, parallax_px_mm)
        expected_px, inverse_depths = _fit_positions(matched_px, consensus_mask, parallax_px_mm)
        inliers = np.linalg.norm(expected_px - matched_px, axis=-1) < _MAX_RESIDUAL_PX
        tested = _find_testable_positions(stack, expected_px)
        keep = inliers.sum(axis=1) >= np.maximum(min(4, max(len(stack) - 1, 2)), tested.sum(axis=1) * 0.4)
        tested[:, anchor] = False
        depths_mm = np.where(is_ambiguous, np.nan, 1 / np.maximum(inverse_depths, 1 / _MAX_DEPTH_MM))
        return PatchMatches(
            corners_px[keep], expected_px[keep], depths_mm[keep], tested[keep], (inliers & tested)[keep]
        )

    def _find_consensus(self, matched_px: NDArray, parallax_px_mm: NDArray) -> BoolArray:
        """(n, cameras): the inliers of the camera pair whose position and depth have the most of them."""
        is_matched = ~np.isnan(matched_px[..., 0])
        if not len(self._pairs):
            return is_matched
        pair_cameras = np.argsort(~is_matched, axis=1, kind="stable")[:, self._pairs]
        pair_masks = (pair_cameras[..., None] == np.arange(len(parallax_px_mm))).any(axis=2)
        hypotheses_px, _ = _fit_positions(matched_px[:, None], pair_masks, parallax_px_mm)
        inliers = np.linalg.norm(hypotheses_px - matched_px[:, None], axis=-1) < _MAX_RESIDUAL_PX
        return inliers[np.arange(len(matched_px)), inliers.sum(axis=2).argmax(axis=1)]


def _detect_corners(view: Float32Array, max_count: int) -> NDArray[np.intp]:
    image = view.copy()
    cv2.patchNaNs(image, 128)
    valid_mask = cv2.erode((view == image).view(np.uint8), np.ones((11, 11)), borderValue=0)
    corners = cv2.goodFeaturesToTrack(image, max_count, 0.02, 8, mask=valid_mask, blockSize=5)
    return np.reshape([] if corners is None else corners, (-1, 2)).astype(np.intp)


def _find_testable_positions(stack: Float32Array, positions_px: NDArray) -> BoolArray:
    """(n, cameras): whether the search window around each position lies in the valid part of its view."""
    (camera_count, height, width), radius_px = stack.shape, _PATCH_RADIUS_PX + _SEARCH_RADIUS_PX
    x, y = np.moveaxis(np.nan_to_num(positions_px).round().astype(np.intp), -1, 0)
    testable = np.ones(x.shape, bool)
    for dx, dy in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
        column, row = x + dx * radius_px, y + dy * radius_px
        inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
        testable &= inside & ~np.isnan(stack[np.arange(camera_count), row * inside, column * inside])
    return testable


def _fit_positions(matched_px: NDArray, camera_mask: BoolArray, parallax_px_mm: NDArray) -> tuple[NDArray, NDArray]:
    """Fit `matched_px = centre + inverse_depth * parallax_px_mm` by least squares over the cameras in `camera_mask`.

    Returns the fitted positions and inverse depths.
    """
    weights = (camera_mask & ~np.isnan(matched_px[..., 0]))[..., None]
    positions, count = np.nan_to_num(matched_px) * weights, np.maximum(weights.sum(axis=-2, keepdims=True), 1)
    centred = parallax_px_mm - (parallax_px_mm * weights).sum(axis=-2, keepdims=True) / count
    variance = np.maximum((weights * centred**2).sum(axis=(-1, -2)), 1e-9)
    inverse_depths = (positions * centred).sum(axis=(-1, -2)) / variance
    return positions.sum(axis=-2, keepdims=True) / count + inverse_depths[..., None, None] * centred, inverse_depths


@kernel
def _correlate_patch(view: NDArray, patch: NDArray, x: int, y: int) -> float:
    """The normalised cross-correlation of a zero-mean, unit-norm patch with `view` at (x, y); 0 outside the view."""
    radius = _PATCH_RADIUS_PX
    if not (radius <= x < view.shape[1] - radius and radius <= y < view.shape[0] - radius):
        return 0.0
    product = total = squares = np.float32(0)
    for row in range(2 * radius + 1):
        line = view[y - radius + row, x - radius :]
        for col in range(2 * radius + 1):
            product += line[col] * patch[row, col]
            total += line[col]
            squares += line[col] * line[col]
    variance = squares - total * total / patch.size
    return float(product / np.sqrt(variance)) if variance > patch.size else 0.0


@kernel
def _search_patches(
    stack: Float32Array, anchor: int, corners_px: NDArray, parallax_px_mm: NDArray, inverse_depths: NDArray
) -> tuple[NDArray, NDArray]:
    """Sweep each patch through the depths, then refine its position in each view.

    Returns the (n, cameras, 2) positions, NaN where there is no match, and whether each depth is ambiguous.
    """
    matched_px, is_ambiguous = np.full((len(corners_px), len(stack), 2), np.nan), np.zeros(len(corners_px), np.bool_)
    radius, search = _PATCH_RADIUS_PX, _SEARCH_RADIUS_PX
    scores, window = np.empty(len(inverse_depths)), np.empty((2 * search + 1, 2 * search + 1))
    for index in range(len(corners_px)):
        corner_x, corner_y = corners_px[index, 0], corners_px[index, 1]
        patch = stack[
            anchor, corner_y - radius : corner_y + radius + 1, corner_x - radius : corner_x + radius + 1
        ].copy()
        patch -= patch.mean()
        norm = np.sqrt((patch * patch).sum())
        if not norm > _MIN_CONTRAST_LEVELS * len(patch):
            continue
        patch /= norm
        scores[:] = 0
        for camera in range(len(stack)):
            last_x, last_y, score = -1, -1, 0.0
            for plane in range(len(inverse_depths)):
                x = round(corner_x + parallax_px_mm[camera, 0] * inverse_depths[plane])
                y = round(corner_y + parallax_px_mm[camera, 1] * inverse_depths[plane])
                if camera != anchor and (x != last_x or y != last_y):
                    last_x, last_y, score = x, y, max(_correlate_patch(stack[camera], patch, x, y) - 0.4, 0)
                scores[plane] += score
        best = scores.argmax()
        is_ambiguous[index] = (scores[np.abs(np.arange(len(scores)) - best) > 4] > 0.9 * scores[best]).any()
        for camera in range(len(stack)):
            x = round(corner_x + parallax_px_mm[camera, 0] * inverse_depths[best])
            y = round(corner_y + parallax_px_mm[camera, 1] * inverse_depths[best])
            for row in range(len(window)):
                for col in range(len(window)):
                    window[row, col] = _correlate_patch(stack[camera], patch, x + col - search, y + row - search)
            row, col = divmod(int(window.argmax()), len(window))
            if window[row, col] > _MIN_CORRELATION and 0 < row < 2 * search and 0 < col < 2 * search:
                matched_px[index, camera, 0] = x + col - search + _interpolate_peak(window[row, col - 1 : col + 2])
                matched_px[index, camera, 1] = y + row - search + _interpolate_peak(window[row - 1 : row + 2, col])
    return matched_px, is_ambiguous


@kernel
def _interpolate_peak(samples: NDArray) -> float:
    """The offset of the vertex of the parabola through three samples."""
    return 0.5 * (samples[2] - samples[0]) / max(2 * samples[1] - samples[0] - samples[2], 1e-9)
