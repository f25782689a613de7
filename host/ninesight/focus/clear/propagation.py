"""Carries the ray weights of a key frame to later frames, in which the occluder has swayed by a few pixels."""

import numpy as np

from ninesight.common.jit import inline, int32, kernel, uint8, uint64
from ninesight.focus.arrays import UInt8Array

# The candidates lie at plus and minus each (x, y) from a ray, nearest first. Foliage sways mostly sideways.
_OFFSETS_PX = np.array([(1, 0), (0, 1), (1, 1), (-1, 1), (2, 0)])
_NOISE_LEVELS = 4  # a neighbour must match better than the ray's own position by this many grey levels
_MAX_DIFFERENCE = 12  # grey levels; a ray with no closer match shows something new, and keeps its value
_CHUNK_PIXELS = 4096


def propagate_values(views: UInt8Array, key_views: UInt8Array, key_values: UInt8Array) -> tuple[UInt8Array, float]:
    """Give each ray the value of the key frame's nearby ray with the most similar grey level.

    Also returns the fraction of the rays that have no such ray.
    """
    values, offsets = key_values.copy(), _OFFSETS_PX @ (1, views.shape[2])
    unmatched_count = _match_rays(views.ravel(), key_views.ravel(), key_values.ravel(), offsets, values.ravel())
    return values, unmatched_count / views.size


@inline
def _select_closer(best: tuple[int, int], level: int, key_level: int, key_value: int) -> tuple[int, int]:
    """`best` and the result are a difference in grey levels and a value."""
    difference = uint8(max(level, key_level) - min(level, key_level))
    return min(difference, best[0]), key_value if difference < best[0] else best[1]


@kernel
def _match_rays(
    rays: UInt8Array, key_rays: UInt8Array, key_values: UInt8Array, offsets: np.ndarray, out: UInt8Array
) -> int:
    """All views are one run, so a candidate at a view's border may come from the opposite border."""
    margin, differences, unmatched_count = np.abs(offsets).max(), np.empty(_CHUNK_PIXELS, np.uint8), 0
    for chunk in range(margin, len(rays) - margin, _CHUNK_PIXELS):
        start, count = uint64(chunk), uint64(min(_CHUNK_PIXELS, len(rays) - margin - chunk))
        for i in range(count):
            a, b = rays[start + i], key_rays[start + i]
            difference = max(uint8(max(a, b) - min(a, b)), uint8(_NOISE_LEVELS))
            differences[i] = min(uint8(difference - uint8(_NOISE_LEVELS)), uint8(_MAX_DIFFERENCE))
        for offset in offsets:
            before, after = uint64(chunk - offset), uint64(chunk + offset)
            for i in range(count):
                best = differences[i], out[start + i]
                best = _select_closer(best, rays[start + i], key_rays[before + i], key_values[before + i])
                differences[i], out[start + i] = _select_closer(
                    best, rays[start + i], key_rays[after + i], key_values[after + i]
                )
        for i in range(count):
            unmatched_count = int32(unmatched_count + int32(differences[i] == _MAX_DIFFERENCE))
    return unmatched_count
