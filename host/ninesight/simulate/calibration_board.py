"""Simulated calibration: a rig with mounting errors, board poses, and the detections or images of each camera."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import RectBivariateSpline
from scipy.spatial.transform import Rotation

from ninesight_calibration.board import Board
from ninesight_calibration.bundle import FloatArray
from ninesight_calibration.camera import Camera, Size
from ninesight_calibration.detection import MIN_CORNERS, BoardDetection
from ninesight_calibration.observations import CalibrationObservations
from ninesight_calibration.rig import DEPTH_CAMERA, Rig

BoardPose = tuple[FloatArray, FloatArray]  # rig from board, and the board's centre in millimetres

_TEXELS_PER_SQUARE = 96  # along one square
_BLACK, _WHITE, _BACKGROUND = 25, 205, 110


def generate_true_rig(
    rng: np.random.Generator, size: Size = (1024, 768), grid: tuple[int, int] = (3, 3), upside_down: Sequence[int] = ()
) -> Rig:
    """6 mm lenses 80 mm apart, each tilted up to 2 degrees about every axis, and a depth sensor below them."""
    rig = Rig(
        rows=grid[0],
        cols=grid[1],
        pitch_mm=(80, 80),
        focal_length_mm=6,
        sensor_mm=(4.8, 3.6),
        resolution=size,
        working_distance_mm=(1350, 3200),
    )

    def perturb_camera(camera: Camera, roll_deg: float) -> Camera:
        rotation = Rotation.from_euler("xyz", rng.uniform(-2, 2, 3) + np.array([0, 0, roll_deg]), degrees=True)
        return Camera(
            name=camera.name,
            resolution=camera.resolution,
            focal_px=np.multiply(camera.focal_px, rng.uniform(0.99, 1.01)).tolist(),
            centre_px=rng.normal(camera.centre_px, 0.01 * camera.resolution[0]).tolist(),
            distortion=rng.normal((-0.2, 0.08, 0, 0, 0), (0.03, 0.02, 0.001, 0.001, 0.01)).tolist(),
            rotation_rad=rotation.as_rotvec().tolist(),
            position_mm=rng.normal(camera.position_mm, 0.5).tolist(),
            gain=rng.uniform(0.88, 1.12),
            vignetting=rng.uniform(-0.6, -0.4),
        )

    cameras = tuple(perturb_camera(camera, 180 * (index in upside_down)) for index, camera in enumerate(rig.cameras))
    kinect = Camera(
        name=DEPTH_CAMERA, resolution=(640, 480), focal_px=(525, 525), centre_px=(320, 240), position_mm=(15, 150, 10)
    )
    return rig.model_copy(update={"camera": cameras, "depth": perturb_camera(kinect, 0)})


def generate_board_poses(
    rng: np.random.Generator, count: int, tilt_deg: float = 35, range_mm: Size = (600, 1300)
) -> list[BoardPose]:
    """Poses like those that the wizard requests: direction the whole view, at varied depths and tilts."""
    board_poses = []
    for index in range(count):
        depth_mm, zone = rng.uniform(*range_mm), np.array(divmod(4 * index % 9, 3)) - 1
        direction = (zone + rng.uniform(-0.3, 0.3, 2)) * (0.22, 0.16)
        rotation = Rotation.from_euler("zxy", rng.uniform(-1, 1, 3) * (20, tilt_deg, tilt_deg), degrees=True)
        board_poses.append((rotation.as_matrix(), np.append(direction, 1) * depth_mm))
    return board_poses


def simulate_observations(
    rng: np.random.Generator,
    cameras: Sequence[Camera],
    board: Board,
    board_poses: Sequence[BoardPose],
    noise_px: float = 0.2,
    outlier_fraction: float = 0.05,
) -> CalibrationObservations:
    """Simulate detections without rendering. A chessboard is numbered from a random one of its corners."""

    def simulate_detection(camera: Camera, points_mm: FloatArray) -> BoardDetection | None:
        pixels = camera.project_points(points_mm)
        inside = ((pixels > 0) & (pixels < np.array(camera.resolution) - 1)).all(axis=1)
        if inside.sum() < (3 * MIN_CORNERS if board.dictionary else len(inside)):
            return None
        outlier_px = np.where(rng.random(len(pixels)) < outlier_fraction, rng.uniform(1, 20, len(pixels)), 0)
        angles = rng.uniform(0, 2 * np.pi, len(pixels))
        pixels += rng.normal(0, noise_px, pixels.shape) + outlier_px[:, None] * np.c_[np.cos(angles), np.sin(angles)]
        ids = board.symmetry_permutations[rng.integers(len(board.symmetry_permutations))]
        return BoardDetection(ids, pixels, np.full(len(ids), np.nan)).select_corners(inside)

    poses = [
        [simulate_detection(camera, board.corners_mm @ rotation.T + position_mm) for camera in cameras]
        for rotation, position_mm in board_poses
    ]
    return CalibrationObservations(
        board, [camera.name for camera in cameras], [camera.resolution for camera in cameras], poses
    )


class BoardRenderer:
    """Renders a printed board through real lenses, with blur, gain, vignetting and noise."""

    def __init__(self, cameras: Sequence[Camera], board: Board, legacy: bool = False, inverted: bool = False) -> None:
        self._cameras, self._board, self._rng = cameras, board, np.random.default_rng(0)
        paper, ink = (_BLACK, _WHITE) if inverted else (_WHITE, _BLACK)
        sheet = np.full(
            ((board.rows + 3) * _TEXELS_PER_SQUARE, (board.cols + 3) * _TEXELS_PER_SQUARE), paper, np.float32
        )
        for left, top, side in board.compute_black_boxes(legacy):
            x0, y0, x1, y1 = np.rint((np.array([left, top, left + side, top + side]) + 2) * _TEXELS_PER_SQUARE).astype(
                int
            )
            sheet[y0:y1, x0:x1] = ink
        self._sheet, self._rays = sheet, [_compute_pixel_rays(camera) for camera in cameras]
        self._illumination = [
            camera.gain * (1 + camera.vignetting * ((rays @ np.float32(camera.camera_from_rig[:2].T)) ** 2).sum(axis=2))
            for camera, rays in zip(cameras, self._rays, strict=True)
        ]

    def render_views(self, board_pose: BoardPose, blur_px: float = 0.7, noise: float = 2) -> list[NDArray[np.uint8]]:
        (rotation, position_mm), texel_mm, views = board_pose, self._board.square_mm / _TEXELS_PER_SQUARE, []
        centre = (np.array(self._sheet.shape[::-1]) - 1) / 2
        sheet = cv2.GaussianBlur(
            self._sheet, (0, 0), blur_px * position_mm[2] / self._cameras[0].focal_px[0] / texel_mm
        )
        for camera, rays, illumination in zip(self._cameras, self._rays, self._illumination, strict=True):
            x, y, z = (camera.position_mm - position_mm) @ rotation / texel_mm
            sheet_from_ray = np.array([[-z, 0, x + centre[0]], [0, -z, y + centre[1]], [0, 0, 1]]) @ rotation.T
            homogeneous: NDArray = cv2.transform(rays, sheet_from_ray)
            view = cv2.remap(
                sheet, homogeneous[..., :2] / homogeneous[..., 2:], None, cv2.INTER_LINEAR, borderValue=_BACKGROUND
            )
            views.append(
                cv2.convertScaleAbs(view * illumination + noise * self._rng.standard_normal(view.shape, np.float32))
            )
        return views


def _compute_pixel_rays(camera: Camera) -> NDArray[np.float32]:
    """Return the ray through each pixel. Undistortion is slow and smooth, so a coarse grid is interpolated."""
    (xs, ys), (width, height) = (np.linspace(0, side - 1, 33) for side in camera.resolution), camera.resolution
    coarse = camera.unproject_pixels(np.stack(np.meshgrid(xs, ys), axis=-1))
    planes = [RectBivariateSpline(ys, xs, coarse[..., axis])(np.arange(height), np.arange(width)) for axis in range(3)]
    return np.stack(planes, axis=-1).astype(np.float32)


def compute_misregistration_px(estimate: Rig, truth: Rig) -> float:
    """The distance between a point's images and the reference view's, when refocused at its true depth.

    RMS over the other cameras and the whole of their common view, at the worst depth of the working distance.
    """
    true_cameras = [truth.cameras[truth.names.index(name)] for name in estimate.names]
    estimate_from_true = (
        estimate.cameras[estimate.reference].camera_from_rig.T @ true_cameras[estimate.reference].camera_from_rig
    )
    view, errors = truth.ideal.scale_to_size((24, 18)), []
    for depth_mm in np.linspace(*truth.working_distance_mm, 5):
        points_mm = view.unproject_pixels(view.make_pixel_grid()).reshape(-1, 3) * depth_mm
        pixels = np.array([camera.project_points(points_mm) for camera in true_cameras])
        common = ((pixels > 0) & (pixels < np.array(truth.resolution) - 1)).all(axis=(0, 2))
        depths_mm = (points_mm[common] - true_cameras[estimate.reference].position_mm) @ estimate_from_true[2]
        projections = []
        for camera, camera_pixels in zip(estimate.cameras, pixels[:, common], strict=True):
            rays = camera.unproject_pixels(camera_pixels)
            ray_lengths = (depths_mm - camera.position_mm[2]) / rays[:, 2]
            projections.append(estimate.ideal.project_points(camera.position_mm + rays * ray_lengths[:, None]))
        errors_px = np.delete(np.array(projections) - projections[estimate.reference], estimate.reference, axis=0)
        errors.append(np.sqrt((errors_px**2).sum(axis=2).mean()))
    return float(max(errors))
