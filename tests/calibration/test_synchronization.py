import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ninesight.simulate.calibration_board import generate_board_poses, generate_true_rig, simulate_observations
from ninesight_calibration.board import Board
from ninesight_calibration.synchronization import BoardTrack, estimate_offset_frames

CHESSBOARD = Board(8, 6, 30)
CAMERAS = generate_true_rig(np.random.default_rng(0), grid=(1, 2), upside_down=[1]).cameras


def compute_moving_pose(time_s):
    rotation = Rotation.from_rotvec(np.array([0.45, 0.45, 0.2]) * np.sin(np.array([0.9, 0.57, 0.31]) * time_s + 1))
    return rotation.as_matrix(), np.array([130, 100, 200]) * np.sin(np.array([0.47, 0.73, 0.2]) * time_s) + (0, 0, 1100)


def make_track(camera, compute_pose, frame_count, stride=1):
    rng = np.random.default_rng(len(camera.name) + frame_count)

    def detect_frames(indices):
        board_poses = list(map(compute_pose, indices))
        return [pose[0] for pose in simulate_observations(rng, [camera], CHESSBOARD, board_poses, 0.05, 0).poses]

    indices = range(0, frame_count, stride)
    detections = dict(zip(indices, detect_frames(indices), strict=True))
    return BoardTrack(CHESSBOARD, camera.resolution, detections, frame_count, detect_frames)


@pytest.mark.parametrize(
    ("offset", "fps", "stride"),
    [(0, 3, 1), (1, 3, 1), (-9, 3, 1), (0.5, 3, 1), (0, 30, 12), (1, 30, 12), (-77, 30, 12)],
)
def test_the_offset_is_recovered_and_resampling_aligns_the_corners(offset, fps, stride):
    reference = make_track(CAMERAS[0], lambda index: compute_moving_pose(index / fps), 50 * stride, stride)
    track = make_track(CAMERAS[1], lambda index: compute_moving_pose((index - offset) / fps), 48 * stride, stride)
    estimate = estimate_offset_frames(reference, track, stride)
    assert estimate == pytest.approx(offset, abs=0.03)
    [detection] = track.resample_detections([20 * stride + estimate])
    rotation, at_mm = compute_moving_pose(20 * stride / fps)
    expected_px = CAMERAS[1].project_points(CHESSBOARD.corners_mm @ rotation.T + at_mm)
    errors_px = [
        abs(detection.pixels - expected_px[order[detection.ids]]).max() for order in CHESSBOARD.symmetry_permutations
    ]
    assert min(errors_px) < 0.8


@pytest.mark.parametrize(("shift", "expected"), [(0, 0), (1, -1)])
def test_still_images_are_paired_by_their_board_poses(shift, expected):
    board_poses = generate_board_poses(np.random.default_rng(1), 15, range_mm=(1000, 1400))
    reference = make_track(CAMERAS[0], board_poses.__getitem__, 14)
    assert estimate_offset_frames(reference, make_track(CAMERAS[1], board_poses[shift:].__getitem__, 13), 1) == expected


def test_a_stationary_board_gives_no_offset():
    reference, track = (make_track(camera, lambda _: compute_moving_pose(0), 20) for camera in CAMERAS)
    assert estimate_offset_frames(reference, track, 1) == 0
