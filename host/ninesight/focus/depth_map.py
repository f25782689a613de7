"""Depth maps of the scene behind the occluder, from a plane sweep over the rays that `clear` fusion keeps."""

import cv2
import numpy as np

from ninesight.focus.arguments import check_rig, check_view_types, find_output_size, select_present_views
from ninesight.focus.arrays import Float32Array
from ninesight.focus.clear.moments import SCATTER, compute_moments, estimate_variance
from ninesight.focus.clear.stream import MASK_WIDTH_PX, ReducedStream, select_stream
from ninesight.focus.geometry import Views
from ninesight.focus.rectify import compute_mid_depth_mm
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig

_STEP_PX, _MAX_PLANE_COUNT = 0.5, 64
_WINDOW_SIGMA_PX = 3.0
_PRIOR_PAIRS = 0.02
_NOISE_VARIANCE = 8.0  # squared grey levels
# A depth is known where its variance is under this fraction of every plane's that is _RIVAL_DISTANCE planes away.
_MAX_COST_RATIO, _RIVAL_DISTANCE = 0.75, 4
_UINT16_MAX = np.iinfo(np.uint16).max


def estimate_depth_map(views: Views, rig: Rig) -> Float32Array:
    """Each pixel's depth in mm, registered with the reference view. It is NaN where the views do not determine it.

    `views` is as for `refocus`. Anything nearer than the rig's working distance is an occluder, and is seen through.
    """
    return DepthMapEstimator(rig)(views)


class DepthMapEstimator:
    """`estimate_depth_map` for consecutive frames of one stream."""

    def __init__(self, rig: Rig) -> None:
        if len(check_rig(rig).cameras) < 2:
            raise InputError("rig: one camera has no parallax. A depth map requires at least two.")
        self._rig = rig
        self._stream: ReducedStream | None = None

    def __call__(self, views: Views) -> Float32Array:
        rig, near_mm = self._rig, self._rig.working_distance_mm[0]
        check_view_types(views, rig)
        camera_indices, images = select_present_views(views, require_same_size=not rig.camera)
        size, mid_depth_mm = find_output_size(rig, camera_indices, images), compute_mid_depth_mm(rig)
        stream = self._stream = select_stream(
            self._stream, rig, min(size[0], MASK_WIDTH_PX), images[0].dtype, mid_depth_mm
        )
        stream.add_views(views, mid_depth_mm)
        tracker, costs = stream.tracker, []
        depths_mm = tracker.planes.sample_depths_mm(near_mm, np.inf, _STEP_PX, _MAX_PLANE_COUNT)
        for depth_mm in depths_mm:
            plan = tracker.planes.build_shift_plan(depth_mm, stream.present)
            moments = compute_moments(tracker.views, tracker.weights, tracker.view_weights, plan, tracker.scratch)
            scatter, pair_weight = (cv2.GaussianBlur(each, (0, 0), _WINDOW_SIGMA_PX) for each in moments[SCATTER:])
            costs.append(estimate_variance(scatter, pair_weight, _PRIOR_PAIRS) + _NOISE_VARIANCE)
        inverse_depths, is_known = _find_minima(np.array(costs))
        inverse_depths = stream.warp_to_reference(np.rint(inverse_depths * _UINT16_MAX).astype(np.uint16), 0)
        is_known = stream.warp_to_reference(is_known * np.uint8(255), 0) == 255
        depth_map = np.full(is_known.shape, np.nan, np.float32)
        np.divide(near_mm * _UINT16_MAX, inverse_depths, out=depth_map, where=is_known & (inverse_depths > 0))
        return np.asarray(cv2.resize(depth_map, size, interpolation=cv2.INTER_NEAREST_EXACT), np.float32)


def _find_minima(costs: Float32Array) -> tuple[Float32Array, np.ndarray]:
    """Each pixel's inverse depth, from 1 on the first plane to 0 on the last, and whether that minimum is distinct."""
    best = costs.argmin(axis=0)
    inner = best.clip(1, len(costs) - 2)
    before, least, after = np.take_along_axis(costs, inner + np.arange(-1, 2)[:, None, None], axis=0)
    positions = inner + (0.5 * (before - after) / np.maximum(before + after - 2 * least, 1e-6)).clip(-1, 1)
    is_rival = abs(np.arange(len(costs))[:, None, None] - best) >= min(_RIVAL_DISTANCE, len(costs) // 2)
    is_distinct = least < _MAX_COST_RATIO * costs.min(axis=0, where=is_rival, initial=np.inf)
    return 1 - positions / (len(costs) - 1), is_distinct & (best == inner)
