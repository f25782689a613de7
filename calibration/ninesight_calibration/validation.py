"""Assess a calibration: confidence intervals, a held-out pose, and a diagnosis of each weak camera."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ninesight_calibration.bundle import BundleAdjustment, FloatArray, SceneParameters
from ninesight_calibration.layout import Layout
from ninesight_calibration.observations import ZONES, CalibrationObservations
from ninesight_calibration.rig import Rig

Z_95 = 1.96
MAX_ERROR_PX = 1.0  # for images up to 1024 px wide, and proportionally more above
MAX_OUTLIER_FRACTION = 0.25


@dataclass(frozen=True)
class CameraFit:
    name: str
    pose_count: int
    residuals_px: FloatArray  # (corners, 2), inliers only
    outlier_fraction: float
    coverage_fraction: float  # of the image, covered by the board in at least one pose
    uncertainty_px: float  # 95% bound of the misregistration, over the view and the working distance

    @property
    def rms_px(self) -> float:
        return float(np.sqrt((self.residuals_px**2).sum() / max(len(self.residuals_px), 1)))


@dataclass(frozen=True)
class HeldOutValidation:
    """The misregistration of one pose, refocused on its own plane by cameras that were fitted without it."""

    pose_index: int
    depth_mm: float
    misregistration_px: dict[str, float]  # by camera name

    @property
    def rms_px(self) -> float:
        return float(np.sqrt(np.mean(np.square(list(self.misregistration_px.values())))))


def compute_interval_95(
    quantity: Callable[[SceneParameters], FloatArray], scene: SceneParameters, covariance_factors: Sequence[FloatArray]
) -> FloatArray:
    """Return the half width of the 95% interval of `quantity(scene)`, by the largest of the covariance estimates."""
    step_scale, centre = 0.01, quantity(scene)  # a finite-difference linearisation
    differences = [
        np.array([quantity(scene.apply_step(step_scale * step)) for step in factor]) - centre
        for factor in covariance_factors
    ]
    variances = [(difference**2).sum(axis=0) for difference in differences]
    return np.asarray(Z_95 * np.sqrt(np.max(variances, axis=0)) / step_scale)


def select_held_out_pose(observations: CalibrationObservations, scene: SceneParameters) -> int:
    """Return the most fronto-parallel pose, among those that most cameras detected and no camera depends on."""
    camera_count = observations.array_camera_count
    is_detected = np.array([[bool(detection) for detection in pose[:camera_count]] for pose in observations.poses])
    is_essential = (is_detected & (is_detected.sum(axis=0) < 3)).any(axis=1)
    return int(np.argmax(is_detected.sum(axis=1) * ~is_essential + np.abs(scene.rig_from_board[:, 2, 2])))


def validate_held_out_pose(
    bundle: BundleAdjustment, observations: CalibrationObservations, rig: Rig, pose_index: int, layout: Layout | None
) -> HeldOutValidation | None:
    """Intersect each camera's corner rays with the board. `layout` is None if `bundle` is already in the rig frame."""
    is_array_camera = bundle.camera_indices < observations.array_camera_count
    mask = (bundle.pose_indices == pose_index) & bundle.inliers & is_array_camera
    camera_indices, corner_ids = bundle.camera_indices[mask], bundle.ids[mask]
    if len(np.unique(camera_indices)) < 2:
        return None
    scene = bundle.refit_without_poses([pose_index])
    scene = layout.transform_to_rig_frame(scene) if layout else scene
    normal, origin_mm = scene.rig_from_board[pose_index, :, 2], scene.origins_mm[pose_index]
    heights_mm = scene.compute_corners_mm(observations.board)[corner_ids, 2]
    intersections_mm = np.empty((len(corner_ids), 3))
    for index in np.unique(camera_indices):
        rows, lens_mm = camera_indices == index, scene.positions_mm[index]
        camera = scene.build_camera(index, observations.names[index], observations.sizes[index])
        rays = camera.unproject_pixels(bundle.pixels[mask][rows])
        ray_lengths_mm = ((origin_mm - lens_mm) @ normal + heights_mm[rows]) / (rays @ normal)
        intersections_mm[rows] = lens_mm + rays * ray_lengths_mm[:, None]
    centroids_mm = np.array([intersections_mm[corner_ids == corner_id].mean(axis=0) for corner_id in corner_ids])
    depth_mm = float(np.linalg.norm(origin_mm) if origin_mm[2] <= 0 else origin_mm[2])
    errors_px = np.linalg.norm(intersections_mm - centroids_mm, axis=1) * rig.ideal.focal_px[0] / depth_mm
    misregistration_px = {
        observations.names[index]: float(np.sqrt(np.mean(errors_px[camera_indices == index] ** 2)))
        for index in np.unique(camera_indices)
    }
    return HeldOutValidation(pose_index, depth_mm, misregistration_px)


