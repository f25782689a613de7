"""Harris3D kernels (Laptev, "On Space-Time Interest Points", 2005), evaluated on every second row and column.

Gradients at sigma >= 2 px, and hence their products, have almost no frequencies that this grid would alias. That makes
the integration, which dominates the cost, eight times cheaper; parabolic interpolation restores subsample positions.

Each kernel processes a batch of frames. Its `slots` are those frames' offsets in a flattened ring buffer.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import float32, kernel, uint64
from ninesight.focus.arrays import Float32Array
from ninesight.stips.buffers import BLOCK_LENGTH, LINE_LENGTH, PAD, Grid, Offsets
from ninesight.stips.filters import apply_taps
from ninesight.stips.simd import load_vector, pack_mask, store_vector

HARRIS_K = 0.0005
XX, YY, TT, XY, XT, YT = range(6)
_PRODUCT_AXES = ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))
_UNIT_STRIDE: Any = np.int64(1)  # Numba would compile `apply_taps` again for a literal 1
_SCAN_LENGTH = 8  # samples that are tested for a maximum at once; it divides every pitch
CHUNK_LENGTH = 4 * BLOCK_LENGTH  # samples whose moments are kept between their integration and their response


@kernel
def _split_phases(image: Float32Array, grid: Grid, phases: Float32Array) -> None:
    """Split an image, with replicated borders, into four planes by the parity of y and x."""
    rows, cols, pitch, _ = grid
    (height, width), phase_size, margin = image.shape, len(phases) // 4, PAD // 2
    for y in range(2 * (rows + PAD)):
        row = uint64(min(max(y - PAD, 0), height - 1))
        even = (y & 1) * 2 * phase_size + (y >> 1) * pitch
        odd = even + phase_size
        for x in range(margin):
            phases[uint64(even + x)] = phases[uint64(odd + x)] = image[row, 0]
        for x in range(cols - 1, cols + margin):
            phases[uint64(even + margin + x)] = phases[uint64(odd + margin + x)] = image[row, width - 1]
        for x in range(width // 2):
            phases[uint64(even + margin + x)] = image[row, uint64(2 * x)]
            phases[uint64(odd + margin + x)] = image[row, uint64(2 * x + 1)]


@kernel
def smooth_in_space(
    images: Float32Array,
    gaussian: Float32Array,
    derivative: Float32Array,
    grid: Grid,
    phases: Float32Array,
    scratch: Float32Array,
    ring: Float32Array,
    slots: Offsets,
) -> None:
    """Write three planes per image: the smoothed image's x derivative, its y derivative, and the smoothed image."""
    (rows, cols, pitch, size), phase_size = grid, len(phases) // 4
    y_offsets, x_offsets = np.empty(len(gaussian), np.int64), np.empty(len(gaussian), np.int64)
    for k in range(len(gaussian)):
        pixel = PAD + k - len(gaussian) // 2
        y_offsets[k] = (pixel & 1) * 2 * phase_size + (pixel >> 1) * pitch
        x_offsets[k] = (pixel & 1) * size + (pixel >> 1)
    for n in range(len(slots)):
        _split_phases(images[n], grid, phases)
        for plane in (1, 0, 2):
            if plane != 2:  # planes 0 and 2 share their vertical pass
                taps = derivative if plane == 1 else gaussian
                for phase in range(2):
                    apply_taps(
                        phases[phase * phase_size :], y_offsets, _UNIT_STRIDE, taps, size, scratch[phase * size :], size
                    )
            out = ring[slots[n] + plane * size :]
            apply_taps(scratch, x_offsets, _UNIT_STRIDE, derivative if plane == 0 else gaussian, size, out, size)
            for row in range(rows):  # zero the padding
                for i in range(row * pitch + cols, (row + 1) * pitch if row < rows - 1 else size):
                    out[uint64(i)] = 0


@kernel
def integrate_in_space(
    gradients: Float32Array,
    gaussian: Float32Array,
    grid: Grid,
    padded: Float32Array,
    scratch: Float32Array,
    ring: Float32Array,
    slots: Offsets,
) -> None:
    """Write the six smoothed products of each frame's gradients. The margins of `padded` and `scratch` must be zero."""
    (_, _, pitch, size), radius = grid, len(gaussian) // 2
    y_offsets, x_offsets = np.empty(len(gaussian), np.int64), np.empty(len(gaussian), np.int64)
    for k in range(len(gaussian)):
        y_offsets[k], x_offsets[k] = (PAD + k - radius) * pitch, LINE_LENGTH + k - radius
    for n in range(len(slots)):
        for plane in range(6):
            a, b = (3 * n + _PRODUCT_AXES[plane][0]) * size, (3 * n + _PRODUCT_AXES[plane][1]) * size
            for i in range(0, size, BLOCK_LENGTH):
                product = load_vector(gradients, a + i, BLOCK_LENGTH) * load_vector(gradients, b + i, BLOCK_LENGTH)
                store_vector(padded, PAD * pitch + i, product)
            apply_taps(padded, y_offsets, _UNIT_STRIDE, gaussian, size, scratch[LINE_LENGTH:], size)
            apply_taps(scratch, x_offsets, _UNIT_STRIDE, gaussian, size, ring[slots[n] + plane * size :], size)


