"""Initialize the bundle adjustment, and resolve the rotational ambiguity of a chessboard's corner numbering."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import cv2
import numpy as np

from ninesight_calibration.board import Board
from ninesight_calibration.bundle import DEFORMATION_SIZE, FloatArray, PoseDetections, SceneParameters
from ninesight_calibration.camera import Camera, Size
from ninesight_calibration.detection import BoardDetection
from ninesight_calibration.errors import InputError

MAX_DISAGREEMENT = 0.15  # as a fraction of the board's distance; approximate intrinsics explain far less

CameraDetections = Mapping[int, BoardDetection]  # of one camera, by pose index


def estimate_initial_scene(
    board: Board,
    names: Sequence[str],
    sizes: Sequence[Size],
    poses: Sequence[PoseDetections],
    fixed_cameras: Mapping[int, Camera],
) -> tuple[SceneParameters, list[PoseDetections]]:
    """Return an approximate scene, and `poses` with the corners numbered consistently across cameras."""
    detections = [
        {pose_index: detection for pose_index, pose in enumerate(poses) if (detection := pose[index])}
        for index in range(len(names))
    ]
    _check_fixed_cameras(board, fixed_cameras, detections)
    focals_px = _estimate_focals_px(board, sizes, detections)
    cameras = [
        fixed_cameras.get(index)
        or Camera(name=name, resolution=size, focal_px=(focal_px, focal_px), centre_px=(size[0] / 2, size[1] / 2))
        for index, (name, size, focal_px) in enumerate(zip(names, sizes, focals_px, strict=True))
    ]
    symmetries = [_fit_symmetry_transform(board, permutation) for permutation in board.symmetry_permutations]
    camera_from_rig = np.tile(np.eye(4), (len(names), 1, 1))
    rig_from_board: dict[int, FloatArray] = {}
    pending_indices, inconsistent_names = list(range(len(names))), list[str]()

    def compute_priority(index: int) -> tuple[bool, int, int]:
        return index in fixed_cameras, len(detections[index].keys() & rig_from_board), len(detections[index])

    while pending_indices:
        index = max(pending_indices, key=compute_priority)
        camera, camera_detections = cameras[index], detections[index]
        camera_from_board = {
            pose_index: estimate_board_pose(board, camera, detection)
            for pose_index, detection in camera_detections.items()
        }
        shared_poses = sorted(camera_from_board.keys() & rig_from_board)
        if index in fixed_cameras:
            camera_from_rig[index, :3, :3] = camera.camera_from_rig
            camera_from_rig[index, :3, 3] = -camera.camera_from_rig @ camera.position_mm
        elif len(pending_indices) < len(names) and not shared_poses:
            raise InputError(
                f"{', '.join(names[pending] for pending in pending_indices)} shares no view of the board with the "
                "other cameras. Hold it where they all see it, further back, and check that they face the same way."
            )
        if shared_poses:
            camera_from_rig[index], symmetry_indices, disagreement = _register_camera(
                board,
                np.array([[camera_from_board[pose] @ symmetry for symmetry in symmetries] for pose in shared_poses]),
                np.array([rig_from_board[pose] for pose in shared_poses]),
                camera_from_rig[index] if index in fixed_cameras else None,
            )
            if disagreement > MAX_DISAGREEMENT:
                inconsistent_names.append(names[index])
            for pose_index, symmetry_index in zip(shared_poses, symmetry_indices, strict=True):
                detection, renumbering = camera_detections[pose_index], board.symmetry_permutations[symmetry_index]
                camera_detections[pose_index] = replace(detection, ids=np.argsort(renumbering)[detection.ids])
        for pose_index, transform in camera_from_board.items():
            rig_from_board.setdefault(pose_index, np.linalg.inv(camera_from_rig[index]) @ transform)
        pending_indices.remove(index)
    if inconsistent_names:
        if 2 * len(inconsistent_names) >= len(names):  # the majority defines what is consistent
            inconsistent_names = [name for name in names if name not in inconsistent_names]
        raise InputError(
            f"{', '.join(inconsistent_names)} shows the board in other positions than the other cameras do. "
            "Check that its images are in the same order, synchronised with the others, and not mirrored."
        )

    board_transforms = np.array([rig_from_board[pose_index] for pose_index in range(len(poses))])
    scene = SceneParameters(
        np.array([[*camera.focal_px, *camera.centre_px, *camera.distortion] for camera in cameras]),
        camera_from_rig[:, :3, :3],
        np.linalg.inv(camera_from_rig)[:, :3, 3].astype(float),
        np.zeros(DEFORMATION_SIZE),
        board_transforms[:, :3, :3],
        board_transforms[:, :3, 3],
    )
    return scene, [[by_pose.get(pose_index) for by_pose in detections] for pose_index in range(len(poses))]


def estimate_board_pose(board: Board, camera: Camera, detection: BoardDetection) -> FloatArray:
    """Return the 4x4 transform `camera_from_board`, from one view."""
    inliers = _fit_robust_homography(board, detection)[1]
    points_mm, pixels, distortion = board.corners_mm[inliers.ids], inliers.pixels, np.array(camera.distortion)
    if camera.lens == "fisheye":  # convert to the pixels of an undistorted pinhole
        rays = camera.unproject_pixels(pixels) @ camera.camera_from_rig.T
        pixels, distortion = rays[:, :2] * camera.focal_px + camera.centre_px, np.zeros(5)
    _, rotation, translation = cv2.solvePnP(points_mm, pixels, camera.matrix, distortion, flags=cv2.SOLVEPNP_SQPNP)
    return np.block([[cv2.Rodrigues(rotation)[0], translation], [np.array([0, 0, 0, 1])]])


def _register_camera(
    board: Board, camera_from_board: FloatArray, rig_from_board: FloatArray, fixed_transform: FloatArray | None
) -> tuple[FloatArray, list[int], float]:
    """Return `camera_from_rig`, each pose's symmetry index, and the median disagreement over the board's distance.

    `camera_from_board` is (poses, symmetries, 4, 4) and `rig_from_board` is (poses, 4, 4). Each pose and symmetry gives
    a candidate for the camera's transform, and only the true one is consistent with all poses.
    """
    if fixed_transform is None:
        candidates = (camera_from_board @ np.linalg.inv(rig_from_board)[:, None]).reshape(-1, 4, 4)
    else:
        candidates = fixed_transform[None]
    errors_mm = np.array(
        [
            _measure_distance_mm(board, (candidate @ rig_from_board)[:, None], camera_from_board)
            for candidate in candidates
        ]
    )
    # A stationary board leaves the candidates tied, so the second term prefers a camera near the others.
    costs = np.sqrt(errors_mm.min(axis=2)).mean(axis=1) + 0.01 * np.linalg.norm(candidates[:, :3, 3], axis=1) ** 0.5
    best_errors_mm = errors_mm[costs.argmin()]
    disagreements = best_errors_mm.min(axis=1) / np.linalg.norm(camera_from_board[:, 0, :3, 3], axis=1)
    return candidates[costs.argmin()], best_errors_mm.argmin(axis=1).tolist(), float(np.median(disagreements))


def _check_fixed_cameras(
    board: Board, fixed_cameras: Mapping[int, Camera], detections: Sequence[CameraDetections]
) -> None:
    """Raise InputError if a fixed camera disagrees with the others on the board's position."""
    centres_mm = [
        {
            pose_index: estimate_board_pose(board, camera, detection)[:3, 3] @ camera.camera_from_rig
            + camera.position_mm
            for pose_index, detection in detections[index].items()
        }
        for index, camera in fixed_cameras.items()
    ]
    for camera, camera_centres_mm in zip(fixed_cameras.values(), centres_mm, strict=True):
        disagreements = []
        for pose_index, centre_mm in camera_centres_mm.items():
            median_mm = np.median([other[pose_index] for other in centres_mm if pose_index in other], axis=0)
            disagreements.append(np.linalg.norm(centre_mm - median_mm) / np.linalg.norm(median_mm))
        if np.median(disagreements) > 0.03:
            raise InputError(f"{camera.name} has moved too, since it was calibrated. Add --only {camera.name}.")


