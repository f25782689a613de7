"""Equalisation of the cameras' gains, from points whose rays all show the same surface."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ninesight.focus.arrays import UInt8Array
from ninesight.focus.sampling import VIEW, ShiftPlan, align_views

_SAMPLE_STRIDE = 19
_SATURATED_LEVEL = 250
# In each pass, a point is an inlier if every ray is within this fraction of their mean, plus the noise.
_TOLERANCES, _NOISE_LEVELS = (0.18, 0.05), 3
_PRIOR_LEVELS = 200.0  # keeps the gains where there are few inliers


def estimate_gain_errors(
    views: UInt8Array, valid_mask: UInt8Array, gains: NDArray, plans: Iterable[ShiftPlan], scratch: UInt8Array
) -> NDArray[np.float64]:
    """The factor by which each view, divided by its gain, is too bright, on the plane with the most inliers."""
    best_errors, best_count = np.ones(len(views)), 0
    for plan in filter(len, plans):
        align_views(views, valid_mask, plan, scratch)
        rays, coverage = np.ascontiguousarray(scratch[:2, : len(plan), ::_SAMPLE_STRIDE])
        rays = rays.compress(((coverage > 0) & (rays < _SATURATED_LEVEL)).all(axis=0), axis=1)
        errors, indices = np.ones(len(views)), plan[:, VIEW]
        for tolerance in _TOLERANCES:
            levels = rays / (gains * errors)[indices, None].astype(np.float32)
            means = levels.mean(axis=0)
            is_inlier = (abs(levels - means) < tolerance * means + _NOISE_LEVELS).all(axis=0)
            errors[indices] *= (levels @ is_inlier + _PRIOR_LEVELS) / (means @ is_inlier + _PRIOR_LEVELS)
        if is_inlier.sum() > best_count:
            best_errors, best_count = errors, is_inlier.sum()
    return best_errors
