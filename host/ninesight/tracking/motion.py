"""Motion detection and depth estimation by a plane sweep over frame differences."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import float32, kernel, uint64
from ninesight.focus.arrays import BoolArray, Float32Array, UInt8Array, stack_vertically
from ninesight.focus.geometry import DepthPlanes
from ninesight.focus.sampling import ShiftPlan, align_views
from ninesight.tracking.parameters import DEFAULT_ANALYSIS, MotionParameters

CELL_PX = 4
MIN_REGION_CELLS = 4  # about the area of a hand
_CHUNK_PIXELS = 1024  # the sums then fit the L1 cache


@dataclass(frozen=True)
class MotionMap:
    """The motion of one analysed frame, by cell."""

    energy: Float32Array  # (planes, rows, columns)
    smoothed_energy: Float32Array  # averaged over 3x3 cells
    peak_energy: Float32Array  # the maximum over the planes within the working distance
    moving_mask: BoolArray
    in_range_mask: BoolArray  # moving, with its peak inside the working distance, unlike foliage or a light
    min_energy: float

    def has_motion(self, energy_factor: float = 1.0) -> bool:
        """Whether a hand-sized region in range has a mean energy of at least `energy_factor * min_energy`."""
        region = find_largest_region(self.in_range_mask)
        return region is not None and bool(self.peak_energy[region].mean() >= energy_factor * self.min_energy)


def find_largest_region(cell_mask: BoolArray) -> BoolArray | None:
    """The largest connected region, bridging one-cell gaps; None if it has fewer than MIN_REGION_CELLS."""
    if cell_mask.sum() < MIN_REGION_CELLS:
        return None
    components: NDArray = cv2.connectedComponents(dilate_mask(cell_mask, 2).view(np.uint8))[1]
    region = cell_mask & (components == np.bincount(components[cell_mask]).argmax())
    return region if region.sum() >= MIN_REGION_CELLS else None


def dilate_mask(mask: BoolArray, kernel_size: int) -> BoolArray:
    return cv2.dilate(mask.view(np.uint8), np.ones((kernel_size, kernel_size), np.uint8)) > 0


class MotionSweep:
    """Sweeps the working distance, plus one guard plane on each side that captures motion outside it."""

    def __init__(
        self,
        planes: DepthPlanes,
        working_distance_mm: tuple[float, float],
        camera_count: int,
        parameters: MotionParameters = DEFAULT_ANALYSIS.motion,
    ) -> None:
        self._planes, self._working_distance_mm, self.parameters = planes, working_distance_mm, parameters
        near_mm, far_mm = working_distance_mm
        inverse_depths = 1 / planes.sample_depths_mm(far_mm, near_mm, parameters.step_px, parameters.max_plane_count)
        step = inverse_depths[1] - inverse_depths[0]
        far_guard, near_guard = max(inverse_depths[0] - step, 1e-9), inverse_depths[-1] + step
        self.depths_mm = 1 / np.concatenate([[far_guard], inverse_depths, [near_guard]])  # from far to near
        self.grid_size = planes.size[0] // CELL_PX, planes.size[1] // CELL_PX
        self._scratch = np.zeros((2, camera_count, planes.size[0] * planes.size[1]), np.uint8)
        self._pixel_energy = np.empty((2, *planes.size[::-1]), np.float32)

    def compute_energy(
        self,
        views: UInt8Array,
        expected_views: UInt8Array,
        weights: UInt8Array,
        present: BoolArray,
        depths_mm: Iterable[float],
    ) -> Float32Array:
        """(planes, rows, columns): the energy of `views - expected_views` that is coherent between cameras.

        The unit is squared grey levels. Noise and swaying foliage give negative values.
        """
        parameters = self.parameters
        difference = cv2.addWeighted(stack_vertically(views), 1, stack_vertically(expected_views), -1, 128)
        changes: NDArray = cv2.GaussianBlur(difference, (3, 3), 0).reshape(views.shape)
        cells, cropped = [], self._pixel_energy[:, : self.grid_size[1] * CELL_PX, : self.grid_size[0] * CELL_PX]
        for depth_mm in depths_mm:
            plan = self._planes.build_shift_plan(depth_mm, present)
            _correlate_changes(changes, weights, plan, parameters.prior_weight, self._scratch, self._pixel_energy)
            cells.append([cv2.resize(each, self.grid_size, interpolation=cv2.INTER_AREA) for each in cropped])
        cross_energy, ray_energy = np.swapaxes(cells, 0, 1)
        wind_energy = np.partition(ray_energy[0], rank := 3 * ray_energy[0].size // 4, axis=None)[rank]
        discount = np.float32(np.interp(wind_energy, parameters.wind_energies, parameters.wind_discounts))
        return cross_energy - discount * ray_energy

    def classify_cells(self, energy: Float32Array) -> MotionMap:
        """Threshold the result of `compute_energy` for `depths_mm`."""
        parameters, peak_energy = self.parameters, energy[1:-1].max(axis=0)
        rank = int(parameters.noise_quantile * peak_energy.size)
        noise_energy = max(-np.partition(peak_energy, rank, axis=None)[rank], 0)
        moving_mask = peak_energy > parameters.min_energy + parameters.noise_factor * noise_energy
        smoothed = np.stack([cv2.blur(plane, (3, 3)) for plane in energy])
        peak_plane = smoothed.argmax(axis=0) if self._planes.max_parallax_px_mm else 1
        in_range_mask = moving_mask & (peak_plane > 0) & (peak_plane < len(energy) - 1)
        return MotionMap(energy, smoothed, peak_energy, moving_mask, in_range_mask, parameters.min_energy)

    def estimate_depth_mm(self, energy: Float32Array) -> float:
        """The depth within the working distance at which the sum over a (planes, cells) `energy` peaks."""
        return float(self.locate_peaks_mm(np.sqrt(np.maximum(energy, 0)).sum(axis=1, keepdims=True))[0])

    def locate_peaks_mm(self, profiles: Float32Array) -> NDArray[np.float64]:
        """The depth of each column's peak in (planes, columns) `profiles`, by parabolic interpolation."""
        if not self._planes.max_parallax_px_mm:
            return np.full(profiles.shape[1], np.prod(self._working_distance_mm) ** 0.5)
        peak = profiles[1:-1].argmax(axis=0) + 1
        farther, centre, nearer = np.take_along_axis(profiles, peak + np.array([[-1], [0], [1]]), axis=0)
        offset = np.clip((nearer - farther) / np.maximum(4 * centre - 2 * (farther + nearer), 1e-9), -1, 1)
        inverse_depths = np.interp(peak + offset, np.arange(len(profiles)), 1 / self.depths_mm)
        return np.clip(1 / inverse_depths, *self._working_distance_mm)

    def find_sharpest_depth_mm(self, views: UInt8Array, weights: UInt8Array, present: BoolArray) -> float:
        """The depth with the most coherent high-frequency detail, for use until something moves."""
        blurred: NDArray = cv2.blur(stack_vertically(views), (5, 5)).reshape(views.shape)
        energy = self.compute_energy(views, blurred, weights, present, self.depths_mm)
        return self.estimate_depth_mm(energy.reshape(len(energy), -1))


