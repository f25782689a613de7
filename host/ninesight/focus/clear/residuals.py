"""Evidence that a ray shows the scene, from its difference to the previous frame's estimate of the scene."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import float32, inline, kernel, uint8, uint16
from ninesight.focus.arrays import BoolArray, Float32Array, UInt8Array
from ninesight.focus.clear.scene import SceneEstimate
from ninesight.focus.geometry import DepthPlanes
from ninesight.focus.sampling import ShiftPlan, prepare_plane_sampling, sample_bilinear

_MAX_RESIDUAL = 63
_MIN_CONTRAST = 30.0  # grey levels between scene and occluder, below which opacity cannot be read from a grey level


def compute_residual_features(
    views: UInt8Array,
    weights: UInt8Array,
    present: BoolArray,
    planes: DepthPlanes,
    scene: SceneEstimate,
    image: UInt8Array,
    occluder_level: float,
    out: UInt8Array,
) -> None:
    """Write five features: the least residual against `image` on a likely plane, and `_compare_on_focal_plane`'s."""
    out[0] = 255
    for depth_mm, fractions in zip(scene.depths_mm, scene.fractions, strict=True):
        _lower_residuals(
            views, planes.build_shift_plan(depth_mm, present), image.ravel(), fractions.ravel(), out[0].ravel()
        )
    estimates = np.array([image, cv2.blur(scene.neighbourhood, (9, 9))], np.float32).reshape(2, -1)
    contrasts = np.float32(occluder_level) - estimates
    slopes = 256 * contrasts / (contrasts**2 + _MIN_CONTRAST**2)
    support, plan = cv2.convertScaleAbs(scene.support, alpha=64), planes.build_shift_plan(scene.depths_mm[0], present)
    _compare_on_focal_plane(views, weights.ravel(), plan, estimates, slopes, support.ravel(), out[1:].reshape(4, -1))


@kernel
def _lower_residuals(
    views: UInt8Array, plan: ShiftPlan, image: UInt8Array, fractions: UInt8Array, out: UInt8Array
) -> None:
    """Lower `out` to four times each ray's residual on one plane, plus a penalty where its fraction is small."""
    flat_views, accumulator_type, limit = views.reshape(-1), np.empty(0, np.uint16), uint8(_MAX_RESIDUAL)
    for k in range(len(plan)):
        offsets, taps, first, count, nearest = prepare_plane_sampling(plan, k, views.shape[2], accumulator_type)
        for i in range(count):
            ray = uint8(uint16(sample_bilinear(flat_views, offsets, taps, i, np.uint16) + 128) >> 8)
            residual = min(uint8(max(ray, image[first + i]) - min(ray, image[first + i])), limit)
            penalty = uint8(limit - min(fractions[first + i], limit))
            out[nearest + i] = min(out[nearest + i], uint8(min(uint8(residual + penalty), limit) << 2))


@inline
def encode_feature(value: float) -> np.int32:
    return np.int32(min(max(value, float32(0)), float32(255)))


@kernel
def _compare_on_focal_plane(
    views: UInt8Array,
    weights: UInt8Array,
    plan: ShiftPlan,
    estimates: Float32Array,
    slopes: NDArray,
    support: NDArray,
    out: NDArray,
) -> None:
    """Write the opacities that would explain each ray's residuals against the sharp and the blurred estimate, its
    distance from the latter, and the support of the other rays through its point.
    """
    rays, accumulator_type = views.reshape(-1), np.empty(0, np.uint16)
    for k in range(len(plan)):
        _, _, first, count, nearest = prepare_plane_sampling(plan, k, views.shape[2], accumulator_type)
        for row in range(2):
            for i in range(count):
                residual = float32(rays[nearest + i]) - estimates[row, first + i]
                out[row, nearest + i] = encode_feature(float32(128) + residual * slopes[row, first + i])
        for i in range(count):
            out[2, nearest + i] = encode_feature(float32(4) * abs(float32(rays[nearest + i]) - estimates[1, first + i]))
        for i in range(count):
            own_support = uint8(weights[nearest + i] >> 2)
            out[3, nearest + i] = max(support[first + i], own_support) - own_support
