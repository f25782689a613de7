"""A translation with a small roll, as two cubic shears. OpenCV's cubic affine warp is several times slower."""

import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import float32, kernel, uint64
from ninesight.focus.arrays import Float32Array, UInt8Array
from ninesight.tracking.image_motion import ImageMotion

_TAP_COUNT = 4
_CATMULL_ROM_MATRIX = np.array([[0, -1, 2, -1], [2, 0, -5, 3], [0, 1, 4, -3], [0, 0, -1, 1]]) / 2  # taps from powers


def warp_views(views: UInt8Array, motion: ImageMotion, out: UInt8Array) -> None:
    """Undo `motion` in (cameras, height, width) `views`. Pixels of `out` that have no source keep their values."""
    (_, height, width), (x_px, y_px, roll) = views.shape, motion
    x_offsets, x_taps = _compute_taps(x_px - roll * (np.arange(height) - y_px - (height - 1) / 2))  # of source rows
    y_offsets, y_taps = _compute_taps(y_px + roll * (np.arange(width) - (width - 1) / 2))
    # The columns whose horizontal taps are inside every row.
    left, right = max(-int(x_offsets.min()), 0), min(width - _TAP_COUNT + 1 - int(x_offsets.max()), width)
    if left < right:
        _shear_views(views, x_offsets, x_taps, y_offsets, y_taps, left, right, out)


def _compute_taps(shifts_px: NDArray[np.float64]) -> tuple[NDArray[np.int64], Float32Array]:
    """The offset of the first tap, and (taps, shifts) Catmull-Rom weights.

    The blur of bilinear weights varies with the shift, so edges would flicker.
    """
    offsets, fractions = np.divmod(shifts_px, 1)
    taps = _CATMULL_ROM_MATRIX @ np.vander(fractions, _TAP_COUNT, increasing=True).T
    return offsets.astype(np.int64) - 1, taps.astype(np.float32, order="C")


@kernel
def _shear_views(
    views: UInt8Array,
    x_offsets: NDArray[np.int64],
    x_taps: Float32Array,
    y_offsets: NDArray[np.int64],
    y_taps: Float32Array,
    left: int,
    right: int,
    out: UInt8Array,
) -> None:
    height, sheared = views.shape[1], np.empty(views.shape[1:], np.float32)
    for k in range(len(views)):
        for y in range(height):
            a, b, c, d, first = x_taps[0, y], x_taps[1, y], x_taps[2, y], x_taps[3, y], uint64(left + x_offsets[y])
            second, third, fourth = first + uint64(1), first + uint64(2), first + uint64(3)
            for i in range(uint64(right - left)):
                level = a * float32(views[k, y, first + i]) + b * float32(views[k, y, second + i])
                level += c * float32(views[k, y, third + i]) + d * float32(views[k, y, fourth + i])
                sheared[y, uint64(left) + i] = level
        start = left
        for end in range(left + 1, right + 1):  # runs of columns that share their vertical offset
            if end < right and y_offsets[end] == y_offsets[start]:
                continue
            for y in range(max(-y_offsets[start], 0), min(height - _TAP_COUNT + 1 - y_offsets[start], height)):
                top = y + y_offsets[start]
                for x in range(uint64(start), uint64(end)):
                    level = y_taps[0, x] * sheared[top, x] + y_taps[1, x] * sheared[top + 1, x]
                    level += y_taps[2, x] * sheared[top + 2, x] + y_taps[3, x] * sheared[top + 3, x]
                    out[k, y, x] = np.int32(min(max(level + float32(0.5), float32(0)), float32(255)))
            start = end