@kernel
def compute_responses(
    moments: Float32Array,
    moment_slots: Offsets,
    gaussian: Float32Array,
    spatial_gain: float,
    size: int,
    scratch: Float32Array,
    ring: Float32Array,
    slots: Offsets,
) -> None:
    """Integrate `moments` in time, and write `det - k trace^3`, with the x and y gradients times `spatial_gain`."""
    gain2, chunk_length, plane_size = float32(spatial_gain**2), scratch.shape[2], scratch[0].size
    for start in range(0, size, chunk_length):
        length = min(chunk_length, size - start)
        for plane in range(6):
            out = scratch[plane].reshape(-1)
            apply_taps(moments[plane * size + start :], moment_slots, _UNIT_STRIDE, gaussian, length, out, chunk_length)
        for n in range(len(slots)):
            for i in range(0, length, LINE_LENGTH):
                index = n * chunk_length + i
                xx = load_vector(scratch, XX * plane_size + index, LINE_LENGTH)
                yy = load_vector(scratch, YY * plane_size + index, LINE_LENGTH)
                tt = load_vector(scratch, TT * plane_size + index, LINE_LENGTH)
                xy = load_vector(scratch, XY * plane_size + index, LINE_LENGTH)
                xt = load_vector(scratch, XT * plane_size + index, LINE_LENGTH)
                yt = load_vector(scratch, YT * plane_size + index, LINE_LENGTH)
                det = xx * (yy * tt - yt * yt) - xy * (xy * tt - yt * xt) + xt * (xy * yt - yy * xt)
                trace = (xx + yy) * gain2 + tt
                store_vector(ring, slots[n] + start + i, det * (gain2 * gain2) - trace * trace * trace * HARRIS_K)


@kernel
def _fit_parabola(before: float, middle: float, after: float) -> tuple[float, float]:
    """The vertex of the parabola through three samples: its offset from `middle`, and its height above it."""
    offset = (after - before) / (4 * middle - 2 * (before + after))
    return offset, offset * (after - before) / 4


@kernel
def find_peaks(
    responses: Float32Array, slots: Offsets, stride: int, grid: Grid, threshold: float, out: NDArray[np.float64]
) -> int:
    """Write the t, y, x and height of each maximum in all `slots` but the first and the last. Returns their count.

    t is in whole frames from `slots[1]`, with `stride` frames between slots. y and x are in samples.
    """
    (rows, cols, pitch, _), count = grid, 0
    min_value = threshold / 4  # interpolation raises a peak by less than this factor
    for n in range(len(slots) - 2):
        previous, current, following = slots[n], slots[n + 1], slots[n + 2]
        for start in range(pitch, (rows - 1) * pitch, _SCAN_LENGTH):
            # Compare with the six nearest neighbours first. Of two equal samples, the earlier one is the maximum.
            values = load_vector(responses, current + start, _SCAN_LENGTH)
            mask = (values > min_value) & (values > load_vector(responses, previous + start, _SCAN_LENGTH))
            for offset in (-1, -pitch):
                mask = mask & (values > load_vector(responses, current + start + offset, _SCAN_LENGTH))
                mask = mask & (values >= load_vector(responses, current + start - offset, _SCAN_LENGTH))
            lanes = pack_mask(mask & (values >= load_vector(responses, following + start, _SCAN_LENGTH)))
            if lanes == 0:
                continue
            for i in range(start, start + _SCAN_LENGTH):
                if not (lanes >> (i - start) & 1 and 0 < i % pitch < cols - 1):
                    continue
                maximum = value = responses[current + i]
                for k in range(9):
                    neighbour = slots[n + k // 3] + i + (k % 3 - 1) * pitch
                    maximum = max(maximum, responses[neighbour - 1], responses[neighbour], responses[neighbour + 1])
                dy, rise_y = _fit_parabola(responses[current + i - pitch], value, responses[current + i + pitch])
                dx, rise_x = _fit_parabola(responses[current + i - 1], value, responses[current + i + 1])
                dt, rise_t = _fit_parabola(responses[previous + i], value, responses[following + i])
                height = value + rise_y + rise_x + rise_t
                if value == maximum and height > threshold:
                    out[count, 0] = n * stride + min(max(np.rint(dt * stride), -(stride // 2)), stride // 2)
                    out[count, 1], out[count, 2], out[count, 3] = i // pitch + dy, i % pitch + dx, height
                    count += 1
    return count
