"""Held-out error on real recordings, beside OpenCV's pairwise calibration and mrcal.

    python -m benchmarks.calibration.real_recordings [SHARED]

All three get the same corners, starting focal lengths and five-term lens model. Board poses are held out in five
folds. With the cameras fixed, "board" fits a flat board to all views of a held-out pose, "points" triangulates each
corner by itself, which is independent of the board's shape, and "lens" fits the board to each view alone, which is
independent of the cameras' timing. All are RMS pixels over every corner, outliers included.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from ninesight.workflows.calibration_take import read_observations
from ninesight_calibration.board import Board
from ninesight_calibration.bundle import BundleAdjustment
from ninesight_calibration.initial_estimate import estimate_initial_scene

BOARD_SPECS = {
    "stereo-chessboard": "chessboard:9x6:24.23",
    "array-chessboard": "chessboard:28x17:20",
    "charuco-4-cameras": "charuco:4x5:54:40.5:DICT_4X4_1000",
}
FOLD_COUNT = 5


def build_camera_matrix(lens):
    return np.array([[lens[0], 0, lens[2]], [0, lens[1], lens[3]], [0, 0, 1]])


def initialize_scene(board, sizes, poses):
    return estimate_initial_scene(board, [str(camera_index) for camera_index in range(len(sizes))], sizes, poses, {})


def solve_with_ninesight(board, sizes, poses):
    start_s = time.process_time()
    scene, poses = initialize_scene(board, sizes, poses)
    bundle = BundleAdjustment(board, sizes, poses, scene).fit_scene()
    scene = bundle.refit_rigid_poses(bundle.scene)
    translations = -np.einsum("cij,cj->ci", scene.camera_from_rig, scene.positions_mm)
    rotations = Rotation.from_matrix(scene.camera_from_rig).as_rotvec()
    return scene.intrinsics, np.hstack([rotations, translations]), time.process_time() - start_s


def solve_with_opencv(board, sizes, poses):
    """Calibrate each lens alone, then each camera against the one with the most detections."""
    initial_intrinsics = initialize_scene(board, sizes, poses)[0].intrinsics
    start_s, points = time.process_time(), board.corners_mm.astype(np.float32)
    intrinsics, extrinsics, flags = [], [], cv2.CALIB_USE_INTRINSIC_GUESS
    for camera_index, size in enumerate(sizes):
        views = [pose[camera_index] for pose in poses if pose[camera_index]]
        arrays = [points[view.ids] for view in views], [view.pixels.astype(np.float32) for view in views]
        _, camera_matrix, distortion, *_ = cv2.calibrateCamera(
            *arrays, size, build_camera_matrix(initial_intrinsics[camera_index]), None, flags=flags
        )
        intrinsics.append(np.append(camera_matrix[[0, 1, 0, 1], [0, 1, 2, 2]], distortion))
    reference_index = int(
        np.argmax([sum(bool(pose[camera_index]) for pose in poses) for camera_index in range(len(sizes))])
    )
    for camera_index, size in enumerate(sizes):
        pairs = []
        for reference, other in (
            (pose[reference_index], pose[camera_index])
            for pose in poses
            if pose[reference_index] and pose[camera_index]
        ):
            ids, reference_rows, other_rows = np.intersect1d(reference.ids, other.ids, return_indices=True)
            if len(ids) >= 6:
                pairs.append(
                    (points[ids], np.float32(reference.pixels[reference_rows]), np.float32(other.pixels[other_rows]))
                )
        pair_intrinsics = (
            build_camera_matrix(intrinsics[reference_index]),
            intrinsics[reference_index][4:],
            build_camera_matrix(intrinsics[camera_index]),
            intrinsics[camera_index][4:],
        )
        rotation, translation = cv2.stereoCalibrate(*zip(*pairs, strict=True), *pair_intrinsics, size)[5:7]
        extrinsics.append(np.append(cv2.Rodrigues(rotation)[0], translation))
    return np.array(intrinsics), np.array(extrinsics), time.process_time() - start_s


def solve_with_mrcal(board, sizes, poses):
    corners = np.full((len(poses), len(sizes), len(board.corner_coordinates), 2), np.nan)
    for pose_index, camera_index in np.ndindex(corners.shape[:2]):
        if view := poses[pose_index][camera_index]:
            corners[pose_index, camera_index, view.ids] = view.pixels
    focals_px = initialize_scene(board, sizes, poses)[0].intrinsics[:, 0]
    with tempfile.TemporaryDirectory() as directory:
        files = f"{directory}/in.npz", f"{directory}/out.npz"
        corners = corners.reshape(len(poses), len(sizes), board.rows, board.cols, 2)
        np.savez(files[0], sizes=sizes, corners=corners, square_mm=board.square_mm, focals_px=focals_px)
        script = Path(__file__).with_name("mrcal_solver.py")
        subprocess.run(["/usr/bin/python3", script, *files], check=True, stderr=subprocess.DEVNULL)
        arrays = np.load(files[1])
        return arrays["lenses"], arrays["poses"], float(arrays["seconds"])


def compute_held_out_errors(board, intrinsics, extrinsics, pose):
    """Squared errors of a flat board, of free points and of a board for each view, fitted to one pose."""
    views = [
        (view, lens, extrinsic) for view, lens, extrinsic in zip(pose, intrinsics, extrinsics, strict=True) if view
    ]

    def compute_residuals(points, view, lens, extrinsic):
        pixels, jacobian = cv2.projectPoints(
            points[view.ids], extrinsic[:3], extrinsic[3:], build_camera_matrix(lens), lens[4:]
        )
        by_point = jacobian[:, 3:6].reshape(-1, 2, 3) @ cv2.Rodrigues(extrinsic[:3])[0]
        return pixels.reshape(-1, 2) - view.pixels, by_point

    def transform_corners(parameters):
        return Rotation.from_rotvec(parameters[:3]).apply(board.corners_mm) + parameters[3:]

    view, lens, extrinsic = max(views, key=lambda view: len(view[0].ids))
    _, rotation, translation = cv2.solvePnP(
        board.corners_mm[view.ids], view.pixels, build_camera_matrix(lens), lens[4:]
    )
    inverse_rotation = Rotation.from_rotvec(extrinsic[:3]).inv()
    start = np.append(
        (inverse_rotation * Rotation.from_rotvec(rotation.ravel())).as_rotvec(),
        inverse_rotation.apply(translation.ravel() - extrinsic[3:]),
    )
    fit = least_squares(
        lambda parameters: np.concatenate(
            [compute_residuals(transform_corners(parameters), *view)[0].ravel() for view in views]
        ),
        start,
    )

    points = transform_corners(fit.x)
    for _ in range(5):
        normal, gradient = np.tile(1e-9 * np.eye(3), (len(points), 1, 1)), np.zeros((len(points), 3, 1))
        for view in views:
            error, jacobian = compute_residuals(points, *view)
            normal[view[0].ids] += jacobian.swapaxes(1, 2) @ jacobian
            gradient[view[0].ids] += jacobian.swapaxes(1, 2) @ error[..., None]
        points -= np.linalg.solve(normal, gradient)[..., 0]
    free = np.concatenate([compute_residuals(points, *view)[0] for view in views])
    single_view_errors = []
    for view, lens, _ in views:
        view_pose = np.append(
            *cv2.solvePnP(board.corners_mm[view.ids], view.pixels, build_camera_matrix(lens), lens[4:])[1:]
        )
        single_view_errors.append(compute_residuals(board.corners_mm, view, lens, view_pose)[0])
    return [(errors**2).sum(axis=1) for errors in (fit.fun.reshape(-1, 2), free, np.concatenate(single_view_errors))]


def compare_methods(name, board, sizes, poses, methods=(solve_with_ninesight, solve_with_opencv, solve_with_mrcal)):
    poses = initialize_scene(board, sizes, poses)[1]  # with consistent corner numbering
    for method in methods:
        errors = []
        for fold in range(FOLD_COUNT):
            intrinsics, extrinsics, _ = method(
                board, sizes, [pose for pose_index, pose in enumerate(poses) if pose_index % FOLD_COUNT != fold]
            )
            errors += [compute_held_out_errors(board, intrinsics, extrinsics, pose) for pose in poses[fold::FOLD_COUNT]]
        flat, free, single_view_errors = np.sqrt(np.hstack(errors).mean(axis=1))
        intrinsics, extrinsics, duration_s = method(board, sizes, poses)
        positions = Rotation.from_rotvec(extrinsics[:, :3]).inv().apply(-extrinsics[:, 3:])
        baselines = np.linalg.norm(np.diff(positions, axis=0), axis=1)
        method_name = method.__name__.removeprefix("solve_with_")
        focal_lengths = ", ".join(f"{focal_px:.1f}" for focal_px in intrinsics[:, 0])
        print(
            f"| {name} | {method_name} | {flat:.4f} | {free:.4f} | {single_view_errors:.4f} | {duration_s:.2f} "
            f"| {focal_lengths} | {', '.join(f'{baseline:.2f}' for baseline in baselines)} |",
            flush=True,
        )


if __name__ == "__main__":
    cv2.setNumThreads(1)
    data = Path(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parents[3] / "shared") / "data"
    print(
        "| Set | Method | Board, px | Points, px | Lens, px | Solve, s | fx, px | Between neighbours, mm |\n"
        + "| --- " * 8
        + "|"
    )
    for name, text in BOARD_SPECS.items():
        observations = read_observations(data / name, Board.parse_spec(text))[0]
        compare_methods(name, observations.board, observations.sizes, observations.poses)
