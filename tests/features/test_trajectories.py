import numpy as np
import pytest

from ninesight.features.trajectories import HAND_X, HAND_Z, Trajectory, extract_active_windows, find_movement
from ninesight.tracking.poses import Keypoint

TIMES_S = np.arange(75) / 15
STANDING_MM = [(0, -200), (0, 0), (0, 500), (-180, 0), (-200, 290), (-210, 600), (180, 0), (200, 290), (210, 600)]


def build_keypoints_mm(lift_mm=900):
    """A person at 2.5 m whose image-left hand rises and falls between 1 and 3 s."""
    keypoints_mm = np.tile(np.pad(np.array(STANDING_MM, float), ((0, 0), (0, 1)), constant_values=2500), (75, 1, 1))
    keypoints_mm[:, Keypoint.LEFT_HAND, 1] -= lift_mm * np.sin(np.pi * ((TIMES_S - 1) / 2).clip(0, 1)) ** 2
    return keypoints_mm


def build_trajectory(keypoints_mm):
    return Trajectory.from_keypoints(TIMES_S, keypoints_mm, np.ones((75, 9)))


def test_a_window_is_the_same_for_either_arm_and_any_position():
    keypoints_mm = build_keypoints_mm()
    mirrored_mm = keypoints_mm[:, [0, 1, 2, 6, 7, 8, 3, 4, 5]] * (-1, 1, 1) + (400, -100, 600)
    left, right = (
        build_trajectory(k).extract_windows(1, 3, side) for side, k in enumerate((keypoints_mm, mirrored_mm))
    )
    np.testing.assert_allclose(left.samples, right.samples, atol=1e-5)
    assert left.durations_s == pytest.approx([2])


def test_a_hands_depth_error_does_not_change_its_x():
    keypoints_mm = build_keypoints_mm()
    keypoints_mm[:, Keypoint.LEFT_HAND] *= 0.8  # along its ray
    assert build_trajectory(keypoints_mm).samples[0, [HAND_X, HAND_Z]] == pytest.approx([0.42, 1])


def test_the_movement_is_found_despite_a_one_frame_tracking_error():
    keypoints_mm = build_keypoints_mm()
    keypoints_mm[65, Keypoint.RIGHT_HAND, 1] = -600
    assert find_movement(build_trajectory(keypoints_mm)) == pytest.approx((1.2, 2.8, 0), abs=0.1)
    assert find_movement(build_trajectory(build_keypoints_mm(lift_mm=100))) is None


def test_only_windows_with_a_moving_hand_are_active():
    windows = extract_active_windows(build_trajectory(build_keypoints_mm()), [3, 4.9], [1, 2])
    assert windows.sides.tolist() == [0, 0]