def summarize_camera_fits(
    bundle: BundleAdjustment,
    observations: CalibrationObservations,
    scene: SceneParameters,
    covariance_factors: Sequence[FloatArray],
    rig: Rig,
) -> list[CameraFit]:
    residuals_px, inliers = bundle.compute_residuals_px(scene), bundle.inliers
    uncertainties_px = _estimate_uncertainties_px(
        bundle.scene, covariance_factors, observations, rig.working_distance_mm
    )
    return [
        CameraFit(
            name,
            observations.count_detections(index),
            residuals_px[inliers & (bundle.camera_indices == index)],
            1 - float(inliers[bundle.camera_indices == index].mean()),
            observations.compute_coverage_fraction(index),
            float(uncertainties_px[index]),
        )
        for index, name in enumerate(observations.names)
    ]


def diagnose_cameras(
    observations: CalibrationObservations,
    camera_fits: Sequence[CameraFit],
    validation: HeldOutValidation | None,
    misplaced_indices: Collection[int],
    fixed_indices: Collection[int],
) -> list[str]:
    """Return one message, `name: fault and remedy`, for each weak camera."""
    max_rms_px = max(fit.rms_px for fit in camera_fits[: observations.array_camera_count])
    held_out_errors_px = validation.misregistration_px if validation else {}
    max_held_out_px = max(held_out_errors_px.values(), default=0)
    faults = []
    for index, fit in enumerate(camera_fits):
        is_array_camera = index < observations.array_camera_count
        limit_px = MAX_ERROR_PX * max(1, observations.sizes[index][0] / 1024)
        held_out_px = held_out_errors_px.get(fit.name, 0)
        has_many_outliers = fit.outlier_fraction > MAX_OUTLIER_FRACTION
        if index in misplaced_indices:
            fault = "it is off the grid, or faces another way. Mount the cameras evenly, side by side and parallel."
        elif is_array_camera and max(limit_px, fit.rms_px) < 0.6 * max_rms_px and not has_many_outliers:
            continue  # the worst camera inflates the errors of the others
        elif fit.rms_px > limit_px or has_many_outliers:
            fault = f"its reprojection error is {fit.rms_px:.2f} px, with {fit.outlier_fraction:.0%} outliers. " + (
                f"It may have moved too: add --only {fit.name}."
                if index in fixed_indices
                else "Hold the board still and flat, check the focus and the cameras' synchronisation, and start "
                "again if the camera has moved."
            )
        elif fit.uncertainty_px > limit_px * (1 if is_array_camera else 3) and index not in fixed_indices:
            # The added term breaks ties in favour of the image centre.
            coverage = observations.compute_zone_coverage(index) + 0.01 * np.add.outer((1, 0, 1), (1, 0, 1))
            zone_names = " and ".join(np.ravel(ZONES)[np.argsort(coverage, axis=None, kind="stable")[:2]])
            fault = (
                f"its misregistration may reach {fit.uncertainty_px:.1f} px, as the board covered "
                f"{fit.coverage_fraction:.0%} of its image. Add tilted poses, near and far, mainly at its {zone_names}."
            )
        elif held_out_px > max(limit_px, 0.6 * max_held_out_px):
            fault = f"its misregistration is {held_out_px:.1f} px on a held-out pose. Add poses, with the board still."
        else:
            continue
        faults.append(f"{fit.name}: {fault}")
    return faults


def _estimate_uncertainties_px(
    scene: SceneParameters,
    covariance_factors: Sequence[FloatArray],
    observations: CalibrationObservations,
    depths_mm: tuple[float, float],
) -> FloatArray:
    """Return each camera's 95% bound on the offset between its projection of a point and the other cameras'."""
    camera_count = observations.array_camera_count
    size, focal_px = np.array(observations.sizes[0]), np.median(scene.intrinsics[:camera_count, 0])
    tangents = np.stack(np.meshgrid(*[np.linspace(-0.35, 0.35, 4)] * 2), axis=-1).reshape(-1, 2) * size / focal_px
    rays = np.column_stack([tangents, np.ones(len(tangents))]) @ scene.camera_from_rig[0]
    points_mm = np.vstack([rays * depth_mm for depth_mm in depths_mm]) + scene.positions_mm.mean(axis=0)
    # The errors of upside-down cameras are rotated into the first camera's orientation before the comparison.
    image_rotations = (scene.camera_from_rig[0] @ scene.camera_from_rig.swapaxes(1, 2))[:, :2, :2]
    # The best-observed cameras are the reference, so that one weak camera does not inflate the others' uncertainty.
    ranking = np.argsort([-observations.count_detections(index) for index in range(camera_count)], kind="stable")
    reference_indices = ranking[: max(2, 2 * camera_count // 3)]

    def compute_offsets_rad(perturbed: SceneParameters) -> FloatArray:
        angles_rad = np.empty((len(image_rotations), len(points_mm), 2))
        for index in range(len(image_rotations)):
            local_mm = (points_mm - perturbed.positions_mm[index]) @ perturbed.camera_from_rig[index].T
            pixels = perturbed.project_local_points(index, local_mm)[0]
            angles_rad[index] = pixels @ image_rotations[index].T / scene.intrinsics[index, 0]
        return np.asarray(angles_rad - angles_rad[reference_indices].mean(axis=0))

    intervals_rad = compute_interval_95(compute_offsets_rad, scene, covariance_factors)
    return np.asarray(np.sqrt((intervals_rad**2).sum(axis=2).mean(axis=1)) * scene.intrinsics[:, 0])
