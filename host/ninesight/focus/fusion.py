"""Shift and add: `I(x, y) = sum over cameras of E(x - dx, y - dy) / O(x, y)`, where O counts the overlapping views.

Views are (cameras, height, width) or (cameras, height, width, channels), 8-bit or 16-bit. The kernels process one
row at a time, so each image is read once and the sums stay in the cache.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import float32, kernel, uint8, uint64
from ninesight.focus.arrays import UInt8Array
from ninesight.focus.sampling import (
    ACCUMULATOR_TYPES,
    BOTTOM,
    TOP,
    ShiftPlan,
    plan_shifts,
    prepare_row_sampling,
    sample_bilinear,
)

_CHUNK_PIXELS = 4096  # the sums then fit the L1 cache


def fuse_mean(views: NDArray, shifts_px: NDArray[np.float64]) -> NDArray:
    """The mean of the views, each shifted by its (dx, dy). A view whose shift is NaN is excluded."""
    out, flat_views, plan = _prepare_fusion(views, shifts_px)
    # Samples are summed in sixteenths or eighths of a grey level, so that 16 or 32 of them fit 16 bits.
    total = np.empty(out.shape[1], ACCUMULATOR_TYPES[views.dtype].dtype if len(plan) <= 32 else np.uint32)
    _compute_mean(flat_views, plan, 16 < len(plan) <= 32, total, out)
    return out.reshape(views.shape[1:])


def fuse_masked_mean(views: NDArray, valid_mask: UInt8Array) -> NDArray:
    """The mean of views that are already registered. `valid_mask` has their shape, and is 0 at excluded rays."""
    out, count = np.empty_like(views[0]), len(views)
    accumulator_type = ACCUMULATOR_TYPES[views.dtype]
    _compute_masked_mean(views.reshape(count, -1), valid_mask.reshape(count, -1), accumulator_type, out.reshape(-1))
    return out


def fuse_weighted_mean(views: NDArray, shifts_px: NDArray[np.float64], weights: UInt8Array) -> NDArray:
    """Like `fuse_mean`, with a weight for each ray. `weights` has the shape of `views` and is shifted with them."""
    out, flat_views, plan = _prepare_fusion(views, shifts_px)
    _compute_weighted_mean(flat_views, weights.reshape(-1), plan, ACCUMULATOR_TYPES[views.dtype], out)
    return out.reshape(views.shape[1:])


def fuse_median(views: NDArray, shifts_px: NDArray[np.float64], valid_mask: UInt8Array | None = None) -> NDArray:
    """The median of the shifted views. `valid_mask` is 0 at excluded rays, and requires zero shifts."""
    out, flat_views, plan = _prepare_fusion(views, shifts_px)
    flat_mask = np.empty(0, np.uint8) if valid_mask is None else valid_mask.reshape(-1)
    network, max_value = _build_sorting_network(len(plan)), np.iinfo(views.dtype).max
    _compute_median(flat_views, flat_mask, plan, network, max_value, ACCUMULATOR_TYPES[views.dtype], out)
    return out.reshape(views.shape[1:])


def _prepare_fusion(views: NDArray, shifts_px: NDArray[np.float64]) -> tuple[NDArray, NDArray, ShiftPlan]:
    """The output buffer, the flattened views and the shift plan."""
    height, width, channels = (*views.shape[1:], 1)[:3]
    plan = plan_shifts(np.ascontiguousarray(shifts_px, float), height, width, channels)
    return np.empty((height, width * channels), views.dtype), views.reshape(-1), plan


@cache
def _build_sorting_network(count: int) -> NDArray[np.int64]:
    """The index pairs of Batcher's merge exchange, which sorts `count` values without branches."""
    pairs, highest_bit = [], 1 << max((count - 1).bit_length() - 1, 0)
    for p in (highest_bit >> k for k in range(highest_bit.bit_length())):
        q, r, d = highest_bit, 0, p
        while True:
            pairs += [(i, i + d) for i in range(count - d) if i & p == r]
            if q == p:
                break
            d, q, r = q - p, q >> 1, p
    return np.array(pairs, np.int64).reshape(-1, 2)