@kernel
def _correlate_changes(
    changes: UInt8Array,
    weights: UInt8Array,
    plan: ShiftPlan,
    prior_weight: float,
    scratch: UInt8Array,
    out: Float32Array,
) -> None:
    """For each pixel of a plane, write the mean product of changes over camera pairs, and the mean squared change.

    A hand on the plane changes all unoccluded rays equally, so the two are equal. For noise, the first has mean zero.
    `changes` is offset by 128.
    """
    align_views(changes, weights, plan, scratch)
    cross_energy, ray_energy = out[0].reshape(-1), out[1].reshape(-1)
    sums = np.empty((5, _CHUNK_PIXELS), np.float32)
    self_pairs = float32(len(plan) > 1)  # self-products are subtracted, unless there is only one camera
    prior, squared_prior = float32(prior_weight), float32(prior_weight * prior_weight)
    for start in range(0, len(cross_energy), _CHUNK_PIXELS):
        run = slice(start, min(start + _CHUNK_PIXELS, len(cross_energy)))
        total, squares, power, total_weight, weight_squares = sums[0], sums[1], sums[2], sums[3], sums[4]
        cross_run, ray_run = cross_energy[run], ray_energy[run]
        sums[:] = 0
        for k in range(len(plan)):
            rays, ray_weights = scratch[0, k, run], scratch[1, k, run]
            for i in range(uint64(len(cross_run))):
                weight = float32(ray_weights[i])
                change = float32(rays[i]) - float32(128)
                weighted = weight * change
                power[i] += weighted * change
                total[i] += weighted
                squares[i] += weighted * weighted
                total_weight[i] += weight
                weight_squares[i] += weight * weight
        for i in range(uint64(len(cross_run))):
            pair_weight = total_weight[i] * total_weight[i] - self_pairs * weight_squares[i] + squared_prior
            cross_run[i] = (total[i] * total[i] - self_pairs * squares[i]) / pair_weight
        for i in range(uint64(len(cross_run))):
            ray_run[i] = power[i] / (total_weight[i] + prior)
