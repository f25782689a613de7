"""The depths of all motion in the scene, at any range, even where it is occluded in most views."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import kernel
from ninesight.focus.arrays import Float32Array
from ninesight.monitoring.patch_matching import OptionalViews, PatchMatcher

_CELL_PX = 12
_MIN_COHERENCE = 0.2  # slightly less than three cameras of nine give
_NOISE_LEVELS = 3.0
_MAX_BRIGHTNESS_CHANGE = 0.04


def find_motion_depths_mm(matcher: PatchMatcher, views: OptionalViews, earlier_views: OptionalViews) -> NDArray:
    """One depth for each cell and each plane on which the cameras' frame differences are coherent."""
    stack, earlier_stack, changes, cameras = matcher.stack_views(views), matcher.stack_views(earlier_views), [], []
    for camera, (view, earlier) in enumerate(zip(views, earlier_views, strict=True)):
        gain = 0 if view is None or earlier is None else cv2.mean(view)[0] / max(cv2.mean(earlier)[0], 1)
        if abs(gain - 1) < _MAX_BRIGHTNESS_CHANGE:
            changes.append(cv2.patchNaNs(cv2.scaleAdd(earlier_stack[camera], -gain, stack[camera]), 0))
            cameras.append(camera)
    if len(cameras) < 2:
        return np.empty(0)
    inverse_depths = matcher.inverse_depths[::2]
    shifts_px = np.rint(inverse_depths[:, None, None] * matcher.parallax_px_mm[cameras]).astype(np.intp)
    coherence = _compute_coherence(np.stack(changes), shifts_px).reshape(len(inverse_depths), -1)
    farther, centre, nearer = coherence[:-2], coherence[1:-1], coherence[2:]
    # Bars are coherent along a row of cameras at every depth, so only the excess over the median counts.
    prominence = centre - np.maximum(np.median(coherence, axis=0), 0)
    peaks = (prominence > max(_MIN_COHERENCE, 1.3 / len(cameras))) & (centre > farther) & (centre >= nearer)
    # The coherences of real objects in one cell sum to at most 1. A larger sum means aliases of a periodic pattern.
    peak_values = centre * peaks
    peaks &= (peak_values.sum(axis=0) < 1) | (peak_values > 0.6 * peak_values.sum(axis=0))
    offsets = (nearer - farther)[peaks] / (4 * centre - 2 * farther - 2 * nearer)[peaks]
    return np.asarray(1 / ((np.nonzero(peaks)[0] + 1 + offsets) * inverse_depths[1]))


@kernel
def _compute_coherence(changes: Float32Array, shifts_px: NDArray[np.intp]) -> Float32Array:
    """(planes, rows, columns): each cell's mean correlation of changes over camera pairs."""
    camera_count, height, width = changes.shape
    out = np.zeros((len(shifts_px), height // _CELL_PX, width // _CELL_PX), np.float32)
    total = np.empty(width, np.float32)
    squared_totals, summed_squares = np.empty(width, np.float32), np.empty(width, np.float32)
    noise_power = camera_count * _CELL_PX**2 / 2 * _NOISE_LEVELS**2
    for plane in range(len(shifts_px)):
        for row in range(out.shape[1]):
            squared_totals[:], summed_squares[:] = 0, 0
            for y in range(row * _CELL_PX, (row + 1) * _CELL_PX, 2):
                total[:] = 0
                for camera in range(camera_count):
                    dx, source_y = shifts_px[plane, camera, 0], y - shifts_px[plane, camera, 1]
                    if 0 <= source_y < height and abs(dx) < width:
                        line = changes[camera, source_y, max(-dx, 0) : width - max(dx, 0)]
                        sums, squares = total[max(dx, 0) :], summed_squares[max(dx, 0) :]
                        for x in range(np.uint64(len(line))):
                            sums[x] += line[x]
                            squares[x] += line[x] * line[x]
                for x in range(np.uint64(width)):
                    squared_totals[x] += total[x] * total[x]
            for col in range(out.shape[2]):
                joint_power = ray_power = 0.0
                for x in range(col * _CELL_PX, (col + 1) * _CELL_PX):
                    joint_power, ray_power = joint_power + squared_totals[x], ray_power + summed_squares[x]
                out[plane, row, col] = (joint_power - ray_power) / (camera_count - 1) / (ray_power + noise_power)
    return out
