"""HOG and HOF (Laptev, Marszalek, Schmid and Rozenfeld, 2008).

Each sample's vote is packed into one integer: from the lowest bit, 2 bits of HOG bin, 3 of HOF bin, and the HOG weight.
Each patch sums its own votes: integral histograms would write nine planes per frame, whether or not it has points.
"""

import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import float32, int32, kernel, uint64
from ninesight.focus.arrays import Float32Array
from ninesight.stips.buffers import Grid, Offsets
from ninesight.stips.harris import XT, XX, XY, YT, YY
from ninesight.stips.simd import load_vector, store_vector, tile_vector

CELL_COUNT = 18  # 3 in x, by 3 in y, by 2 in t, with t varying fastest
HOG_BINS = 4  # unsigned gradient direction: 0, 45, 90 and 135 degrees from x towards y
HOF_BINS = 5  # right, down, left, up, static
BIN_COUNT = HOG_BINS + HOF_BINS
DESCRIPTOR_LENGTH = CELL_COUNT * BIN_COUNT

Votes = NDArray[np.int32]
_HOF_SHIFT, _WEIGHT_SHIFT = 2, 5
_WEIGHT_SCALE = 2.0**20  # a cell's column of the steepest gradients stays below 2^31
_TAN_22_5 = 0.41421356
_FLOW_DAMPING = 2e-6  # squared gradient below which flow decays to zero: a third of a grey level per sigma
_STRIP_WIDTH = 8  # columns that are summed at once
_STRIP_LANES = 4 * _STRIP_WIDTH  # a lane for each direction of each column
_LANE_BINS = np.arange(4, dtype=np.int32).repeat(_STRIP_WIDTH)


@kernel
def compute_votes(
    gradients: Float32Array,
    moments: Float32Array,
    moment_slots: Offsets,
    static_speed: float,
    size: int,
    ring: Votes,
    slots: Offsets,
) -> None:
    """Write each sample's vote.

    Lucas-Kanade flow is solved from the detector's smoothed gradient products. Speeds are in sigmas per tau.
    """
    min_speed = float32(static_speed)
    for n in range(len(slots)):
        gradient = gradients[3 * n * size : 3 * (n + 1) * size].reshape(3, size)
        m, votes = moments[moment_slots[n] : moment_slots[n] + 6 * size].reshape(6, size), ring[slots[n] :]
        for i in range(uint64(size)):
            gx, gy = gradient[0, i], gradient[1, i]
            diagonal_bin = int32(1) if gx * gy > 0 else int32(3)
            steep_bin = int32(2) if abs(gx) < float32(_TAN_22_5) * abs(gy) else diagonal_bin
            hog_bin = int32(0) if abs(gy) <= float32(_TAN_22_5) * abs(gx) else steep_bin
            weight = int32(np.sqrt(gx * gx + gy * gy) * float32(_WEIGHT_SCALE))
            xx, yy, xy, xt, yt = m[XX, i], m[YY, i], m[XY, i], m[XT, i], m[YT, i]
            damping = float32(_FLOW_DAMPING) + float32(0.01) * (xx + yy)  # a straight edge then gives its normal flow
            xx, yy = xx + damping, yy + damping
            # All three are multiplied by the determinant, which avoids a division.
            u, v, threshold = xy * yt - yy * xt, xy * xt - xx * yt, min_speed * (xx * yy - xy * xy)
            horizontal_bin, vertical_bin = (int32(0) if u > 0 else int32(2)), (int32(1) if v > 0 else int32(3))
            direction_bin = horizontal_bin if abs(u) >= abs(v) else vertical_bin
            hof_bin = int32(4) if u * u + v * v <= threshold * threshold else direction_bin
            votes[i] = weight << _WEIGHT_SHIFT | hof_bin << _HOF_SHIFT | hog_bin


@kernel
def _sum_columns(votes: Votes, slots: Offsets, first: int, end: int, pitch: int, out: Votes) -> None:
    """Sum a strip over frames and rows. `out` is (8, _STRIP_WIDTH): the HOG bins, then HOF's four directions."""
    bins = load_vector(_LANE_BINS, 0, _STRIP_LANES)
    hog = hof = bins & 0
    for slot in slots:
        for index in range(slot + first, slot + end, pitch):
            strip = tile_vector(load_vector(votes, index, _STRIP_WIDTH), 4)
            hog = hog + ((strip >> _WEIGHT_SHIFT) & ((strip & 0b11) == bins))
            hof = hof - (((strip >> _HOF_SHIFT) & 0b111) == bins)  # true is -1
    store_vector(out, 0, hog)
    store_vector(out, _STRIP_LANES, hof)


@kernel
def compute_descriptors(
    votes: Votes,
    slots: Offsets,
    centres: NDArray[np.float64],
    radius: int,
    peaks: NDArray[np.float64],
    grid: Grid,
    cell_size: float,
) -> Float32Array:
    """A descriptor per row of `find_peaks`. Patch n covers `slots[centres[n] - radius : centres[n] + radius]`."""
    rows, cols, pitch, _ = grid
    out = np.empty((len(peaks), DESCRIPTOR_LENGTH), np.float32)
    ys, xs = np.empty(4, np.int64), np.empty(4, np.int64)
    columns, sums = np.empty(8 * _STRIP_WIDTH, np.int32), np.empty(8, np.int64)
    for n in range(len(peaks)):
        for k in range(4):
            ys[k] = min(max(int(np.ceil(peaks[n, 1] + (k - 1.5) * cell_size)), 0), rows)
            xs[k] = min(max(int(np.ceil(peaks[n, 2] + (k - 1.5) * cell_size)), 0), cols)
        centre = int(centres[n])
        for index in range(6):
            y, t = index // 2, index % 2
            cell_slots = slots[max(centre + (t - 1) * radius, 0) : centre + t * radius]
            for x in range(3):
                for b in range(8):
                    sums[b] = 0
                for col in range(xs[x], xs[x + 1]):
                    lane = (col - xs[0]) % _STRIP_WIDTH
                    if lane == 0:
                        first, end = ys[y] * pitch + col, ys[y + 1] * pitch + col
                        _sum_columns(votes, cell_slots, first, end, pitch, columns)
                    for b in range(8):
                        sums[b] += columns[uint64(b * _STRIP_WIDTH + lane)]
                # A cell without gradient, or outside the image, gets a uniform HOG and a static HOF.
                hog, hof = (6 * x + index) * HOG_BINS, CELL_COUNT * HOG_BINS + (6 * x + index) * HOF_BINS
                weight = sums[0] + sums[1] + sums[2] + sums[3]
                sample_count = static_count = max(len(cell_slots) * (ys[y + 1] - ys[y]) * (xs[x + 1] - xs[x]), 1)
                for b in range(4):
                    out[n, hog + b] = sums[b] / weight if weight else 1 / HOG_BINS
                    out[n, hof + b] = sums[4 + b] / sample_count
                    static_count -= sums[4 + b]
                out[n, hof + 4] = static_count / sample_count
    return out
