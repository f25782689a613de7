"""The state of each scale: its filters and ring buffers, and which frames each stage processes next."""

import math

import numpy as np

from ninesight.stips import descriptors, harris
from ninesight.stips.buffers import LINE_LENGTH, PAD, Arena, Ring, build_grid
from ninesight.stips.filters import apply_taps, build_derivative_taps, build_gaussian_taps
from ninesight.stips.points import Stips
from ninesight.stips.settings import INTEGRATION_RATIO, StipSettings

BATCH_LENGTH = 16  # frames (an even count) that share one pass over the ring buffers, which exceed the L2 cache


class PyramidLevel:
    """One level's batch of images, and the temporary planes that its scales share."""

    def __init__(self, arena: Arena, index: int, shape: tuple[int, int]) -> None:
        self.index, self.grid = index, build_grid(shape)
        _, _, pitch, size = self.grid
        self.size = size
        self.images = arena.allocate_array(BATCH_LENGTH, *shape)
        self.gradients = arena.allocate_array(BATCH_LENGTH * 3 * size)
        self.moments = arena.allocate_array(6, BATCH_LENGTH, harris.CHUNK_LENGTH)
        self.peaks = np.empty((BATCH_LENGTH * size // 2, 4))  # not from the arena, as few of its pages are touched
        self.smoothing_planes = (
            arena.allocate_zeros(4 * (size + (PAD + 1) * pitch)),
            arena.allocate_zeros(2 * size + PAD),
        )
        self.product_planes = arena.allocate_zeros(size + 2 * PAD * pitch), arena.allocate_zeros(size + 2 * LINE_LENGTH)


class SpatialScale:
    """One level's recent frames, smoothed at one sigma. All temporal scales share them."""

    def __init__(self, arena: Arena, level: PyramidLevel, sigma2: float, max_tau2: float) -> None:
        self.level, self.sigma2 = level, sigma2
        self.ring = Ring(arena, len(build_gaussian_taps(max_tau2)) - 1 + BATCH_LENGTH, 3 * level.size)
        remaining_variance = sigma2 - (1 - 4.0**-level.index) / 3  # each pyrDown has applied 1 px^2 at the level above
        gain = 255**-0.5  # the two passes together map grey levels to [0, 1]
        gaussian, derivative = build_gaussian_taps(remaining_variance), build_derivative_taps(remaining_variance)
        self._taps = gaussian * gain, derivative * (gain * sigma2**0.5)

    def smooth_frames(self, frames: range) -> None:
        level, slots = self.level, self.ring.get_offsets(frames, frames.stop)
        harris.smooth_in_space(level.images, *self._taps, level.grid, *level.smoothing_planes, self.ring.values, slots)


class ScaleDetector:
    """The stages of one (sigma2, tau2): integrated products and votes; responses; points with descriptors.

    Its rings count steps. Step n is frame `n * stride`.
    """

    def __init__(self, arena: Arena, spatial: SpatialScale, tau2: float, settings: StipSettings) -> None:
        self._spatial, self._level, self._settings = spatial, spatial.level, settings
        self._stride = stride = settings.get_frame_stride(tau2)
        self._gaussian, self._derivative = build_gaussian_taps(tau2), build_derivative_taps(tau2) * tau2**0.5
        self._spatial_window = build_gaussian_taps(INTEGRATION_RATIO * spatial.sigma2 / 4)
        self._temporal_window = build_gaussian_taps(INTEGRATION_RATIO * tau2 / stride**2)
        self._static_speed = settings.still_px * (tau2 / spatial.sigma2) ** 0.5
        self._gradient_radius, self._window_radius = len(self._gaussian) // 2, len(self._temporal_window) // 2
        self._patch_radius = round(4 * tau2**0.5 / stride)
        # A patch is three cells wide, and a sample is two pixels.
        self._cell_sizes = [width * spatial.sigma2**0.5 / 6 for width in settings.patch_sigmas]
        self._first_step = 1 + self._window_radius * settings.has_scaled_margins
        self._scale = spatial.sigma2 * 4**spatial.level.index, tau2
        self.lag = self._gradient_radius + stride * (self._window_radius + 1)
        size, step_count = spatial.level.size, BATCH_LENGTH // stride
        self._moments = Ring(arena, 2 * self._window_radius + step_count, 6 * size)
        self._responses = Ring(arena, 2 + step_count, size)
        self._votes = Ring(arena, self._window_radius + 1 + self._patch_radius + step_count, size, np.int32)

    def advance_stages(self, ticks: range, frame_count: int) -> Stips | None:
        """Advance each stage by a frame per tick. `ticks` are the new frames, or run past the end of the video."""
        step_count = math.ceil(frame_count / self._stride)

        def get_steps(lag: int, first: int, end: int) -> range:
            start, stop = (math.ceil((tick - lag) / self._stride) for tick in (ticks.start, ticks.stop))
            return range(max(start, first), min(stop, end))

        if steps := get_steps(self._gradient_radius, 0, step_count):
            self._compute_gradients(steps, frame_count)
            self._compute_moments(steps)
        if steps := get_steps(self.lag - self._stride, 0, step_count):
            self._compute_responses(steps, step_count)
        steps = get_steps(self.lag, self._first_step, step_count - 1)
        return self._extract_points(steps, step_count) if steps else None

    def _compute_gradients(self, steps: range, frame_count: int) -> None:
        """The scale-normalised x, y and t gradient planes of each step."""
        ring, out, size, stride = self._spatial.ring, self._level.gradients, self._level.size, self._stride
        slots = ring.get_offsets(range(steps[0] * stride, steps[-1] * stride + 1), frame_count, self._gradient_radius)
        apply_taps(ring.values, slots, stride, self._gaussian, 2 * size, out, 3 * size)
        apply_taps(ring.values[2 * size :], slots, stride, self._derivative, size, out[2 * size :], 3 * size)

    def _compute_moments(self, steps: range) -> None:
        level, moments = self._level, (self._moments.values, self._moments.get_offsets(steps, steps.stop))
        harris.integrate_in_space(level.gradients, self._spatial_window, level.grid, *level.product_planes, *moments)
        votes = self._votes.values, self._votes.get_offsets(steps, steps.stop)
        descriptors.compute_votes(level.gradients, *moments, self._static_speed, level.size, *votes)

    def _compute_responses(self, steps: range, step_count: int) -> None:
        harris.compute_responses(
            self._moments.values,
            self._moments.get_offsets(steps, step_count, self._window_radius),
            self._temporal_window,
            float(self._settings.spatial_gain),
            self._level.size,
            self._level.moments,
            self._responses.values,
            self._responses.get_offsets(steps, step_count),
        )

    def _extract_points(self, steps: range, step_count: int) -> Stips:
        level, stride, radius = self._level, self._stride, self._patch_radius
        responses = self._responses.values, self._responses.get_offsets(steps, step_count, 1)
        count = harris.find_peaks(*responses, stride, level.grid, float(self._settings.threshold), level.peaks)
        peaks, sample_px = level.peaks[:count], 2 << level.index
        points = np.empty((count, 5), np.float32)
        points[:, :3], points[:, 3:] = peaks[:, :3] * (1, sample_px, sample_px), self._scale
        points[:, 0] += steps.start * stride
        patch_steps = range(max(steps.start - radius, 0), min(steps.stop + radius, step_count))
        votes = self._votes.values, self._votes.get_offsets(patch_steps, step_count)
        centres = np.ceil(peaks[:, 0] / stride) + (steps.start - patch_steps.start)
        parts = [
            descriptors.compute_descriptors(*votes, centres, radius, peaks, level.grid, cell_size)
            for cell_size in self._cell_sizes
        ]
        return Stips(points, np.concatenate(parts, axis=1), peaks[:, 3].astype(np.float32))
