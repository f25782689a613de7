"""Fit each camera's gain and vignetting to the brightness of the same corners in different cameras."""

import numpy as np
from scipy.optimize import least_squares

from ninesight_calibration.bundle import BundleAdjustment, FloatArray, SceneParameters

LOG_BRIGHTNESS_SIGMA = 0.02


def fit_gains_and_vignetting(
    bundle: BundleAdjustment, scene: SceneParameters, camera_count: int
) -> tuple[FloatArray, FloatArray]:
    """Fit the first `camera_count` cameras. Each corner's radiance is a free parameter, so lighting may be uneven."""
    mask = bundle.inliers & (bundle.brightness > 0) & (bundle.camera_indices < camera_count)
    cameras, poses, ids = bundle.camera_indices[mask], bundle.pose_indices[mask], bundle.ids[mask]
    log_brightness, corners_mm = np.log(bundle.brightness[mask]), bundle.board.corners_mm
    points_mm = np.einsum("nij,nj->ni", scene.rig_from_board[poses], corners_mm[ids]) + scene.origins_mm[poses]
    x, y, z = np.einsum("nij,nj->in", scene.camera_from_rig[cameras], points_mm - scene.positions_mm[cameras])
    squared_radii = (x * x + y * y) / (z * z)
    _, point_indices, view_counts = np.unique(poses * len(corners_mm) + ids, return_inverse=True, return_counts=True)

    def compute_residuals(parameters: FloatArray) -> FloatArray:
        log_gains, vignetting = parameters.reshape(2, camera_count)
        falloff = np.maximum(1 + vignetting[cameras] * squared_radii, 0.05)
        log_radiance = log_brightness - log_gains[cameras] - np.log(falloff)
        errors = log_radiance - (np.bincount(point_indices, log_radiance) / view_counts)[point_indices]
        # The last two terms are priors: small parameters, and similar vignetting in all cameras.
        return np.concatenate([errors / LOG_BRIGHTNESS_SIGMA, parameters / 0.5, (vignetting - vignetting.mean()) / 0.1])

    solution = least_squares(compute_residuals, np.zeros(2 * camera_count), loss="soft_l1", ftol=1e-5)
    log_gains, vignetting = solution.x.reshape(2, camera_count)
    return np.exp(log_gains), vignetting
