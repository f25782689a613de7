"""Robust bundle adjustment of every camera's intrinsics and pose, every board pose and the board's deformation.

Levenberg-Marquardt with analytic derivatives. The parameter vector holds 15 values per camera (9 intrinsics, a
rotation increment and a translation), 4 for the board's deformation, then 6 per board pose.

Cameras that expose at slightly different times see a hand-held board in slightly different positions. So each view
(one pose in one camera) has a slip: a 6-parameter random effect on its pose, whose variance is estimated too. Without
it, the intrinsics would absorb that motion.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from scipy.spatial.transform import Rotation

from ninesight_calibration.board import Board
from ninesight_calibration.camera import Camera, Size, compute_equidistant_scale
from ninesight_calibration.detection import BoardDetection

FloatArray = NDArray[np.float64]
PoseDetections = Sequence[BoardDetection | None]  # one board pose, with one entry per camera

INTRINSIC_COUNT, CAMERA_SIZE, DEFORMATION_SIZE, POSE_SIZE = 9, 15, 4, 6  # numbers of parameters
OUTLIER_SIGMAS = 4.5
MIN_SIGMA_PX = 0.005
MIN_SLIP, MAX_SLIP = np.array([2e-5, 2e-3]), np.array([0.05, 30])  # radians, millimetres
OUTLIER_VIEW_RATIO = 12  # of a view's median error to the median of all views
RAYLEIGH_MEDIAN = 1.1774


@dataclass(frozen=True)
class SceneParameters:
    """All parameters of the projection of the board's corners."""

    intrinsics: FloatArray  # (cameras, 9) fx, fy, cx, cy, k1, k2, p1, p2, k3
    camera_from_rig: FloatArray  # (cameras, 3, 3)
    positions_mm: FloatArray  # (cameras, 3)
    board_deformation: FloatArray  # bow in x, bow in y, twist and print stretch, as fractions of the half width
    rig_from_board: FloatArray  # (poses, 3, 3)
    origins_mm: FloatArray  # (poses, 3)
    fisheye_indices: frozenset[int] = frozenset()  # the other cameras are pinholes

    def apply_step(self, step: FloatArray) -> Self:
        split = CAMERA_SIZE * len(self.intrinsics)
        camera_steps = step[:split].reshape(-1, CAMERA_SIZE)
        pose_steps = step[split + DEFORMATION_SIZE :].reshape(-1, POSE_SIZE)
        camera_rotations = Rotation.from_rotvec(camera_steps[:, INTRINSIC_COUNT:-3]).as_matrix()
        return replace(
            self,
            intrinsics=self.intrinsics + camera_steps[:, :INTRINSIC_COUNT],
            camera_from_rig=camera_rotations @ self.camera_from_rig,
            positions_mm=self.positions_mm + camera_steps[:, -3:],
            board_deformation=self.board_deformation + step[split : split + DEFORMATION_SIZE],
            rig_from_board=Rotation.from_rotvec(pose_steps[:, :3]).as_matrix() @ self.rig_from_board,
            origins_mm=self.origins_mm + pose_steps[:, 3:],
        )

    def transform_frame(self, new_from_old: FloatArray, origin_mm: FloatArray) -> Self:
        """Return the same scene in a frame that is rotated by `new_from_old` and centred on `origin_mm`."""
        return replace(
            self,
            camera_from_rig=self.camera_from_rig @ new_from_old.T,
            positions_mm=(self.positions_mm - origin_mm) @ new_from_old.T,
            rig_from_board=new_from_old @ self.rig_from_board,
            origins_mm=(self.origins_mm - origin_mm) @ new_from_old.T,
        )

    def build_camera(self, index: int, name: str, size: Size) -> Camera:
        intrinsics = self.intrinsics[index].tolist()
        return Camera(
            name=name,
            resolution=size,
            focal_px=intrinsics[:2],
            centre_px=intrinsics[2:4],
            lens="fisheye" if index in self.fisheye_indices else None,
            distortion=intrinsics[4:],
            rotation_rad=Rotation.from_matrix(self.camera_from_rig[index]).as_rotvec().tolist(),
            position_mm=self.positions_mm[index].tolist(),
        )

    def project_local_points(self, index: int, points_mm: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Project (n, 3) points of a camera's frame to (n, 2) pixels.

        Also return their (n, 2, 15) Jacobians: by a rotation of the points, by the points, and by the intrinsics.
        """
        fx, fy, cx, cy, *distortion = self.intrinsics[index]
        matrix, is_fisheye = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]), index in self.fisheye_indices
        points, by_point = _map_to_equidistant(points_mm) if is_fisheye else (points_mm, np.eye(3))
        pixels, jacobians = cv2.projectPoints(points, np.zeros(3), np.zeros(3), matrix, np.array(distortion))
        jacobians = jacobians.reshape(-1, 2, 15)
        if is_fisheye:
            jacobians[..., 3:6] = jacobians[..., 3:6] @ by_point
            jacobians[..., :3] = np.cross(points_mm[:, None], jacobians[..., 3:6])
        return np.asarray(pixels, float).reshape(-1, 2), np.asarray(jacobians, float)

    def compute_corners_mm(self, board: Board) -> FloatArray:
        """Return (corners, 3): the deformed corners, in the board's frame."""
        return board.corners_mm + _compute_deformation_basis_mm(board) @ self.board_deformation


def _map_to_equidistant(points_mm: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the points at z = 1 whose radius is the field angle of `points_mm`, and the (n, 3, 3) Jacobians."""
    tangents = points_mm[:, :2] / points_mm[:, 2:]
    squared_radii = (tangents**2).sum(axis=1)[:, None, None] + 1e-12
    scales = compute_equidistant_scale(np.sqrt(squared_radii))
    radial_projections = tangents[:, :, None] * tangents[:, None] / squared_radii
    by_tangent = scales * np.eye(2) + (1 / (1 + squared_radii) - scales) * radial_projections
    jacobians = np.dstack([by_tangent, -by_tangent @ tangents[..., None]]) / points_mm[:, 2, None, None]
    points = np.column_stack([tangents * scales[:, 0], np.ones(len(tangents))])
    return points, np.pad(jacobians, ((0, 0), (0, 1), (0, 0)))


def _compute_deformation_basis_mm(board: Board) -> FloatArray:
    """Return (corners, 3, 4): each corner's displacement per deformation term. The measured width is fixed."""
    half_width_mm = board.corners_mm.max()
    x, y, _ = board.corners_mm.T / half_width_mm
    basis = np.zeros((len(x), 3, DEFORMATION_SIZE))
    basis[:, 2, :3] = np.column_stack([x * x, y * y, x * y])
    basis[:, 1, 3] = y
    return basis * half_width_mm


class _Linearization(NamedTuple):
    """The problem linearized at `scene`, with each view's slip eliminated by a Schur complement."""

    scene: SceneParameters
    cost: float
    blocks: FloatArray  # (views, 26, 26) [J r]' W [J r]
    errors_px: FloatArray  # (rows,) after the slip
    squared_slips: FloatArray  # (views, 2) rotation and translation
    slip_freedom: FloatArray  # (views, 2) effective degrees of freedom of the rotation and translation, up to 3 each


class BundleAdjustment:
    """The detected corners, one per row, and the fit of a scene to them."""

    def __init__(
        self,
        board: Board,
        sizes: Sequence[Size],
        poses: Sequence[PoseDetections],
        scene: SceneParameters,
        fixed_indices: Sequence[int] = (),
    ) -> None:
        """The cameras at `fixed_indices` are constant. Without any, the first camera's pose defines the frame."""
        self.board, self.sizes, self.scene = board, sizes, scene
        views = {
            (camera_index, pose_index): detection
            for camera_index in range(len(sizes))
            for pose_index, pose in enumerate(poses)
            if (detection := pose[camera_index])
        }
        counts = [len(detection.ids) for detection in views.values()]
        self.camera_indices, self.pose_indices = np.repeat(list(views), counts, axis=0).T
        self.ids = np.concatenate([detection.ids for detection in views.values()])
        self.pixels = np.concatenate([detection.pixels for detection in views.values()])
        self.brightness = np.concatenate([detection.brightness for detection in views.values()])
        self.view_indices, self.view_starts = np.repeat(np.arange(len(views)), counts), np.cumsum(counts) - counts
        self.shared_count = CAMERA_SIZE * len(sizes) + DEFORMATION_SIZE  # the parameters common to all poses
        # (views, 25) the indices of the parameters on which each view depends
        self.view_parameters = np.hstack(
            [
                CAMERA_SIZE * self.camera_indices[self.view_starts, None] + np.arange(CAMERA_SIZE),
                np.tile(np.arange(self.shared_count - DEFORMATION_SIZE, self.shared_count), (len(views), 1)),
                self.shared_count + POSE_SIZE * self.pose_indices[self.view_starts, None] + np.arange(POSE_SIZE),
            ]
        )
        self.is_free = np.ones(self.shared_count + POSE_SIZE * len(poses), bool)
        self.is_free[INTRINSIC_COUNT:CAMERA_SIZE] = bool(fixed_indices)
        for index in fixed_indices:
            self.is_free[CAMERA_SIZE * index : CAMERA_SIZE * (index + 1)] = False
        self.weights = np.ones(len(self.ids))  # each corner's inverse variance; 0 for an outlier
        self.slip_variance = np.array([0.01, 0.01 * board.corners_mm.max()]) ** 2  # rotation and translation
        self.slip_inflation = np.ones((len(views), 2))  # each view's multiplier of `slip_variance`
        self.prior_mean, self.prior_precision = _build_prior(sizes, scene.intrinsics[:, 0])

    def fit_scene(self) -> Self:
        """Fit with a Cauchy loss whose scale follows the noise estimate, then by least squares on the inliers."""
        fit = self._minimize_cost(1)
        for _ in range(25):
            previous_variance = self.slip_variance
            sigmas_px = self._estimate_noise_px(fit)
            self.weights = 1 / (sigmas_px**2 + fit.errors_px**2 / 6)
            previous_fit, fit = fit, self._minimize_cost(3)
            has_converged = np.median(fit.errors_px) > 0.98 * np.median(previous_fit.errors_px)
            if has_converged and np.allclose(self.slip_variance, previous_variance, rtol=0.3, atol=(5 * MIN_SLIP) ** 2):
                break
        for _ in range(2):
            sigmas_px = self._estimate_noise_px(fit)
            self.weights = (fit.errors_px < OUTLIER_SIGMAS * sigmas_px) / sigmas_px**2
            fit = self._minimize_cost(25)
        return self

    @property
    def inliers(self) -> NDArray[np.bool_]:
        """The rows that are neither outlier corners nor part of an outlier view."""
        errors_px = np.linalg.norm(self.compute_residuals_px(), axis=1)
        medians_px = np.array([np.median(view) for view in np.split(errors_px, self.view_starts[1:])])
        is_inlier_view = medians_px < OUTLIER_VIEW_RATIO * np.median(medians_px)
        return np.asarray((self.weights > 0) & is_inlier_view[self.view_indices])

    def refit_rigid_poses(self, scene: SceneParameters, refit_cameras: bool = True) -> SceneParameters:
        """Return `scene` with fixed intrinsics, and its poses refitted without slip, as refocusing assumes."""
        rigid = copy(self)
        rigid.scene, rigid.is_free, rigid.weights = scene, self.is_free.copy(), self.inliers * np.median(self.weights)
        rigid.slip_variance, rigid.slip_inflation = (MIN_SLIP / 100) ** 2, np.ones_like(self.slip_inflation)
        is_extrinsic = np.arange(self.shared_count) % CAMERA_SIZE >= INTRINSIC_COUNT
        rigid.is_free[: self.shared_count] &= refit_cameras & is_extrinsic
        return rigid._minimize_cost(10).scene

    def refit_without_poses(self, pose_indices: Sequence[int]) -> SceneParameters:
        """Return the cameras as fitted to the other poses, and all board poses as fitted to those cameras."""
        reduced = copy(self)
        reduced.weights = self.weights * ~np.isin(self.pose_indices, pose_indices)
        scene = reduced.refit_rigid_poses(reduced._minimize_cost(10).scene)
        return self.refit_rigid_poses(scene, refit_cameras=False)

    def compute_residuals_px(self, scene: SceneParameters | None = None) -> FloatArray:
        """Return (rows, 2): each corner's projection minus its detection."""
        return self._project_corners(scene or self.scene)[0] - self.pixels

    def compute_covariance_factors(self) -> list[FloatArray]:
        """Return two estimates of the parameter covariance, each as a factor F with covariance F' F.

        The first is the inverse of the normal matrix, which assumes independent noise. The second is the sandwich
        estimator clustered by board pose (Bell and McCaffrey's CR2), which includes errors common to a whole pose.
        """
        fit, free = self._linearize_problem(self.scene), np.flatnonzero(self.is_free[: self.shared_count])
        view_poses, pose_systems = self.pose_indices[self.view_starts], []
        for pose_index in np.unique(view_poses):
            parameters = self.view_parameters[view_poses == pose_index]
            normal, gradient = self._accumulate_blocks(fit.blocks[view_poses == pose_index], parameters)
            pose = parameters[0, -POSE_SIZE:]
            coupling = normal[np.ix_(free, pose)] @ np.linalg.inv(normal[np.ix_(pose, pose)] + 1e-6 * np.eye(POSE_SIZE))
            schur_complement = normal[np.ix_(free, free)] - coupling @ normal[np.ix_(pose, free)]
            pose_systems.append((schur_complement, gradient[free] - coupling @ gradient[pose]))
        prior = self.prior_precision[np.ix_(free, free)] + 1e-6 * np.eye(len(free))
        total_normal = sum((normal for normal, _ in pose_systems), prior)
        whitening = solve_triangular(np.linalg.cholesky(total_normal), np.eye(len(free)), lower=True)
        influences = []
        for normal, gradient in pose_systems:
            leverage, axes = np.linalg.eigh(whitening @ normal @ whitening.T)
            influences.append(axes @ (axes.T @ whitening @ gradient / np.sqrt(np.clip(1 - leverage, 0.02, 1))))
        factor = whitening @ np.eye(len(self.is_free))[free]
        return [factor, np.array(influences) @ factor]

    def _compute_prior_residuals(self, scene: SceneParameters) -> FloatArray:
        cameras = np.pad(scene.intrinsics, ((0, 0), (0, CAMERA_SIZE - INTRINSIC_COUNT)))
        return np.append(cameras, scene.board_deformation) - self.prior_mean

    def _estimate_noise_px(self, fit: _Linearization) -> FloatArray:
        """Update the slip variance, and return for each row its camera's corner noise along one axis."""
        # Each board pose and each camera pose has already absorbed the slip of one view.
        redundancy = 1 - (len(self.scene.origins_mm) + len(self.sizes) - 1) / len(self.view_starts)
        variances = fit.squared_slips / (fit.slip_freedom + 1e-9) / max(redundancy, 0.1)
        self.slip_variance = np.clip(np.mean(variances / self.slip_inflation, axis=0), MIN_SLIP**2, MAX_SLIP**2)
        self.slip_inflation = np.maximum(1, np.minimum(variances / 5, (10 * MAX_SLIP) ** 2) / self.slip_variance)

        sigmas_px = np.empty_like(fit.errors_px)
        for index in np.unique(self.camera_indices):
            errors_px = fit.errors_px[self.camera_indices == index]
            errors_px = errors_px[errors_px <= OUTLIER_SIGMAS * np.median(errors_px) / RAYLEIGH_MEDIAN]
            freedom = 2 * len(errors_px) - fit.slip_freedom[self.camera_indices[self.view_starts] == index].sum()
            sigma_px = np.sqrt(errors_px @ errors_px / max(freedom, len(errors_px)))
            sigmas_px[self.camera_indices == index] = max(sigma_px, MIN_SIGMA_PX)
        return sigmas_px

    def _minimize_cost(self, max_iterations: int) -> _Linearization:
        fit, damping = self._linearize_problem(self.scene), 1e-10
        for _ in range(max_iterations):
            while damping < 10:
                trial = self._take_step(fit, damping)
                # With few poses the cost is strongly curved, so a long step needs corrector steps before it is judged.
                for _ in range(2):
                    if trial.cost > fit.cost + 0.01:
                        trial = self._take_step(trial, max(damping, 1e-5))
                if trial.cost <= fit.cost + 0.01 and trial.scene.intrinsics[:, :2].min() > 0:
                    break
                damping *= 30
            else:
                break
            self.scene, cost_reduction, fit, damping = trial.scene, fit.cost - trial.cost, trial, damping / 30
            if cost_reduction < 0.05:
                break
        return fit

    def _take_step(self, fit: _Linearization, damping: float) -> _Linearization:
        normal, gradient = self._accumulate_blocks(fit.blocks, self.view_parameters)
        normal += 1e-6 * np.eye(len(normal))  # regularizes a pose whose corners are all outliers
        normal[: self.shared_count, : self.shared_count] += self.prior_precision
        gradient[: self.shared_count] += self.prior_precision @ self._compute_prior_residuals(fit.scene)
        step = _solve_damped_system(normal, gradient, self.is_free, damping)
        return self._linearize_problem(fit.scene.apply_step(step))

    def _accumulate_blocks(self, blocks: FloatArray, parameters: NDArray) -> tuple[FloatArray, FloatArray]:
        """Return the normal matrix and the gradient."""
        normal, gradient = np.zeros((len(self.is_free), len(self.is_free))), np.zeros(len(self.is_free))
        np.add.at(normal, (parameters[:, :, None], parameters[:, None]), blocks[:, :-1, :-1])
        np.add.at(gradient, parameters, blocks[:, :-1, -1])
        return normal, gradient

    def _linearize_problem(self, scene: SceneParameters) -> _Linearization:
        pixels, jacobians = self._project_corners(scene)
        rows, slip_columns = np.dstack([jacobians, pixels - self.pixels]), slice(-POSE_SIZE - 1, -1)
        weighted_rows = (rows * np.sqrt(self.weights)[:, None, None]).reshape(-1, rows.shape[2])
        blocks = np.array([view.T @ view for view in np.split(weighted_rows, 2 * self.view_starts[1:])])
        precision = np.repeat(1 / (self.slip_variance * self.slip_inflation), 3, axis=1)
        covariance = np.linalg.inv(blocks[:, slip_columns, slip_columns] + precision[:, None] * np.eye(POSE_SIZE))
        slips = -(covariance @ blocks[:, slip_columns, -1:])
        blocks -= blocks[:, :, slip_columns] @ covariance @ blocks[:, slip_columns]
        errors_px = np.linalg.norm(rows[..., -1] + (rows[..., slip_columns] @ slips[self.view_indices])[..., 0], axis=1)
        freedom = 1 - np.diagonal(covariance, axis1=1, axis2=2) * precision
        prior_residuals = self._compute_prior_residuals(scene)
        cost = float(blocks[:, -1, -1].sum() + prior_residuals @ self.prior_precision @ prior_residuals)
        squared_slips, slip_freedom = (values.reshape(-1, 2, 3).sum(axis=2) for values in (slips**2, freedom))
        return _Linearization(scene, cost, blocks, errors_px, squared_slips, slip_freedom)

    def _project_corners(self, scene: SceneParameters) -> tuple[FloatArray, FloatArray]:
        """Return (rows, 2) pixels, and (rows, 2, 25) their Jacobians with respect to the view's parameters."""
        rig_from_board = scene.rig_from_board[self.pose_indices]
        camera_from_rig = scene.camera_from_rig[self.camera_indices]
        rotated_mm = np.einsum("nij,nj->ni", rig_from_board, scene.compute_corners_mm(self.board)[self.ids])
        offsets_mm = rotated_mm + scene.origins_mm[self.pose_indices] - scene.positions_mm[self.camera_indices]
        local_mm = np.einsum("nij,nj->ni", camera_from_rig, offsets_mm)
        pixels, jacobians = np.empty_like(self.pixels), np.empty((len(local_mm), 2, 15))
        for index in np.unique(self.camera_indices):
            rows = self.camera_indices == index
            pixels[rows], jacobians[rows] = scene.project_local_points(index, local_mm[rows])
        by_position = jacobians[..., 3:6] @ camera_from_rig
        by_deformation = by_position @ rig_from_board @ _compute_deformation_basis_mm(self.board)[self.ids]
        by_rotation = np.cross(rotated_mm[:, None], by_position)
        return pixels, np.dstack(
            [jacobians[..., 6:], jacobians[..., :3], -by_position, by_deformation, by_rotation, by_position]
        )


def _build_prior(sizes: Sequence[Size], focals_px: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean and precision of a weak Gaussian prior, which matters only for poorly observed parameters."""
    count = CAMERA_SIZE * len(sizes) + DEFORMATION_SIZE
    mean, precision = np.zeros(count), np.zeros((count, count))
    for index, ((width, height), focal_px) in enumerate(zip(sizes, focals_px, strict=True)):
        span = slice(CAMERA_SIZE * index, CAMERA_SIZE * index + INTRINSIC_COUNT)
        mean[span][:4] = focal_px, focal_px, (width - 1) / 2, (height - 1) / 2
        sigmas = np.array([focal_px, focal_px, 0.04 * width, 0.04 * width, 0.3, 0.2, 0.003, 0.003, 0.1])
        precision[span, span] = np.diag(sigmas**-2)
        precision[span, span][:2, :2] += np.array([[1, -1], [-1, 1]]) / (0.002 * focal_px) ** 2  # square pixels
    precision[-DEFORMATION_SIZE:, -DEFORMATION_SIZE:] = np.diag(np.array([0.005, 0.005, 0.005, 0.002]) ** -2)
    return mean, precision


def _solve_damped_system(
    normal: FloatArray, gradient: FloatArray, is_free: NDArray[np.bool_], damping: float
) -> FloatArray:
    scale = np.sqrt(np.abs(np.diag(normal)[is_free]))
    scaled_normal = normal[np.ix_(is_free, is_free)] / np.outer(scale, scale) + damping * np.eye(len(scale))
    step = np.zeros(len(is_free))
    step[is_free] = np.linalg.solve(scaled_normal, -gradient[is_free] / scale) / scale
    return step