@kernel
def _compute_mean(views: NDArray, plan: ShiftPlan, use_eighths: bool, total: NDArray, out: NDArray) -> None:
    widen, row_length = total.dtype.type, out.shape[1]
    scale = np.empty(row_length, np.float32)
    for y in range(out.shape[0]):
        overlap_changes = y == 0
        total[:] = 0
        for k in range(len(plan)):
            overlap_changes |= y == plan[k, TOP] or y == plan[k, BOTTOM]
            offsets, taps, left, count = prepare_row_sampling(plan, k, y, row_length, total)
            for i in range(uint64(0) if use_eighths else count):  # two loops, because a variable bit shift is slow
                total[left + i] += widen(widen(sample_bilinear(views, offsets, taps, i, widen) + widen(8)) >> widen(4))
            for i in range(count if use_eighths else uint64(0)):
                total[left + i] += widen(widen(sample_bilinear(views, offsets, taps, i, widen) + widen(16)) >> widen(5))
        if overlap_changes:
            scale[:] = 0
            for k in range(len(plan)):
                _, _, left, count = prepare_row_sampling(plan, k, y, row_length, total)
                for i in range(count):
                    scale[left + i] += 1
            for x in range(row_length):
                scale[x] = float32(1 / 8 if use_eighths else 1 / 16) / max(scale[x], float32(1))
        for i in range(uint64(row_length)):
            out[y, i] = np.int32(float32(np.int32(total[i])) * scale[i] + float32(0.5))


@kernel
def _compute_masked_mean(views: NDArray, valid_mask: UInt8Array, accumulator_type: NDArray, out: NDArray) -> None:
    total, overlap = np.empty(_CHUNK_PIXELS, accumulator_type.dtype), np.empty(_CHUNK_PIXELS, np.uint8)
    for start in range(0, len(out), _CHUNK_PIXELS):
        total[:], overlap[:], means = 0, 0, out[start : start + _CHUNK_PIXELS]
        for k in range(len(views)):
            rays, valid = views[k, start:], valid_mask[k, start:]
            for i in range(uint64(len(means))):
                total[i] += rays[i] * min(valid[i], uint8(1))
                overlap[i] += min(valid[i], uint8(1))
        for i in range(uint64(len(means))):
            means[i] = np.int32(float32(np.int32(total[i])) / float32(max(overlap[i], uint8(1))) + float32(0.5))


@kernel
def _compute_weighted_mean(
    views: NDArray, weights: UInt8Array, plan: ShiftPlan, accumulator_type: NDArray, out: NDArray
) -> None:
    widen, row_length = accumulator_type.dtype.type, out.shape[1]
    total, total_weight = np.empty(row_length, np.float32), np.empty(row_length, np.float32)
    for y in range(out.shape[0]):
        total[:], total_weight[:] = 0, 1e-6
        for k in range(len(plan)):
            offsets, taps, left, count = prepare_row_sampling(plan, k, y, row_length, accumulator_type)
            for i in range(count):
                weight = float32(np.int32(sample_bilinear(weights, offsets, taps, i, widen)))
                total[left + i] += weight * float32(np.int32(sample_bilinear(views, offsets, taps, i, widen)))
                total_weight[left + i] += weight
        for i in range(uint64(row_length)):
            out[y, i] = np.int32(total[i] / (float32(256) * total_weight[i]) + float32(0.5))


@kernel
def _compute_median(
    views: NDArray,
    valid_mask: UInt8Array,
    plan: ShiftPlan,
    network: NDArray[np.int64],
    max_value: int,
    accumulator_type: NDArray,
    out: NDArray,
) -> None:
    widen, row_length = accumulator_type.dtype.type, out.shape[1]
    rays, overlap = np.empty((max(len(plan), 1), row_length), out.dtype), np.empty(row_length, np.uint8)
    lower, upper = np.empty_like(out[0]), np.empty_like(out[0])
    for y in range(out.shape[0]):
        rays[:], overlap[:] = max_value, 0  # missing rays sort last
        for k in range(len(plan)):
            offsets, taps, left, count = prepare_row_sampling(plan, k, y, row_length, accumulator_type)
            for i in range(count):
                rays[k, left + i] = widen(sample_bilinear(views, offsets, taps, i, widen) + 128) >> 8
                overlap[left + i] += 1
            for i in range(count if len(valid_mask) else uint64(0)):
                is_invalid = uint8(valid_mask[offsets[0] + i] == 0)
                rays[k, left + i] |= is_invalid * max_value
                overlap[left + i] -= is_invalid
        for pair in range(len(network)):
            low, high = rays[network[pair, 0]], rays[network[pair, 1]]
            for i in range(uint64(row_length)):
                low[i], high[i] = min(low[i], high[i]), max(low[i], high[i])
        # The middle ranks differ between pixels. A scan of all ranks vectorises, whereas an indexed look-up does not.
        lower[:], upper[:] = 0, 0
        for rank in range(len(plan) // 2 + 1):
            ranked, twice_rank = rays[rank], uint8(2 * rank)
            for i in range(uint64(row_length)):
                lower[i] = max(lower[i], ranked[i] * (twice_rank < overlap[i]))
                upper[i] = max(upper[i], ranked[i] * (max(twice_rank, uint8(1)) <= overlap[i]))
        for i in range(uint64(row_length)):
            out[y, i] = widen(lower[i] + upper[i] + widen(1)) >> 1