def _fit_robust_homography(board: Board, detection: BoardDetection) -> tuple[FloatArray, BoardDetection]:
    """Return the homography `image_from_board`, and its inlier corners."""
    coordinates, span_px = board.corner_coordinates[detection.ids], np.ptp(detection.pixels, axis=0).max()
    homography, is_inlier = cv2.findHomography(coordinates, detection.pixels, cv2.RANSAC, 0.03 * span_px)
    return np.asarray(homography, float), detection.select_corners(is_inlier.ravel() > 0)


def _estimate_focals_px(board: Board, sizes: Sequence[Size], detections: Sequence[CameraDetections]) -> list[float]:
    """Return for each camera the focal length at which the board's two axes are most nearly orthonormal."""
    ratios = np.geomspace(0.2, 10, 120)  # focal length over image width
    costs = np.zeros((len(sizes), len(ratios)))
    for cost, (width, height), camera_detections in zip(costs, sizes, detections, strict=True):
        inverses = np.array([[[1, 0, -width / 2], [0, 1, -height / 2], [0, 0, ratio * width]] for ratio in ratios])
        for detection in camera_detections.values():
            axes = inverses @ _fit_robust_homography(board, detection)[0][:, :2]
            major, minor = np.linalg.svd(axes, compute_uv=False).T
            cost += np.log(major / minor)
    # Regularize a camera with few views toward the others, and all cameras toward a ratio of 1.
    costs += 3 * costs.sum(axis=0) / sum(map(len, detections)) + 0.02 * np.log(ratios) ** 2
    return [float(ratios[cost.argmin()] * size[0]) for cost, size in zip(costs, sizes, strict=True)]


def _fit_symmetry_transform(board: Board, permutation: np.ndarray) -> FloatArray:
    """Return the 4x4 rotation in the board's plane that maps the corners to their `permutation`."""
    transform, homogeneous = np.eye(4), board.corners_mm + np.array([0, 0, 1])
    transform[np.ix_([0, 1], [0, 1, 3])] = np.linalg.lstsq(homogeneous, board.corners_mm[permutation, :2])[0].T
    return transform


def _measure_distance_mm(board: Board, first_transform: FloatArray, second_transform: FloatArray) -> FloatArray:
    """Return the mean distance between the board's outer corners under two transforms."""
    outer_corners = np.column_stack([board.corners_mm[[0, board.cols - 1, -board.cols, -1]], np.ones(4)]).T
    return np.asarray(np.linalg.norm((first_transform - second_transform) @ outer_corners, axis=-2).mean(axis=-1))
