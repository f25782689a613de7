"""The scene behind the occluder, as a blend of the weighted means on several depth planes.

Only two or three rays reach each point, so on the focal plane alone the background would appear as partial copies
instead of a blur. Where another plane is more photo-consistent, it supplies most of the pixel.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import float32, kernel, uint64
from ninesight.focus.arrays import BoolArray, Float32Array, UInt8Array, downscale_by_area, get_image_size
from ninesight.focus.clear.moments import SCATTER, TOTAL, WEIGHT, compute_moments, estimate_variance
from ninesight.focus.clear.plane_ranking import PlaneRanking
from ninesight.focus.geometry import DepthPlanes

FILL_WEIGHT = 0.08  # of a pixel's neighbourhood, in rays
_STEP_PX, _MAX_PLANE_COUNT = 1.0, 28
_MIN_IMPROVEMENT_RATIO = 0.015
_CELL_PX = 4
# Planes are compared in cells, and the focal plane also in single pixels. Variances are in squared grey levels.
_CELL_PRIOR_PAIRS, _CELL_NOISE_VARIANCE = 0.05, 15.0
_PIXEL_PRIOR_PAIRS, _PIXEL_NOISE_VARIANCE = 1.0, 100.0


class PlaneSearch(Enum):
    """Which planes are measured besides those in use."""

    NONE = auto()
    PROBE = auto()  # the next in rotation
    ALL = auto()


@dataclass(frozen=True)
class SceneEstimate:
    depths_mm: NDArray[np.float64]  # the focal plane's first
    fractions: UInt8Array  # (planes, height, width): each plane's contribution to each pixel, summing to 255
    focal_moments: Float32Array
    support: Float32Array  # the weight of each pixel's rays
    blended: UInt8Array  # in focus on every plane
    focal: UInt8Array  # the focal plane alone
    neighbourhood: Float32Array  # `blended`, interpolated from the pixels nearby


class SceneSweep:
    def __init__(self, planes: DepthPlanes, near_mm: float, view_weights: Float32Array, scratch: UInt8Array) -> None:
        self._planes, self._view_weights, self._scratch = planes, view_weights, scratch
        depths_mm = planes.sample_depths_mm(near_mm, np.inf, _STEP_PX, _MAX_PLANE_COUNT)[1:]
        self._ranking = PlaneRanking(depths_mm, _MIN_IMPROVEMENT_RATIO)
        self._grid_size = -(-planes.size[0] // _CELL_PX), -(-planes.size[1] // _CELL_PX)

    def estimate_scene(
        self,
        views: UInt8Array,
        weights: UInt8Array,
        present: BoolArray,
        depth_mm: float,
        max_plane_count: int,
        search: PlaneSearch,
    ) -> SceneEstimate:
        """Blend the focal plane with the best `max_plane_count` others."""

        @cache
        def sweep_plane(plane_mm: float) -> tuple[Float32Array, Float32Array]:
            plan = self._planes.build_shift_plan(plane_mm, present)
            moments = compute_moments(views, weights, self._view_weights, plan, self._scratch)
            cells = (downscale_by_area(each, self._grid_size) for each in moments[SCATTER:])
            scatter, pair_weight = (cv2.GaussianBlur(each, (5, 5), 1.3) for each in cells)
            return moments, _score_variance(
                estimate_variance(scatter, pair_weight, _CELL_PRIOR_PAIRS), _CELL_NOISE_VARIANCE
            )

        def measure_plane(index: int, scores: Float32Array) -> tuple[float, Float32Array]:
            improved = np.maximum(scores, sweep_plane(float(ranking.depths_mm[index]))[1])
            return float((improved - scores).mean()), improved

        ranking, best_scores = self._ranking, sweep_plane(depth_mm)[1]
        focal_score = float(best_scores.mean())
        if search is PlaneSearch.ALL:
            ranking.rank_planes(measure_plane, best_scores)
        selected = ranking.select_planes(max_plane_count, _MIN_IMPROVEMENT_RATIO * focal_score)
        for index in selected + ([] if search is PlaneSearch.NONE else ranking.select_probe(selected)):
            ranking.improvements[index], best_scores = measure_plane(index, best_scores)
        depths_mm = np.array([depth_mm, *ranking.depths_mm[selected]])
        moments, scores = zip(*map(sweep_plane, depths_mm.tolist()), strict=True)
        priors = np.sqrt([focal_score, *ranking.improvements[selected]]) + 1e-6
        return _blend_planes(depths_mm, moments, priors[:, None, None] * scores)


def interpolate_neighbourhood(weights: NDArray, totals: NDArray) -> NDArray:
    """Blurred weighted means, in which an image pyramid fills the gaps."""
    coarse_weights, coarse_totals = cv2.pyrDown(weights), cv2.pyrDown(totals)
    if max(coarse_weights.shape[:2]) <= 2:
        means = coarse_totals / (coarse_weights + np.float32(1e-12))
    else:
        fill = 2 * FILL_WEIGHT * interpolate_neighbourhood(coarse_weights, coarse_totals)
        means = (coarse_totals + fill) / (coarse_weights + 2 * FILL_WEIGHT)
    return cv2.pyrUp(means, dstsize=get_image_size(weights))


def _score_variance(variance: Float32Array, noise_variance: float) -> Float32Array:
    """Photo-consistency from 0 to 1."""
    return np.square(np.square(noise_variance / (noise_variance + variance)))


def _blend_planes(depths_mm: NDArray, moments: tuple[Float32Array, ...], scores: NDArray) -> SceneEstimate:
    focal, size = moments[0], get_image_size(moments[0][0])
    # The focal plane takes precedence where many rays match on it. Otherwise the background would erase a finger.
    scatter, pair_weight = (cv2.blur(each, (3, 3)) for each in focal[SCATTER:])
    variance = estimate_variance(scatter, pair_weight, _PIXEL_PRIOR_PAIRS)
    precedence = _score_variance(variance, _PIXEL_NOISE_VARIANCE)
    cell_fractions = np.rint(255 * scores / scores.sum(axis=0)).astype(np.uint8)
    fractions = np.array([cv2.resize(each, size) for each in cell_fractions])
    support, totals = sums = np.zeros_like(focal[:SCATTER])
    for index, plane in enumerate(moments):
        _add_plane(plane.reshape(4, -1), precedence.ravel(), index == 0, fractions[index].ravel(), sums.reshape(2, -1))
    neighbourhood = interpolate_neighbourhood(support, totals)
    blended, focal_image = (_compute_means(each[WEIGHT], each[TOTAL], neighbourhood) for each in (sums, focal))
    return SceneEstimate(depths_mm, fractions, focal, support, blended, focal_image, neighbourhood)


@kernel
def _compute_means(weights: Float32Array, totals: Float32Array, neighbourhood: Float32Array) -> UInt8Array:
    means, fill_weight = np.empty(weights.shape, np.uint8), float32(FILL_WEIGHT)
    for y in range(len(means)):
        for x in range(uint64(means.shape[1])):
            mean = (totals[y, x] + fill_weight * neighbourhood[y, x]) / (weights[y, x] + fill_weight)
            means[y, x] = np.int32(min(mean, float32(255)) + float32(0.5))
    return means


@kernel
def _add_plane(
    moments: Float32Array, precedence: Float32Array, is_focal: bool, fractions: UInt8Array, sums: Float32Array
) -> None:
    """Move `precedence` of the `fractions` to the focal plane, and add that much of this plane to `sums`."""
    target = float32(255 * is_focal)
    for i in range(uint64(len(fractions))):
        fraction = float32(fractions[i]) + precedence[i] * (target - float32(fractions[i]))
        fractions[i] = np.int32(fraction + float32(0.5))
        sums[WEIGHT, i] += fraction * float32(1 / 255) * moments[WEIGHT, i]
        sums[TOTAL, i] += fraction * float32(1 / 255) * moments[TOTAL, i]
