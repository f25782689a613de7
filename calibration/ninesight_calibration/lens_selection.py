"""Choose between the pinhole and the fisheye lens model, by the error on held-out poses."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ninesight_calibration.bundle import BundleAdjustment, PoseDetections

MIN_HALF_DIAGONAL = 0.65  # over the focal length: a diagonal field of 66 degrees, below which the models agree
MIN_ERROR_RATIO = 1.1  # smaller differences in held-out error are a tie
MAX_UNMODELLED_FRACTION = 0.005  # of an image


def select_lens_model(
    pinhole: BundleAdjustment, poses: Sequence[PoseDetections], camera_count: int
) -> BundleAdjustment:
    """Return the fitted `pinhole` adjustment, or a new one in which the first `camera_count` cameras are fisheyes.

    Both models fit the corners that they are given. They differ in extrapolation to the image's periphery, so the
    most peripheral poses are the held-out ones. In a tie, the pinhole wins if it models the whole image.
    """
    scene, size = pinhole.scene, pinhole.sizes[0]
    if np.hypot(*size) / 2 < MIN_HALF_DIAGONAL * np.median(scene.intrinsics[:camera_count, 0]):
        return pinhole
    intrinsics = scene.intrinsics.copy()
    intrinsics[:camera_count, 4:] = 0
    scene = replace(scene, intrinsics=intrinsics, fisheye_indices=frozenset(range(camera_count)))
    fisheye = BundleAdjustment(pinhole.board, pinhole.sizes, poses, scene).fit_scene()

    is_array_camera = pinhole.camera_indices < camera_count
    radii_px = np.linalg.norm(pinhole.pixels - np.divide(size, 2), axis=1) * is_array_camera
    ranking = np.argsort([-radii_px[pinhole.pose_indices == index].max() for index in range(len(poses))])
    held_out_indices = ranking[: max(1, len(poses) // 4)].tolist()
    rows = np.isin(pinhole.pose_indices, held_out_indices) & is_array_camera & (pinhole.inliers | fisheye.inliers)
    if not rows.any():
        return pinhole
    pinhole_error_px, fisheye_error_px = (
        np.sqrt(np.mean(bundle.compute_residuals_px(bundle.refit_without_poses(held_out_indices))[rows] ** 2))
        for bundle in (pinhole, fisheye)
    )
    if max(pinhole_error_px, fisheye_error_px) > MIN_ERROR_RATIO * min(pinhole_error_px, fisheye_error_px):
        return pinhole if pinhole_error_px < fisheye_error_px else fisheye
    pinhole_fraction, fisheye_fraction = (
        max(
            bundle.scene.build_camera(index, "lens", size).measure_unmodelled_fraction()
            for index in range(camera_count)
        )
        for bundle in (pinhole, fisheye)
    )
    return fisheye if pinhole_fraction > max(fisheye_fraction, MAX_UNMODELLED_FRACTION) else pinhole
