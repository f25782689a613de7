"""Fixed-point bilinear sampling of shifted views, shared by all kernels that work on one depth plane."""

import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import inline, kernel, uint64
from ninesight.focus.arrays import UInt8Array

ShiftPlan = NDArray[np.int64]
# Columns of a plan: the view index; the output rows and columns that the view covers; the source offset of output
# pixel (0, 0); the offsets to the right and lower neighbours; four bilinear taps that sum to 256.
VIEW, TOP, BOTTOM, LEFT, RIGHT, START, X_STRIDE, Y_STRIDE, TAPS = range(9)

# For each image dtype, an empty array of the type that holds 256 times a sample. Kernels specialise on its dtype.
ACCUMULATOR_TYPES: dict[np.dtype, NDArray] = {
    np.dtype(np.uint8): np.empty(0, np.uint16),
    np.dtype(np.uint16): np.empty(0, np.uint32),
}


@kernel
def plan_shifts(shifts_px: NDArray[np.float64], height: int, width: int, channels: int) -> ShiftPlan:
    """One row for each view that overlaps the output after a shift by its (dx, dy)."""
    plan, count, row_length = np.zeros((len(shifts_px), TAPS + 4), np.int64), 0, width * channels
    for view in range(len(shifts_px)):
        if not (abs(shifts_px[view, 0]) < width and abs(shifts_px[view, 1]) < height):
            continue
        x, x_fraction = divmod(round(-256 * shifts_px[view, 0]), 256)
        y, y_fraction = divmod(round(-256 * shifts_px[view, 1]), 256)
        row, product = plan[count], (x_fraction * y_fraction + 128) >> 8
        row[VIEW], row[START] = view, (view * height + y) * row_length + x * channels
        row[TOP], row[BOTTOM] = max(-y, 0), min(height - y - (y_fraction > 0), height)
        row[LEFT], row[RIGHT] = max(-x, 0) * channels, min(width - x - (x_fraction > 0), width) * channels
        row[X_STRIDE], row[Y_STRIDE] = channels * (x_fraction > 0), row_length * (y_fraction > 0)
        row[TAPS], row[TAPS + 1] = 256 - x_fraction - y_fraction + product, x_fraction - product
        row[TAPS + 2], row[TAPS + 3] = y_fraction - product, product
        count += row[LEFT] < row[RIGHT]
    return plan[:count]


@kernel
def prepare_row_sampling(plan: ShiftPlan, k: int, y: int, row_length: int, accumulator_type: NDArray) -> tuple:
    """For output row `y` of plan row `k`: the offsets and taps for `sample_bilinear`, the first column, the count."""
    widen, start = accumulator_type.dtype.type, plan[k, START] + y * row_length + plan[k, LEFT]
    x_stride, y_stride = plan[k, X_STRIDE], plan[k, Y_STRIDE]
    offsets = uint64(start), uint64(start + x_stride), uint64(start + y_stride), uint64(start + y_stride + x_stride)
    taps = widen(plan[k, TAPS]), widen(plan[k, TAPS + 1]), widen(plan[k, TAPS + 2]), widen(plan[k, TAPS + 3])
    is_covered = plan[k, TOP] <= y < plan[k, BOTTOM]
    return offsets, taps, uint64(plan[k, LEFT]), uint64(plan[k, RIGHT] - plan[k, LEFT] if is_covered else 0)


@inline
def sample_bilinear(source: NDArray, offsets: tuple, taps: tuple, i: int, widen: type) -> int:
    """256 times the bilinear sample `i` of a run in the flattened `source`."""
    upper = widen(widen(taps[0] * source[offsets[0] + i]) + widen(taps[1] * source[offsets[1] + i]))
    return widen(upper + widen(widen(taps[2] * source[offsets[2] + i]) + widen(taps[3] * source[offsets[3] + i])))


@kernel
def prepare_plane_sampling(plan: ShiftPlan, k: int, width: int, accumulator_type: NDArray) -> tuple:
    """Like `prepare_row_sampling` for all rows of a grey view as one run, because short runs vectorise poorly.

    Also returns the offset of the nearest neighbour. The run wraps between rows; `_clear_margins` zeroes those samples.
    """
    offsets, taps, left, count = prepare_row_sampling(plan, k, plan[k, TOP], width, accumulator_type)
    nearest_corner = 0
    for corner in range(1, 4):
        nearest_corner = corner if taps[corner] > taps[nearest_corner] else nearest_corner
    remaining_count = uint64(max(plan[k, BOTTOM] - plan[k, TOP] - 1, 0) * width)
    return offsets, taps, uint64(plan[k, TOP] * width) + left, remaining_count + count, offsets[nearest_corner]


@kernel
def _clear_margins(plan: ShiftPlan, k: int, width: int, plane: UInt8Array) -> None:
    """Zero the pixels of a flattened plane that plan row `k` does not cover."""
    plane[: plan[k, TOP] * width + plan[k, LEFT]] = 0
    for y in range(plan[k, TOP], plan[k, BOTTOM] - 1):
        for i in range(uint64(y * width + plan[k, RIGHT]), uint64((y + 1) * width + plan[k, LEFT])):
            plane[i] = 0
    plane[max(plan[k, BOTTOM] - 1, 0) * width + plan[k, RIGHT] :] = 0


@kernel
def align_views(views: UInt8Array, weights: UInt8Array, plan: ShiftPlan, out: UInt8Array) -> None:
    """Shift grey views and their weights into `out`, which is (2, views, pixels). Uncovered pixels get weight 0."""
    flat_views, flat_weights, width = views.reshape(-1), weights.reshape(-1), views.shape[2]
    accumulator_type = np.empty(0, np.uint16)
    for k in range(len(plan)):
        offsets, taps, first, count, nearest = prepare_plane_sampling(plan, k, width, accumulator_type)
        rays, weight = out[0, k], out[1, k]
        for i in range(count):
            rays[first + i] = np.uint16(sample_bilinear(flat_views, offsets, taps, i, np.uint16) + 128) >> 8
        for i in range(count):
            weight[first + i] = flat_weights[nearest + i]
        _clear_margins(plan, k, width, weight)
