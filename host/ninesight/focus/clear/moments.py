"""Weighted statistics of the rays through each point of a depth plane."""

import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import float32, inline, kernel, uint64
from ninesight.focus.arrays import Float32Array, UInt8Array
from ninesight.focus.sampling import VIEW, ShiftPlan, align_views

WEIGHT, TOTAL, SCATTER, PAIR_WEIGHT = range(4)
_DEFAULT_VARIANCE = 600.0  # in squared grey levels, where fewer than two rays are unoccluded
_CHUNK_PIXELS = 1024
_GROUP_SIZE = 3  # views per pass, which share the loads and stores of the sums


def compute_moments(
    views: UInt8Array, weights: UInt8Array, view_weights: Float32Array, plan: ShiftPlan, scratch: UInt8Array
) -> Float32Array:
    """(4, height, width): the rays' total weight, weighted sum, and scatter, and the total weight of their pairs."""
    moments = np.empty((4, *views.shape[1:]), np.float32)
    align_views(views, weights, plan, scratch)
    _accumulate_moments(scratch, view_weights[plan[:, VIEW]], moments.reshape(4, -1))
    return moments


def estimate_variance(scatter: NDArray, pair_weight: NDArray, prior_pairs: float) -> Float32Array:
    return (scatter + prior_pairs * _DEFAULT_VARIANCE) / (pair_weight + prior_pairs)


@inline
def decode_weight(weight: int) -> float:
    """Near 0 for an occluded ray (weight 1), and exactly 0 only where there is no ray."""
    return max(float32(np.int32(weight)) - float32(0.95), float32(0))


@inline
def _add_ray(sums: tuple, level: int, weight: float) -> tuple:
    total_weight, total, squares, pairs = sums
    ray = float32(np.int32(level))
    weighted_ray = weight * ray
    return total_weight + weight, total + weighted_ray, squares + weighted_ray * ray, pairs + weight * total_weight


@kernel
def _accumulate_moments(aligned: UInt8Array, view_weights: Float32Array, out: Float32Array) -> None:
    for start in range(0, out.shape[1], _CHUNK_PIXELS):
        run = slice(start, start + _CHUNK_PIXELS)
        weights, totals, scatter, pairs = out[WEIGHT, run], out[TOTAL, run], out[SCATTER, run], out[PAIR_WEIGHT, run]
        first, count = uint64(start), uint64(len(totals))
        for i in range(count):
            weights[i], totals[i], scatter[i], pairs[i] = 0, 0, 0, 0
        for group in range(0, len(view_weights), _GROUP_SIZE):
            last = len(view_weights) - 1
            a, b, c = group, min(group + 1, last), min(group + 2, last)
            factors = view_weights[a], view_weights[b] * float32(b > a), view_weights[c] * float32(c > b)
            for i in range(count):
                sums = weights[i], totals[i], scatter[i], pairs[i]
                sums = _add_ray(sums, aligned[0, a, first + i], factors[0] * decode_weight(aligned[1, a, first + i]))
                sums = _add_ray(sums, aligned[0, b, first + i], factors[1] * decode_weight(aligned[1, b, first + i]))
                sums = _add_ray(sums, aligned[0, c, first + i], factors[2] * decode_weight(aligned[1, c, first + i]))
                weights[i], totals[i], scatter[i], pairs[i] = sums
        for i in range(count):
            scale = float32(1) / (weights[i] + float32(0.3))
            scatter[i] = max(scatter[i] * weights[i] - totals[i] * totals[i], float32(0)) * scale
            pairs[i] *= float32(2) * scale
