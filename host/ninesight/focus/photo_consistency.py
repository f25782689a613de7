"""Photo-consistency: how well each ray matches the other cameras' rays through the same point of a depth plane."""

import numpy as np

from ninesight.common.jit import float32, int32, kernel, uint8, uint16, uint64
from ninesight.focus.arrays import UInt8Array
from ninesight.focus.sampling import ShiftPlan, align_views, prepare_plane_sampling

# A ray's votes are summed in 8 bits, so 2 * _PAIR_OFFSET_COUNT * MAX_VOTE must stay below 256.
TOLERANCE = 12  # grey levels, at normalised brightness: rays that differ by more show different surfaces
MAX_VOTE = 2 * TOLERANCE
_PAIR_OFFSET_COUNT = 4  # eight comparisons per camera: all pairs of a 3x3 array, and linear cost for larger ones
_CHUNK_PIXELS = 1024  # the rays, votes and scores of all views then fit the L1 cache
_NOISE_MARGIN = 25  # of 255: a smaller improvement over the other planes is not significant


@kernel
def sweep_plane(
    views: UInt8Array,
    votes: UInt8Array,
    plan: ShiftPlan,
    scratch: UInt8Array,
    best_scores: UInt8Array,
    competing_scores: UInt8Array,
) -> int:
    """Raise `best_scores` to each ray's photo-consistency on one plane, from 0 to 255 and smoothed over 3x3 pixels.

    `votes` holds each ray's weight, up to MAX_VOTE. `scratch` is (3, views, pixels). Returns the plane's total
    improvement over both `best_scores` and `competing_scores` in the middle view.
    """
    view_count, width, pixel_count = len(plan), views.shape[2], scratch.shape[2]
    align_views(views, votes, plan, scratch)
    rays, aligned_votes, scores = scratch[0], scratch[1], scratch[2]
    for start in range(0, pixel_count, _CHUNK_PIXELS):
        _score_rays(rays, aligned_votes, scores, view_count, start, min(start + _CHUNK_PIXELS, pixel_count))
    blurred, accumulator_type = np.zeros(pixel_count + 2, np.uint8), np.empty(0, np.uint16)
    flat_best, flat_competing, improvement = best_scores.reshape(-1), competing_scores.reshape(-1), 0
    for k in range(view_count):
        vote, score = aligned_votes[k], scores[k]
        _blur_binomial(score[: -2 * width], score[width:-width], score[2 * width :], blurred[width + 1 : -width - 1])
        _blur_binomial(blurred[:-2], blurred[1:-1], blurred[2:], score)
        _, _, first, run_length, nearest = prepare_plane_sampling(plan, k, width, accumulator_type)
        for i in range(run_length if k == view_count // 2 else uint64(0)):
            previous = max(flat_best[nearest + i], flat_competing[nearest + i])
            difference = np.int32(score[first + i]) - np.int32(previous) - np.int32(_NOISE_MARGIN)
            improvement = int32(improvement + max(np.int32(difference), np.int32(0)))
        for i in range(run_length):
            new_score = score[first + i]
            flat_best[nearest + i] = max(flat_best[nearest + i], new_score if vote[first + i] else uint8(0))
    return improvement


@kernel
def _blur_binomial(before: UInt8Array, middle: UInt8Array, after: UInt8Array, out: UInt8Array) -> None:
    for i in range(uint64(len(out))):
        sides = uint8((uint16(before[i]) + uint16(after[i]) + uint16(1)) >> 1)
        out[i] = (uint16(sides) + uint16(middle[i]) + uint16(1)) >> 1


@kernel
def _score_rays(
    rays: UInt8Array, votes: UInt8Array, scores: UInt8Array, view_count: int, start: int, stop: int
) -> None:
    """For pixels `start` to `stop`, write the fraction of the other rays' votes that each ray gets, from 0 to 255."""
    run, vote_totals = slice(start, stop), np.zeros(stop - start, np.uint16)
    for k in range(view_count):
        vote, score = votes[k, run], scores[k, run]
        for i in range(uint64(len(vote_totals))):
            vote_totals[i] += vote[i]
            score[i] = 0
    offset_count, comparison_count = min(_PAIR_OFFSET_COUNT, view_count // 2), 0
    for index in range(offset_count):
        offset = 1 + index * (view_count // 2 - 1) // max(offset_count - 1, 1)
        is_opposite = 2 * offset == view_count  # each such pair would be compared twice
        comparison_count += 1 if is_opposite else 2
        for a in range(offset if is_opposite else view_count):
            b = (a + offset) % view_count
            _compare_rays(rays[a, run], rays[b, run], votes[a, run], votes[b, run], scores[a, run], scores[b, run])
    # A prior of half a vote against gives a low score to a ray that has no voters.
    scale, prior = float32(comparison_count / max(view_count - 1, 1) / 255), float32(MAX_VOTE / 2 / 255)
    for k in range(view_count):
        vote, score = votes[k, run], scores[k, run]
        for i in range(uint64(len(vote_totals))):
            other_votes = float32(np.int32(uint16(vote_totals[i] - vote[i]))) * scale + prior
            score[i] = min(np.int32(float32(score[i]) / other_votes), np.int32(255))


@kernel
def _compare_rays(
    a: UInt8Array, b: UInt8Array, vote_a: UInt8Array, vote_b: UInt8Array, score_a: UInt8Array, score_b: UInt8Array
) -> None:
    for i in range(uint64(len(a))):
        difference = uint8(max(a[i], b[i]) - min(a[i], b[i]))
        similarity = uint8(2 * uint8(TOLERANCE - min(difference, uint8(TOLERANCE))))
        score_a[i] += min(similarity, vote_b[i])
        score_b[i] += min(similarity, vote_a[i])
