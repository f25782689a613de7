"""Separable Gaussian filtering of flattened planes.

In a flattened plane, a step in x, in y or through a ring buffer of frames is a constant offset, so one vectorised
loop filters along any axis.
"""

from functools import cache

import numpy as np

from ninesight.common.jit import kernel, uint64
from ninesight.focus.arrays import Float32Array
from ninesight.stips.buffers import BLOCK_LENGTH, LINE_LENGTH, Offsets
from ninesight.stips.simd import load_vector, prefetch_element, store_vector


@cache
def build_gaussian_taps(variance: float) -> Float32Array:
    """Taps out to about three standard deviations. Stored models depend on this radius."""
    radius = 2 * round(1.5 * variance**0.5)
    taps = np.exp(-(np.arange(-radius, radius + 1) ** 2) / (2 * variance))
    return (taps / taps.sum()).astype(np.float32)


@cache
def build_derivative_taps(variance: float) -> Float32Array:
    """Taps of the Gaussian's derivative, normalised so that a ramp of slope 1 gives 1."""
    gaussian = build_gaussian_taps(variance)
    offsets = np.arange(len(gaussian)) - len(gaussian) // 2
    return (offsets * gaussian / (offsets**2 @ gaussian)).astype(np.float32)


@kernel
def apply_taps(
    source: Float32Array,
    offsets: Offsets,
    stride: int,
    taps: Float32Array,
    length: int,
    out: Float32Array,
    out_pitch: int,
) -> None:
    """`out[j * out_pitch + i] = sum over k of taps[k] * source[offsets[j * stride + k] + i]`, for i below `length`.

    j takes every value that `offsets` has entries for, and all of them share each block of `source` in the L1 cache.
    `length` is a multiple of BLOCK_LENGTH.
    """
    out_count = (len(offsets) - len(taps)) // stride + 1
    for i in range(0, length, BLOCK_LENGTH):
        for j in range(out_count):
            slot = j  # a ring has more slots than the hardware prefetcher has streams, so each j prefetches a share
            while out_count > 1 and slot < len(offsets):
                for line in range(0, BLOCK_LENGTH, LINE_LENGTH):
                    prefetch_element(source, offsets[uint64(slot)] + i + BLOCK_LENGTH + line)
                slot += out_count
            first = uint64(j * stride)
            total = load_vector(source, offsets[first] + i, BLOCK_LENGTH) * taps[0]
            for k in range(uint64(1), uint64(len(taps))):
                total = total + load_vector(source, offsets[first + k] + i, BLOCK_LENGTH) * taps[k]
            store_vector(out, j * out_pitch + i, total)
