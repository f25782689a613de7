"""Occlusion detection: a ray is occluded if it is most photo-consistent on a plane nearer than the working distance."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.focus.arrays import BoolArray, UInt8Array, stack_vertically
from ninesight.focus.geometry import DepthPlanes
from ninesight.focus.parameters import DEFAULT_OCCLUSION, OcclusionParameters
from ninesight.focus.photo_consistency import MAX_VOTE, sweep_plane
from ninesight.focus.sampling import align_views

_MIN_BRIGHTNESS = 8  # limits the scale of a black frame
# Gains are estimated from a subsample of unsaturated rays whose ratio is close enough to 1 to show the same surface.
_GAIN_SAMPLE_STRIDE = 23
_SATURATED_LEVEL = 250
_MAX_RATIO_ERROR = 0.25
_MIN_GAIN_SAMPLES = 20
# Between those estimates, a camera's own exposure change is the median change of its cells, if it is significant.
_EXPOSURE_GRID = (16, 12)
_MIN_EXPOSURE_CHANGE = 0.02


def scale_views(views: UInt8Array, scales: NDArray[np.float64]) -> UInt8Array:
    """Multiply each view by its brightness scale, with saturation."""
    scaled_views = np.empty_like(views)
    for view, out, scale in zip(views, scaled_views, scales, strict=True):
        cv2.convertScaleAbs(view, out, scale)
    return scaled_views


class OccluderTracker:
    """Estimates ray weights and camera gains over a stream of rectified grey views.

    Each frame's result weights the votes on the next frame's far planes, so the estimate improves at no extra cost.
    """

    def __init__(
        self,
        planes: DepthPlanes,
        valid_mask: UInt8Array,
        near_mm: float,
        parameters: OcclusionParameters = DEFAULT_OCCLUSION,
    ) -> None:
        self._planes, self._valid_mask, self._parameters = planes, valid_mask, parameters
        self._far_depths_mm = planes.sample_depths_mm(
            np.inf, near_mm * parameters.far_margin_ratio, parameters.far_step_px, parameters.max_far_planes
        )[1:]
        nearest_mm = planes.compute_nearest_occluder_mm(near_mm, parameters.near_range_ratio)
        self._near_depths_mm = planes.sample_depths_mm(
            near_mm, nearest_mm, parameters.near_step_px, parameters.max_near_planes
        )
        self._near_improvements = np.zeros(len(self._near_depths_mm))  # what `sweep_plane` last returned for each
        self._vote_table = _build_sigmoid_table(MAX_VOTE, parameters.vote_steepness, 0)
        self._weight_table = _build_sigmoid_table(255, parameters.weight_steepness, parameters.weight_midpoint)
        self._uniform_votes = np.minimum(valid_mask, MAX_VOTE)
        self._far_votes = self._uniform_votes
        self._scratch = np.zeros((3, len(valid_mask), valid_mask[0].size), np.uint8)
        self._frame_count = 0
        self._cell_levels = np.full((len(valid_mask), np.prod(_EXPOSURE_GRID)), np.nan)  # that `gains` hold for
        self.gains = np.ones(len(valid_mask))  # each view's brightness relative to the geometric mean
        self.scales = np.ones(len(valid_mask))  # `compute_scales` of the last frame given to `update_weights`

    def update_weights(self, views: UInt8Array, present: BoolArray) -> tuple[UInt8Array, UInt8Array]:
        """The gain-normalised views, and each ray's weight: from 1 (occluded) to 255 (unoccluded), or 0 (no ray)."""
        parameters = self._parameters
        if present.sum() < 2:  # photo-consistency needs two views
            return self._normalize_views(views, present), self._valid_mask
        is_gain_update_due = not self._frame_count % parameters.gain_interval_frames
        self._follow_exposure_changes(views, present, is_gain_update_due)
        if not self._frame_count:
            self._initialize_state(views, present)
        elif is_gain_update_due:
            self._update_gains(views, present, parameters.gain_update_rate)
        self._frame_count += 1
        normalized = self._normalize_views(views, present)
        first_probe = self._frame_count * parameters.probed_plane_count
        probed = np.arange(first_probe, first_probe + parameters.probed_plane_count) % len(self._near_depths_mm)
        return normalized, self._compute_weights(normalized, present, parameters.tracked_plane_count, probed)

    def compute_scales(self, views: UInt8Array, present: BoolArray) -> NDArray[np.float64]:
        """The factors that bring all views to the target brightness, which also cancels most lighting changes."""
        brightness = np.mean([cv2.mean(views[k])[0] / self.gains[k] for k in np.flatnonzero(present)])
        return self._parameters.target_brightness / max(brightness, _MIN_BRIGHTNESS) / self.gains

    def _normalize_views(self, views: UInt8Array, present: BoolArray) -> UInt8Array:
        self.scales = self.compute_scales(views, present)
        return scale_views(views, self.scales)

    def _initialize_state(self, views: UInt8Array, present: BoolArray) -> None:
        """Iterate on the first frame, so that its weights are as accurate as those of later frames."""
        near_plane_count, no_probes = len(self._near_depths_mm), np.empty(0, int)
        self._update_gains(views, present, rate=1)
        normalized = self._normalize_views(views, present)
        far_scores = self._sweep_far_planes(normalized, present)
        for index in range(near_plane_count):
            self._sweep_near_plane(normalized, present, index, np.zeros_like(far_scores), far_scores)
        self._update_gains(views, present, rate=1)
        normalized = self._normalize_views(views, present)
        for tracked_count in (near_plane_count, 2 * self._parameters.tracked_plane_count):
            self._compute_weights(normalized, present, tracked_count, no_probes)

    def _compute_weights(
        self, views: UInt8Array, present: BoolArray, tracked_count: int, probed: NDArray[np.int64]
    ) -> UInt8Array:
        far_scores, near_scores = self._sweep_far_planes(views, present), np.zeros_like(views)
        # Greedy order: each plane counts only its improvement, so the tracked planes spread over a deep occluder.
        tracked = np.argsort(-self._near_improvements, kind="stable")[:tracked_count]
        for index in tracked:
            self._sweep_near_plane(views, present, index, near_scores, far_scores)
        difference = cv2.addWeighted(stack_vertically(far_scores), 0.5, stack_vertically(near_scores), -0.5, 128)
        for index in probed:
            if index not in tracked:
                self._sweep_near_plane(views, present, index, near_scores, far_scores)
        self._far_votes = np.minimum(cv2.LUT(difference, self._vote_table).reshape(views.shape), self._valid_mask)
        return np.minimum(cv2.LUT(difference, self._weight_table).reshape(views.shape), self._valid_mask)

    def _sweep_near_plane(
        self, views: UInt8Array, present: BoolArray, index: int, near_scores: UInt8Array, far_scores: UInt8Array
    ) -> None:
        plan = self._planes.build_shift_plan(self._near_depths_mm[index], present)
        improvement = sweep_plane(views, self._uniform_votes, plan, self._scratch, near_scores, far_scores)
        self._near_improvements[index] = improvement

    def _sweep_far_planes(self, views: UInt8Array, present: BoolArray) -> UInt8Array:
        scores = np.zeros_like(views)
        for depth_mm in self._far_depths_mm:
            plan = self._planes.build_shift_plan(depth_mm, present)
            sweep_plane(views, self._far_votes, plan, self._scratch, scores, self._valid_mask)
        return scores

    def _follow_exposure_changes(self, views: UInt8Array, present: BoolArray, renews_reference: bool) -> None:
        """Apply each camera's change relative to the others at once: `_update_gains` takes seconds to converge."""
        grid_size = _EXPOSURE_GRID[0], _EXPOSURE_GRID[1] * len(views)
        cells = cv2.resize(stack_vertically(views), grid_size, interpolation=cv2.INTER_AREA).reshape(len(views), -1)
        levels = np.where(present[:, None], cells + 0.5, np.nan)
        changes = np.log(np.sort(levels / self._cell_levels)[:, levels.shape[1] // 2])
        if (is_compared := np.isfinite(changes)).any():
            changes = np.where(is_compared, changes - np.median(changes[is_compared]), 0)
            if abs(changes).max() > _MIN_EXPOSURE_CHANGE:
                self.gains, renews_reference = self.gains * np.exp(changes), True
        if renews_reference:
            self._cell_levels = levels

    def _update_gains(self, views: UInt8Array, present: BoolArray, rate: float) -> None:
        """Move the gains towards the median ratio of corresponding rays on the best near plane and one far plane."""
        occluder_mm = self._near_depths_mm[self._near_improvements.argmax()]
        ratios = []
        for depth_mm in (occluder_mm, self._far_depths_mm[len(self._far_depths_mm) // 2]):
            plan = self._planes.build_shift_plan(depth_mm, present)
            if len(plan) == present.sum():
                align_views(views, self._valid_mask, plan, self._scratch)
                rays, coverage = self._scratch[:2, : len(plan), ::_GAIN_SAMPLE_STRIDE]
                is_usable = (coverage > 0).all(0) & (rays < _SATURATED_LEVEL).all(0)
                rays = rays[:, is_usable] / self.gains[present, None] + 0.5
                ratios.append(rays / np.sort(rays, axis=0)[len(rays) // 2])
        for k, ratio in zip(np.flatnonzero(present), np.hstack(ratios) if ratios else (), strict=False):
            if len(inliers := ratio[abs(ratio - 1) < _MAX_RATIO_ERROR]) > _MIN_GAIN_SAMPLES:
                self.gains[k] *= np.median(inliers) ** rate
        self.gains[present] /= np.exp(np.log(self.gains[present]).mean())


def _build_sigmoid_table(max_value: int, steepness: float, midpoint: float) -> UInt8Array:
    """A look-up table over differences from -1 to 1, whose entries run from 1 to `max_value`."""
    differences = np.arange(-128, 128) / 128
    return np.ceil(max_value / (1 + np.exp(-steepness * (differences - midpoint)))).astype(np.uint8)
