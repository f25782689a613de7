"""Calibrate a rig from board detections, with confidence intervals and a held-out validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ninesight_calibration.bundle import BundleAdjustment, FloatArray, SceneParameters
from ninesight_calibration.camera import Camera
from ninesight_calibration.errors import InputError
from ninesight_calibration.initial_estimate import estimate_initial_scene
from ninesight_calibration.layout import Grid, Layout, find_layout
from ninesight_calibration.lens_selection import MAX_UNMODELLED_FRACTION, select_lens_model
from ninesight_calibration.observations import CalibrationObservations, check_sizes
from ninesight_calibration.optics import Optics
from ninesight_calibration.photometry import fit_gains_and_vignetting
from ninesight_calibration.rig import DEPTH_CAMERA, CalibrationQuality, Rig
from ninesight_calibration.validation import (
    CameraFit,
    HeldOutValidation,
    compute_interval_95,
    diagnose_cameras,
    select_held_out_pose,
    summarize_camera_fits,
    validate_held_out_pose,
)

MIN_POSES = 3
MIN_TILT_RAD = np.radians(3)
# Relative half width of the 95% interval of the focal length or the pitch.
WEAK_UNCERTAINTY, MAX_UNCERTAINTY = 0.01, 0.06
MIN_WORKING_DISTANCE_MM = 10  # a smaller value was given in metres

_TILT_REMEDY = (
    "so distance and focal length are not separable. Add near poses, tilted 30 degrees left, right, up and down."
)


class CalibrationSummary(CalibrationQuality):
    """The record that `ninesight calibrate --json` prints."""

    pitch_mm: tuple[float, float]
    focal_length_mm: float
    sensor_mm: tuple[float, float]
    working_distance_mm: tuple[float, float]
    magnification: float
    magnification_95: float
    at_mm: float
    held_out_px: float | None
    grid: list[list[str]]  # camera names, as seen from behind the rig


@dataclass(frozen=True)
class CalibrationResult:
    rig: Rig
    quality: CalibrationQuality
    observations: CalibrationObservations
    cameras: Sequence[CameraFit]  # in the order of `observations.names`
    validation: HeldOutValidation | None  # None if no two cameras detected the held-out pose
    boards_mm: FloatArray  # (poses, 4, 3) the outer corners of the board, in the rig frame

    def build_summary(self, at_mm: float | None = None) -> CalibrationSummary:
        """Magnification is at `at_mm`, by default the middle of the working distance."""
        rig, magnification = self.rig, self.rig.compute_magnification(at_mm)
        return CalibrationSummary(
            **rig.model_dump(include={"pitch_mm", "sensor_mm", "focal_length_mm", "working_distance_mm"}),
            **self.quality.model_dump(),
            magnification=magnification,
            magnification_95=magnification * self.quality.focal_length_mm_95 / rig.focal_length_mm,
            at_mm=at_mm or rig.middle_distance_mm,
            held_out_px=self.validation.rms_px if self.validation else None,
            grid=np.reshape(rig.names, (rig.rows, rig.cols)).tolist(),
        )


@dataclass(frozen=True)
class CalibrationJob:
    """What to calibrate: a whole rig, or `only` the named cameras of the `previous` rig."""

    grid: Grid
    optics: Optics | None
    working_distance_mm: tuple[float, float]
    previous: Rig | None = None
    only: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        near_mm, far_mm = self.working_distance_mm
        if not MIN_WORKING_DISTANCE_MM <= near_mm < far_mm < np.inf:
            raise InputError(
                f"Working distance {near_mm:g} to {far_mm:g}: give two lengths in millimetres, at least "
                f"{MIN_WORKING_DISTANCE_MM} and the nearer first, like 1350 3200."
            )
        if self.only and not (self.previous and self.previous.camera):
            raise InputError("--only needs a calibrated rig at --out for the other cameras. Calibrate all cameras.")

    def check_cameras(self, observations: CalibrationObservations) -> None:
        """Raise InputError for any fault that is detectable before the first pose."""
        names, expected_count = observations.names[: observations.array_camera_count], self.grid[0] * self.grid[1]
        if missing := [name for name in self.only if name not in observations.names]:
            raise InputError(
                f"There is no camera {', '.join(missing)}. The cameras are {', '.join(observations.names)}."
            )
        if len(names) != expected_count:
            raise InputError(
                f"A {self.grid[0]}x{self.grid[1]} grid has {expected_count} cameras, but there are {len(names)}: "
                f"{', '.join(names)}. Check --grid, and that every camera is present."
            )
        check_sizes(observations.names, observations.sizes)
        if self.only:
            self.get_fixed_cameras(observations)
        else:
            self.compute_pixel_size_mm(observations, 1)

    def compute_pixel_size_mm(self, observations: CalibrationObservations, focal_px: float) -> float:
        assert self.optics
        widths = sorted(crop[2] for name, crop in observations.crops.items() if name != DEPTH_CAMERA)
        median_width = widths[len(widths) // 2] if widths else None
        return self.optics.compute_pixel_size_mm(observations.sizes[0], focal_px, median_width)

    def get_fixed_cameras(self, observations: CalibrationObservations) -> dict[int, Camera]:
        """Return the cameras that keep their previous calibration, by index in `observations`."""
        if not (self.only and self.previous):
            return {}
        previous_cameras = {camera.name: camera for camera in self.previous.camera}
        previous_cameras |= {DEPTH_CAMERA: self.previous.depth} if self.previous.depth else {}
        fixed_cameras = {}
        for index, (name, size) in enumerate(zip(observations.names, observations.sizes, strict=True)):
            if name in self.only or (name == DEPTH_CAMERA and name not in previous_cameras):
                continue
            if name not in previous_cameras or not previous_cameras[name].has_same_aspect_ratio(size):
                raise InputError(f"{name} at {size[0]}x{size[1]} is not in the rig. Add --only {name}.")
            fixed_cameras[index] = previous_cameras[name].scale_to_size(size)
        if not fixed_cameras:
            raise InputError("--only names every camera. Omit it to calibrate them all.")
        return fixed_cameras


def calibrate_rig(
    observations: CalibrationObservations, job: CalibrationJob, hold_out_last: bool = False
) -> CalibrationResult:
    """Fit the rig to all poses, and validate it on one pose with a second fit that excludes that pose.

    The held-out pose is the last one if `hold_out_last`, and otherwise the most fronto-parallel.
    """
    job.check_cameras(observations)
    faults = []
    if DEPTH_CAMERA in observations.names and not any(pose[-1] and any(pose[:-1]) for pose in observations.poses):
        faults.append(f"{DEPTH_CAMERA}: its colour camera never saw the board with the array. Hold it where both do.")
        observations = observations.drop_depth_camera()
    pose_indices = [index for index, pose in enumerate(observations.poses) if any(pose)]
    observations = replace(observations, poses=[observations.poses[index] for index in pose_indices])
    fixed_cameras = job.get_fixed_cameras(observations)
    try:
        bundle = _adjust_bundle(observations, fixed_cameras)
        scene, covariance_factors = bundle.refit_rigid_poses(bundle.scene), bundle.compute_covariance_factors()
    except np.linalg.LinAlgError as error:
        raise InputError("No rig fits these images. Check that all cameras captured each pose together.") from error
    typical_indices = _select_typical_cameras(scene, observations.array_camera_count)

    if job.only and job.previous:
        rig, layout = job.previous, _update_layout(job.previous, observations, scene, fixed_cameras)
    else:
        layout = find_layout(scene, job.grid)
        scene = layout.transform_to_rig_frame(scene)
        focal_px = float(scene.intrinsics[typical_indices, :2].mean())
        rig = _build_nominal_rig(job, observations, layout.fit_pitch_mm(scene), focal_px)
    cameras = _build_cameras(observations, bundle, scene, fixed_cameras, layout.order[rig.reference])
    rig = rig.model_copy(
        update={
            "camera": tuple(cameras[index] for index in layout.order),
            "depth": cameras[-1] if DEPTH_CAMERA in observations.names else rig.depth,
            "working_distance_mm": job.working_distance_mm,
        }
    )

    def compute_log_focal_length(parameters: SceneParameters) -> FloatArray:
        return np.log(parameters.intrinsics[typical_indices, :2].mean())

    focal_uncertainty = float(compute_interval_95(compute_log_focal_length, bundle.scene, covariance_factors))
    pitch_mm_95 = compute_interval_95(layout.fit_pitch_mm, bundle.scene, covariance_factors)
    if not fixed_cameras:
        faults += _diagnose_uncertainty(rig, focal_uncertainty, pitch_mm_95)
    held_out_index = len(observations.poses) - 1 if hold_out_last else select_held_out_pose(observations, scene)
    validation = validate_held_out_pose(bundle, observations, rig, held_out_index, None if fixed_cameras else layout)
    camera_fits = summarize_camera_fits(bundle, observations, scene, covariance_factors, rig)
    misplaced_indices = layout.find_misplaced_cameras(scene)
    faults += diagnose_cameras(observations, camera_fits, validation, misplaced_indices, fixed_cameras)
    faults += [
        f"{camera.name}: its distortion model is undefined in the outer {fraction:.0%} of its field of view. "
        "Add poses with the board in the corners of its image."
        for camera in rig.camera
        if (fraction := camera.measure_unmodelled_fraction()) > MAX_UNMODELLED_FRACTION
    ]

    is_focal_length_given = bool(job.optics and job.optics.focal_mm)
    quality = CalibrationQuality(
        board=str(observations.board),
        poses=len(observations.poses),
        sensor_pixels=True,
        rms_px=np.sqrt((bundle.compute_residuals_px(scene)[bundle.inliers] ** 2).sum(axis=1).mean()),
        pitch_mm_95=pitch_mm_95.tolist(),
        focal_length_mm_95=0 if is_focal_length_given else focal_uncertainty * rig.focal_length_mm,
        sensor_mm_95=np.multiply(rig.sensor_mm, focal_uncertainty if is_focal_length_given else 0).tolist(),
    )
    if rig.measured:  # --only keeps the nominal values, so it keeps their intervals and the other cameras' faults
        quality = rig.measured.model_copy(update={"rms_px": quality.rms_px})
        faults += [fault for fault in quality.weak if not fault.startswith(tuple(f"{name}:" for name in job.only))]
    quality = quality.model_copy(update={"weak": tuple(dict.fromkeys(faults))})
    board = observations.board
    outline_mm = board.corners_mm[[0, board.cols - 1, -1, -board.cols]]
    return CalibrationResult(
        rig.model_copy(update={"measured": quality}),
        quality,
        observations,
        camera_fits,
        validation and replace(validation, pose_index=pose_indices[validation.pose_index]),
        outline_mm @ scene.rig_from_board.swapaxes(1, 2) + scene.origins_mm[:, None],
    )


def _adjust_bundle(observations: CalibrationObservations, fixed_cameras: Mapping[int, Camera]) -> BundleAdjustment:
    board, names, sizes, poses = observations.board, observations.names, observations.sizes, observations.poses
    if not poses:
        raise InputError(f"No board was found. Check that it is {board}, in focus and well lit.")
    if undetected_names := [name for index, name in enumerate(names) if not any(pose[index] for pose in poses)]:
        raise InputError(
            f"{', '.join(undetected_names)} never saw the board, and so shares no view with the other cameras. "
            "Check the lens cap, focus and aim, and hold the board further back."
        )
    if len(poses) < MIN_POSES:
        raise InputError(f"The board was found in only {len(poses)} of the {MIN_POSES} poses required. Capture 15.")
    scene, poses = estimate_initial_scene(board, names, sizes, poses, fixed_cameras)
    array_count = observations.array_camera_count
    if any(camera.lens == "fisheye" for camera in fixed_cameras.values()):  # the array has one lens model
        scene = replace(scene, fisheye_indices=frozenset(range(array_count)))
    bundle = BundleAdjustment(board, sizes, poses, scene, list(fixed_cameras)).fit_scene()
    # Parallel boards leave the focal length unconstrained, and the fitted tilts scale with it. So the tilts are
    # rescaled to a focal length of at most one image width.
    scale = min(1, sizes[0][0] / bundle.scene.intrinsics[0, 0])
    normals = bundle.scene.rig_from_board[:, :, 2] @ bundle.scene.camera_from_rig[0].T * (scale, scale, 1)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    if not fixed_cameras and np.abs(normals @ normals.T).min() > np.cos(MIN_TILT_RAD):
        raise InputError(f"The board is parallel in all poses, {_TILT_REMEDY}")
    return bundle if fixed_cameras else select_lens_model(bundle, poses, array_count)


def _select_typical_cameras(scene: SceneParameters, camera_count: int) -> NDArray[np.intp]:
    """Return the indices of the array cameras whose focal length is within about 25% of the median."""
    focals_px = scene.intrinsics[:camera_count, 0]
    return np.flatnonzero(np.abs(np.log(focals_px / np.sort(focals_px)[camera_count // 2])) < 0.25)


def _build_nominal_rig(
    job: CalibrationJob, observations: CalibrationObservations, pitch_mm: FloatArray, focal_px: float
) -> Rig:
    """Return the short form of the rig, without per-camera parameters."""
    pixel_mm, size = job.compute_pixel_size_mm(observations, focal_px), observations.sizes[0]
    focal_length_mm = (job.optics and job.optics.focal_mm) or focal_px * pixel_mm
    if focal_length_mm >= job.working_distance_mm[0]:
        raise InputError(
            f"The focal length, {focal_length_mm:.1f} mm, exceeds the near working distance, "
            f"{job.working_distance_mm[0]:g} mm. Check --working-distance-mm, and --pixel-um or --focal-mm."
        )
    return Rig(
        rows=job.grid[0],
        cols=job.grid[1],
        pitch_mm=pitch_mm.tolist(),
        focal_length_mm=focal_length_mm,
        sensor_mm=(size[0] * pixel_mm, size[1] * pixel_mm),
        resolution=size,
        working_distance_mm=job.working_distance_mm,
    )


def _diagnose_uncertainty(rig: Rig, focal_uncertainty: float, pitch_mm_95: FloatArray) -> list[str]:
    """Return a fault above WEAK_UNCERTAINTY, and raise InputError above MAX_UNCERTAINTY."""
    if focal_uncertainty > MAX_UNCERTAINTY:
        raise InputError(f"The board is nearly parallel in all poses, or very small, {_TILT_REMEDY}")
    if max(focal_uncertainty, *pitch_mm_95 / np.maximum(rig.pitch_mm, 1e-9)) <= WEAK_UNCERTAINTY:
        return []
    pitch_clause = f" and the pitch to {pitch_mm_95.max():.2f} mm" if len(rig.cameras) > 1 else ""
    return [
        f"All cameras: the focal length is known only to {focal_uncertainty:.1%}{pitch_clause}. "
        "Add poses with the board nearer, and tilted 30 degrees each way."
    ]


def _update_layout(
    rig: Rig, observations: CalibrationObservations, scene: SceneParameters, fixed_cameras: Mapping[int, Camera]
) -> Layout:
    """Keep the order of `rig`, and give each vacant grid cell the nearest recalibrated camera, to allow for swaps."""
    fixed_indices = {camera.name: index for index, camera in fixed_cameras.items()}
    unassigned = [index for index in range(observations.array_camera_count) if index not in fixed_cameras]
    order = []
    for camera in rig.camera:
        if camera.name in fixed_indices:
            order.append(fixed_indices[camera.name])
        else:
            distances_mm = np.linalg.norm(scene.positions_mm[unassigned] - camera.position_mm, axis=1)
            order.append(unassigned.pop(distances_mm.argmin()))
    return Layout((rig.rows, rig.cols), np.array(order))


def _build_cameras(
    observations: CalibrationObservations,
    bundle: BundleAdjustment,
    scene: SceneParameters,
    fixed_cameras: Mapping[int, Camera],
    reference_index: int,
) -> list[Camera]:
    array_count = observations.array_camera_count
    gains, vignetting = fit_gains_and_vignetting(bundle, scene, array_count)
    known_gains = {index: camera.gain for index, camera in fixed_cameras.items() if index < array_count}
    gains *= np.median([gain / gains[index] for index, gain in (known_gains or {reference_index: 1.0}).items()])
    cameras = []
    for index, (name, size) in enumerate(zip(observations.names, observations.sizes, strict=True)):
        photometry = (
            {"gain": float(gains[index]), "vignetting": float(vignetting[index])} if index < array_count else {}
        )
        camera = scene.build_camera(index, name, size)
        camera = camera.model_copy(update=photometry | {"crop": observations.crops.get(name)})
        cameras.append(fixed_cameras.get(index, camera))
    return cameras
