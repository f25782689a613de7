"""Evidence that a ray meets an occluder, from a sweep of the planes nearer than the working distance."""

import cv2
import numpy as np

from ninesight.common.jit import float32, kernel, uint8, uint16, uint64
from ninesight.focus.arrays import BoolArray, UInt8Array, stack_vertically
from ninesight.focus.clear.plane_ranking import PlaneRanking
from ninesight.focus.geometry import DepthPlanes
from ninesight.focus.parameters import DEFAULT_OCCLUSION
from ninesight.focus.photo_consistency import sweep_plane
from ninesight.focus.sampling import ShiftPlan, prepare_plane_sampling

_MIN_IMPROVEMENT_RATIO = 0.012
_CHUNK_PIXELS = 2048


class NearPlaneSweep:
    def __init__(self, planes: DepthPlanes, near_mm: float, votes: UInt8Array, scratch: UInt8Array) -> None:
        self._planes, self._votes, self._scratch, limits = planes, votes, scratch, DEFAULT_OCCLUSION
        nearest_mm = planes.compute_nearest_occluder_mm(near_mm, limits.near_range_ratio)
        depths_mm = planes.sample_depths_mm(near_mm, nearest_mm, limits.near_step_px, limits.max_near_planes)
        self._ranking = PlaneRanking(depths_mm, _MIN_IMPROVEMENT_RATIO)

    @property
    def occluder_mm(self) -> float:
        return float(self._ranking.depths_mm[self._ranking.improvements.argmax()])

    def rank_planes(self, views: UInt8Array, present: BoolArray, competing: UInt8Array) -> None:
        """Search every plane for improvements on the `competing` photo-consistency."""

        def measure_plane(index: int, scores: UInt8Array) -> tuple[float, UInt8Array]:
            return self._sweep_plane(index, views, present, improved := scores.copy(), competing)[0], improved

        self._ranking.rank_planes(measure_plane, np.zeros_like(views))

    def compute_features(
        self, views: UInt8Array, present: BoolArray, opacities: UInt8Array, max_plane_count: int, out: UInt8Array
    ) -> None:
        """Write four features: photo-consistency, hull, occupancy, and the residual against the occupied point."""
        out[:3], out[3], clearness = 0, views, ~opacities
        selected, improvements = self._ranking.select_planes(max_plane_count), self._ranking.improvements
        for index in selected:
            improvements[index], plan = self._sweep_plane(index, views, present, out[0], clearness)
            _carve_plane(opacities, plan, self._scratch, out[1:].reshape(3, -1))
        for index in self._ranking.select_probe(selected):
            improvements[index], _ = self._sweep_plane(index, views, present, out[0].copy(), clearness)
        residuals = stack_vertically(out[3])
        cv2.GaussianBlur(cv2.absdiff(stack_vertically(views), residuals), (3, 3), 0, residuals)
        cv2.convertScaleAbs(residuals, residuals, 4)

    def _sweep_plane(
        self, index: int, views: UInt8Array, present: BoolArray, scores: UInt8Array, competing: UInt8Array
    ) -> tuple[int, ShiftPlan]:
        plan = self._planes.build_shift_plan(self._ranking.depths_mm[index], present)
        return sweep_plane(views, self._votes, plan, self._scratch, scores, competing), plan


@kernel
def _carve_plane(opacities: UInt8Array, plan: ShiftPlan, scratch: UInt8Array, out: UInt8Array) -> None:
    """Space carving: an occupied point occludes every ray through it. `scratch` is as `sweep_plane` left it.

    The rows of `out` hold each ray's highest hull, its highest occupancy, and the grey level of the latter's point.
    """
    width, pixel_count, accumulator_type = opacities.shape[2], scratch.shape[2], np.empty(0, np.uint16)
    flat_opacities, points = opacities.reshape(-1), np.empty((3, pixel_count), np.uint8)
    aligned_opacities = np.empty((len(plan), pixel_count), np.uint8)
    for k in range(len(plan)):
        _, _, first, count, nearest = prepare_plane_sampling(plan, k, width, accumulator_type)
        for i in range(count):
            aligned_opacities[k, first + i] = flat_opacities[nearest + i]
    for start in range(0, pixel_count, _CHUNK_PIXELS):
        _describe_points(
            scratch, aligned_opacities, uint64(start), uint64(min(_CHUNK_PIXELS, pixel_count - start)), points
        )
    hull, occupancy, levels, point_hull, point_occupancy, point_levels = (
        out[0],
        out[1],
        out[2],
        points[0],
        points[1],
        points[2],
    )
    for k in range(len(plan)):
        _, _, first, count, nearest = prepare_plane_sampling(plan, k, width, accumulator_type)
        votes = scratch[1, k]
        for i in range(count):
            new_hull = point_hull[first + i]
            hull[nearest + i] = max(hull[nearest + i], new_hull if votes[first + i] else uint8(0))
        for i in range(count):
            new, old = point_occupancy[first + i], occupancy[nearest + i]
            new, new_level, old_level = (
                new if votes[first + i] else uint8(0),
                point_levels[first + i],
                levels[nearest + i],
            )
            occupancy[nearest + i], levels[nearest + i] = max(new, old), new_level if new > old else old_level


@kernel
def _describe_points(scratch: UInt8Array, opacities: UInt8Array, start: int, count: int, out: UInt8Array) -> None:
    """Write three values for each of `count` points from `start`, from the rays through it.

    The hull is their second lowest opacity times their mean opacity. The occupancy is their squared mean opacity times
    their mean photo-consistency. The grey level is their mean, weighted by photo-consistency.
    """
    lowest, second = np.full(count, 255, np.uint8), np.full(count, 255, np.uint8)
    ray_counts, opacity_sums = np.zeros(count, np.uint8), np.zeros(count, np.uint16)
    score_sums, level_sums = np.zeros(count, np.uint16), np.zeros(count, np.uint32)
    for k in range(len(opacities)):
        for i in range(count):
            is_valid = min(scratch[1, k, start + i], uint8(1))
            opacity = uint8(opacities[k, start + i] | uint8(is_valid - uint8(1)))
            second[i] = min(second[i], max(lowest[i], opacity))
            lowest[i] = min(lowest[i], opacity)
            ray_counts[i] += is_valid
        for i in range(count):
            mask = uint8(uint8(0) - min(scratch[1, k, start + i], uint8(1)))
            score = uint16(max(scratch[2, k, start + i], uint8(8)) & mask)
            opacity_sums[i] += opacities[k, start + i] & mask
            score_sums[i] += score
            level_sums[i] += uint16(score * scratch[0, k, start + i])
    for i in range(count):
        scale = float32(1) / (float32(np.int32(ray_counts[i])) + float32(0.3))
        opacity, score_sum = (
            float32(np.int32(opacity_sums[i])) * scale * float32(1 / 255),
            float32(np.int32(score_sums[i])),
        )
        out[0, start + i] = np.int32(float32(np.int32(second[i])) * opacity)
        out[1, start + i] = np.int32(opacity * opacity * score_sum * scale)
        out[2, start + i] = np.int32(float32(np.int32(level_sums[i])) / (score_sum + float32(0.01)) + float32(0.5))
